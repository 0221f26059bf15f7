// A patient from a file, and back into one.

import { call } from "./api.js";
import { $, count, make } from "./parts.js";
import { markSaved, requestOf, state } from "./patient.js";

const MOST_MIB = 8;

let latest = null; // the load that was begun last. Any other's answer is dropped.

/** A copy, since the browser refuses to read a file again once it has changed on the disk. */
export async function inMemory(file) {
  if (file.size > MOST_MIB * 2 ** 20) throw new Error(`${file.name} is over ${MOST_MIB} MiB. Load a file with fewer patients.`);
  return new File([await file.arrayBuffer()], file.name);
}

/** The file's patient of this number, with where they are from. Nothing, if the user has moved on meanwhile. */
export async function load(file, number) {
  const mine = latest = {};
  $("loading-text").textContent = `Reading ${file.name}`;
  $("loading").hidden = false;
  try {
    const { patients, notes, ...patient } = await call(`read?patient=${number}`, file);
    const whom = patients.length > 1 ? `Patient ${patients[number]}, one of ${count(patients.length, "patient")} in` : "From";
    return mine === latest && { patient, source: { origin: `${whom} ${file.name}`, notes, file, patients, number } };
  } finally {
    if (mine === latest) stopLoading();
  }
}

export function stopLoading() {
  latest = null;
  $("loading").hidden = true;
}

/** As a request, which Load file and the route /predict both take. */
export function save() {
  const text = JSON.stringify(requestOf(state.patient, { withNames: true }), null, 1);
  const link = make("a", { href: URL.createObjectURL(new Blob([text], { type: "application/json" })), download: "patient.json" });
  link.click();
  URL.revokeObjectURL(link.href);
  markSaved();
}

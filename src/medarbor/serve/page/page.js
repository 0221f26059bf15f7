// Starts the page, and ties its parts together. Nothing is stored in the browser.

import { call, useToken } from "./api.js";
import { ask } from "./asking.js";
import { inMemory, load, save, stopLoading } from "./files.js";
import { $, capital, make, showNotes } from "./parts.js";
import { canRedo, canUndo, edit, hasUnsavedEdits, newVisit, onChange, redo, replace, state, undo } from "./patient.js";
import { drawPerson } from "./person.js";
import { guarded, showProblem } from "./problem.js";
import * as results from "./results.js";
import { drawVisits, focusVisit, useForVisits } from "./visits.js";

const MOST_LISTED = 1000;

let predictor;

const titleOf = ({ predicts }) => capital(predicts.replace(/^(the|an?) /, ""));

async function start() {
  const { predictors } = await call("predictors");
  const alike = new Set(predictors.map(titleOf)).size < predictors.length;
  $("predictors").replaceChildren(...predictors.map((one) => make("button",
    { "data-name": one.name, title: one.name, onclick: guarded(() => use(one.name)) }, alike ? one.name : titleOf(one))));
  $("predictors").hidden = predictors.length < 2;
  $("sign-in").hidden = true;
  await use(predictor?.name ?? predictors[0].name);
  document.querySelector("main").hidden = false;
}

/** The patient stays as they are, whatever this predictor reads of them. */
async function use(name) {
  predictor = await call(`predictors/${name}`);
  useForVisits(predictor);
  for (const button of $("predictors").children) button.setAttribute("aria-pressed", button.dataset.name === name);
  $("results-title").textContent = predictor.any_moment ? `Risk of ${predictor.predicts}` : `Predicted ${predictor.predicts}`;
  $("results-title").title = predictor.study;
  results.forget();
  if (state.source) draw(true);
  else showExample({ undoable: false });
}

function draw(anew) {
  const { origin, notes = [], patients = [], edited } = state.source;
  showProblem("");
  $("origin").textContent = edited && patients.length ? `${origin}, and changed here` : origin;
  $("undo").setAttribute("aria-disabled", !canUndo()); // a disabled button would lose the focus
  $("redo").setAttribute("aria-disabled", !canRedo());
  if (anew) {
    $("pick").hidden = patients.length < 2;
    $("patients").replaceChildren(...patients.slice(0, MOST_LISTED).map((id) => make("option", { value: id })));
    nameShownPatient();
    showNotes($("file-notes"), notes);
  }
  drawPerson(predictor, anew);
  drawVisits(anew);
  ask(predictor);
}

function nameShownPatient() {
  $("patient").value = state.source.patients?.[state.source.number] ?? "";
}

/** Undoing builds the patient's fields anew, so the focus goes to the one of the same name and place. */
function keepingFocus(travel) {
  const focused = document.activeElement, label = focused.getAttribute("aria-label");
  const visit = [...$("visits").children].findIndex((panel) => panel.contains(focused));
  const alike = () => [...($("visits").children[visit] ?? document).querySelectorAll("main [aria-label]")]
    .filter((one) => one.getAttribute("aria-label") === label);
  const fromLast = alike().reverse().indexOf(focused);
  travel();
  if (document.activeElement === document.body) (alike().reverse()[fromLast] ?? $("undo")).focus({ preventScroll: true });
}

function showPatient(patient, source, options) {
  stopLoading();
  results.forget();
  replace(patient, source, options);
}

function showExample(options) {
  const source = { origin: "A made-up example. Change it and watch." };
  showPatient({ ...predictor.example_person, visits: predictor.example }, source, options);
}

async function loadFile(file, number) {
  const loaded = await load(file, number).finally(nameShownPatient);
  if (loaded) showPatient(loaded.patient, loaded.source);
}

onChange(draw);
$("undo").onclick = undo;
$("redo").onclick = redo;
document.addEventListener("keydown", (event) => {
  const isTyping = event.target.matches("input:not([type]), [type=password]") && event.target.value;
  if (!(event.ctrlKey || event.metaKey) || event.key.toLowerCase() !== "z" || isTyping) return;
  event.preventDefault();
  keepingFocus(event.shiftKey ? redo : undo);
});
addEventListener("beforeunload", (event) => hasUnsavedEdits() && event.preventDefault());
$("add-visit").onclick = () => {
  const visit = newVisit(state.patient.visits, predictor);
  edit(({ visits }) => visits.push(visit));
  focusVisit(visit);
};
$("clear").onclick = () => {
  showPatient({ visits: [newVisit([], predictor)] }, { origin: "Built here, and stored nowhere." });
  focusVisit(state.patient.visits[0]);
};
$("example").onclick = () => showExample();
$("load").onclick = () => $("file").click();
$("file").onchange = guarded(async () => {
  const [file] = $("file").files;
  $("file").value = "";
  if (file) await loadFile(await inMemory(file), 0);
});
$("save").onclick = save;
$("pick").onsubmit = (event) => event.preventDefault();
$("patient").onchange = guarded(() => {
  const { file, patients } = state.source, id = $("patient").value.trim();
  nameShownPatient(); // until the other's record has come
  if (id && !patients.includes(id)) throw new Error(`The file has no usable row of a patient ${id}.`);
  return id && loadFile(file, patients.indexOf(id));
});
$("sign-in").onsubmit = guarded((event) => {
  event.preventDefault();
  useToken($("token").value.trim());
  $("token").value = "";
  return start();
});
guarded(start)();

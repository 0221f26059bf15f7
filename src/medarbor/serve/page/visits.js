// A panel for each visit. A panel lasts as long as its visit, so that typing stays where it is.

import { addCodes, addDrug, codeGroups } from "./codes.js";
import { choice, refreshFields, timeFields } from "./fields.js";
import { remark } from "./marks.js";
import { addObservation, observationGroups } from "./observations.js";
import { $, make, span } from "./parts.js";
import { edit, moveVisit, removeVisit, state } from "./patient.js";
import { guarded } from "./problem.js";
import { finder } from "./ranking.js";
import { searchBox } from "./search.js";
import { instant } from "./times.js";

const TYPES = { "": "any type", inpatient: "inpatient", emergency: "emergency", outpatient: "outpatient", other: "other", icu: "intensive care" };

let predictor, find;
let panels = new Map();

export function useForVisits(given) {
  predictor = given;
  const reads = (item) => predictor.reads.includes(item.kind);
  const items = [...predictor.observations, ...predictor.codes].filter(reads);
  find = finder(items, reads({ kind: "medication" }) ? predictor.drug_names : []);
}

export const focusVisit = (visit) => panels.get(visit).focusSearch();

/** `anew` builds every panel again. Otherwise the others move round the focused one, which keeps its place. */
export function drawVisits(anew) {
  const { patient } = state, list = $("visits");
  const old = anew ? new Map() : panels;
  panels = new Map(patient.visits.map((visit) => [visit, old.get(visit) ?? visitPanel(visit)]));
  const elements = [...panels.values()].map((panel) => panel.element);
  const held = elements.findIndex((element) => element.contains(document.activeElement));
  if (held < 0) list.replaceChildren(...elements);
  else if (elements.length !== list.children.length || elements.some((element, i) => element !== list.children[i])) {
    const focused = elements[held], top = focused.getBoundingClientRect().top;
    for (const child of [...list.children]) if (child !== focused) child.remove();
    focused.before(...elements.slice(0, held));
    focused.after(...elements.slice(held + 1));
    scrollBy(0, focused.getBoundingClientRect().top - top);
  }
  elements.forEach(number);
  refreshFields(list);
  if (anew) loosePanel(patient);
}

/** Mark the latest visit that had begun at the answer's time, and give its number, or 0. A question `at` an event of
 * a stay, or of intensive care, is about that, and not about a visit that began within it. */
export function markAnswered(time, at = "") {
  const { visits } = state.patient, type = /^icu\b/.test(at) ? "icu" : /^((re)?admission|discharge)\b/.test(at) && "inpatient";
  const begun = visits.filter((visit) => instant(visit.time) <= instant(time));
  const answered = begun.findLast((visit) => visit.type === type) ?? begun.at(-1);
  for (const [visit, { element }] of panels) element.classList.toggle("answered", visit === answered);
  return visits.indexOf(answered) + 1;
}

function number(element, i) {
  element.querySelector("h3").textContent = `Visit ${i + 1}`;
  for (const one of element.querySelectorAll("[aria-label]")) {
    one.setAttribute("aria-label", one.getAttribute("aria-label").replace(/visit \d+$/, `visit ${i + 1}`));
  }
}

function visitPanel(visit) {
  const isWhole = predictor.record === "whole" || Boolean(visit.end), entries = make("div", {});
  const set = (key) => (value, input) => edit(() => { visit[key] = value || undefined; }, input);
  function remove() {
    edit((patient) => removeVisit(patient, visit));
    $("add-visit").focus({ preventScroll: true });
  }
  function add(item) {
    if (item.kind === "observation") return addObservation(panel, item);
    return item.system === "DRUG" ? addDrug(panel, item.code, predictor) : addCodes(panel, [item]);
  }
  const search = searchBox("Add to visit 0", (query) => find(query), guarded(add));
  const element = make("li", { class: "visit panel" },
    make("div", { class: "tools" }, make("h3", {}),
      timeFields(["Date of visit 0", "Time of visit 0"], () => visit.time,
        (time, input) => edit((patient) => moveVisit(patient, visit, time), input), { withClock: isWhole }),
      span("tag started asked", "answered"),
      make("button", { class: "quiet", "aria-label": "Remove visit 0", onclick: remove }, "Remove")),
    isWhole && make("div", { class: "tools" }, span("hint until", "until"),
      timeFields(["Last day of visit 0", "End time of visit 0"], () => visit.end, set("end"), { optional: true }),
      choice("Type of visit 0", TYPES, () => visit.type, set("type"))),
    entries, search);
  const panel = {
    visit, element,
    focusSearch: () => search.querySelector("input").focus(),
    redraw() {
      entries.replaceChildren(...codeGroups(panel), ...observationGroups(panel));
      remark();
    },
  };
  panel.redraw();
  return panel;
}

/** For the observations that belong to no visit. Some data has nothing else. */
function loosePanel(patient) {
  const entries = make("div", {}), tests = finder(predictor.observations, []);
  const search = searchBox("Add a result outside the visits", tests, (test) => addObservation(panel, test));
  const panel = {
    visit: patient, element: $("loose"),
    focusSearch: () => (panel.element.hidden ? $("add-visit") : search.querySelector("input")).focus(),
    redraw() {
      entries.replaceChildren(...observationGroups(panel));
      panel.element.hidden = !entries.childElementCount;
      if (panel.element.hidden) search.remove();
      remark();
    },
  };
  panel.element.replaceChildren(make("h3", {}, "Outside the visits"), entries, search);
  panel.redraw();
}

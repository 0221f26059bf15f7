// Labs, vital signs and other facts. Each test shows its latest result, and the earlier ones when asked.

import { numberField, timeFields } from "./fields.js";
import { track } from "./marks.js";
import { capital, keyOf, make, nameOf, span } from "./parts.js";
import { byTime, edit, isPersonal, newObservation } from "./patient.js";
import { instant, moved, split } from "./times.js";

const opened = new Set(); // the tests that show their earlier results. It outlasts an undo, as the focus does.

/** `panel.visit` holds them: a visit, or the patient for those of no visit. */
export function observationGroups(panel) {
  const tests = Map.groupBy(panel.visit.observations.filter((one) => !isPersonal(one)), keyOf);
  if (!tests.size) return [];
  const rows = [...tests].flatMap(([key, results]) => {
    const place = `${panel.visit.time} ${key}`, isOpen = opened.has(place), all = results.toSorted(byTime);
    function toggle() {
      opened[isOpen ? "delete" : "add"](place);
      panel.redraw();
      [...panel.element.querySelectorAll(".earlier")].find((one) => one.dataset.key === key).focus();
    }
    const more = all.length > 1 && make("button", { class: "quiet earlier", "data-key": key, "aria-expanded": isOpen, onclick: toggle },
      isOpen ? "hide earlier" : `+${all.length - 1} earlier`);
    return (isOpen ? all : all.slice(-1)).map((one) => row(panel, one, one === all.at(-1) && more));
  });
  return [make("div", { class: "kind results" }, span("hint", "Results"), make("ol", { "aria-label": "Results" }, ...rows))];
}

function row(panel, result, more) {
  const name = nameOf(result);
  const setValue = (value, input) => edit(() => { result.value = value; }, input);
  const setTime = (time, input) => edit(() => {
    result.known &&= moved(result.known, instant(split(time).day) - instant(split(result.time).day));
    result.time = time;
  }, input);
  function remove(event) {
    edit(() => panel.visit.observations.splice(panel.visit.observations.indexOf(result), 1));
    panel.redraw();
    if (!event.detail) panel.focusSearch();
  }
  const value = numberField(`Value of ${name}`, () => result.value, setValue);
  const element = make("li", { class: "result" },
    span("title", capital(name), " ", more, " ", span("fate")),
    span("value", !result.code.includes("=") && value, span("hint", result.unit)),
    timeFields([`Date of ${name}`, `Time of ${name}`], () => result.time, setTime),
    make("button", { "aria-label": `Remove ${name}`, title: `Remove ${name}`, onclick: remove }, "×"));
  if (result === panel.added) queueMicrotask(() => { value.focus(); panel.added = null; });
  return track(element, result, () => result.time, () => panel.visit.time);
}

export function addObservation(panel, test) {
  panel.added = newObservation(panel.visit, test);
  edit(() => panel.visit.observations.push(panel.added));
  panel.redraw();
}

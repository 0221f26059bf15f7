// Small pieces that the page shares. Text only ever enters the page as text nodes.

export const KINDS = { diagnosis: "Diagnoses", procedure: "Procedures", medication: "Medications" };

const SVG = "http://www.w3.org/2000/svg", SHAPES = ["svg", "polyline"];

export const $ = (id) => document.getElementById(id);

/** An element. Attributes whose names start with "on" are listeners, and absent children are skipped. */
export function make(tag, attributes, ...children) {
  const element = SHAPES.includes(tag) ? document.createElementNS(SVG, tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else element.setAttribute(name, value);
  }
  element.append(...children.filter(Boolean));
  return element;
}

export const span = (classes, ...children) => make("span", { class: classes }, ...children);

/** A test in two units is two variables, and a label at two spans is two predictions. */
export const keyOf = ({ system, code, unit, within }) => `${system}:${code}${unit ? ` |${unit}` : ""}${within ? ` ${within}` : ""}`;

const loadedNames = new Map(); // the service's answers lack the names that only a file gave

export function learnNames(entries) {
  for (const { system, code, name } of entries) loadedNames.set(keyOf({ system, code }), name);
}

/** A result in words has a code such as protein=trace. */
export const nameOf = ({ system, code, name }) => name || loadedNames.get(keyOf({ system, code }))
  || dotted({ system, code }).replaceAll("_", " ").replace("=", ", ");

export const capital = (text) => text[0].toUpperCase() + text.slice(1);

export const count = (number, one, many = `${one}s`) => `${number.toLocaleString("en")} ${number === 1 ? one : many}`;

/** An ICD code as people write it. */
export function dotted({ system, code }) {
  const head = { ICD9CM: code.startsWith("E") ? 4 : 3, ICD9PROC: 2, ICD10CM: 3 }[system];
  return code.length > head ? `${code.slice(0, head)}.${code.slice(head)}` : code;
}

export const measured = (value, unit) => `${Number(value.toPrecision(4))}\u00a0${unit ?? ""}`.trim();

export const signed = (points, digits = 1) => (points < 0 ? "−" : "+") + Math.abs(points).toFixed(digits);

export const percent = (score) => (score > 0.995 ? ">99%" : score < 0.005 ? "<1%" : `${Math.round(100 * score)}%`);

export const exactPercent = (share) => (share < 0.001 ? "<0.1%" : share < 0.1 ? `${(100 * share).toFixed(1)}%` : percent(share));

/** Set an element's place and size, each as a percentage. */
export function placed(element, percentages) {
  for (const [side, percentage] of Object.entries(percentages)) element.style[side] = `${percentage}%`;
  return element;
}

export const bar = (share) => make("span", { class: "bar", "aria-hidden": true }, placed(span(""), { width: 100 * share }));

export function showNotes(list, notes) {
  list.replaceChildren(...notes.map((note) => make("li", {}, note)));
}

export function announce(text) {
  $("status").textContent = text;
}

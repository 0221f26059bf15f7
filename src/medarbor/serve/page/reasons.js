// The reasons for one prediction, as points of probability.

import { bar, capital, make, measured, nameOf, signed, span } from "./parts.js";

const REASONS = 5, SMALLEST = 0.05;

export const direction = (points) => (points < 0 ? "down" : "up");
export const strongest = (reasons = []) => reasons.filter((one) => Math.abs(one.points) >= SMALLEST).slice(0, REASONS);

/** `all` is undefined until the reasons have come. `shown` spells one of the answer's times. */
export function reasonList(row, all, shown) {
  const found = strongest(all), largest = Math.max(5, ...found.map((reason) => Math.abs(reason.points)));
  return make("ul", { class: "reasons", "aria-label": `Reasons for ${nameOf(row)}, in points` },
    ...found.map((reason) => make("li", { class: direction(reason.points) },
      span("title", capital(nameOf(reason)), ...valueOf(reason), " ", span("hint", where(reason, shown))),
      bar(Math.abs(reason.points) / largest / 2),
      span("points", signed(reason.points)))),
    !found.length && make("li", { class: "hint" }, all ? "No single entry moves this prediction." : "No reasons yet."),
    row.interacts_with && make("li", { class: "hint" },
      `Listed as interacting with ${row.interacts_with.replaceAll(" ", ", ")} of the predicted set.`));
}

const valueOf = ({ value, unit }) => (typeof value === "number" ? [", ", make("b", {}, measured(value, unit))] : []);

function where({ kind, system, time, value, records, visits }, shown) {
  if (system === "PATIENT") return "";
  if (kind === "observation") return `at ${shown(time)}${records > 1 ? `, last\u00a0of\u00a0${records}` : ""}`;
  const numbers = [...new Set(visits.map((visit) => Number(visit.visit_id) + 1))];
  if (numbers.length > 4) return `${typeof value === "number" ? "at the last of" : "in"}\u00a0${records ?? numbers.length}\u00a0visits`;
  return `${numbers.length > 1 ? "visits" : "visit"}\u00a0${numbers.join(",\u00a0")}`;
}

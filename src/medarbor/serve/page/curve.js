// A patient's risk over time, beside the base rate.

import { $, exactPercent, make, placed, span } from "./parts.js";

/** `points` have `days`, `score` and `base_rate`, and `rows` are the predictions, one for each span. A lone
 * one does not name its span, which is then the run's `longest`. */
export function drawCurve(points, rows, longest) {
  $("curve").hidden = !points;
  if (!points) return;
  const last = points.at(-1), highest = Math.min(1, 1.15 * Math.max(last.score, last.base_rate, 0.001));
  const x = (days) => 100 * days / last.days, y = (share) => 100 * share / highest;
  const line = (key) => make("polyline", { class: key, points: points.map((one) => `${x(one.days)},${100 - y(one[key])}`).join(" ") });
  const label = `The risk rises to ${exactPercent(last.score)} within ${rows.at(-1).within ?? longest}`;
  // The labels are no part of the drawing, so that they keep their size on a phone.
  $("plot").replaceChildren(make("div", { class: "curve", role: "img", "aria-label": label },
    make("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none" }, line("base_rate"), line("score")),
    ...rows.map((row) => placed(span("dot"), { left: x(row.days), bottom: y(row.score) })),
    ...rows.map((row) => placed(span("hint across", row.within ?? longest), { left: x(row.days), bottom: 0 })),
    ...[0, highest / 2, highest].map((share) => placed(span("hint upward", share ? exactPercent(share) : "0"), { left: 0, bottom: y(share) }))));
}

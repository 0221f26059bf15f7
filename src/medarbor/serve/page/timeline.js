// What the question saw. Time runs up to its moment on a logarithmic scale, so that hours and years both show.

import { $, KINDS, capital, count, keyOf, make, measured, nameOf, placed, span } from "./parts.js";
import { DAY, HOUR, instant } from "./times.js";

const TESTS = 6, NOW = 86; // the lanes of tests, and the percentage of the width before the moment
const TICKS = { "6 h": 6 * HOUR, "1 day": DAY, "1 week": 7 * DAY, "2 months": 61 * DAY, "1 year": 365 * DAY, "10 years": 3652 * DAY };

const isRead = (row) => row.use === "read" || row.use === "ancestor";
const depth = (ago) => Math.log1p(Math.abs(ago) / HOUR);

/** `shown` spells one of the answer's times. */
export function drawTimeline(answer, shown) {
  $("timeline").hidden = !answer;
  if (!answer) return;
  const now = instant(answer.time), entries = answer.timeline.filter(({ kind }) => kind !== "visit" && kind !== "discharge");
  const dated = answer.timeline.filter(({ system }) => system !== "PATIENT");
  // A result stands where it was measured, and anything else where it became known.
  const ago = (row) => now - instant(row.kind === "observation" && row.use !== "later" ? row.time : row.known);
  const reach = (sign) => dated.reduce((most, row) => Math.max(most, sign * ago(row)), DAY);
  const [back, ahead] = [reach(1), reach(-1)];
  const x = (before) => (before >= 0 ? NOW - (NOW - 2) * depth(before) / depth(back) : NOW + (98 - NOW) * depth(before) / depth(ahead));

  function lane(name, rows, spans = []) {
    const left = (row) => (row.use === "later" ? Math.max(NOW + 3, x(ago(row))) : x(Math.max(0, ago(row))));
    const dots = [...Map.groupBy(rows, (row) => `${Math.round(left(row))} ${isRead(row)}`).values()].map((same) => {
      const title = same.slice(0, 8).map((row) => nameOf(row) + (row.value === null ? "" : `, ${measured(row.value, row.unit)}`));
      return placed(make("span", { class: `dot ${isRead(same[0]) ? "" : "hollow"}`, title: `${shown(same[0].time)}\n${title.join("\n")}` }), { left: left(same[0]) });
    });
    return rows.length && make("li", {}, make("span", { class: "hint", title: name }, name), span("lane", ...spans, ...dots));
  }

  const ofKind = (kind) => dated.filter((row) => row.kind === kind);
  const stays = ofKind("discharge").map((row) => [x(now - instant(row.time)), x(ago(row))])
    .map(([start, end]) => placed(span("stay"), { left: start, width: end - start }));
  const tests = [...Map.groupBy(ofKind("observation"), keyOf).values()].sort((a, b) => b.length - a.length);
  const ticks = Object.entries(TICKS).filter(([, before]) => before <= back);
  $("lanes").replaceChildren(...[
    lane("Visits", ofKind("visit"), stays),
    ...Object.entries(KINDS).map(([kind, label]) => lane(label, ofKind(kind))),
    ...tests.slice(0, TESTS).map((rows) => lane(capital(nameOf(rows[0])), rows)),
    lane("Other results", tests.slice(TESTS).flat()),
    make("li", { class: "axis" }, span("hint", "Time before"), span("lane",
      ...ticks.map(([words, before], i) => placed(span(`hint tick ${i % 2 ? "" : "minor"}`, words), { left: x(before) })),
      placed(span("hint tick now", "asked"), { left: NOW }))),
  ].filter(Boolean));

  const having = (use) => entries.filter((row) => row.use === use).length;
  const rest = [having("later") && `${having("later")} not known yet`, having("ignored") && `${having("ignored")} ignored by this model`];
  $("seen").textContent = `At ${shown(answer.time)}, the model read ${entries.filter(isRead).length} of ${count(entries.length, "entry", "entries")}.`
    + (rest.some(Boolean) ? ` Hollow dots: ${rest.filter(Boolean).join(", ")}.` : "");
}

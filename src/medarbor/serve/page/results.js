// The predictions: one risk beside its base rate, or a ranked list. The open one shows its reasons.

import { drawCurve } from "./curve.js";
import { markReasons, markUse } from "./marks.js";
import { $, announce, bar, dotted, exactPercent, keyOf, make, nameOf, percent, showNotes, signed, span } from "./parts.js";
import { state } from "./patient.js";
import { direction, reasonList, strongest } from "./reasons.js";
import { drawTimeline } from "./timeline.js";
import { markAnswered } from "./visits.js";

const FIRST = 10;

let rows = [];
let reasons = null; // by label; null until they have come
let before = new Map();
let opened; // a label's key; undefined follows the best label, and null opens none
let all = false;
let shown; // spells one of the answer's times

const openKey = () => (opened === null ? null : rows.map(keyOf).find((key) => key === opened) ?? keyOf("base_rate" in rows[0] ? rows.at(-1) : rows[0]));

export function forget() {
  opened = undefined;
  showNothing("");
}

/** A `remedy` has the `words` of a button, and its `action`. */
export function showNothing(message, remedy) {
  rows = [];
  reasons = null;
  $("empty-text").textContent = message;
  Object.assign($("retry"), { hidden: !remedy, textContent: remedy?.words, onclick: remedy?.action });
  $("subtitle").textContent = "";
  showNotes($("notes"), []);
  markUse(null);
  markAnswered(null);
  drawTimeline(null);
  drawCurve(null);
  announce(message);
  draw();
}

export function showPredictions(answer, predictor, spell) {
  before = new Map(rows.map((row) => [keyOf(row), row.score]));
  rows = answer.predictions;
  shown = spell;
  drawSubtitle(answer, predictor);
  showNotes($("notes"), answer.notes);
  markUse(answer.timeline, predictor.reads);
  $("retry").hidden = true;
  drawTimeline(answer, shown);
  drawCurve(answer.curve, rows, predictor.spans.at(-1));
  $("empty-text").textContent = "Nothing is left to predict for this patient.";
  if (rows.length) announce(`Predictions updated. First: ${nameOf(rows[0])}, ${percent(rows[0].score)}.`);
  draw();
}

/** It leads to the visit that is answered, which in a long record may be far down the page. */
function drawSubtitle(answer, predictor) {
  const number = predictor.any_moment ? markAnswered(answer.time, state.patient.at || predictor.at || "") : markAnswered(answer.latest_visit);
  const onclick = () => document.querySelector(".answered").scrollIntoView({ block: "center" });
  const visit = make("button", { class: "link", onclick }, `visit ${number}`), by = `, by ${predictor.model}.`;
  if (predictor.any_moment) {
    $("subtitle").replaceChildren(`Asked at ${shown(answer.time)}`, ...(number ? [", for ", visit] : []), by);
  } else {
    const isSet = predictor.options.includes("stopped"), day = shown(answer.latest_visit).slice(0, 10);
    $("subtitle").replaceChildren(isSet ? "At " : "After ", visit, `, on ${day}${by}`, isSet ? " The predicted set is in bold." : "");
  }
}

export function showReasons(answer) {
  reasons = new Map(answer.predictions.map((row) => [keyOf(row), row.reasons]));
  draw();
}

export function showNoReasons(message) {
  reasons = null;
  $("notes").append(make("li", {}, `No reasons. ${message}`));
  draw();
}

function draw() {
  const focused = document.activeElement?.dataset.label;
  const listed = rows.filter((row, i) => all || i < FIRST || keyOf(row) === opened || (row.status && row.selected));
  $("predictions").replaceChildren(...listed.map((row) => ("base_rate" in row ? risk(row) : prediction(row))));
  [...$("predictions").querySelectorAll("button")].find((button) => button.dataset.label === focused)?.focus();
  $("empty").hidden = rows.length > 0;
  $("more").hidden = listed.length === rows.length && (!all || rows.length <= FIRST);
  $("more").textContent = all ? "Show fewer" : `Show ${rows.length - listed.length} more`;
  $("peek").textContent = rows.length ? `↓ ${percent(rows[0].score)} ${nameOf(rows[0])}${rows.length > 1 ? ", and more" : ""}` : "";
  markReasons(rows.length ? strongest(reasons?.get(openKey())) : []);
}

function change(row) {
  const points = before.has(keyOf(row)) ? 100 * (row.score - before.get(keyOf(row))) : 0;
  return span(`change ${direction(points)}`, Math.abs(points) >= 1 && make("span",
    { class: "points", title: "Change since the last edit, in points" }, `${points < 0 ? "▼" : "▲"}${Math.abs(points).toFixed(0)}`));
}

function prediction(row) {
  const key = keyOf(row), isOpen = key === openKey(), [lead] = strongest(reasons?.get(key));
  const toggle = () => { opened = isOpen ? null : key; draw(); };
  return make("li", { class: `prediction ${row.selected ? "selected" : ""}` },
    make("button", { "aria-expanded": isOpen, "data-label": key, onclick: toggle },
      span("title",
        span("name", nameOf(row)), " ", span("code", dotted(row)), " ",
        row.within && span("tag", `within ${row.within}`), " ",
        row.status && span(`tag ${row.status}`, row.status), " ",
        row.selected && row.interacts_with && span("tag warn", "may interact"),
        !isOpen && lead && span("lead hint", `${signed(lead.points)} from ${nameOf(lead)}`)),
      change(row), bar(row.score), span("score", percent(row.score))),
    isOpen && reasonList(row, reasons?.get(key), shown));
}

/** An outcome has a row for each span. Where they are several, one is open. */
function risk(row) {
  const key = keyOf(row), isOpen = key === openKey() || rows.length === 1;
  const toggle = () => { opened = isOpen ? null : key; draw(); };
  const title = rows.length === 1 ? "This patient"
    : make("button", { class: "quiet", "aria-expanded": isOpen, "data-label": key, onclick: toggle }, `Within ${row.within}`);
  return make("li", { class: "risk" },
    make("div", { class: "own" }, span("", title, " ", change(row)), bar(row.score), span("score", exactPercent(row.score))),
    make("div", { class: "base" }, span("", "Base rate in training"), bar(row.base_rate), span("score", exactPercent(row.base_rate))),
    isOpen && reasonList(row, reasons?.get(key), shown));
}

$("more").addEventListener("click", () => { all = !all; draw(); });
new IntersectionObserver(([entry]) => { $("peek").hidden = entry.isIntersecting; }).observe($("results"));

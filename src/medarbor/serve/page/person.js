// Age and sex, and the moment at which the question is asked.

import { choice, numberField, refreshFields, timeFields } from "./fields.js";
import { $, make, span } from "./parts.js";
import { ageOf, edit, refresh, setAge, setSex, sexOf, state, writtenTimes } from "./patient.js";
import { instant, split } from "./times.js";

const SEXES = { "": "unknown", F: "female", M: "male" };
const AGES = { least: 0, most: 125 };

const labelled = (text, ...inputs) => make("label", {}, text, ...inputs);

export function drawPerson(predictor, anew) {
  if (!anew) return refreshFields($("person"));
  const { patient } = state;
  const hasAny = sexOf(patient) || ageOf(patient) !== "", isRead = predictor.reads.includes("person");
  const sexes = { [sexOf(patient)]: sexOf(patient), ...SEXES };
  $("person").hidden = !isRead && !hasAny;
  $("person").classList.toggle("unused", !isRead);
  $("person").replaceChildren(...[
    labelled("Age", numberField("Age", () => ageOf(patient), (age, input) => edit(() => setAge(patient, age), input), AGES),
      span("hint", "at the latest visit")),
    labelled("Sex", choice("Sex", sexes, () => sexOf(patient), (sex) => edit(() => setSex(patient, sex)))),
    !isRead && span("fate", "ignored by this model"),
    patient.death && span("hint", `Died ${split(patient.death).day}`),
  ].filter(Boolean));
  drawMoment(predictor);
}

/** What is sent as `at`. Until the user chooses, nothing is, and the service asks at the run's own moment. */
export const momentOf = (predictor, patient) => (predictor.any_moment && patient.at) || undefined;

const typedSpans = new Map(); // by predictor, since each has its own longest

/** A list of diagnoses has one span at a time, and an outcome all of the run's. */
export const spansOf = (predictor) => typedSpans.get(predictor.name) || (predictor.labels > 1 && predictor.spans.length > 1 ? predictor.spans.at(-1) : undefined);

export const momentInWords = (at) => (at === "end" ? "at the end of the record"
  : split(at).day ? `on ${split(at).day}` : at.includes("+") ? at.replace(/(.+)\+(\w+)/, "$2 after $1") : `at ${at}`);

export function askAt(at, predictor) {
  edit((patient) => { patient.at = at; });
  drawMoment(predictor);
}

function drawMoment(predictor) {
  const { patient } = state, at = () => patient.at ?? "";
  const usual = ["end", "admission", "discharge"].filter((one) => one !== (predictor.at ?? "end"));
  const options = {
    "": `${predictor.asked}${predictor.at ? ", as in training" : ""}`,
    ...Object.fromEntries(usual.map((one) => [one, momentInWords(one)])),
    time: "at a date and time",
    event: "at another event",
  };
  const setAt = (text, input) => edit(() => { patient.at = text; }, input);
  const time = timeFields(["Date of the question", "Time of the question"], at, setAt, { optional: true });
  const event = make("input", { "aria-label": "Event of the question", placeholder: "icu+24h, or creatinine>=2", onchange: () => setAt(event.value.trim()) });
  const latest = () => writtenTimes(patient).sort((a, b) => instant(a) - instant(b)).at(-1) ?? "";
  let chosen = split(at()).day ? "time" : at() in options ? at() : "event";
  function show() {
    time.hidden = chosen !== "time";
    event.hidden = chosen !== "event";
    event.value = at();
    refreshFields(time);
  }
  const select = choice("Ask", options, () => chosen, (value) => {
    chosen = value;
    setAt({ time: latest(), event: predictor.at ?? "" }[chosen] ?? chosen);
    show();
  });
  show();
  $("moment").hidden = !predictor.any_moment;
  const spans = make("input", {
    class: "spans", placeholder: spansOf(predictor) ?? predictor.spans.join(","), value: typedSpans.get(predictor.name) ?? "",
    onchange() { typedSpans.set(predictor.name, spans.value.trim()); refresh(); },
  });
  $("moment").replaceChildren(labelled("Ask", select), time, event, predictor.spans.length ? labelled("Within", spans) : "");
}

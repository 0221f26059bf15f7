// Asks for the predictions and then for their reasons, one round of calls at a time.

import { call } from "./api.js";
import { faultInFields } from "./fields.js";
import { $ } from "./parts.js";
import { ageOf, isPersonal, requestOf, state, writtenTimes } from "./patient.js";
import { askAt, momentInWords, momentOf, spansOf } from "./person.js";
import { askToSignIn } from "./problem.js";
import * as results from "./results.js";
import { clockOf } from "./times.js";

const TOP = 50;

let wanted = null; // the latest question. An answer to any other is dropped.
let isAsking = false;

/** Edits made during a round are asked about together, afterwards. */
export async function ask(predictor) {
  wanted = { predictor };
  if (isAsking) return;
  isAsking = true;
  $("answer").setAttribute("aria-busy", true);
  for (let asked; asked !== wanted; ) await askOnce(asked = wanted);
  isAsking = false;
  $("answer").setAttribute("aria-busy", false);
}

/** Asking again helps only where the fault was not the record's. */
function remedyFor({ at, isAboutRecord }, predictor) {
  if (at) return { words: `Ask ${momentInWords(at)}`, action: () => askAt(at, predictor) };
  return isAboutRecord ? undefined : { words: "Try again", action: () => ask(predictor) };
}

async function askOnce(asked) {
  const { predictor } = asked, patient = requestOf(state.patient);
  if (faultInFields()) return results.showNothing(`No prediction. ${faultInFields()}`);
  const hasCode = patient.visits.some((visit) => visit.codes.length);
  const hasResult = [patient, ...patient.visits].some((part) => part.observations.some((one) => !isPersonal(one)));
  const hasAge = patient.visits.length > 0 && ageOf(state.patient) !== "";
  if (!hasCode && !((hasResult || hasAge) && predictor.record === "whole")) {
    return results.showNothing(`Add a code${predictor.reads.includes("observation") ? " or a result" : ""} to a visit to see predictions.`);
  }
  const body = { ...patient, predictor: predictor.name, at: momentOf(predictor, patient), within: spansOf(predictor) };
  if (predictor.options.includes("top")) body.top = TOP;
  let fail = (error) => results.showNothing(`No prediction. ${error.message}`, remedyFor(error, predictor));
  try {
    const predicted = await call("predict", { ...body, timeline: true, curve: true });
    if (asked !== wanted) return;
    results.showPredictions(predicted, predictor, clockOf([...writtenTimes(patient), body.at]));
    fail = ({ message }) => results.showNoReasons(message);
    const explained = await call("explain", body);
    if (asked === wanted) results.showReasons(explained);
  } catch (error) {
    askToSignIn(error);
    if (asked === wanted) fail(error);
  }
}

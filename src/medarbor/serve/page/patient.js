// The patient on the page, in the form of a request, and the changes that can be undone.

import { keyOf, learnNames } from "./parts.js";
import { DAY, HOUR, YEAR, instant, join, moved, split, today } from "./times.js";

const MOST_UNDONE = 100;

/** `patient` is what is sent. `source` says where it is from, and whether it has been `edited` since. */
export const state = { patient: { visits: [], observations: [] }, source: null };
const past = [], future = [];
const listeners = [];
let lastField = null;
let saved = null; // the request that was saved last

/** A listener is told whether the whole patient was replaced. */
export const onChange = (listener) => listeners.push(listener);
export const canUndo = () => past.length > 0;
export const canRedo = () => future.length > 0;
export const markSaved = () => { saved = JSON.stringify(requestOf(state.patient)); };
export const hasUnsavedEdits = () => Boolean(state.source?.edited) && saved !== JSON.stringify(requestOf(state.patient));

const snapshot = () => ({ patient: structuredClone(state.patient), source: state.source });
const tell = (replaced) => listeners.forEach((listener) => listener(replaced));

/** Ask again, with the patient as they are. */
export const refresh = () => tell(false);

function remember() {
  past.push(snapshot());
  past.splice(0, past.length - MOST_UNDONE);
  future.length = 0;
}

/** Make a change. Those that follow each other in one `field` are undone together. */
export function edit(change, field = null) {
  if (!field || field !== lastField) remember();
  lastField = field;
  change(state.patient);
  state.patient.visits.sort(byTime);
  state.source = { ...state.source, edited: true };
  tell(false);
}

export function replace(given, source, { undoable = true } = {}) {
  if (undoable) remember();
  const visits = given.visits.map((visit) => ({ codes: [], observations: [], ...visit }));
  Object.assign(state, { patient: structuredClone({ observations: [], ...given, visits }), source });
  learnNames([state.patient, ...visits].flatMap((part) => [...part.codes ?? [], ...part.observations]));
  lastField = null;
  tell(true);
}

function travel(from, to) {
  if (!from.length) return;
  to.push(snapshot());
  Object.assign(state, from.pop());
  lastField = null;
  tell(true);
}

export const undo = () => travel(past, future);
export const redo = () => travel(future, past);

export const byTime = (a, b) => instant(a.time) - instant(b.time);

/** It has a time of day where that matters, since a bare date is known only when its day is over. */
export function newVisit(visits, predictor) {
  const last = visits.at(-1);
  const day = last ? moved(split(last.end ?? last.time).day, 30 * DAY) : today();
  const time = predictor.any_moment ? join({ day, clock: "08:00", offset: split(last?.time).offset }) : day;
  const stay = predictor.any_moment ? { end: moved(time, 7 * DAY), type: "inpatient" } : {};
  return { time, ...stay, codes: [], observations: [] };
}

/** All that belongs to a visit moves with its day, and so do an age and a sex that were stated at its start.
 * Only what stands at its very start follows its time of day. */
export function moveVisit(patient, visit, time) {
  const start = visit.time, days = instant(split(time).day) - instant(split(start).day);
  const stated = patient.observations.filter((one) => isPersonal(one) && one.time === start);
  for (const part of [visit, ...visit.codes, ...visit.observations, ...stated]) {
    for (const key of ["time", "end", "known"]) part[key] &&= key === "time" && part[key] === start ? time : moved(part[key], days);
  }
}

/** The age that was typed for it stays the patient's. */
export function removeVisit(patient, visit) {
  if (visit.age !== undefined) patient.birth = birthOf(patient);
  patient.visits.splice(patient.visits.indexOf(visit), 1);
}

/** A visit's codes of one kind, by position. Those without one come last. */
export const codesOf = (visit, kind) => visit.codes.filter((code) => code.kind === kind)
  .sort((a, b) => (a.position ?? Infinity) - (b.position ?? Infinity) || 0);

const renumber = (codes) => codes.forEach((code, i) => { code.position = i + 1; });

/** Where the source gave the diagnoses no order, a new one must not become the principal one. */
export function addCode(visit, { kind, system, code, name }) {
  if (visit.codes.some((had) => keyOf(had) === keyOf({ system, code }))) return;
  const others = codesOf(visit, kind), last = Math.max(0, ...others.map((one) => one.position ?? 0));
  visit.codes.push({ kind, system, code, name, position: last || (kind === "diagnosis" && !others.length) ? last + 1 : null });
}

export function removeCode(visit, code) {
  visit.codes.splice(visit.codes.indexOf(code), 1);
  if (code.position) renumber(codesOf(visit, code.kind).filter((one) => one.position));
}

export function moveUp(visit, code) {
  const codes = codesOf(visit, code.kind), place = codes.indexOf(code);
  codes.splice(Math.max(place - 1, 0), 0, ...codes.splice(place, 1));
  renumber(codes);
}

/** A result in words, such as protein=trace, has no value. Any other waits for one. `visit` may be the patient. */
export function newObservation(visit, { system, code, name, unit }) {
  const test = { system, code, name, unit };
  const before = visit.observations.filter((one) => keyOf(one) === keyOf(test)).sort(byTime).at(-1);
  const start = visit.time ?? visit.observations.toSorted(byTime).at(-1).time;
  const time = before && visit.time ? moved(before.time, split(before.time).clock ? HOUR : DAY) : start;
  return { ...test, time, value: code.includes("=") ? null : undefined };
}

const isFact = (name) => (one) => one.system === "PATIENT" && one.code.split("=")[0] === name;
export const isPersonal = (one) => isFact("age")(one) || isFact("sex")(one);
const facts = (patient, name) => [patient, ...patient.visits].flatMap((part) => part.observations).filter(isFact(name)).sort(byTime);

function dropFacts(patient, name) {
  for (const part of [patient, ...patient.visits]) part.observations = part.observations.filter((one) => !isFact(name)(one));
}

export const sexOf = (patient) => patient.sex ?? facts(patient, "sex").at(-1)?.code.slice("sex=".length) ?? "";

/** A loaded sex keeps the time at which it was recorded, so that changing it back gives the old score. */
export function setSex(patient, sex) {
  const loaded = sex ? facts(patient, "sex") : [];
  for (const fact of loaded) fact.code = `sex=${sex}`;
  if (!sex) dropFacts(patient, "sex");
  patient.sex = sex && !loaded.length ? sex : undefined;
}

const bornBefore = (time, age) => moved(split(time).day, -Math.ceil(age * YEAR / DAY) * DAY);

/** A typed age belongs to the visit that was then the latest: it moves with that visit, and no other changes it. */
function birthOf(patient) {
  const visit = patient.visits.find(({ age }) => age !== undefined);
  return visit ? bornBefore(visit.time, visit.age) : patient.birth;
}

/** The start of the latest visit. A patient with none has their age at the latest result, or else today. */
function timeOfAge({ visits, observations }) {
  const results = observations.filter((one) => !isPersonal(one)).sort(byTime);
  return (visits.at(-1) ?? results.at(-1))?.time ?? today();
}

/** As it was typed, or in whole years. */
export function ageOf(patient) {
  const typed = patient.visits.at(-1)?.age, birth = birthOf(patient);
  if (typed !== undefined) return typed;
  const stated = birth ? { time: birth, value: 0 } : facts(patient, "age").at(-1);
  if (!stated) return "";
  return Math.max(0, Math.floor(stated.value + (instant(timeOfAge(patient)) - instant(stated.time)) / YEAR));
}

/** It replaces any birth, so a sex that was dated by the birth loses its date. */
export function setAge(patient, age) {
  const sex = sexOf(patient);
  if (patient.birth) {
    dropFacts(patient, "sex");
    setSex(patient, sex);
  }
  dropFacts(patient, "age");
  for (const visit of patient.visits) visit.age = visit === patient.visits.at(-1) ? age : undefined;
  patient.birth = patient.visits.length || age === undefined ? undefined : bornBefore(timeOfAge(patient), age);
}

/** Every time in the record, as it is written. */
export const writtenTimes = ({ visits, observations }) =>
  [...observations, ...visits.flatMap((visit) => [visit, { time: visit.end }, ...visit.observations])]
    .map((part) => part.time).filter(Boolean);

/** It lacks any observation that still waits for its value. Names are left out of a call, to keep it small. */
export function requestOf(patient, { withNames = false } = {}) {
  const plain = (parts) => (withNames ? parts : parts.map(({ name, ...part }) => part));
  const results = (part) => plain(part.observations.filter((one) => one.value !== undefined));
  const visits = patient.visits.map(({ age, ...visit }) => ({ ...visit, codes: plain(visit.codes), observations: results(visit) }));
  return { ...patient, birth: birthOf(patient), visits, observations: results(patient) };
}

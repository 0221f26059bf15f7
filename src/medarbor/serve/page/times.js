// Times are ISO 8601 text, as the service takes them: a bare date, or with a clock and perhaps an offset.
// They are shown as written. The browser's own time zone plays no part.

export const HOUR = 3600e3, DAY = 24 * HOUR, YEAR = 365.25 * DAY;

export function split(time) {
  const [, day = "", clock = "", offset = ""] = /^(\d{4}-\d\d-\d\d)(?:T([\d:.]+)(.*))?$/.exec(time ?? "") ?? [];
  return { day, clock, offset };
}

export const today = () => split(new Date().toISOString()).day;

export const join = ({ day, clock, offset }) => (clock ? `${day}T${clock}${offset}` : day);

/** Milliseconds since 1970. A time with no offset is in UTC. */
export function instant(time) {
  const { day, clock, offset } = split(time);
  return Date.parse(`${day}T${clock.slice(0, 12) || "00:00"}${offset || "Z"}`);
}

/** A moment in the offset of `like`. */
function spell(moment, like) {
  const { offset } = split(like);
  const ahead = instant("2000-01-01") - instant(`2000-01-01T00:00${offset}`);
  return new Date(moment + ahead).toISOString().replace(/(\.000)?Z$/, offset);
}

/** A bare date stays one. */
export function moved(time, by) {
  const later = spell(instant(time) + by, time);
  return split(time).clock ? later : split(later).day;
}

/** A function that spells the service's times for people, each in the offset of the latest `written` by then. */
export function clockOf(written) {
  const known = written.filter((time) => split(time).day).map((time) => [instant(time), time]).sort(([a], [b]) => a - b);
  return (time) => {
    const moment = instant(time);
    if (known.some(([then, written]) => then === moment && !split(written).clock)) return split(time).day;
    const { day, clock } = split(spell(moment, known.findLast(([then]) => then <= moment)?.[1]));
    return clock.startsWith("00:00") || clock === "23:59:59.999" ? day : `${day} ${clock.slice(0, 5)}`;
  };
}

"""One patient's clean events as a request takes them, and their times as the source wrote them."""

from bisect import bisect_right
from datetime import datetime, time, timedelta, timezone

import polars as pl

from medarbor.events.schema import ICU, KINDS
from medarbor.events.table import Events
from medarbor.runs.explain.naming import names_of
from medarbor.serve.inputs import coded
from medarbor.serve.messages import Json
from medarbor.tasks.schema import Schema
from medarbor.terminology import labs


def as_request(events: Events, schema: Schema) -> Json:
    """Sent back, it is cleaned to the same events. `known` stands only where it is not the usual time."""
    rows = events.frame().filter(pl.col("code").is_not_null() | ~pl.col("kind").is_in(KINDS)).to_dicts()
    names = names_of(schema, {_node(row) for row in rows if row["system"]}, events.ontology)
    starts = {row["visit_id"]: row for row in rows if row["kind"] == "visit" and row["code"] != ICU}
    visits = {visit_id: _visit(row) for visit_id, row in starts.items()}
    patient: Json = {"visits": list(visits.values())}
    for row in rows:
        kind = row["kind"]
        if kind in ("birth", "death"):
            patient[kind] = _time(row)
        elif kind == "visit" and row["code"] == ICU:
            patient["visits"].append(_visit(row))
        elif kind == "observation":
            result = {key: row[key] for key in ("system", "code", "value", "unit")}
            result |= {"name": names[_node(row)] or None, "time": _time(row), **_further(row, _latest(row))}
            if test := labs.all_tests().get(row["test"]):
                # The file may have named the test, and a request's names are not read.
                result |= {"name": labs.describe(test.node + "".join(row["code"].partition("=")[1:]))}
                result.setdefault("concept", test.node)
            visits.get(row["visit_id"], patient).setdefault("observations", []).append(result)
        elif kind in KINDS:
            start = starts[row["visit_id"]]
            usual = max(filter(None, [_latest(row), start["known"], kind != "medication" and start["end"]]))
            code = coded(kind, _node(row), names) | {"position": row["position"], **_further(row, usual)}
            own_time = {"time": _time(row)} if row["time"] != start["time"] else {}
            visits[row["visit_id"]]["codes"].append(code | own_time)
    patient["visits"].sort(key=lambda visit: visit["time"])
    return patient


def _visit(row: Json) -> Json:
    facts = {"end": row["end"] and _written(row["end"], row["end_utc_offset"]), "type": row["code"]}
    facts["ending"] = row["ending"]
    given = {key: fact for key, fact in facts.items() if fact}
    return {"time": _time(row), **given, **_further(row, _latest(row)), "codes": []}


def _further(row: Json, usually_known: datetime) -> Json:
    known = {"known": _written(row["known"], row["utc_offset"])} if row["known"] != usually_known else {}
    return known | ({"concept": row["concept"]} if row["concept"] else {})


def _time(row: Json) -> str:
    return _written(_latest(row), row["utc_offset"])


def _latest(row: Json) -> datetime:
    """The row's moment, or the end of its local day."""
    if row["timed"]:
        return row["time"]  # type: ignore[no-any-return]
    return datetime.combine(row["time"], time.max) - timedelta(minutes=row["utc_offset"])


def _written(moment: datetime, utc_offset: int) -> str:
    """The end of a local day is a bare date."""
    offset = timedelta(minutes=utc_offset)
    local = moment + offset
    if local.time() == time.max:
        return local.date().isoformat()
    return (local.replace(tzinfo=timezone(offset)) if offset else local).isoformat()


def _node(row: Json) -> str:
    return f"{row['system']}:{row['code']}"


class LocalClock:
    """Spells the times of an answer, which are in UTC, as one patient's record has them."""

    def __init__(self, events: Events) -> None:
        rows = events.frame().sort("time")
        self._dates = set(rows.filter(~pl.col("timed"))["time"])
        self._times, self._offsets = rows["time"].to_list(), rows["utc_offset"].to_list()

    def minute(self, text: str) -> str:
        moment = datetime.fromisoformat(text)
        if moment not in self._dates:
            moment += timedelta(minutes=self._offsets[max(bisect_right(self._times, moment) - 1, 0)])
        return f"{moment:%F}" if moment.time() in (time.min, time.max) else f"{moment:%F %H:%M}"

    def day(self, text: str) -> str:
        return self.minute(text).partition(" ")[0]

"""The event table as users get it: visits of codes, or the whole record."""

from datetime import time

import polars as pl

from medarbor.events.frames import looked_up, sort, without
from medarbor.events.schema import CODES_SCHEMA, IS_VISIT, VISIT_KEY

_OF_CODES = ["kind", "position", "system", "code"]


def further_columns(shard: pl.LazyFrame, visits_are_typed: bool) -> list[str]:
    """The whole record's optional columns that say something which its other columns do not."""
    is_midnight = pl.col("time").dt.time() == time.min
    looks_timed = ~is_midnight | (pl.col("known").dt.time() != time.max)
    has_zone = (pl.col("utc_offset") != 0) | (pl.col("end_utc_offset") != 0)
    tells_stay = (pl.col("stay_id") != pl.col("visit_id")).fill_null(not visits_are_typed)
    telling = {
        "timed": (pl.col("timed") != looks_timed) | has_zone,
        "utc_offset": has_zone,
        "end_utc_offset": has_zone,
        "stay_id": IS_VISIT & tells_stay,
        **{name: pl.col(name).is_not_null() for name in ("ending", "concept", "on_admission")},
    }
    answers = [tells.any().alias(name) for name, tells in telling.items()]
    found = shard.select(answers).collect(engine="in-memory")
    return [name for name in telling if found[name].item()]


def visits_of_codes(events: pl.DataFrame) -> pl.DataFrame:
    """The codes in a shard of the record "codes", with their visit's start as their time.

    visit_id  time         kind        code       ->  visit_id  time         kind        code
    1         03-01 08:00  visit                      1         03-01 08:00  medication  C03C
    1         03-02 11:00  medication  C03C
    """
    visits = events[[*VISIT_KEY, "time", "split"]].filter(events["kind"] == "visit")
    places = looked_up(events[VISIT_KEY], visits[VISIT_KEY].with_row_index("visit"), "visit")
    codes = events[["time", *_OF_CODES]].hstack([places]).with_row_index()
    codes = codes.filter((events["kind"] != "visit") & places.is_not_null())
    # The codes of one time and kind are in order already.
    at_start = codes["time"].equals(visits["time"].gather(codes["visit"]))
    codes = sort(without(codes, "time"), ["visit", *(["kind", "index"] if at_start else _OF_CODES)])
    return codes.hstack(visits[codes["visit"]])[CODES_SCHEMA.names()]

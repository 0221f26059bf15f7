"""The event table as users get it: visits of codes, or the whole record."""

import polars as pl

from medarbor.events.frames import only, places_in, sorting_order, with_series
from medarbor.events.numbered import Numbered
from medarbor.events.packed import Packed
from medarbor.events.schema import CODES_SCHEMA, IS_VISIT, VISIT_KEY

_DAY = 86_400_000_000  # microseconds
_OF_CODES = ["kind", "position", "system", "code"]


def public_rows(schema: pl.Schema, shard: Packed) -> pl.DataFrame:
    """One shard in the `public_schema` of its events."""
    if schema == CODES_SCHEMA:
        return _visits_of_codes(shard.numbered())
    return shard.scan().select(schema.names()).collect(engine="in-memory")


def further_columns(visits_are_typed: bool, shard: Packed) -> list[str]:
    """The whole record's optional columns that say something which its other columns do not."""
    is_midnight = pl.col("time").to_physical() % _DAY == 0
    looks_timed = ~is_midnight | ((pl.col("known").to_physical() + 1) % _DAY != 0)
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
    found = shard.scan().select(answers).collect(engine="in-memory")
    return [name for name in telling if found[name].item()]


def _visits_of_codes(events: Numbered) -> pl.DataFrame:
    """The codes in a shard of the record "codes", with their visit's start as their time.

    visit_id  time         kind        code       ->  visit_id  time         kind        code
    1         03-01 08:00  visit                      1         03-01 08:00  medication  C03C
    1         03-02 11:00  medication  C03C
    """
    events = events.with_tables()
    is_visit = events.each("kind", lambda kinds: kinds == "visit")
    visits = Numbered(events.rows.filter(is_visit), events.tables).frame([*VISIT_KEY, "time"])
    places = places_in(visits, events.tables["ids"][VISIT_KEY])[events.rows["ids"]].alias("visit")
    codes = only(events.rows, ("ids", "words", "time", "position")).hstack([places])
    codes = codes.filter(~is_visit & places.is_not_null())
    starts = visits["time"][codes["visit"]]
    # The codes of one time and kind are in order already.
    by = ["visit", "kind"] if codes["time"].equals(starts) else ["visit", *_OF_CODES]
    keys = Numbered(codes, events.tables).sortable(by)
    codes = with_series(codes, starts)[sorting_order(keys, [name for name in by if name in keys])]
    rows = Numbered(codes, events.tables).frame(CODES_SCHEMA)
    return pl.concat([CODES_SCHEMA.to_frame(), rows], how="diagonal")

"""What reading gives: the event table in shards, the facts about the whole data, and the ledger."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, TypeVar

import numpy as np
import polars as pl

from medarbor.events.schema import CODES_SCHEMA, SCHEMA, WHOLE_SCHEMA, WRITTEN_SCHEMA
from medarbor.events.shards import Frames
from medarbor.events.views import further_columns, public_rows
from medarbor.terminology.drugs.review import review_table

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator, Mapping

    from medarbor.events.ledger import Ledger
    from medarbor.events.observations import Labs
    from medarbor.events.options import Record
    from medarbor.events.packed import Packed
    from medarbor.events.schema import Calendar
    from medarbor.terminology import Ontology
    from medarbor.terminology.drugs.choice import Choice, Order
    from medarbor.terminology.drugs.drug_map import DrugMap

Result = TypeVar("Result")


@dataclass(frozen=True, eq=False)
class Events:
    """A source, read. With the record "codes", it has only codes, each once in a visit, and their visits."""

    frames: Frames
    record: Record
    ledger: Ledger
    format: str
    name: str
    ontology: Ontology | None = None
    """The names and hierarchy that the source itself gives."""
    aliases: Mapping[str, str] = field(default_factory=dict)
    """Other ids of that hierarchy's nodes, such as OMOP:192671 for SNOMED:74474003."""
    drug_map: DrugMap | None = None
    drug_choices: Counter[tuple[Order, Choice]] = field(default_factory=Counter)
    labs: Labs | None = None
    calendar: Calendar = "real"
    visits_are_listed: bool = False
    """Whether the data has rows for its visits, and does not just name them."""
    visits_are_typed: bool = False
    stays_have_ends: bool = False
    columns_of_days: frozenset[tuple[str | None, str]] = frozenset()
    """Each kind of row and column that held nothing but midnights, which were read as dates."""

    def shards(self) -> Iterator[pl.DataFrame]:
        """The event table in order, in one or more frames. A patient's rows are all in one."""
        return iter(self.frames)

    def map(self, function: Callable[[pl.DataFrame], Result]) -> Iterator[Result]:
        """`function` of each shard, lazily and in order, on the cores or the cluster that the user chose.

        It must pickle, change nothing shared, and log nothing.
        """
        return self.frames.map(partial(_on_rows, function))

    def frame(self) -> pl.DataFrame:
        """The event table as one frame. The whole record of a hospital may not fit in memory."""
        return pl.concat(list(self.shards()) or [pl.DataFrame(schema=SCHEMA)])

    @cached_property
    def public_schema(self) -> pl.Schema:
        if self.record == "codes":
            return CODES_SCHEMA
        names = set(WHOLE_SCHEMA).union(*self.frames.map(partial(further_columns, self.visits_are_typed)))
        return pl.Schema({name: dtype for name, dtype in WRITTEN_SCHEMA.items() if name in names})

    def public(self) -> pl.DataFrame:
        """What `read` and `convert` give: visits of codes, or the whole record as it is written."""
        shards = self.frames.map(partial(public_rows, self.public_schema))
        return pl.concat([self.public_schema.to_frame(), *shards])

    def with_shards(self, shards: Iterable[pl.DataFrame]) -> Events:
        """Other rows, under the same facts about the whole data."""
        return replace(self, frames=Frames(shard for shard in shards if shard.height))

    def of_patient(self, patient_id: str) -> Events:
        return self.with_shards(shard.filter(patient_id=patient_id) for shard in self.shards())

    def with_ontology(self, ontology: Ontology | None) -> Events:
        return replace(self, ontology=ontology)

    def sample(self, share: float) -> Events:
        """The rows of a random share of the patients, who are the same ones every time."""
        draws = np.random.default_rng(0).random(self.patients)
        chosen = self.patient_ids.filter(draws <= max(share, draws.min())).implode()
        return self.with_shards(shard.filter(pl.col("patient_id").is_in(chosen)) for shard in self.shards())

    @property
    def patient_ids(self) -> pl.Series:
        return self._census[0]

    @property
    def patients(self) -> int:
        return len(self.patient_ids)

    @property
    def height(self) -> int:
        """The number of rows that `read` and `convert` give."""
        return self.frames.height - (0 if self.record == "whole" else self._census[1])

    @cached_property
    def _census(self) -> tuple[pl.Series, int]:
        """The patients' ids, and the number of `visit` rows."""
        ids, visits = pl.Series("patient_id", dtype=pl.String), 0
        for its_ids, its_visits in self.frames.map(_census_of):
            ids.append(its_ids)
            visits += its_visits
        return ids, visits

    @property
    def drugs(self) -> pl.DataFrame:
        """Each drug's name with its count and the classes that it was given."""
        return review_table(self.drug_choices)

    def __repr__(self) -> str:
        return f"<Events {self.name}: {self.format}, {self.patients:,} patients, {self.height:,} rows>"


def _on_rows(function: Callable[[pl.DataFrame], Result], shard: Packed) -> Result:
    return function(shard.frame())


def _census_of(shard: Packed) -> tuple[pl.Series, int]:
    rows = shard.scan().select("patient_id", "kind").collect(engine="in-memory")
    return rows["patient_id"].rle().struct.field("value"), int((rows["kind"] == "visit").sum())

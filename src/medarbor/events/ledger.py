"""The account of every row that was read."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from medarbor.events.frames import without

COMMONEST = 20


@dataclass
class Ledger:
    """Rows read = kept + merged + left out. A row is one recorded code, or one record of another sort."""

    read: int = 0
    kept: int = 0
    merged: int = 0
    left_out: Counter[str] = field(default_factory=Counter)
    examples: dict[str, list[str]] = field(default_factory=dict)
    """For a reason, a few of the codes and results left out. They are shown, and never stored."""
    changed: Counter[str] = field(default_factory=Counter)
    """Rows that were kept, though not as they were written."""
    conflicts: Counter[str] = field(default_factory=Counter)
    """Places where the data contradicts itself, with what was made of each."""
    read_by_kind: Counter[str] = field(default_factory=Counter)
    patients_left_out: int = 0
    """Patients of the source who have no row that was kept."""
    attached_by_time: int = 0
    in_day_visits: int = 0
    visits: Counter[str] = field(default_factory=Counter)
    """Visits `read` + `formed_from_days` = `kept` + `merged` + those left out."""
    drugs_mapped: int = 0
    diluents: int = 0
    unmapped: Counter[str] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)
    cannot_say: list[str] = field(default_factory=list)
    """What the source does not record, and what was assumed instead."""
    files: dict[str, list[dict[str, Any]]] = field(default_factory=lambda: {"read": [], "not_read": []})

    def add(self, other: "Ledger") -> None:
        """Take in the counts and examples of further rows."""
        for name, theirs in vars(other).items():
            if theirs and name not in ("examples", "files"):
                setattr(self, name, getattr(self, name) + theirs)
        for reason, examples in other.examples.items():
            for text in examples or [""]:
                self.note_example(reason, text)

    def keep(self, rows: pl.DataFrame, wanted: pl.Expr, reason: str) -> pl.DataFrame:
        """The wanted rows. The others are counted as left out."""
        kept = rows.filter(wanted)
        if kept.height < rows.height:
            self.left_out[reason] += source_rows(rows) - source_rows(kept)
        return kept

    def keep_without_reason(self, rows: pl.DataFrame) -> pl.DataFrame:
        """The rows whose column `reason` is null. The others are counted as left out for theirs."""
        if "reason" in rows and (reasons := rows["reason"]).count():
            self.left_out += counts_of(reasons)
            rows = rows.filter(reasons.is_null())
        return without(rows, "reason")

    def note_example(self, reason: str, text: str | None) -> None:
        examples = self.examples.setdefault(reason, [])
        if text and len(examples) < 5 and text[:60] not in examples:
            examples.append(text[:60])

    def count_kept(self, kept: int, of: int) -> None:
        """Of some rows, so many were kept, and the others were merged into them."""
        self.kept += kept
        self.merged += of - kept

    def count_change(self, change: str, rows: int) -> None:
        self.changed += Counter({change: rows})

    def count_conflict(self, conflict: str, cases: int) -> None:
        self.conflicts += Counter({conflict: cases})

    @property
    def drug_coverage(self) -> float | None:
        """The share of drug rows, diluents aside, that got an ATC class; None if none needed one."""
        total = self.drugs_mapped + self.unmapped.total()
        return self.drugs_mapped / total if total else None

    def to_dict(self) -> dict[str, Any]:
        """The ledger for JSON. It holds counts and drug names, and no patient's id."""
        visits = {name: self.visits[name] for name in ("read", "formed_from_days", "merged", "kept")}
        visits["left_out"] = visits["read"] + visits["formed_from_days"] - visits["merged"] - visits["kept"]
        return {
            "rows": {
                "read": self.read,
                "kept": self.kept,
                "merged": self.merged,
                "left_out": self.left_out.total(),
            },
            "left_out": dict(_ranked(self.left_out)),
            "changed": dict(_ranked(self.changed)),
            "conflicts": dict(_ranked(self.conflicts)),
            "read_by_kind": dict(sorted((+self.read_by_kind).items())),
            "patients_left_out": self.patients_left_out,
            "without_visit": {"attached_by_time": self.attached_by_time, "in_day_visits": self.in_day_visits},
            "visits": visits,
            "drugs": {
                "mapped": self.drugs_mapped,
                "unmapped": self.unmapped.total(),
                "diluents": self.diluents,
                "coverage": self.drug_coverage,
                "commonest_unmapped": dict(_ranked(self.unmapped)[:COMMONEST]),
            },
            "files": self.files,
            "notes": list(self.notes),
            "cannot_say": list(self.cannot_say),
        }

    def reasons(self, most: int = 3) -> str:
        """The commonest reasons for leaving rows out, for a message."""
        return listed(self.left_out, most)


def source_rows(rows: pl.DataFrame) -> int:
    """How many rows of the source these are. Where one may have become several, they share its `row`."""
    return int(np.count_nonzero(np.bincount(rows["row"].to_numpy()))) if "row" in rows else rows.height


def counts_of(values: pl.Series) -> Counter[str]:
    """How often each value occurs, nulls aside."""
    counts = Counter(dict(values.value_counts().iter_rows()))
    del counts[None]
    return counts


def listed(counts: Counter[str], most: int | None = None) -> str:
    """The commonest first, as in "no code: 12; no patient id: 3"."""
    ranked = _ranked(counts)
    entries = [f"{name}: {count:,}" for name, count in ranked[:most]]
    return "; ".join(entries if len(entries) == len(ranked) else [*entries, "..."])


def _ranked(counts: Counter[str]) -> list[tuple[str, int]]:
    return sorted((+counts).items(), key=lambda item: (-item[1], item[0]))

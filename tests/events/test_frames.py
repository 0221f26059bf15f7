"""The quick ways with long frames give what polars' plain ones give."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal, assert_series_equal

from medarbor.events.frames import looked_up, sort, sorting_order
from medarbor.events.packed import Packed


def random_rows(run):
    """Columns with nulls, whose cells come in runs of this length."""
    rng = np.random.default_rng(run)

    def draw(values):
        return values.gather(rng.integers(len(values), size=3000 // run).repeat(run))

    return pl.DataFrame(
        {
            "text": draw(pl.Series([None, "", "10", "9", "é", "a text of over twelve bytes"])),
            "flag": draw(pl.Series([None, True, False])),
            "kind": draw(pl.Series([None, "a", "b"], dtype=pl.Enum(["b", "a"]))),
            "time": draw(pl.Series([None, -(10**15), 0, 10**15], dtype=pl.Datetime("us"))),
            "wide": draw(pl.Series([None, 0, 2**31], dtype=pl.UInt32)),
            "wider": draw(pl.Series([None, 0, 2**32 - 2], dtype=pl.UInt32)),
            "last": rng.permutation(3000),
        }
    )


@pytest.mark.parametrize("run", [1, 20])
def test_sorting(run):
    rows = random_rows(run)
    expected = rows.sort(rows.columns, nulls_last=True)
    assert_frame_equal(sort(rows, rows.columns), expected)
    assert_frame_equal(rows[sorting_order(rows, rows.columns[:2], ties_by=rows.columns[2:])], expected)


@pytest.mark.parametrize("run", [1, 20])
def test_looking_up(run):
    keys = random_rows(run)[["text", "flag"]]
    table = keys.unique(maintain_order=True)[1:].with_row_index("place")
    expected = keys.join(table, on=keys.columns, how="left", nulls_equal=True, maintain_order="left")["place"]
    assert_series_equal(looked_up(keys, table, "place"), expected)


@pytest.mark.parametrize("height", [0, 10, 3000])
def test_packing(height):
    rows = random_rows(20).with_columns(patient_id="text", empty=pl.lit(None, pl.String)).head(height)
    assert_frame_equal(Packed.of(rows).frame(), rows)

"""`labels` reads only the stays of a MEDS data set where it can, and gives what the whole record gives."""

import random
from datetime import datetime, timedelta

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import medarbor
from medarbor.api import labelling


def write_meds(folder, year, *, with_open_stays):
    rng, rows = random.Random(0), []
    for subject in range(90):
        now = datetime(year, 1, 1, 8) + timedelta(days=rng.randrange(400))
        rows.append((subject, now - timedelta(days=20_000), "MEDS_BIRTH", None, None))
        for visit in range(10 * subject, 10 * subject + subject % 3):
            rows.append((subject, now, "HOSPITAL_ADMISSION", visit, None))
            for _ in range(8):
                now += timedelta(hours=rng.randint(1, 20))
                rows.append((subject, now, "LOINC/2160-0", visit, rng.choice([0.9, 1.1, 1.3, -5.0])))
            if not (with_open_stays and rng.random() < 0.2):
                rows.append((subject, now, "HOSPITAL_DISCHARGE", visit, None))
            now += timedelta(days=rng.randint(1, 60))
        rows.append((subject, now, "MEDS_DEATH" if subject % 7 == 0 else "LOINC/2160-0", None, 1.0))
    if with_open_stays:  # the only usable row of this patient is not their last
        rows += [(90, now, "LOINC/2160-0", None, value) for value in (1.0, -5.0)]
    columns = ["subject_id", "time", "code", "hadm_id", "numeric_value"]
    pl.DataFrame(rows, columns, orient="row").write_parquet(folder / "data" / "0.parquet", mkdir=True)


@pytest.mark.parametrize(
    ("year", "with_open_stays", "study", "readings"),
    [
        (2020, False, ("death", "admission+24h"), 1),
        (2150, False, ("readmission", "discharge", "30d"), 1),
        (2020, False, ("readmission", "discharge", "90d"), 2),
        (2020, True, ("death", "admission+24h"), 2),
        (2150, True, ("readmission", "discharge", "30d"), 2),
    ],
)
def test_an_outline_gives_the_same_labels_and_attrition(
    tmp_path, monkeypatch, caplog, year, with_open_stays, study, readings
):
    write_meds(tmp_path, year, with_open_stays=with_open_stays)
    outlines, fuller_outline = [], labelling.fuller_outline
    monkeypatch.setattr(
        labelling, "fuller_outline", lambda *given: outlines.append(fuller_outline(*given)) or outlines[-1]
    )
    quick, attrition = medarbor.labels(tmp_path, *study), caplog.messages[-1]
    assert [1 + (outline is not None) for outline in outlines] == [readings]
    monkeypatch.setattr(labelling, "needs_only_stays", lambda study: False)
    assert_frame_equal(medarbor.labels(tmp_path, *study), quick)
    assert caplog.messages[-1] == attrition and "has no" in attrition

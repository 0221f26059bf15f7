import json

import polars as pl
import pytest

from medarbor.cli import main
from medarbor.experiments.synthetic import synthetic_events
from medarbor.io.write import write_table
from tests.support import tiny


def reproduce(paper, data, out, *models):
    settings = [f"{key}={value}" for model in models for key, value in tiny(model).items()]
    main(
        ["reproduce", paper, str(data), "--seeds", "1", "--jobs", "1", "--out", str(out), "--set", *settings]
    )


def manifests(out):
    return [json.loads(path.read_text()) for path in out.glob("runs/*/predictor.json")]


def test_the_hap_paper_has_ten_distinct_rows_for_each_task(tmp_path, capsys):
    write_table([synthetic_events(30)], tmp_path / "events.csv")
    reproduce("hap", tmp_path / "events.csv", tmp_path, "hap")
    diagnoses, procedures = (pl.read_csv(tmp_path / f"{task}.csv") for task in ("diagnosis", "procedure"))
    assert diagnoses.height == procedures.height == 12
    assert len(manifests(tmp_path)) == 24
    assert diagnoses.filter(model="HAP")["published_accuracy_at_20"].item() == 0.3619
    assert procedures.filter(model="Rollup")["published_accuracy_at_10"].item() == 0.4817
    printed = capsys.readouterr()
    assert "[.3619]" in printed.out
    assert "ACTFAST" in printed.out
    assert "multi-level CCS" in printed.err


def test_the_full_gamenet_row_is_left_out_without_procedures(tmp_path, capsys):
    write_table([synthetic_events(20).filter(pl.col("kind") != "procedure")], tmp_path / "events.csv")
    reproduce("gbert", tmp_path / "events.csv", tmp_path, "gbert", "gram")
    rows = pl.read_csv(tmp_path / "medication.csv")["model"].to_list()
    assert len(rows) == 11
    assert "GAMENet" not in rows
    assert "needs procedures" in capsys.readouterr().out


def test_raw_mimic_gets_the_papers_cohort_rules(shared, tmp_path):
    reproduce("gbert", shared / "samples/mimic3-demo", tmp_path, "gbert", "gram")
    assert pl.read_csv(tmp_path / "medication.csv").height == 12
    for manifest in manifests(tmp_path):
        origin = manifest["provenance"]
        assert (origin["drug_hours"], origin["min_visits"], manifest["task"]["top_codes"]) == (24, 2, 2000)
        assert origin["too_few_visits"] == 86
    known = {}
    for folder in tmp_path.glob("runs/gbert-*"):
        settings = json.loads((folder / "predictor.json").read_text())["settings"]
        codes = pl.read_parquet(folder / "vocabulary.parquet").filter(role="diagnosis")["count"].count()
        known[settings["pretrain"]] = codes
    assert known[True] > 2 * known[False]  # the single-visit patients serve pre-training


def test_a_task_that_the_paper_lacks_is_refused(tmp_path, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["reproduce", "gbert", str(tmp_path), "--task", "diagnosis"])
    assert "only for medication" in capsys.readouterr().err

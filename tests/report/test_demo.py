import shlex

import pytest

import medarbor
from medarbor.api import demonstration
from medarbor.cli import main
from tests.support import small_events, tiny


def test_the_demo_leaves_a_report_and_predictors_and_can_run_again(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        demonstration,
        "SETTINGS",
        {name: demonstration.SETTINGS[name] | tiny(name) for name in demonstration.SETTINGS},
    )
    folder = tmp_path / "medarbor-demo"
    folder.mkdir()
    (folder / "synthetic-events.csv").write_text("left by an earlier demo")
    medarbor.train(small_events(), "medication", "repeat", out=folder / "medication")
    main(["demo", "--patients", "100"])
    printed = capsys.readouterr().out
    assert printed.endswith("medarbor-demo/report.html\n")
    assert "The cohort is synthetic" in printed
    page = (folder / "report.html").read_text("utf-8")
    assert "The cohort is synthetic" in page
    assert "Predicting death" in page
    assert medarbor.load(folder / "medication").model == "arbor"
    assert medarbor.load(folder / "diagnosis").task == "diagnosis"
    assert medarbor.load(folder / "outcome").task == "outcome"
    assert "The highest risk among 20 new synthetic patients" in printed
    main(shlex.split(next(line for line in printed.splitlines() if "medarbor explain" in line))[1:])
    assert "for patient P00003" in capsys.readouterr().out


def test_the_demo_leaves_a_users_folder_alone(tmp_path, capsys):
    (tmp_path / "report.html").write_text("mine")
    with pytest.raises(SystemExit, match="2"):
        main(["demo", "--out", str(tmp_path)])
    assert "not the demo's" in capsys.readouterr().err
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]

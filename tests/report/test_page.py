import json
import re
from functools import cache

import polars as pl
import pytest

from medarbor.cli import main
from medarbor.experiments.synthetic import synthetic_events
from tests.report.pages import HOSTILE, Page, report
from tests.support import small_events, table, tiny, train_tiny, trained

LOCAL = ["local frequency", "local repeat"]


@cache
def other_site():
    """Other patients, whose hypertension has a code that training never saw."""
    return synthetic_events(120, 5).with_columns(pl.col("code").replace("4019", "4010"))


def scored_ids(events):
    return events.filter(pl.col("time").n_unique().over("patient_id") > 1)["patient_id"].unique().sort()


@pytest.fixture(scope="module")
def external(tmp_path_factory):
    ids = scored_ids(other_site())
    sites = ["Tiny"] * 3 + ["Smallish"] * 9 + [HOSTILE] * 30 + ["Main"] * (len(ids) - 42)
    attributes = pl.DataFrame({"patient_id": ids, "site": sites, "mrn": "MRN" + ids})
    predictor = trained("gbert", "medication")
    return (
        *report(tmp_path_factory.mktemp("page"), predictor, other_site(), attributes=attributes),
        attributes,
    )


def test_the_figures_are_those_of_evaluate(external):
    page, frame, _ = external
    assert frame.equals(trained("gbert", "medication").evaluate(other_site()))
    expected = [f"{v:.3f} {a:.3f}\N{EN DASH}{b:.3f}" for *_, v, a, b in frame.filter(metric="jaccard").rows()]
    assert page.rows("All scored visits")["Jaccard"][:3] == expected
    assert page.rows("All scored visits")[""] == ["gbert", "frequency", "repeat", *LOCAL]
    assert "coded at discharge" in page.text


def test_a_group_scores_as_its_patients_do_on_their_own(external):
    page, _, attributes = external
    events = other_site().join(attributes.filter(site=HOSTILE), on="patient_id", how="semi")
    alone = trained("gbert", "medication").evaluate(events).filter(metric="jaccard")["value"]
    patients, visits, *cells = page.rows("Jaccard by site")[HOSTILE]
    assert (patients, int(visits)) == ("30", events.n_unique(["patient_id", "visit_id"]) - 30)
    assert cells[0].split()[0] == f"{alone[0]:.3f}"
    assert page.rows("Jaccard by earlier visits")["earlier visits"][0] == "gbert"


def test_small_groups_and_patients_appear_nowhere(external):
    page, *_ = external
    assert set(page.rows("Jaccard by site")) == {"site", HOSTILE, "Main", "smaller groups together"}
    assert page.rows("Jaccard by site")["smaller groups together"][0] == "12"
    assert not re.search(r"P\d{5}|Tiny|Smallish|MRN", page.source)
    later = other_site().filter(pl.col("time") > pl.col("time").min().over("patient_id"), kind="medication")
    counts = later.group_by("code").agg(pl.col("patient_id").n_unique(), pl.len())
    known = {code: (patients, visits) for code, patients, visits in counts.rows()}
    listed = page.tables["Each class"][1:]
    assert 10 < len(listed) < len(known)
    for code, _, visits, *_ in listed:
        assert known[code][0] >= 11
        assert known[code][1] == int(visits)


def test_another_sites_flow_unseen_codes_and_drift(external):
    page, _, attributes = external
    flow = page.flow("Patients and visits")
    assert flow["in the data"] == ["120", str(other_site().n_unique(["patient_id", "visit_id"]))]
    assert (flow["left out: a first visit"][0], flow["scored"][0]) == (
        str(120 - len(attributes)),
        str(len(attributes)),
    )
    assert page.flow("Rows")["read"] == [f"{other_site().height:,}"]
    assert page.rows("The run's split")["validation"][0] == "too few"
    scored = other_site().join(attributes, on="patient_id", how="semi")
    having = f"about {round(scored.filter(code='4010')['patient_id'].n_unique(), -1)}"
    assert ["diagnosis", "Malignant essential hypertension (ICD9CM 4010)", having] in page.tables[
        "The commonest unseen codes"
    ]
    now, then = (e.filter(kind="medication") for e in (scored, small_events().filter(split="train")))
    shares = [dict(e["code"].str.head(1).value_counts(normalize=True).rows()) for e in (now, then)]
    drift = sum(max(share - shares[1].get(group, 0), 0) for group, share in shares[0].items())
    distinct, unseen, *_, shown = page.rows("Inputs, against training")["medication"]
    assert (int(distinct), int(unseen)) == (now["code"].n_unique(), len(set(now["code"]) - set(then["code"])))
    assert shown == f"{drift:.1%}"


def test_the_page_needs_nothing_else(external):
    page, *_ = external
    assert page.tags.count("svg") >= 5
    assert not {"script", "link", "img", "iframe"} & set(page.tags)
    links = [link for link in page.links if not link.startswith("data:")]
    assert all(link.startswith("#") and f'id="{link[1:]}"' in page.source for link in links)


@pytest.mark.parametrize(("first_visits", "rate"), [(False, "25.0%"), (True, "62.5%")])
def test_a_class_has_one_rate_and_trainings_is_of_the_same_visits(tmp_path, first_visits, rate):
    """Everyone gets C09A at their first visit, and a quarter at their second."""
    later = ["C09A", "A10A", "A10A", "A10A"] * 15
    events = table(**{f"p{i}": ["4019 | | C09A", f"4019 | | {drug}"] for i, drug in enumerate(later)})
    predictor = train_tiny("frequency", "medication", events.with_columns(split=pl.lit("train")))
    page, _ = report(tmp_path, predictor, events, include_trained=True, first_visits=first_visits)
    training, here = page.rows("The labels whose rate moved most")["C09A"][1:]
    assert here == page.rows("Each class")["C09A"][2] == rate
    assert float(training[:-1]) == pytest.approx(float(rate[:-1]), abs=5)


def test_a_class_row_by_hand(tmp_path):
    """`repeat` recommends what was last given: right for 20 patients, wrongly for 15, and it misses 12."""
    kinds = {
        "a": (20, "C09A", "C09A"),
        "b": (15, "C09A", "A10A"),
        "c": (12, "A10A", "C09A"),
        "d": (30, "A10A", "A10A"),
    }
    visits = {
        f"{key}{i}": [f"4019 | | {x}", f"4019 | | {y}"] for key, (n, x, y) in kinds.items() for i in range(n)
    }
    predictor = train_tiny("repeat", "medication", table(**visits), settings={"threshold": 0.7})
    page, _ = report(tmp_path, predictor, table(**visits), include_trained=True)
    _, recorded, share, _, precision, recall, f1 = page.rows("Each class")["C09A"][:7]
    assert (recorded, share, precision, recall, f1) == ("32", "41.6%", "0.57", "0.62", "0.60")


def test_users_names_stay_text_in_tables_and_figures(tmp_path):
    events = synthetic_events(100, 0).filter(kind="diagnosis").with_columns(system=pl.lit("LOCAL"))
    codes = events["code"].unique()
    pl.DataFrame({"child": codes, "parent": HOSTILE + codes.str.head(1)}).write_csv(tmp_path / "tree.csv")
    events = events.with_columns(pl.col("code").replace("4019", HOSTILE))
    predictor = train_tiny("gram", "diagnosis", events, hierarchy=f"LOCAL={tmp_path / 'tree.csv'}")
    page, _ = report(tmp_path, predictor, events, include_trained=True, per_patient=True)
    assert "script" not in page.tags
    assert HOSTILE in page.rows("Each class")
    assert re.search(r"<text[^>]*>&lt;script&gt;alert\(1\)&lt;/script&gt; \$\\frac\{\$4</text>", page.source)
    assert "Only patients who came back" in page.text


def test_the_command_on_the_runs_own_data(tmp_path, capsys):
    events = synthetic_events(150, 0)
    events.write_csv(tmp_path / "events.csv")
    train_tiny("frequency", "procedure", events, min_visits=2, out=tmp_path / "run")
    command = ["evaluate", str(tmp_path / "run"), str(tmp_path / "events.csv")]
    main([*command, "--json", "--html", str(tmp_path / "new" / "report.html")])
    scored, page = json.loads(capsys.readouterr().out)["scored"], Page(tmp_path / "new" / "report.html")
    flow = page.flow("Patients and visits")
    assert flow["not scored: fewer than 2 visits"] == [str(150 - len(scored_ids(events)))] * 2
    assert flow["scored"] == [str(scored["patients"]), str(scored["visits"])]
    assert "internal validation" in page.text
    assert len(set(re.findall(r"fingerprint ([0-9a-f]{32})", page.text))) == 1
    for more, message in (
        (["--html", command[2]], "it is the input"),
        (["--html", str(tmp_path / "new")], "is a folder"),
        (["--html", command[2] + "/report.html"], "Cannot write"),
        (["--attributes", command[2]], "Add --html"),
    ):
        with pytest.raises(SystemExit, match="2"):
            main(command + more)
        assert message in capsys.readouterr().err


def test_too_few_patients_get_the_overall_figures_and_a_way_to_more(tmp_path, caplog):
    page, frame = report(tmp_path, trained("repeat", "medication"), small_events())
    assert page.rows("All scored visits")["Jaccard"][0].startswith(f"{frame['value'][0]:.3f}")
    assert "Too few patients were scored to tell" in page.text
    assert "add --first-visits" in page.text and "add --first-visits" in caplog.text
    assert "svg" not in page.tags
    assert not {"Each class", "Who the patients are", "Jaccard by earlier visits"} & page.tables.keys()
    assert page.flow("Patients and visits")["not scored: training and validation patients"][0] == "hidden"


def test_every_metric_is_defined_where_it_first_stands(external):
    page, *_ = external
    assert page.source.count("<dfn>") == len(page.tables["All scored visits"]) - 1
    assert "Jaccard: The share of" in page.text.partition("Performance")[0]


@pytest.mark.parametrize("verb", ["evaluate no-run no-data", "compare no-data --task diagnosis --models hap"])
def test_the_attributes_are_read_before_anything_else(tmp_path, monkeypatch, capsys, verb):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "latin.csv").write_bytes("mrn,site\n1,K\xf6ln\n".encode("cp1252"))
    for more, message in (
        ("absent.csv", "absent.csv"),
        ("latin.csv", "Name its encoding"),
        ("latin.csv --encoding cp1252", "must be a column patient_id"),
    ):
        with pytest.raises(SystemExit, match="2"):
            main(f"{verb} --html r.html --attributes {more}".split())
        assert message in capsys.readouterr().err


def test_a_comparison_by_folds_has_its_table_and_then_its_models_side_by_side(tmp_path, monkeypatch):
    """`arbor` adds a given hierarchy to the built-in one, which the other models drop."""
    monkeypatch.chdir(tmp_path)
    synthetic_events(80).write_csv("events.csv")
    (tmp_path / "groups.csv").write_text("child,parent\n4019,heart\n4280,heart\n")
    long_name = ":".join(["arbor", *(f"{key}={value}" for key, value in tiny("arbor", members=1).items())])
    options = "--task diagnosis --folds 2 --jobs 1 --hierarchy ICD9CM=groups.csv --html c.html"
    main(["compare", "events.csv", *options.split(), "--models", long_name])
    page = Page(tmp_path / "c.html")
    assert sorted(list(page.rows("All folds"))[1:]) == sorted(page.rows("All scored visits")[""])
    best = next(name for name, row in page.rows("All folds").items() if "best" in row)
    opening = page.text.partition("All folds")[0]
    assert f"Models for diagnosis {best} has the best Accuracy@20" in opening
    assert "scored on the run's own test patients" in opening
    assert "Accuracy@20: The share of" in opening
    assert "were split into folds" in page.text
    assert max(map(len, re.findall(r">([^<]*)</text>", page.source))) <= 64 < len(long_name)
    assert f">{long_name.replace(':', ':<wbr>')}</th>" in page.source


def test_a_site_with_many_unseen_answers_is_warned_that_accuracy_leaves_them_out(tmp_path, caplog):
    predictor = train_tiny("repeat", "diagnosis", table(a=["486", "486"]))
    predictor.evaluate(table(b=["311", "486"]))
    assert "to predict" not in caplog.text
    site = table(**{f"p{i}": ["486", "486 ICD10CM:I10 ICD10CM:I509 ICD10CM:J189"] for i in range(11)})
    page, frame = report(tmp_path, predictor, site)
    assert frame.filter(model="repeat", metric="accuracy_at_20")["value"].item() == 1
    for text in (caplog.text, page.text):
        assert "75% of the codes to predict were unseen in training. Accuracy leaves them out" in text

"""The whole record: what each row becomes, and when it is known."""

import io
import random
from datetime import datetime, timedelta

import polars as pl
import pytest

import medarbor
from medarbor import api
from medarbor.cli.summary import show_summary
from medarbor.errors import MedarborError
from medarbor.events import shards
from medarbor.events.clean import clean
from medarbor.events.export import export_events
from medarbor.events.frames import FEW_ROWS
from medarbor.events.options import ReadOptions
from medarbor.events.schema import CODES_SCHEMA, WHOLE_SCHEMA
from medarbor.readers import event_table
from medarbor.readers.read import read_events

WHOLE = ReadOptions(record="whole")
HEADER = "patient_id,visit_id,time,kind,system,code,value,unit,end,known,position\n"


def table(text):
    return pl.read_csv(io.StringIO(HEADER + "\n".join(text.strip().split("\n"))), infer_schema=False)


def read(text, options=WHOLE):
    dataset = read_events(table(text), options)
    ledger = dataset.ledger
    assert ledger.read == ledger.kept + ledger.merged + ledger.left_out.total()
    return dataset


def at(text):
    return datetime.fromisoformat(text)


def night(day):
    return at(f"{day} 23:59:59.999999")


STAY = """
a,1,2020-01-01 08:00,visit,,inpatient,,,2020-01-05,,
a,1,2020-01-01 08:00,diagnosis,ICD10CM,I50.9,,,,,1
a,1,2020-01-01 08:00,diagnosis,ICD10CM,I10,,,,2020-01-01 09:00,
a,1,2020-01-02 10:00,medication,DRUG,furosemide,,,,,
a,1,2020-01-03,medication,DRUG,warfarin,,,,,
a,1,2020-01-02 00:00,observation,LAB,creatinine,1.4,mg/dl,,,
a,,2020-01-02 06:00,observation,LAB,sodium,140,,,2020-01-02 07:30,
a,,2020-01-02 07:00,observation,LAB,potassium,4,,,2020-01-02 06:00,
a,,1950-06-01,birth,,,,,,,
a,,,observation,PATIENT,sex,female,,,,
a,,2020-01-05,death,,,,,,,
a,,2019-01-01,enrolment,,,,,2021-01-01,,
a,2,2019-05-01 12:00,visit,,ED,,,,,
"""


def test_each_row_is_known_when_the_contract_says():
    events = read(STAY).public()
    assert events.schema == WHOLE_SCHEMA
    assert events.select("kind", "code", "time", "known").rows() == [
        ("birth", None, at("1950-06-01"), night("1950-06-01")),
        ("observation", "sex=F", night("1950-06-01"), night("1950-06-01")),
        ("enrolment", None, at("2019-01-01"), night("2019-01-01")),
        ("visit", "emergency", at("2019-05-01 12:00"), at("2019-05-01 12:00")),
        ("visit", "inpatient", at("2020-01-01 08:00"), at("2020-01-01 08:00")),
        ("diagnosis", "I509", at("2020-01-01 08:00"), night("2020-01-05")),
        ("diagnosis", "I10", at("2020-01-01 08:00"), at("2020-01-01 09:00")),
        ("observation", "creatinine", at("2020-01-02"), at("2020-01-02")),
        ("observation", "sodium", at("2020-01-02 06:00"), at("2020-01-02 07:30")),
        ("observation", "potassium", at("2020-01-02 07:00"), at("2020-01-02 07:00")),
        ("medication", "C03C", at("2020-01-02 10:00"), at("2020-01-02 10:00")),
        ("medication", "B01A", at("2020-01-03"), night("2020-01-03")),
        ("death", None, at("2020-01-05"), night("2020-01-05")),
    ]
    assert events["end"].drop_nulls().to_list() == [night("2021-01-01"), night("2020-01-05")]


def test_codes_alone_leave_the_rest_out_and_name_the_option(caplog):
    events = read(STAY, ReadOptions()).public()
    assert (events.schema, events.height) == (CODES_SCHEMA, 4)
    assert "only the whole record has it: 9" in caplog.text


@pytest.mark.parametrize(
    ("code", "value", "unit", "expected"),
    [
        ("troponin", "<0.01", "ng/ml", [("troponin", 0.01, "ng/mL")]),
        ("troponin", "≥ 50", "µg/L", [("troponin", 50, "ng/mL")]),
        ("pH", '"7,4"', "", [("pH", 7.4, None)]),
        ("ck", '"1,200"', "IU/L", [("ck", 1200, "U/L")]),
        ("ck", '"1.200,5"', "", [("ck", 1200.5, None)]),
        ("ck", "1 200", "", [("ck", 1200, None)]),
        ("ck", "#DIV/0!", "", [("ck", None, None)]),
        ("temp", "98.6 F", "", [("temp", 98.6, "[degF]")]),
        ("wbc", " 7.2 ", "K/uL", [("wbc", 7.2, "10*9/L")]),
        ("wbc", "7.2", "G/L", [("wbc", 7.2, "G/L")]),
        ("NA", "140", "NA", [("NA", 140, None)]),
        ("nitrite", "NEG", "mg/dL", [("nitrite=negative", None, None)]),
        ("protein", "2+", "", [("protein=2+", None, None)]),
        ("titre", "1:160", "", [("titre=1:160", None, None)]),
        ("ward", "2nd", "", [("ward=2nd", None, None)]),
        ("note", "x" * 41, "", [("note", None, None)]),
        ("culture", "", "", [("culture", None, None)]),
        ("BP", "120/80", "mm[Hg]", [("BP diastolic", 80, "mmHg"), ("BP systolic", 120, "mmHg")]),
        ("pH", "735", "", []),
        ("Heart rate", "-1", "", []),
        ("glucose", "999999", "", []),
        ("glucose", "inf", "", []),
        ("base excess", "-4", "", [("base excess", -4, None)]),
    ],
)
def test_results(code, value, unit, expected):
    events = read(f"a,,2020-01-01,death,,,,,,,\na,,2020-01-01,lab,LAB,{code},{value},{unit},,,").public()
    assert events.filter(kind="observation").select("code", "value", "unit").rows() == expected


def test_a_test_in_two_units_keeps_both_and_a_repeat_stands_once():
    dataset = read("""
a,,2020-01-01 08:00,observation,LOINC,2160-0,1.0,mg/dL,,2020-01-01 10:00,
a,,2020-01-01 08:00,observation,LOINC,2160-0,1,MG/DL,,2020-01-01 09:00,
a,,2020-01-01 08:00,observation,LOINC,2160-0,88,µmol/l,,,
""")
    assert dataset.public().select("value", "unit", pl.col("known").dt.hour()).rows() == [
        (1, "mg/dL", 9),
        (88, "umol/L", 8),
    ]
    assert (dataset.patients, dataset.ledger.merged) == (1, 1)


def test_ages_and_births_that_nobody_has():
    dataset = read("""
a,,2150-01-01,observation,PATIENT,age,300.2,,,,
b,,1850-01-01,birth,,,,,,,
b,,1850-01-01,observation,PATIENT,sex=M,,,,,
b,1,2150-01-01 08:00,visit,,,,,,,
c,,2150-01-01,observation,PATIENT,Age,18,months,,,
c,,2151-01-01,observation,PATIENT,age,-3,,,,
d,,1980-01-01,birth,,,,,,,
d,1,2150-01-01,visit,,,,,,,
""")
    assert dataset.public().filter(pl.col("kind") != "visit").select(
        "patient_id", pl.col("time").dt.year(), "code", "value"
    ).rows() == [
        ("a", 2150, "age", 90),
        ("b", 2150, "age", 90),
        ("b", 2150, "sex=M", None),
        ("c", 2150, "age", 1.5),
    ]
    assert dataset.calendar == "shifted"
    assert read(STAY).calendar == "real"


def test_a_death_stands_once_with_its_time_of_day():
    dataset = read("""
a,,2020-01-05,death,,,,,,,
a,,2020-01-05 14:00,death,,,,,,,
a,,2020-03-01,death,,,,,,,
a,1,2020-02-01,visit,,,,,,,
""")
    assert dataset.public().filter(kind="death")["time"].to_list() == [at("2020-01-05 14:00")]
    assert dataset.ledger.left_out == {"a second date of birth or death for one patient": 1}
    assert "after the patient's death" in dataset.ledger.notes[-1]


@pytest.mark.parametrize("record", ["codes", "whole"])
def test_filler_dates_are_blank(record):
    rows = "a,1,2020-01-01,dx,ICD10CM,I10,,,,,\na,1,{},dx,ICD10CM,I50.9,,,,,"
    for filler in ("1900-01-01", "12/30/1899 00:00", "9999-12-31", "0001-01-01"):
        dataset = read(rows.format(filler), ReadOptions(record=record))
        assert set(dataset.public()["time"]) == {at("2020-01-01")}
        assert "filler date" in dataset.ledger.notes[-1]
    counted_from_1900 = read("a,1,1900-01-01,dx,ICD10CM,I10,,,,,", ReadOptions(record=record))
    assert set(counted_from_1900.public()["time"]) == {at("1900-01-01")}


@pytest.mark.parametrize("record", ["codes", "whole"])
@pytest.mark.parametrize(
    ("written", "expected"), [((0, 1, 2), [1, 2, 3]), ((0, 1, 0), [None, 1, None]), ((1, 2, 3), [1, 2, 3])]
)
def test_only_one_position_is_the_first(record, written, expected):
    rows = "\n".join(
        f"a,1,2020-01-01,dx,ICD10CM,E1{n}.9,,,,,{place}" for n, place in zip("013", written, strict=True)
    )
    events = read(rows, ReadOptions(record=record)).public()
    assert events.filter(kind="diagnosis").sort("code")["position"].to_list() == expected


def test_a_bad_time_is_named_in_any_column():
    with pytest.raises(MedarborError, match="row 1: cannot read 'soon' as a date"):
        read("a,1,2020-01-01,visit,,,,,soon,,")


def random_rows(seed, patients=60):
    """Rows in every sort of disorder, each with `_known`, the earliest that it can have been known."""
    rng, rows = random.Random(seed), []

    def moment(earliest):
        time = earliest + timedelta(hours=6 * rng.randrange(12))
        return (str(time), time) if rng.random() < 0.6 else (str(time.date()), night(time.date()))

    for patient in range(patients):
        for _ in range(rng.randrange(1, 25)):
            kind = rng.choice(
                ["diagnosis"] * 3 + ["medication", "observation"] * 2 + ["visit", "death", "enrolment"]
            )
            written, known = moment(datetime(2020, 1, 1) + timedelta(days=rng.randrange(4)))
            row = {
                "patient_id": f"p{patient}",
                "time": written,
                "kind": kind,
                "visit_id": rng.choice([None, *"123"]),
            }
            if kind == "visit":
                # A visit's own row comes before any row that names it.
                row["visit_id"] = f"listed {len(rows)}"
                row |= {"code": rng.choice([None, "inpatient", "outpatient"]), "end": moment(known)[0]}
            elif kind == "observation":
                row |= {"system": "LAB", "code": rng.choice("xy"), "value": rng.choice(["1", "<2", "pos"])}
            elif kind == "diagnosis":
                row |= {
                    "system": "ICD10CM",
                    "code": rng.choice(["I10", "I509"]),
                    "position": rng.choice([None, *"12"]),
                }
            elif kind == "medication":
                row |= {"system": "ATC", "code": rng.choice(["B01A", "C03C"])}
            if rng.random() < 0.3:
                row["known"], known = moment(known)
            rows.append(row | {"_known": known})
    return pl.DataFrame(
        rows, dict.fromkeys(HEADER.strip().split(","), pl.String) | {"_known": pl.Datetime("us")}
    )


@pytest.mark.parametrize("seed", range(2))
def test_rows_known_later_never_change_rows_known_earlier(seed):
    rows = random_rows(seed)

    def seen(rows, moment):
        # Another patient keeps the facts about the whole data the same.
        other = table("z,1,2020-01-01 01:00,visit,,inpatient,,,2020-01-01 02:00,2020-01-01 01:00,")
        rows = pl.concat([rows.drop("_known"), other])
        events = read_events(rows, WHOLE).frame().filter(pl.col("known") <= moment)
        visit = pl.when(pl.col("kind") != "observation").then("visit_id")
        events = events.with_columns(visit, end=pl.when(pl.col("end") <= moment).then("end")).drop(
            "stay_id", "own_time"
        )
        return sorted(events.rows(), key=str)

    for moment in (at("2020-01-02 12:00"), night("2020-01-03"), at("2020-01-05 06:00")):
        assert seen(rows, moment) == seen(rows.filter(pl.col("_known") <= moment), moment)


@pytest.mark.parametrize("ending", ["csv", "parquet"])
def test_converting_changes_nothing(tmp_path, ending):
    rows = pl.concat([random_rows(5).drop("_known"), table(STAY)])
    dataset = read_events(rows, WHOLE)
    export_events(dataset, tmp_path / f"events.{ending}")
    again = read_events(tmp_path / f"events.{ending}", WHOLE)
    assert again.public().equals(dataset.public())
    assert again.ledger.kept == again.ledger.read


def test_parts_and_the_order_of_rows_change_nothing(monkeypatch):
    rows = random_rows(6).drop("_known")
    whole = read_events(rows, WHOLE)
    pieces = list(rows.sample(fraction=1, shuffle=True, seed=0).iter_slices(150))
    monkeypatch.setattr(shards, "SHARD_ROWS", 60)
    dataset = clean(event_table.read(pieces, WHOLE), WHOLE, None, "events", "pieces")
    parts = list(dataset.shards())
    assert len(parts) > 3
    assert sum(part["patient_id"].n_unique() for part in parts) == dataset.patients == 60
    assert pl.concat(parts).equals(whole.frame())
    assert (dataset.ledger.kept, dataset.ledger.visits) == (whole.ledger.kept, whole.ledger.visits)


@pytest.mark.parametrize("record", ["codes", "whole"])
def test_a_few_patients_read_as_they_do_among_many(record):
    odd = table("""
a,,2020-06-01,birth,,,,,,,
a,,,observation,PATIENT,sex=F,,,,,
a,1,2020-01-02 08:00,observation,LAB,BP,120/80,,,,
a,1,2020-01-02 08:00,observation,LAB,heart rate,9000,,,,
b,,1720-01-01,birth,,,,,,,
b,,,death,,undated,,,,,
b,1,2020-01-02 08:00,diagnosis,ICD10CM,I10,,,,,""")
    few = pl.concat([odd, random_rows(7, 30).drop("_known")])
    others = random_rows(8, 250).drop("_known").with_columns(patient_id="other " + pl.col("patient_id"))
    together = medarbor.read(pl.concat([few, others]), record=record)
    assert few.height < FEW_ROWS < together.height
    alone = medarbor.read(few, record=record)
    assert together.filter(~pl.col("patient_id").str.starts_with("other")).equals(alone)


def test_each_kind_may_have_a_table_of_its_own(tmp_path):
    (tmp_path / "visits.csv").write_text(
        "patient_id,visit_id,time,kind,end\na,1,2020-01-01,visit,2020-01-03\n"
    )
    (tmp_path / "labs.csv").write_text(
        "patient_id,time,kind,system,code,valuenum\na,2020-01-02,lab,LAB,x,1\n"
    )
    dataset = read_events(tmp_path, WHOLE)
    assert dataset.public()["kind"].to_list() == ["visit", "observation"]
    (note,) = dataset.ledger.notes
    assert note.endswith("give --columns value=valuenum.")


def test_inspect_shows_the_whole_record(tmp_path, capsys):
    more = "a,,2020-01-03,observation,LAB,creatinine,90,umol/\x1bL,,,"
    table(f"{STAY}{more}").write_csv(tmp_path / "events.csv")
    summary = api.reading.inspect(tmp_path / "events.csv", WHOLE, drugs=tmp_path / "drugs.csv")
    assert summary["patients_with"] == dict.fromkeys(("age", "sex", "observations", "enrolment", "death"), 1)
    assert summary["visit_types"] == {"emergency": 1, "inpatient": 1}
    assert [test["code"] for test in summary["in_several_units"]] == ["creatinine"]
    assert (summary["tasks"]["outcome"]["visits"], summary["tasks"]["onset"]["visits"]) == (2, 1)
    assert pl.read_csv(tmp_path / "drugs.csv")["atc"].to_list() == ["C03C", "B01A"]
    with pytest.raises(MedarborError, match="--overwrite"):
        api.reading.inspect(tmp_path / "events.csv", WHOLE, drugs=tmp_path / "drugs.csv")
    show_summary(summary)
    shown = capsys.readouterr().out
    assert "LAB:creatinine" in shown
    assert "\x1b" not in shown


def test_a_code_keeps_its_own_time_and_its_repeats_and_codes_are_a_view():
    rows = table("""
a,1,2020-01-01 08:00,visit,,inpatient,,,2020-01-05 10:00,,
a,1,2020-01-03 09:00,procedure,ICD10PCS,0DTJ4ZZ,,,,,
a,1,2020-01-02 10:00,medication,DRUG,furosemide,,,,,
a,1,2020-01-02 22:00,medication,DRUG,Lasix,,,,,
a,1,2020-01-02 22:00,medication,ATC,C03C,,,,,
""")
    assert medarbor.read(rows, record="whole").select("code", "time", "known").rows()[1:] == [
        ("C03C", at("2020-01-02 10:00"), at("2020-01-02 10:00")),
        ("C03C", at("2020-01-02 22:00"), at("2020-01-02 22:00")),
        ("0DTJ4ZZ", at("2020-01-03 09:00"), at("2020-01-05 10:00")),
    ]
    start = at("2020-01-01 08:00")
    assert medarbor.read(rows).select("code", "time").rows() == [("C03C", start), ("0DTJ4ZZ", start)]


def test_both_records_form_the_same_visits():
    rows = random_rows(7).drop("_known")
    codes = medarbor.read(rows.drop("position"))
    assert medarbor.read(medarbor.read(rows.drop("position"), record="whole")).equals(codes)


@pytest.mark.parametrize(
    ("written", "expected"),
    [("I10X", "I10"), ("i10.x", "I10"), ("R51XX", "R51"), ("W19.XXXA", "W19XXXA"), ("T36.0X", "T360X")],
)
def test_a_code_loses_the_x_that_pads_it(written, expected):
    assert medarbor.read(table(f"a,1,2020-01-01,dx,ICD10CM,{written},,,,,"))["code"].item() == expected


def test_a_drug_with_a_concept_and_no_class_is_kept_by_its_concept(tmp_path):
    rows = table("a,1,2020-01-01,rx,DRUG,zzqx,,,,,").with_columns(concept=pl.lit("RXNORM:5"))
    medarbor.convert(rows, out=tmp_path / "events.csv", record="whole")
    drugs = medarbor.read(tmp_path / "events.csv", record="whole").filter(kind="medication")
    assert drugs.select("code", "concept").rows() == [(None, "RXNORM:5")]

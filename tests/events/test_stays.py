"""Which visits are one stay, and what follows for labels and for what is known."""

import random
from datetime import datetime, timedelta, timezone

import polars as pl
import pytest

import medarbor
from medarbor.errors import MedarborError
from tests.events.support import BACK, DEAD, at, labels, night, table, whole

HEADER = "patient_id,visit_id,kind,code,time,end,ending,system,part_of,value"


def record(text):
    return table(HEADER, text)


@pytest.mark.parametrize(
    ("end", "ending", "next_visit", "is_one_stay"),
    [
        ("2024-03-05", "", "2024-03-04,2024-03-09", True),
        ("2024-03-05", "home", "2024-03-02,2024-03-03", True),
        ("2024-03-05", "", "2024-03-05,2024-03-09", True),
        ("2024-03-05", "", "2024-03-06,2024-03-09", False),
        ("2024-03-05", "home", "2024-03-05,2024-03-09", False),
        ("2024-03-05", "home", "2024-03-05 18:00,2024-03-09", False),
        ("2024-03-05", "home", "2024-03-05,2024-03-05", True),
        ("2024-03-05", "home", "2024-03-05,2024-03-05,home", False),
        ("2024-03-05", "interim", "2024-03-06,2024-03-09", True),
        ("2024-03-05 08:00", "transfer", "2024-03-06 23:00,2024-03-09", True),
        ("2024-03-05", "transfer", "2024-03-07,2024-03-09", False),
        ("2024-03-05 10:00", "", "2024-03-05 10:00,2024-03-09", True),
        ("2024-03-05 10:00", "", "2024-03-05 14:00,2024-03-09", False),
        ("2024-03-05 10:00", "", "2024-03-05,2024-03-09", True),
        ("2024-03-05 10:00", "home", "2024-03-05 10:00,2024-03-09", False),
        ("2024-03-05", "", "2024-03-08,2024-03-09,,,1", True),
    ],
)
def test_a_second_visit_continues_a_stay_or_is_a_readmission(end, ending, next_visit, is_one_stay):
    rows = record(f"a,1,visit,inpatient,2024-03-01,{end},{ending}\na,2,visit,inpatient,{next_visit}")
    assert [label for _, label in labels(rows, **BACK)] == ([0] if is_one_stay else [1, 0])
    assert whole(whole(rows)).equals(whole(rows))


@pytest.mark.parametrize(
    ("end", "second", "expected", "said"),
    [
        ("2025-03-05", "", [1, 0, 0], "later stays contradict, read as unknown: 1"),
        ("2024-04-05", "home", [1, 0, 0], "later stays contradict, read as unknown: 1"),
        ("2024-04-05", "", [0, 0], "a later one inside it, taken as one: 1"),
        ("2024-04-05", "home,,1", [0, 0], ""),
        ("2024-03-25", "home", [0, 0], ""),
    ],
)
def test_a_mistyped_discharge_swallows_no_later_stay(end, second, expected, said, caplog):
    rows = record(f"""
        a,1,visit,inpatient,2024-03-01,{end},home
        a,1,procedure,0DTJ4ZZ,2024-03-03,,,ICD10PCS
        a,2,visit,inpatient,2024-03-18,2024-03-20,{second}
        a,3,visit,inpatient,2024-09-01,2024-09-04,home""")
    assert [label for _, label in labels(rows, **BACK)] == expected
    assert said in caplog.text if said else "contradict" not in caplog.text
    assert whole(whole(rows)).equals(whole(rows))


@pytest.mark.parametrize(
    ("word", "expected"),
    [
        ("Inpatient Visit", "inpatient"),
        ("IMP", "inpatient"),
        ("Emergency Room and Inpatient Visit", "inpatient"),
        ("Hospital", "inpatient"),
        ("Hospital Outpatient", "outpatient"),
        ("Office Visit", "outpatient"),
        ("TELEPHONE", "outpatient"),
        ("A&E", "emergency"),
        ("Nursing Home", "other"),
        ("Inpatient Hospice", "other"),
        ("Ambulance", "other"),
        ("Zx7", None),
    ],
)
def test_only_a_stay_is_a_readmission(word, expected):
    rows = record(f"a,1,visit,inpatient,2024-03-01,2024-03-05\na,2,visit,{word},2024-03-10,2024-03-12")
    assert whole(rows)["code"].to_list() == ["inpatient", expected]
    assert labels(rows, **BACK) == ([("a", 1), ("a", 0)] if expected == "inpatient" else [("a", 0)])


@pytest.mark.parametrize("type", ["inpatient", ""])
def test_a_code_that_names_an_unknown_visit_makes_no_stay(type):
    rows = record(f"""
        a,1,visit,{type},2024-03-01,2024-03-05
        a,2,diagnosis,I10,2024-03-10,,,ICD10CM
        a,,diagnosis,I10,2024-03-12,,,ICD10CM""")
    assert labels(rows, **BACK) == labels(whole(rows), **BACK) == [("a", 0)]


def test_where_no_visit_has_a_row_each_is_a_stay():
    rows = record("a,1,diagnosis,I10,2024-03-01,,,ICD10CM\na,2,diagnosis,I10,2024-03-10,,,ICD10CM")
    assert labels(rows, **BACK) == [("a", 1), ("a", 0)]
    assert "each counts as a stay" in medarbor.inspect(rows, record="whole")["cannot_say"][0]


def test_a_stay_outlasts_an_emergency_visit_with_its_start():
    rows = record("""
        a,1,visit,emergency,2024-03-01,2024-03-01
        a,2,visit,inpatient,2024-03-01,2024-03-06
        b,1,visit,emergency,2024-03-01 00:00,2024-03-01 04:00
        b,2,visit,inpatient,2024-03-01,2024-03-06
        c,1,visit,emergency,2024-03-01 01:00,2024-03-01 04:00""")
    assert medarbor.labels(rows, **BACK)["time"].to_list() == [night("2024-03-06")] * 2


def test_a_discharge_sees_nothing_of_a_stay_on_its_day():
    rows = record("""
        a,1,visit,inpatient,2024-03-01,2024-03-05,home
        a,1,medication,C03C,2024-03-05,,,ATC
        a,2,visit,inpatient,2024-03-05 18:00,2024-03-09,home
        a,2,medication,B01A,2024-03-05,,,ATC
        a,,observation,lactate,2024-03-05 19:00,,,LAB,,4""")
    seen = whole(rows).filter(pl.col("known") <= night("2024-03-05"))
    assert seen["code"].to_list() == ["inpatient", "C03C"]


def test_only_the_latest_stay_can_be_open():
    rows = record("""
        a,1,visit,inpatient,2024-03-01 08:00,2024-03-09 10:00,died
        b,1,visit,inpatient,2024-01-01 08:00,,open
        b,1,observation,lactate,2024-01-04 08:00,,,LAB,,1
        b,2,visit,inpatient,2024-03-20 08:00
        c,1,visit,inpatient,2024-03-20 08:00,2024-03-31 08:00,open
        d,1,visit,inpatient,2024-03-20 08:00,2024-03-31 08:00,interim
        d,,observation,lactate,2024-03-31 08:00,,,LAB,,9""")
    assert labels(rows, **DEAD) == [("a", 1), ("b", 0), ("b", None), ("c", None), ("d", None)]
    summary = medarbor.inspect(rows, record="whole")
    assert (summary["stays"], summary["open_stays"]) == (5, 3)
    assert summary["conflicts"] == {"a stay that never ended before the patient's next, taken as ended": 1}


def test_an_unknown_ending_is_refused():
    with pytest.raises(MedarborError, match="row 1: the ending 'moved' is not home"):
        whole(record("a,1,visit,inpatient,2024-03-01,2024-03-05,moved"))


@pytest.mark.parametrize("end", ["", "2024-03-01 08:00"])
def test_the_bill_of_a_visit_with_no_known_end_is_not_seen_on_arrival(end):
    rows = record(f"""
        a,1,visit,emergency,2024-03-01 08:00,{end}
        a,1,diagnosis,I21.4,2024-03-01 08:00,,,ICD10CM
        a,1,observation,troponin,2024-03-02 01:00,,,LAB,,1""")
    assert whole(rows).filter(kind="diagnosis")["known"].item() == night("2024-03-02")


@pytest.mark.parametrize("unit", ["1,visit,icu,{},{}", "u,visit,ICU,{},{},,,1", ",visit,MICU,{},{}"])
def test_a_time_in_intensive_care_lies_in_its_stay(unit):
    rows = record(f"""
        a,1,visit,inpatient,2024-03-01 08:00,2024-03-09 10:00,died
        a,{unit.format("2024-03-02 08:00", "2024-03-04 08:00")}
        a,{unit[0].strip(",")},medication,C01C,2024-03-02 09:00,,,ATC""")
    assert whole(rows).select("visit_id", "code").rows()[:3] == [
        ("1", "inpatient"),
        ("1", "icu"),
        ("1", "C01C"),
    ]
    assert medarbor.read(rows).select("visit_id", "time").rows() == [("1", at("2024-03-01 08:00"))]
    assert medarbor.labels(rows, outcome="death", at="icu")["time"].to_list() == [at("2024-03-02 08:00")]


def test_intensive_care_outside_any_stay_makes_one():
    rows = record("a,1,visit,icu,2024-03-02 08:00,2024-03-04 08:00\na,,death,,2024-03-04 08:00")
    assert labels(rows, **DEAD) == [("a", 1)]
    assert whole(whole(rows)).equals(whole(rows))


def random_stays(seed, patients=40):
    """Each is a patient, an admission, a discharge and its ending. Some begin on the day of a discharge."""
    rng, stays = random.Random(seed), []
    for patient in range(patients):
        start = datetime(2020, 1, 1) + timedelta(hours=rng.randrange(2000), minutes=30)
        for _ in range(rng.randrange(1, 5)):
            end = start + timedelta(hours=rng.randrange(1, 300))
            stays.append((f"{seed}-{patient}", start, end, "died" if rng.random() < 0.15 else "home"))
            if stays[-1][-1] == "died":
                break
            start = end + timedelta(hours=rng.choice([1, 5, 30, 500, 900]))
    return stays


def as_rows(stays, write=str):
    rows = [
        (id, f"v{n}", "visit", "inpatient", write(start), write(end), ending)
        for n, (id, start, end, ending) in enumerate(stays)
    ]
    return pl.DataFrame(rows, HEADER.split(",")[:7], orient="row")


def as_date(moment):
    return str(moment.date())


def all_labels(rows, *columns):
    questions = (BACK, DEAD, BACK | {"outcome": "death"})
    return [
        medarbor.labels(rows, **question).select("patient_id", "label", *columns).rows()
        for question in questions
    ]


@pytest.mark.parametrize("write", [str, as_date])
def test_cutting_a_stay_into_bills_changes_no_label(write):
    rng, stays, bills = random.Random(0), random_stays(0), []
    for patient, start, end, ending in stays:
        while end - start > timedelta(days=4) and rng.random() < 0.8:
            cut = start + timedelta(days=rng.choice([1, 2]))
            how = rng.choice(["interim", "transfer", None])
            bills.append((patient, start, cut, how))
            start = cut + timedelta(days=1 if how else 0)
        bills.append((patient, start, end, ending))
    assert len(bills) > 1.5 * len(stays)
    expected = all_labels(as_rows(stays, write), "time")
    assert all({label for _, label, _ in some} >= {0, 1} for some in expected)
    assert all_labels(as_rows(bills, write), "time") == expected


@pytest.mark.parametrize("hours", [-8, 10, 13.75])
def test_moving_every_time_to_another_zone_changes_no_label(hours):
    stays, zone = random_stays(1), timezone(timedelta(hours=hours))
    days_later = random.Random(1).choices([0, 0, 1, 30, 31], k=len(stays))
    deaths = {
        id: as_date(end + timedelta(days)) for (id, _, end, _), days in zip(stays, days_later, strict=True)
    }
    deaths = pl.DataFrame({"patient_id": list(deaths), "time": list(deaths.values()), "kind": "death"})

    def with_times(write):
        visits = as_rows(stays, write).with_columns(ending=pl.lit("home"))
        return pl.concat([visits, deaths], how="diagonal")

    assert all_labels(with_times(lambda moment: moment.replace(tzinfo=zone).isoformat())) == all_labels(
        with_times(str)
    )


def test_other_patients_and_the_size_of_shards_change_no_label(monkeypatch):
    alone = all_labels(as_rows(random_stays(2)), "time")
    monkeypatch.setattr("medarbor.events.shards.SHARD_ROWS", 60)
    together = all_labels(as_rows(random_stays(1) + random_stays(2) + random_stays(3)), "time")
    assert [[row for row in some if row[0].startswith("2-")] for some in together] == alone

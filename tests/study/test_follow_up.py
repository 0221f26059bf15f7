"""How long each question is followed, and what is said of that."""

from datetime import date, timedelta

import pytest

from medarbor import MedarborError
from tests.study.records import LATER, answered, enrolled, labelled, stay

BACK = ("readmission", "discharge", "30d")


def test_the_censored_stay_for_as_long_as_they_were_followed():
    rows = (
        *(stay(patient, "2020-01-01", "2020-01-05") for patient in "abcdefgh"),
        enrolled("a", "2020-01-01", "2020-01-31"),
        stay("a", "2020-01-10", "2020-01-12"),
        enrolled("b", "2020-01-01", "2020-01-31"),
        enrolled("b", "2020-02-01", "2020-02-04"),
        enrolled("c", "2020-01-01", "2020-01-20"),
        enrolled("c", "2020-01-22", "2020-12-31"),
        stay("c", "2020-01-25", "2020-01-26"),
        enrolled("d", "2020-01-01", "2020-01-15"),
        "d,,2020-01-15,death",
        enrolled("e", "2020-01-01", "2020-01-10"),
        "e,,2020-01-15,death",
        enrolled("f", "2020-01-01"),
        enrolled("g", "2020-01-06", "9999-12-31"),
        LATER,
    )
    spared = (0, 30, 0)
    assert answered(rows, *BACK) == {
        "a": [(1, 5, 1), (None, 19, 0)],
        "b": [spared],
        "c": [(None, 15, 0), spared],
        "d": [(0, 10, 2)],
        "e": [(None, 5, 0)],
        "f": [spared],
        "g": [spared],
        "h": [spared],
    }
    assert labelled(rows, *BACK, follow_up_until="2020-02-04")["c"] == [1, None]


def test_the_label_is_for_the_longest_span():
    rows = (stay("a", "2020-01-01", "2020-01-05"), "a,,2021-01-05,death", LATER)
    assert answered(rows, "death", "discharge", ["2y", "30d"]) == {"a": [(1, 366, 1)]}


@pytest.mark.parametrize(
    ("others", "expected"),
    [(1, {"later": [(0, 30, 0)], "leaves": [(None, 20, 0)], "never": [(0, 30, 0)]}), (60, {})],
    ids=["some are enrolled", "nearly all are"],
)
def test_who_enrols_later_is_asked_like_one_who_never_does(others, expected):
    rows = (
        *(enrolled(f"p{number}", "2019-01-01") for number in range(others)),
        *(stay(patient, "2020-01-01", "2020-01-05") for patient in ("later", "leaves", "never")),
        enrolled("later", "2021-01-01"),
        enrolled("leaves", "2020-02-05", "2020-02-21"),
        "unseen,,1950-01-01,birth",
        enrolled("unseen", "2021-01-01"),
        "p0,,2030-01-01,death",
    )
    found = answered(rows, "death", "2020-02-01", "30d")
    assert {patient: each for patient, each in found.items() if not patient.startswith("p")} == expected


def test_a_later_period_does_not_decide_who_is_asked_where_periods_only_mark_contacts():
    rows = [enrolled(f"p{day}", "2020-01-01", f"2020-01-0{day}") for day in range(2, 7)]
    rows += [stay(f"p{day}", "2020-01-01", f"2020-01-0{day}") for day in range(2, 7)]
    rows += [enrolled("p2", "2022-01-01", "2022-01-05"), stay("p2", "2022-01-01", "2022-01-05")]
    found = labelled([*rows, "z,,2030-01-01,death"], "death", "2021-01-01", "30d")
    assert found == {f"p{day}": [0] for day in range(2, 7)}


def test_follow_up_ends_no_later_than_the_data():
    rows = (
        *(enrolled(patient, "2020-01-01", "2020-12-31") for patient in "ab"),
        stay("a", "2020-01-01", "2020-01-05"),
        stay("b", "2020-06-25", "2020-06-30"),
    )
    assert answered(rows, *BACK) == {"a": [(0, 30, 0)], "b": [(None, 0, 0)]}
    with pytest.raises(MedarborError, match=r"5y.* is longer than the data: .* more than 361 days"):
        labelled(rows, "readmission", "discharge", "5y")


@pytest.mark.parametrize("mistyped", ["2021-06-01", "2202-06-01"])
def test_one_mistyped_date_does_not_move_the_datas_end(mistyped, caplog):
    days = [date(2020, 1, 1) + timedelta(days=2 * step) for step in range(40)]
    rows = [stay(f"p{step}", day, day + timedelta(days=1)) for step, day in enumerate(days)]
    assert labelled([*rows, f"x,,{mistyped},observation,LAB,x"], *BACK) == labelled(rows, *BACK)
    assert "looks mistyped" in caplog.text


def test_periods_that_end_a_fixed_time_after_the_last_contact_do_not_say_who_left(caplog):
    rows = [LATER]
    for step, patient in enumerate("abc"):
        left = date(2020, 1, 5 + step)
        rows += [
            stay(patient, "2020-01-01", left),
            enrolled(patient, "2019-01-01", left + timedelta(days=10)),
        ]
    assert labelled(rows, *BACK) == {"a": [0], "b": [0], "c": [0]}
    assert "only what this site records is counted" in caplog.text


def test_with_shifted_dates_a_stay_is_followed_for_a_year_from_its_own_discharge():
    rows = (
        *(stay(patient, "2150-01-01", "2150-01-05") for patient in "ab"),
        stay("b", "2151-06-01", "2151-06-05"),
    )
    assert labelled(rows, "readmission", "discharge", "1y") == {"a": [0], "b": [0, 0]}
    with pytest.raises(MedarborError, match="longer than the data"):
        labelled(rows, "readmission", "discharge", "2y")
    for dated in ({"at": "2150-01-03"}, {"follow_up_until": "2160-01-01"}, {"asked_from": "2150-01-01"}):
        with pytest.raises(MedarborError, match="shifted for each patient"):
            labelled(rows, **{"outcome": "readmission", "at": "discharge", "within": "30d"} | dated)


def test_a_stays_own_follow_up_is_not_lengthened_by_a_later_stay():
    rows = (
        stay("a", "2150-01-01", "2150-01-05"),
        "a,2150-01-01,2150-01-01,enrolment,,,2150-04-05",
        stay("a", "2150-04-01", "2150-04-03"),
        "a,2150-04-01,2150-04-01,enrolment,,,2150-07-02",
        "a,,2150-06-01,death",
    )
    assert answered(rows, "death", "discharge", "1y") == {"a": [(None, 90, 0), (1, 59, 1)]}


def test_a_death_with_no_date_gives_no_label():
    rows = (
        *(stay(patient, "2020-01-01", "2020-01-05") for patient in "ab"),
        "a,,,death,,undated",
        "b,,2020-02-01,death",
        LATER,
    )
    assert labelled(rows, "death", "discharge", "1y") == {"a": [None], "b": [1]}
    assert labelled(rows, "death", "admission") == {"a": [None], "b": [0]}


def test_it_is_said_when_no_death_outside_hospital_is_recorded(caplog):
    rows = (*(stay(patient, "2020-01-01", "2020-01-05") for patient in "ab"), "a,,2020-01-05,death", LATER)
    labelled(rows, "death", "admission")
    assert "outside hospital" not in caplog.text
    labelled(rows, "death", "discharge", "1y")
    assert "No death outside hospital is recorded" in caplog.text


def test_a_date_that_is_decades_out_does_not_move_the_end_of_a_small_cohort():
    rows = [stay(f"p{month}", f"2024-0{month}-01", f"2024-0{month}-05") for month in range(1, 5)]
    expected = {"p1": [0], "p2": [0], "p3": [0], "p4": [None]}
    assert labelled([*rows, "x,,2042-03-01,observation,LAB,x"], *BACK) == expected


def test_a_stay_with_a_mistyped_end_is_followed_only_as_far_as_the_data():
    rows = (
        stay("a", "2024-03-01", "2204-03-04"),
        stay("b", "2024-03-01", "2024-03-05"),
        "b,,2024-03-05,death",
        stay("c", "2024-03-01", "2024-06-01"),
    )
    assert answered(rows, "death", "admission") == {"a": [(None, 4, 0)], "b": [(1, 4, 1)], "c": [(0, 92, 2)]}
    assert len(labelled(rows, "death", "admission", every="1d")["a"]) == 5

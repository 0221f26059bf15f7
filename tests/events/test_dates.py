from datetime import datetime

import polars as pl
import pytest

from medarbor.errors import MedarborError
from medarbor.events.dates import parse_times
from medarbor.events.raw import ORIGIN
from medarbor.io.text import ROW


def parse(*texts, order=None):
    rows = pl.DataFrame({"time": texts, ORIGIN: "f"}).with_row_index(ROW, offset=2)
    return parse_times(rows, order, [])


def test_spellings_of_a_day():
    texts = ["2024-03-25", " 2024/3/25 ", "20240325", "20240325.0", "25.03.2024", "25/3/24", "25-Mar-24"]
    texts += ["25MAR2024", "March 25, 2024", "Monday, 25th March 2024", "2024-Mar-25", "3/25/2024"]
    assert set(parse(*texts[:-1])["time"]) | set(parse(texts[-1])["time"]) == {datetime(2024, 3, 25)}


def test_spellings_of_a_time():
    texts = ["2024-03-25 14:05:00", "2024-03-25T14:05", "3/25/2024 2:05 PM", "25MAR2024:14:05:00"]
    texts += ["2024-03-25T14:05:00.000Z", "2024-03-25 19:35:00+05:30", "2024-03-25 10:05:00 -0400"]
    texts += ["2024-03-25 14:05:00 UTC", "20240325140500", "2024-03-25 15:05:00+01"]
    assert set(parse(*texts)["time"]) == {datetime(2024, 3, 25, 14, 5)}
    assert parse("3/25/2024 12:05 am")["time"][0] == datetime(2024, 3, 25, 0, 5)


def test_a_zone_moves_the_time_and_a_bare_date_is_not_timed():
    assert parse("2024-03-25T23:00:00-05:00", "25 March 2024", "2024-03-25 00:00").rows() == [
        (datetime(2024, 3, 26, 4), True),
        (datetime(2024, 3, 25), False),
        (datetime(2024, 3, 25), True),
    ]
    assert parse("NULL", None)["time"].to_list() == [None, None]


def test_the_order_comes_from_other_dates_or_the_option():
    assert parse("01/02/2024", "13/02/2024")["time"][0] == datetime(2024, 2, 1)
    assert parse("01/02/2024", "02/13/2024")["time"][0] == datetime(2024, 1, 2)
    assert parse("01/01/2024")["time"][0] == datetime(2024, 1, 1)
    assert parse("01-02-03", order="ymd")["time"][0] == datetime(2001, 2, 3)
    assert parse("01/02/2024", order="mdy")["time"][0] == datetime(2024, 1, 2)


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (["01/01/2024", "01/02/2024"], "row 3: .*ambiguous.*--date-order dmy or --date-order mdy"),
        (["24-01-05"], "ambiguous"),
        (["13/01/2024", "01/13/2024"], "not in the order"),
        (["45376"], "count of days"),
        (["2024-03-25 25:00"], "cannot read"),
        (["yesterday"], "cannot read"),
    ],
)
def test_nothing_is_guessed(texts, message):
    with pytest.raises(MedarborError, match=message):
        parse(*texts)

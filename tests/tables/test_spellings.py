import math
from datetime import UTC, datetime

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from widemargin.tables.reading.kinds import infer_kinds
from widemargin.tables.reading.spellings import read_date, read_number
from widemargin.tables.reading.values import ValueParser


@given(st.integers(-(10**12), 10**12), st.sampled_from([",.", ".,", " ,", "'."]))
def test_grouped_numbers(cents, marks):
    text = f"{cents / 100:,.2f}".translate(str.maketrans(",.", marks))
    readings = read_number(text).values
    assert readings[marks[1] == ","] == cents / 100
    assert math.isnan(readings[marks[1] == "."])


@given(
    st.datetimes(datetime(1970, 1, 1), datetime(2068, 1, 1)),
    st.sampled_from(
        [
            ("%Y-%m-%dT%H:%M:%SZ", 0),
            ("%m/%d/%y %I:%M:%S %p", 0),
            ("%d.%m.%Y %H:%M:%S", 1),
            ("%a, %d %b %Y %H:%M:%S +0000", 0),
            ("%Y년 %m월 %d일 %H:%M:%S", 1),
        ]
    ),
)
def test_dates(moment, spelling):
    moment, (layout, day_first) = moment.replace(microsecond=0, tzinfo=UTC), spelling
    days = read_date(moment.strftime(layout)).values[day_first]
    assert days * 86400 == pytest.approx(moment.timestamp(), abs=1e-3)


def test_an_offset_from_utc():
    assert read_date("1970-01-01T02:30:00-03:30").values[0] == 0.25


@pytest.mark.parametrize(
    "texts",
    [
        ["18-24", "25-34", "5-9"],
        ["1.2.10", "1.3.11", "2.1.12"],
        ["1st", "2nd", "3rd"],
        ["1", "2", "3", "4+", "4+"],
        ["1", "2", "2B", "3"] * 2,
        ["1B", "2B", "3B", "4B", "2M", "1K"] * 3,
        [f"{row}{seat}" for row in range(1, 31) for seat in "KB"],
        [*map(str, range(100, 140)), "101B"],
        ["may", "june", "may"],
        ["10_1", "10_2", "11_1"],
        ["10²", "20²", "30²"],
        ["1,2,3", "4,5,6", "7,8,9"],
        [True, False, True],
    ],
)
def test_what_only_resembles_numbers_or_dates_is_text(texts):
    assert infer_kinds(pd.DataFrame({"a": texts})) == {"a": "text"}


def test_a_later_chunk_follows_an_earlier_one_or_exposes_it():
    def convert(parser, text):
        return parser.convert(pd.DataFrame({"a": [text]}), {"a": "date"})["a"][0]

    parser = ValueParser(habits={"date": False, "units": {}})
    convert(parser, "13/02/2024")
    assert convert(parser, "01/02/2024") == pd.Timestamp(2024, 2, 1)

    parser = ValueParser(habits={"date": False, "units": {}})
    assert convert(parser, "01/02/2024") == pd.Timestamp(2024, 1, 2)
    with pytest.raises(ValueError, match="'01/02/2024' can be read in two ways"):
        convert(parser, "13/02/2024")

"""The ways in which people write numbers and dates.

"1,234" and "01/02/2024" can each be read in two ways, so a text gets both of its readings, and
NaN for one that is impossible. `values.ValueParser` chooses between them.
"""

import calendar
import math
import re
from datetime import datetime
from typing import NamedTuple

_MONEY = r"(?:[A-Z]{0,2}[$€£¥₩₹₽]|USD|EUR|GBP|CHF)"
_NUMBER = re.compile(
    rf"(?P<sign>[-+]?) ?(?P<money>{_MONEY})? ?(?P<inner>-?)"
    r"(?P<digits>[.,]?\d(?:[\d.,' ]*\d)?\.?)(?P<power>[eE][-+]?\d+)?(?P<after>-?)"
    rf" ?(?P<unit>{_MONEY}|°?[^\W\d_]{{1,5}}(?:/[^\W\d_]{{1,3}})?|(?<= )[ck]?m[23]|[%°℃℉㎀-㏟])?"
)
_DIGITS = {
    mark: re.compile(
        rf"(\d*|[1-9]\d{{0,2}}(?:[{group}' ]\d{{2,3}})*[{group}' ]\d{{3}})(?:[{mark}](\d*))?"
    )
    for mark, group in (".,", ",.")
}
_FULL_WIDTH = {code + 0xFEE0: chr(code) for code in range(0x21, 0x7F)}
_MARKS = _FULL_WIDTH | {0x2212: "-", 0x2013: "-", 0x2019: "'"}

_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {
    name[:length]: number
    for number, name in enumerate(_MONTHS.split(), 1)
    for length in (3, 4, None)
}
_PART = r"(\d{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?"
_GAP = r"(?:[-/ ]|[.,年月년월] ?)"
_DATE = re.compile(
    rf"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?{_PART}{_GAP}{_PART}(?:{_GAP}{_PART})?[.日일]?"
    r"(?:(?:t|,? )(\d{1,2}):(\d\d)(?::(\d\d(?:\.\d+)?))? ?([ap]m)? ?(?:z|utc|gmt)?"
    r"(?:([-+]\d\d):?(\d\d)?)?)?"
)


class Readings(NamedTuple):
    """`first` has a decimal point, or the month first; `second` a decimal comma, or the day."""

    first: float = math.nan
    second: float = math.nan
    unit: str = ""


def read_number(text: str) -> Readings:
    text = text.translate(_MARKS)
    if text.startswith("(") and text.endswith(")"):  # as accountants write a loss
        text = f"-{text[1:-1]}"
    if not (match := _NUMBER.fullmatch(text)):
        return Readings()
    sign, unit = match["sign"] + match["inner"] + match["after"], match["unit"] or ""
    if len(sign) > 1 or unit[:1].isnumeric():  # such as the power in 10²
        return Readings()

    def reading(mark: str) -> float:
        if not (parts := _DIGITS[mark].fullmatch(match["digits"])):
            return math.nan
        whole = re.sub(r"\D", "", parts[1])
        value = float(f"{sign}0{whole}.{parts[2] or ''}{match['power'] or ''}")
        return math.nan if math.isinf(value) else value / (100 if unit == "%" else 1)

    return Readings(reading("."), reading(","), (match["money"] or "") + unit.strip("%"))


def _days(year: str, month: str, day: str) -> float:
    if len(year) not in (2, 4) or len(day) > 2 or not (year + day).isdecimal():
        return math.nan
    century = 0 if len(year) == 4 else 2000 if int(year) < 69 else 1900  # as POSIX has it
    try:
        date = datetime(century + int(year), int(_MONTH_NUMBERS.get(month, month)), int(day))
    except ValueError:
        return math.nan
    return calendar.timegm(date.timetuple()) / 86400 if 1000 <= date.year < 3000 else math.nan


def read_date(text: str) -> Readings:
    """In days since 1970 began, in UTC if the text names an offset from it."""
    if not (match := _DATE.fullmatch(text.translate(_MARKS).lower())):
        return Readings()
    a, b, c, hour, minute, second, half, zone, zone_minutes = match.groups("")
    if not c:  # a month of a year, which 2020.10 is not
        year, month = (a, b) if a.isdecimal() and len(a) == 4 else (b, a)
        is_month = len(year) == 4 and not re.search(r"\d[., ]\d", text)
        first = other = _days(year, month, "1") if is_month else math.nan
    elif a.isdecimal() and len(a) == 4:
        first = other = _days(a, b, c)
    elif re.fullmatch(r"\d+\.\d\.\d\d", text):  # a version
        return Readings()
    else:
        first, other = _days(c, a, b), _days(c, b, a)
        if not (a + b).isdecimal():  # a month's name shows nothing about the order of numbers
            first = other = other if math.isnan(first) else first
    time = 0.0
    if hour:
        hours = int(hour) % 12 + 12 * (half == "pm") if half else int(hour)
        offset = int(zone) * 60 + int(zone[0] + (zone_minutes or "0")) if zone else 0
        time = (hours * 60 + int(minute) - offset + float(second or 0) / 60) / 1440
    return Readings(first + time, other + time)


def is_value(text: str) -> bool:
    """Whether a text can be read as a date, or as a number with no word after it."""
    if text.removeprefix("-").replace(".", "", 1).isdecimal():
        return True
    number, date = read_number(text), read_date(text)
    readings = date[:2] if number.unit.isalpha() and " " not in text else number[:2] + date[:2]
    return not all(map(math.isnan, readings))

"""The ways in which people write numbers and dates.

"1,234" and "01/02/03" can each be read in several ways, so a text gets all of its readings, and
NaN for one that is impossible. `values.ValueParser` chooses among them.
"""

import math
import re
from datetime import date
from functools import lru_cache
from typing import NamedTuple

# The positions of the readings. Model files hold these numbers.
DECIMAL_POINT, DECIMAL_COMMA = range(2)
MONTH_FIRST, DAY_FIRST, YEAR_FIRST = range(3)

_SIGN = r"[-+\u25b2\u25b3]"  # Japanese accounts mark a loss with a triangle
_MONEY = r"(?:[A-Z]{0,2}[$¢-¥\u20a0-\u20c0]|USD|EUR|GBP|CHF)"
_SUFFIX = (
    r"thousand|(?:m|b|tr)illion|°?[^\W\d_]{1,5}(?:/[^\W\d_]{1,3})?\.?|(?<= )[ck]?m[23]|[%°℃℉㎀-㏟]"
)
_PLAIN = re.compile(r"-?[0-9]+(\.([0-9]{1,2}|[0-9]{4,}))?")
_NUMBER = re.compile(
    rf"(?P<sign>{_SIGN}?) ?(?P<money>{_MONEY})? ?(?P<inner>-?)"
    r"(?P<digits>[.,]?\d(?:[\d.,' ]*\d)?\.?)(?P<power>[eE][-+]?\d+)?"
    rf"(?P<suffix> ?(?!{_MONEY})(?:{_SUFFIX}))? ?(?P<after>-?) ?(?P<late>{_MONEY})?(?P<last>-?)"
)
_BRACKETED = re.compile(r"([^\d()]*)\(([^()]*)\)([^\d()]*)")  # as accountants write a loss
_NIL = re.compile(rf"{_MONEY} ?-|- ?{_MONEY}")  # and zero
_DIGITS = [
    re.compile(
        rf"(\d*|[1-9]\d{{0,2}}(?:[{group}' ]\d{{2,3}})*[{group}' ]\d{{3}})(?:[{mark}](\d*))?"
    )
    for mark, group in (".,", ",.")
]
_FULL_WIDTH = {code + 0xFEE0: chr(code) for code in range(0x21, 0x7F)}
_MARKS = _FULL_WIDTH | {0x2212: "-", 0x2013: "-", 0x2019: "'", 0xFFE5: "¥", 0xFFE6: "₩"}

_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {
    name[:length]: number
    for number, name in enumerate(_MONTHS.split(), 1)
    for length in (3, 4, None)
}
_PART = r"(\d{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?"
_GAP = r"(?:[-/ ]|[.,年月년월] ?)"
_DAY = re.compile(
    rf"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?{_PART}{_GAP}{_PART}(?:{_GAP}{_PART})?[.日일]?"
)
_TIME = re.compile(
    r"(\d{1,2}):(\d\d)(?::(\d\d(?:\.\d+)?))? ?([ap]m)? ?(?:z|utc|gmt)?(?:([-+]\d\d):?(\d\d)?)?"
)
_BEFORE_TIME = re.compile(r"(?:t|,? )(?=\d\d?:)")
_EPOCH = date(1970, 1, 1).toordinal()
SHORT_YEAR = "yy"  # in place of a date's suffix, if its year has two digits


class Readings(NamedTuple):
    values: tuple[float, ...]
    currency: str = ""
    suffix: str = ""  # as written, with any space before it; `units` says what it means

    @property
    def is_possible(self) -> bool:
        return not all(map(math.isnan, self.values))


_NO_NUMBER, _NO_DATE = Readings((math.nan,) * 2), Readings((math.nan,) * 3)


def read_number(text: str) -> Readings:
    if (plain := _PLAIN.fullmatch(text)) and math.isfinite(number := float(text)):
        return Readings((number, math.nan if plain[1] else number))
    text = text if text.isascii() else text.translate(_MARKS)
    if parts := _BRACKETED.fullmatch(text):
        text = f"-{parts[1]}{parts[2].strip()}{parts[3]}"
    if not (match := _NUMBER.fullmatch(text)):
        return Readings((0.0, 0.0)) if _NIL.fullmatch(text) else _NO_NUMBER
    sign, suffix = "".join(match.group("sign", "inner", "after", "last")), match["suffix"] or ""
    start = suffix.lstrip()[:1]
    if len(sign) > 1 or (start.isnumeric() and not start.isalpha()):  # such as the power in 10²
        return _NO_NUMBER

    def reading(digits: re.Pattern[str]) -> float:
        if not (parts := digits.fullmatch(match["digits"])):
            return math.nan
        whole = re.sub(r"\D", "", parts[1])
        value = float(f"0{whole}.{parts[2] or ''}{match['power'] or ''}")
        return math.nan if math.isinf(value) else value if sign in "+" else -value

    currency = (match["money"] or "") + (match["late"] or "")
    return Readings(tuple(map(reading, _DIGITS)), currency, suffix)


def _days(year: str, month: str, day: str) -> float:
    if len(year) not in (2, 4) or len(day) > 2 or not (year + day).isdecimal():
        return math.nan
    century = 0 if len(year) == 4 else 2000 if int(year) < 69 else 1900  # as POSIX has it
    try:
        found = date(century + int(year), int(_MONTH_NUMBERS.get(month, month)), int(day))
    except ValueError:
        return math.nan
    is_likely = 1000 <= found.year < 3000 or found in (date.min, date.max)  # those mean "never"
    return found.toordinal() - _EPOCH if is_likely else math.nan


@lru_cache(1 << 15)  # the days of a century, which many moments share
def _read_day(text: str) -> Readings:
    if not (match := _DAY.fullmatch(text)) or re.fullmatch(r"\d{1,3}\.\d\.\d\d", text):  # a version
        return _NO_DATE
    a, b, c = match.groups("")
    if not c:  # a month of a year, which 2020.10 is not
        year, month = (a, b) if a.isdecimal() and len(a) == 4 else (b, a)
        is_month = len(year) == 4 and not re.search(r"\d[., ]\d", text)
        return Readings((_days(year, month, "1"),) * 3) if is_month else _NO_DATE
    if (a.isdecimal() and len(a) == 4) or re.search("[年년]", text):
        return Readings((_days(a, b, c),) * 3)
    values = _days(c, a, b), _days(c, b, a), _days(a, b, c)
    if not (a + b).isdecimal():  # a month's name shows nothing about the order of numbers
        values = (values[b.isalpha()],) * 3
    return Readings(values, suffix=SHORT_YEAR if len(c) == 2 else "")


@lru_cache(1 << 17)  # the seconds of a day
def _read_time(text: str) -> float:
    if not (match := _TIME.fullmatch(text)):
        return math.nan
    hour, minute, second, half, zone, zone_minutes = match.groups("")
    hours = int(hour) % 12 + 12 * (half == "pm") if half else int(hour)
    offset = int(zone) * 60 + int(zone[0] + (zone_minutes or "0")) if zone else 0
    return (hours * 60 + int(minute) - offset + float(second or 0) / 60) / 1440


def read_date(text: str) -> Readings:
    """In days since 1970 began, in UTC if the text names an offset from it."""
    day, *clock = _BEFORE_TIME.split(
        (text if text.isascii() else text.translate(_MARKS)).lower(), 1
    )
    if not clock:
        return _read_day(day)
    ((a, b, c), _, suffix), time = _read_day(day), _read_time(clock[0])
    return Readings((a + time, b + time, c + time), "", suffix)


def is_value(text: str) -> bool:
    """Whether a text can be read as a date, or as a number that is not the start of a word."""
    if text.removeprefix("-").replace(".", "", 1).isdecimal():
        return True
    number = read_number(text)
    is_word = number.suffix.isalpha() and number.suffix not in "KkMB" and not number.currency
    return (number.is_possible and not is_word) or read_date(text).is_possible

"""Weka's ARFF, with dense or sparse rows, which may have weights."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from typing import Any

from widemargin.tables.cells import shown
from widemargin.tables.reading.names import make_unique
from widemargin.tables.reading.source import DataFile

_QUOTED = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(\{{|\w+)(.*)", re.IGNORECASE)
_TOKEN = re.compile(rf"{_QUOTED}|[^\s,]+")  # Weka splits at any run of commas and spaces
_FIELD = re.compile(rf"(?:^|,)\s*({_QUOTED}|[^,]*)\s*(?=,|$)")  # other programs, at each comma
_BEFORE_COMMENT = re.compile(rf"(?:{_QUOTED}|[^%]|(?<=[^\s])%)*")
_WEIGHT = re.compile(r"(?<=[\s,}])\{\s*(\d*\.?\d+(?:[eE][-+]?\d+)?)\s*\}$")
_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|[0-3]?[0-7]{1,2}|.)")
_CONTROLS = dict(zip("abfnrtv", "\a\b\f\n\r\t\v", strict=True))
# From the letters of Java's SimpleDateFormat to those of strptime.
_DATE_CODES = dict(zip(["yyyy", "yy", "MMMM", "MMM", *"MdHhmsSaZX"], "YyBbmdHIMSfpzz", strict=True))


def _unescaped(match: re.Match[str]) -> str:
    code = match[1]
    if code[0] in "01234567":
        return chr(int(code, 8))
    return chr(int(code[1:], 16)) if len(code) > 1 else _CONTROLS.get(code, code)


def _unquoted(token: str) -> str:
    if not (len(token) > 1 and token[0] == token[-1] and token[0] in "'\""):
        return token
    text = _ESCAPE.sub(_unescaped, token[1:-1])
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")  # Java's pairs


def _date_format(pattern: str) -> str:
    def code(match: re.Match[str]) -> str:
        letter = _DATE_CODES.get(match[0]) or _DATE_CODES.get(match[0][0])
        return f"%{letter}" if letter else match[0].strip("'")

    return re.sub(r"'[^']*'|([A-Za-z])\1*", code, pattern)


class ArffFile:
    """`kinds` holds the declared kind of each column, and `weights` the weights by line."""

    def __init__(self, source: DataFile) -> None:
        self.weights: dict[int, float] = {}
        self._zeros: list[Any] = []  # what a sparse row leaves out
        self._date_formats: dict[int, str] = {}
        self._lines, declared = self._read(source), []
        for line, text in self._lines:
            if text.lower() == "@data":
                break
            if not text.lower().startswith("@relation"):
                declared.append(self._declare(line, text))
        else:
            raise ValueError("the file has no @data line")
        self.names = make_unique(name for name, _ in declared)
        self.kinds = dict(zip(self.names, (kind for _, kind in declared), strict=True))

    @staticmethod
    def _read(source: DataFile) -> Iterator[tuple[int, str]]:
        for line, text in enumerate(source.lines(), 1):
            if "%" in text and (match := _BEFORE_COMMENT.match(text)):
                text = match[0]
            if text := text.strip():
                yield line, text

    def _declare(self, line: int, text: str) -> tuple[str, str]:
        """An attribute's name and kind."""
        match = _ATTRIBUTE.match(text)
        if not match or (declared := match[2].lower()) == "relational":
            raise ValueError(f"line {line}: {shown(text)} does not declare a plain attribute")
        first = [*map(_unquoted, _TOKEN.findall(match[3].removesuffix("}"))), ""][0]
        if declared == "date":
            self._date_formats[len(self._zeros)] = _date_format(first)
        self._zeros.append({"{": first, "string": "", "date": "1970-01-01"}.get(declared, "0"))
        kind = {"{": "text", "string": "text", "date": "date"}.get(declared, "number")
        return _unquoted(match[1]), kind

    def _tokens(self, line: int, text: str) -> list[Any]:
        """One for each attribute, or None where a sparse row leaves it out."""
        width = len(self.names)
        if text[0] != "{":
            tokens = _TOKEN.findall(text)
            if len(tokens) != width and len(fields := _FIELD.findall(text)) == width:
                return fields
            if len(tokens) != width:
                raise ValueError(f"line {line} has {len(tokens)} value(s) for {width} attribute(s)")
            return tokens
        pairs, tokens = _TOKEN.findall(text[1:].removesuffix("}")), [None] * width
        for index, value in zip(pairs[::2], [*pairs[1::2], ""], strict=False):
            if not (index.isdecimal() and int(index) < width and value and text.endswith("}")):
                raise ValueError(f"line {line}: {shown(index)} is not an index with a value")
            tokens[int(index)] = value
        return tokens

    def rows(self) -> Iterator[tuple[int, list[Any]]]:
        """Only a bare question mark is a missing value; it becomes an empty cell."""
        for line, text in self._lines:
            if text.endswith("}") and (weight := _WEIGHT.search(text)):
                self.weights[line], text = float(weight[1]), text[: weight.start()].rstrip(", \t")
            cells = [
                zero if token is None else "" if token == "?" else _unquoted(token)
                for token, zero in zip(self._tokens(line, text or ","), self._zeros, strict=True)
            ]
            for j, date_format in self._date_formats.items():
                with suppress(ValueError, re.error):  # it is then read as any other date is
                    cells[j] = datetime.strptime(cells[j], date_format).isoformat()
            yield line, cells

"""Weka's ARFF, with dense or sparse rows."""

import re
from collections.abc import Iterator

from widemargin.tables.cells import shown
from widemargin.tables.reading.layout import Row
from widemargin.tables.reading.source import DataFile

_QUOTED = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(\{{.*|\w+)", re.IGNORECASE)
_FIELD = re.compile(rf"(?:^|[,\t]) *((?:\d+ +)?(?:{_QUOTED})|[^,\t]*)\s*?(?=[,\t]|$)")
_BEFORE_COMMENT = re.compile(rf"(?:{_QUOTED}|[^%]|(?<=[^\s])%)*")


def _unquoted(text: str) -> str:
    text = text.strip()
    return re.sub(r"\\(.)", r"\1", text[1:-1]) if re.fullmatch(_QUOTED, text) else text


def _fields(text: str) -> list[str]:
    return _FIELD.findall(re.sub(r"\t*,\t+|\t+,", ",", text))


class Arff:
    """`nominal` names the columns that are declared to hold categories or strings."""

    def __init__(self, source: DataFile) -> None:
        self.names: list[str] = []
        self.nominal: set[int] = set()
        self._zeros: list[str] = []  # what a sparse row leaves out
        self._lines = self._read(source)
        for line, text in self._lines:
            if text.lower() == "@data":
                return
            if not text.lower().startswith("@relation"):
                self._declare(line, text)
        raise ValueError("the file has no @data line")

    @staticmethod
    def _read(source: DataFile) -> Iterator[tuple[int, str]]:
        for line, text in enumerate(source.lines(), 1):
            if "%" in text and (match := _BEFORE_COMMENT.match(text)):
                text = match[0]
            if text := text.strip():
                yield line, text

    def _declare(self, line: int, text: str) -> None:
        match = _ATTRIBUTE.match(text)
        if not match or match[2].lower() == "relational":
            raise ValueError(f"line {line}: {shown(text)} does not declare a plain attribute")
        has_values = match[2].startswith("{")
        if has_values or match[2].lower() == "string":
            self.nominal.add(len(self.names))
        self.names.append(_unquoted(match[1]))
        self._zeros.append(_unquoted(_fields(match[2].strip("{} "))[0]) if has_values else "0")

    def _sparse(self, line: int, text: str) -> list[str]:
        cells = self._zeros.copy()
        for field in filter(str.strip, _fields(text[1:].removesuffix("}"))):
            index, _, value = field.partition(" ")
            if not (index.isdecimal() and int(index) < len(cells) and text.endswith("}")):
                raise ValueError(f"line {line}: {shown(field)} is not an index and a value")
            cells[int(index)] = _unquoted(value)
        return cells

    def rows(self) -> Iterator[Row]:
        for line, text in self._lines:
            cells = self._sparse(line, text) if text[0] == "{" else [*map(_unquoted, _fields(text))]
            if len(cells) != len(self.names):
                raise ValueError(
                    f"line {line} has {len(cells)} value(s) for {len(self.names)} attribute(s)"
                )
            yield line, cells

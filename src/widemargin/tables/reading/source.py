"""A data file: which format it has, and its text."""

import codecs
import io
import re
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import islice
from pathlib import Path
from typing import IO, Any, Self

import charset_normalizer

from widemargin.io.files import Decompressed, StrPath

_UNICODE = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32"]
_LEGACY = ["gb18030", *(f"cp{page}" for page in (932, 949, 950, 1250, 1251, 1252, 1253, 1254))]
_NOT_ASCII = re.compile(rb"[\0\x80-\xff]")
_SAMPLE_BYTES = 1 << 16
_WORKBOOK_PARTS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}
_REMARK = re.compile(r"\s*([#%].*|[-+]?[\d.]+)?\s*", re.DOTALL)  # or a label alone
_PAIRS = re.compile(r"\s*([^\s:]+\s+)?(qid:\S+\s+)?-?\d+:[^\s:,;]*(,\d+)?(\s+\S*:|\s*#|\s*$)")


class DataFile:
    """`format` is "text", "libsvm", "arff", "parquet" or "workbook", whatever the file's name.

    The file can be read any number of times, even if it came through a pipe. Its text is in
    `encoding` if that is given, and otherwise most likely in UTF-8 or in `usual_encoding`.
    """

    def __init__(
        self, name: StrPath, encoding: str | None = None, usual_encoding: str | None = None
    ) -> None:
        self.name, self.path, self.encoding = name, Path(name), "utf_8"
        with ExitStack() as stack:
            if not self.path.is_file():
                with open(name, "rb") as pipe:
                    self._copy(pipe, stack)
            self.format = self._binary_format(stack)
            if not self.format:
                self.encoding = self._choose_encoding(encoding, usual_encoding)
                self.format = self._text_format()
            self._cleanup = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        self._cleanup.close()

    def _copy(self, contents: IO[bytes], stack: ExitStack) -> None:
        self.path = Path(stack.enter_context(tempfile.TemporaryDirectory()), "data")
        with self.path.open("wb") as copy:
            shutil.copyfileobj(contents, copy)

    def _binary_format(self, stack: ExitStack) -> str:
        with self.path.open("rb") as file:
            magic = file.read(4)
        if magic == b"PK\3\4":
            return self._unzip(stack)
        return {b"PAR1": "parquet", b"\xd0\xcf\x11\xe0": "workbook"}.get(magic, "")

    def _unzip(self, stack: ExitStack) -> str:
        try:
            with zipfile.ZipFile(self.path) as archive:
                if _WORKBOOK_PARTS & set(archive.namelist()):
                    return "workbook"
                names = [n for n in archive.namelist() if not re.search(r"/$|(^|/)\.", n)]
                if len(names) != 1:
                    raise ValueError(f"{self.name} holds {len(names)} files; unzip the one to use")
                with archive.open(names[0]) as member:
                    self._copy(member, stack)
        except (zipfile.BadZipFile, RuntimeError) as error:
            raise ValueError(f"{self.name} is damaged or locked ({error})") from None
        return ""

    @contextmanager
    def _bytes(self) -> Iterator[io.BufferedReader]:
        with self.path.open("rb") as file:
            yield io.BufferedReader(Decompressed(file, self.name), _SAMPLE_BYTES)

    def _choose_encoding(self, given: str | None, usual: str | None) -> str:
        if given:
            try:
                "".encode(given)
            except LookupError:
                raise ValueError(f"there is no encoding called {given!r}") from None
            return codecs.lookup(given).name
        sample = b""  # the lines that tell encodings apart, which may come late and be few
        with self._bytes() as file:
            while len(sample) < _SAMPLE_BYTES and (lines := file.readlines(_SAMPLE_BYTES)):
                if not (block := b"".join(lines)).isascii() or b"\0" in block:
                    sample += b"".join(filter(_NOT_ASCII.search, lines))
        sample += b"\n" * (len(sample) % 2)
        matches = charset_normalizer.from_bytes(
            sample, cp_isolation=_UNICODE + _LEGACY, threshold=9
        )
        possible = [name for match in matches for name in match.could_be_from_charset]
        if not possible:
            raise ValueError(f"{self.name} is neither text, a workbook nor Parquet")
        return min(possible, key=lambda name: (name != "utf_8", name != usual))

    def lines(self) -> Iterator[str]:
        """The text, with every kind of line end turned into a line feed."""
        with self._bytes() as file, io.TextIOWrapper(file, self.encoding) as text:
            try:
                yield text.readline().removeprefix("\ufeff").replace("\0", "")
                yield from (line.replace("\0", "") for line in text)
            except UnicodeError:
                raise ValueError(
                    f"{self.name} is not all in the encoding {self.encoding}; name the right one "
                    "with --encoding"
                ) from None

    def _text_format(self) -> str:
        lines = [line for line in islice(self.lines(), 1000) if not _REMARK.fullmatch(line)]
        if not lines or _PAIRS.match(lines[0]):
            return "libsvm"
        return "arff" if lines[0].lstrip().lower().startswith("@relation") else "text"

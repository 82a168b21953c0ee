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

import chardet

from widemargin.io.files import Decompressed, StrPath

BLOCK_CHARACTERS = 1 << 21  # enough for the cost of starting a parser not to show
_UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
_LEGACY = [*(f"cp{page}" for page in (1252, 1250, 1251, 1253, 1254, 932, 949, 950)), "gb18030"]
_WORD = re.compile(rb"[^\0-?]+")  # between blanks, digits and punctuation
_SAMPLE_BYTES = 1 << 16
_WORKBOOK_PARTS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}
_REMARK = re.compile(r"\s*([#%].*|[-+]?[\d.]+)?\s*", re.DOTALL)  # or a label alone
_PAIRS = re.compile(
    r"\s*((\d+, )*[^\s:]+\s+)?(qid:\S+\s+)?-?\d+:[^\s:,;]*(,\d+)?(\s+\S*:|\s*#|\s*$)"
)


def _checked(encoding: str) -> str:
    try:
        "".encode(encoding)
    except LookupError:
        raise ValueError(f"there is no encoding called {encoding!r}") from None
    return codecs.lookup(encoding).name


class DataFile:
    """`format` is "text", "libsvm", "arff", "parquet" or "workbook", whatever the file's name.

    A folder counts as Parquet. The file can be read any number of times, even if it came through a
    pipe. Its text is in `encoding` if that is given. Otherwise that is detected, and if
    `usual_encoding` is a code page, no other code page is considered.
    """

    def __init__(
        self, name: StrPath, encoding: str | None = None, usual_encoding: str | None = None
    ) -> None:
        self.name, self.path, self.encoding = name, Path(name), "utf-8"
        with ExitStack() as stack:
            if not (self.path.is_file() or self.path.is_dir()):
                with open(name, "rb") as pipe:
                    self._copy(pipe, stack)
            self.format = "parquet" if self.path.is_dir() else self._binary_format(stack)
            if not self.format:
                self.encoding = _checked(encoding or self._detect_encoding(usual_encoding))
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

    def _sample(self) -> bytes:
        """The different words that are not ASCII. Blanks, digits and repeats mislead chardet."""
        words: list[bytes] = []
        with self._bytes() as file:
            if (head := file.peek()).count(0) > len(head) / 10:  # two or four bytes a character
                return head
            while len(words) < _SAMPLE_BYTES / 10 and (block := file.read(_SAMPLE_BYTES)):
                if not (block := block + file.readline()).isascii():
                    words += (each for each in _WORD.findall(block) if not each.isascii())
        return b"".join(word + b"\n" for word in dict.fromkeys(words))

    def _detect_encoding(self, usual: str | None) -> str:
        pages = [usual] if usual in _LEGACY else _LEGACY
        found = chardet.detect(
            self._sample(),
            include_encodings=_UNICODE + pages,
            compat_names=False,
            no_match_encoding=pages[0],
        )
        if found["encoding"] is None:
            raise ValueError(f"{self.name} is not text in a known encoding; see --encoding")
        return found["encoding"]

    def blocks(self, size: int = 0) -> Iterator[str]:
        """The text in blocks of whole lines, each of which ends in a line feed."""
        with self._bytes() as file, io.TextIOWrapper(file, self.encoding) as text:
            try:
                while block := text.read(size or BLOCK_CHARACTERS) + text.readline():
                    block = block.removeprefix("\ufeff").replace("\0", "")
                    yield block if block.endswith("\n") else block + "\n"
            except UnicodeError:
                raise ValueError(
                    f"{self.name} is not all in the encoding {self.encoding}; name the right one "
                    "with --encoding"
                ) from None

    def lines(self) -> Iterator[str]:
        for block in self.blocks(_SAMPLE_BYTES):
            yield from io.StringIO(block)

    def _text_format(self) -> str:
        lines = [line for line in islice(self.lines(), 1000) if not _REMARK.fullmatch(line)]
        if not lines or _PAIRS.match(lines[0]):
            return "libsvm"
        return "arff" if lines[0].lstrip().lower().startswith("@relation") else "text"

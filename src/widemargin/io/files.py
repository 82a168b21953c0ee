"""Reading files that may be compressed, and writing files whole or not at all."""

import io
import json
import os
import secrets
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from xopen import xopen

StrPath = str | os.PathLike[str]


class Decompressed(io.RawIOBase):
    """The contents of an open file, whether or not it is compressed."""

    def __init__(self, file: IO[bytes], name: StrPath) -> None:
        self._stream, self._name = xopen(file, "rb", threads=0), name

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            return self._stream.readinto(buffer)  # type: ignore[attr-defined]
        except MemoryError:
            raise
        except Exception as error:  # each decompressor has its own
            raise ValueError(f"{self._name}: the compressed data is damaged ({error})") from None


def read_text(path: StrPath) -> bytes:
    """A text file's contents in UTF-8, whether it is compressed or in another Unicode encoding."""
    with open(path, "rb") as file:
        data = Decompressed(file, path).readall()
    return data.decode(json.detect_encoding(data), "replace").encode()


@contextmanager
def replacing(path: StrPath) -> Iterator[Any]:
    """A file to write. After an error or a crash, `path` holds all of it or what it held before."""
    if Path(path).exists():
        for stream in (sys.__stdout__, sys.__stderr__):  # /dev/stdout, which may lead to a log
            if stream is not None and os.path.samestat(os.stat(path), os.fstat(stream.fileno())):
                stream.flush()
                yield stream.buffer
                return
        if not Path(path).is_file():  # a pipe or a device
            with open(path, "wb") as file:
                yield file
            return
    target = Path(path).resolve()
    draft = target.with_name(f".{secrets.token_hex(6)}.tmp")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        if error.filename not in (None, os.fspath(draft)):
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        draft.unlink(missing_ok=True)


def write_atomically(path: StrPath, data: bytes) -> None:
    with replacing(path) as file:
        file.write(data)

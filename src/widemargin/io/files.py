"""Reading and writing whole files."""

import json
import os
import secrets
import shutil
import sys
from pathlib import Path

from xopen import xopen

StrPath = str | os.PathLike[str]


def read_text(path: StrPath) -> bytes:
    """A text file's contents in UTF-8, whether it is compressed or in another Unicode encoding."""
    with open(path, "rb") as raw:
        try:
            data = xopen(raw, "rb", threads=0).read()
        except MemoryError:
            raise
        except Exception as error:  # each decompressor has its own
            raise ValueError(f"{path}: the compressed data is damaged ({error})") from None
    return data.decode(json.detect_encoding(data), "replace").encode()


def write_atomically(path: StrPath, data: bytes) -> None:
    """After a crash or a full disk, `path` holds either all of `data` or what it held before."""
    if Path(path).exists():
        for stream in (sys.__stdout__, sys.__stderr__):  # /dev/stdout, which may lead to a log
            if stream is not None and os.path.samestat(os.stat(path), os.fstat(stream.fileno())):
                stream.flush()
                stream.buffer.write(data)
                return
        if not Path(path).is_file():  # a pipe or a device
            Path(path).write_bytes(data)
            return
    target = Path(path).resolve()
    draft = target.with_name(f".{secrets.token_hex(6)}.tmp")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        draft.unlink(missing_ok=True)

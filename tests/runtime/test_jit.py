"""The first compile, and the cache that saves the next."""

import errno
import signal
from pathlib import Path

import numba
import pytest
from numba.core import event

from widemargin.runtime.jit import compiled


def double(x):
    return 2 * x


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    return tmp_path / "widemargin"


def refuse_writes(monkeypatch, code):
    def write(path, _):
        path.touch()
        raise OSError(code, "refused")

    monkeypatch.setattr(Path, "write_bytes", write)


def test_a_warm_cache_serves_where_nothing_can_be_written(monkeypatch):
    assert compiled(double)(2) == 4
    refuse_writes(monkeypatch, errno.EROFS)
    again = compiled(double)
    assert (again(3), again(0.25)) == (6, 0.5)
    assert (again.stats.cache_hits.total(), again.stats.cache_misses.total()) == (1, 1)


def test_a_full_disk_costs_only_the_cache(folder, monkeypatch):
    refuse_writes(monkeypatch, errno.ENOSPC)
    assert compiled(double)(2) == 4
    assert not list(folder.iterdir())


def test_a_truncated_entry_is_compiled_again(folder):
    compiled(double)(2)
    [entry] = folder.iterdir()
    entry.write_bytes(entry.read_bytes()[:100])
    assert compiled(double)(2) == 4
    assert entry.stat().st_size > 100


def test_ctrl_c_survives_a_compiler_that_swallows_exceptions():
    class Swallowing(event.Listener):
        def on_start(self, _):
            try:  # noqa: SIM105
                signal.raise_signal(signal.SIGINT)
            except KeyboardInterrupt:
                pass

        def on_end(self, _):
            pass

    function = compiled(double)
    with event.install_listener("numba:compile", Swallowing()), pytest.raises(KeyboardInterrupt):
        function(2)
    assert function(2) == 4
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler

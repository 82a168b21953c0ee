import threading

import joblib
import pytest

from widemargin.runtime.threads import ThreadPool, thread_count


def test_default_is_every_core_or_the_share_of_a_worker(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    cores = joblib.cpu_count()
    assert thread_count(None) == thread_count(-1) == cores
    assert thread_count(3) == 3
    for backend in ("loky", "threading"):
        counts = joblib.Parallel(2, backend)(joblib.delayed(thread_count)(None) for _ in range(2))
        assert 1 <= max(counts) <= max(1, cores // 2)


def test_map_keeps_order_and_respects_the_limit():
    threads = set()

    def square(x):
        threads.add(threading.get_ident())
        return x * x

    with ThreadPool(8) as pool:
        assert pool.map(square, range(500), at_once=3) == [x * x for x in range(500)]
    assert len(threads) <= 3


def test_an_error_in_one_task_stops_the_others():
    def task(item):
        while item == 0:
            pool.checkpoint()
        raise KeyError(item)

    with pytest.raises(KeyError), ThreadPool(2) as pool:
        pool.map(task, [0, 1], at_once=2)
    assert not any(thread.name.startswith("widemargin") for thread in threading.enumerate())


def test_idle_threads_join_a_map_within_a_map():
    meeting = threading.Barrier(2, timeout=30)

    def inner(item):
        meeting.wait()  # passes only if a second thread takes the other item
        return item

    with ThreadPool(2) as pool:
        nested = pool.map(lambda items: pool.map(inner, items, 2), [[1, 2], []], 2)
    assert nested == [[1, 2], []]

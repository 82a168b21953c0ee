import numpy as np
import pytest
from numba import njit

from widemargin.runtime.simd import LANES, exp2, full, largest, load, locate, store


@njit
def apply_exp2(x, out, width):
    for k in range(0, len(x), width):
        store(out, k, exp2(load(x, k)))


@njit
def top(x):
    return largest(load(x, 0)), locate(load(x, 0), full(x, 100))


@pytest.mark.parametrize(("dtype", "least"), [(np.float32, -59), (np.float64, -499)])
def test_exp2_is_within_a_few_units_in_the_last_place(dtype, least):
    x = np.linspace(least, 59, 64 * 2000).astype(dtype)
    out = np.empty_like(x)
    apply_exp2(x, out, LANES[dtype])
    assert np.abs(out / np.exp2(x.astype(np.longdouble)) - 1).max() < 3 * np.finfo(dtype).eps


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_argmax_finds_the_first_largest_lane(dtype):
    for lane in range(LANES[dtype]):
        x = np.where(np.arange(LANES[dtype]) < lane, -np.inf, 3).astype(dtype)
        assert top(x) == (3, 100 + lane)

import pytest

from benchmarks.stress import LARGE, SMALL, attempt


def test_the_first_stress_problems_are_right_or_say_that_they_are_not():
    endings = [attempt(seed)[1] for seed in range(90)]
    assert set(endings) <= {"confirmed", "warned", "refused"}
    assert endings.count("confirmed") > 60


def test_so_are_the_first_with_other_kernels():
    endings = [attempt(SMALL + LARGE + seed)[1] for seed in range(60)]
    assert set(endings) <= {"confirmed", "warned", "refused"}
    assert endings.count("confirmed") > 40


@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(158, id="twin variables make a flat direction"),
        pytest.param(1376, id="running scores drift below the true objective"),
        pytest.param(7996, id="the objective falls too slowly to arrive"),
        pytest.param(9581, id="the sum of the coefficients drifts"),
        pytest.param(10_732, id="beside far-out columns, the others still round"),
    ],
)
def test_problems_that_must_end_without_a_fault(seed):
    assert not attempt(seed)[1].startswith("FAULT")


@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(344, id="an indefinite kernel makes the margin negative"),
        pytest.param(9965, id="no nu is named that float64 could not resolve"),
        pytest.param(2036, id="rounding alone seems to make progress"),
    ],
)
def test_problems_that_must_end_with_a_warning(seed):
    assert attempt(seed)[1] == "warned"


@pytest.mark.parametrize("seed", [10_003, 10_004, 10_008])
def test_large_problems(seed):
    assert attempt(seed)[1] == "confirmed"

import pytest

from benchmarks.stress import attempt


def test_the_first_stress_problems_are_right_or_say_that_they_are_not():
    endings = [attempt(seed)[1] for seed in range(90)]
    assert set(endings) <= {"confirmed", "unchecked", "warned", "refused"}
    assert endings.count("confirmed") > 60


@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(344, id="an indefinite kernel makes the margin negative"),
        pytest.param(2036, id="rounding alone seems to make progress"),
    ],
)
def test_problems_that_must_end_with_a_warning(seed):
    assert attempt(seed)[1] == "warned"

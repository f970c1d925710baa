"""Unknown keywords, and keywords that must be integers."""

import numpy as np
import pytest

import restore_cli
from restore_cli import UsageError

IMAGE = np.random.default_rng(0).uniform(50, 100, (24, 24))
PSF = "gaussian:sigma=1"


@pytest.mark.parametrize("name", ["restore", "degrade", "sweep", "score"])
def test_unknown_keywords_raise_usage_error(name):
    second_argument = IMAGE if name == "score" else PSF
    expected_message = rf"^{name}\(\) has no keyword 'axis' \(did you mean 'axes'\?\) or 'xyz'$"
    with pytest.raises(UsageError, match=expected_message):
        getattr(restore_cli, name)(IMAGE, second_argument, axis="yx", xyz=1)


def test_positional_parameters_are_accepted_as_keywords():
    assert restore_cli.score(image=IMAGE, reference=IMAGE).mse == 0


@pytest.mark.parametrize("value", [2.5, 3.0, True, "3"])
def test_non_integer_iterations_raise_usage_error(value):
    with pytest.raises(UsageError, match=f"iterations must be an integer, not {value!r}"):
        restore_cli.restore(IMAGE, PSF, method="rl", iterations=value)


def test_numpy_integer_iterations_are_accepted():
    assert restore_cli.restore(IMAGE, PSF, method="rl", iterations=np.int64(2)).iterations == 2


def test_non_integer_seed_and_border_raise_usage_error():
    with pytest.raises(UsageError, match=r"seed must be an integer, not 1\.5"):
        restore_cli.degrade(IMAGE, PSF, seed=1.5)
    with pytest.raises(UsageError, match=r"border must be an integer, not 1\.5"):
        restore_cli.score(IMAGE, IMAGE, border=1.5)

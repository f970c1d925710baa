"""Minimization and root finding on functions with known solutions."""

from math import inf, log
from unittest.mock import Mock

import pytest

from restore_cli.engine.planning.scalar_search import find_log_root, minimize_log_scalar

GRID, BOUNDS = (0.5, 1, 2), (1e-6, 1e6)


@pytest.mark.parametrize("expected", [1e-4, 0.8, 1, 300])
def test_log_parabola_is_minimized_exactly_in_few_evaluations(expected):
    function = Mock(side_effect=lambda x: log(x / expected) ** 2)
    assert minimize_log_scalar(function, GRID, BOUNDS, 0.01) == pytest.approx(expected, rel=1e-6)
    assert function.call_count <= 12


@pytest.mark.parametrize("expected", [0.03, 1.3, 40])
def test_asymmetric_function_is_minimized(expected):
    actual = minimize_log_scalar(lambda x: x / expected - log(x), GRID, BOUNDS, 0.001)
    assert actual == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize(("sign", "expected"), [(1, BOUNDS[0]), (-1, BOUNDS[1])])
def test_monotonic_function_is_minimized_at_bound(sign, expected):
    assert minimize_log_scalar(lambda x: sign * x, GRID, BOUNDS, 0.01) == pytest.approx(expected)


def test_minimization_tolerates_infinite_values():
    actual = minimize_log_scalar(
        lambda x: log(x / 1.2) ** 2 if x < 1.9 else inf, GRID, BOUNDS, 0.01
    )
    assert actual == pytest.approx(1.2, rel=0.01)


@pytest.mark.parametrize("expected", [2e-6, 0.9, 1, 7, 9e5])
def test_root_is_accurate_to_tolerance(expected):
    actual = find_log_root(lambda x: (x / expected) ** 3 - 1, 1, BOUNDS, 0.01)
    assert actual == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("root", [1e-7, 1e7])
def test_root_outside_bounds_gives_none(root):
    assert find_log_root(lambda x: x - root, 1, BOUNDS, 0.01) is None

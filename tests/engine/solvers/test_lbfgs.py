"""L-BFGS on functions with known minimizers."""

import numpy as np
import pytest
from scipy import optimize

from restore_cli.engine.solvers import lbfgs


def make_quadratic(curvatures, minimizer):
    def evaluate(point):
        gradient = curvatures * (point - minimizer)
        return 1 + gradient @ (point - minimizer) / 2, gradient

    return evaluate


def test_rosenbrock_function_is_minimized():
    def evaluate(point):
        return 1 + optimize.rosen(point), optimize.rosen_der(point)

    actual, iterations, converged = lbfgs.run_lbfgs(evaluate, np.ones_like, np.zeros(6), 1, 1e-12)
    assert converged
    assert iterations <= 100
    assert actual == pytest.approx(np.ones(6), abs=1e-5)


def test_diagonal_scaling_removes_ill_conditioning(rng):
    curvatures, expected = np.geomspace(1, 1e6, 50), rng.normal(size=50)
    evaluate = make_quadratic(curvatures, expected)
    actual, iterations, converged = lbfgs.run_lbfgs(
        evaluate, lambda _: 1 / curvatures, np.zeros(50), 1, 1e-9
    )
    assert converged
    assert iterations <= 3 * lbfgs.CHECK_INTERVAL
    assert actual == pytest.approx(expected, abs=1e-6)


def test_steps_are_bounded_and_iteration_limit_is_reported(monkeypatch):
    monkeypatch.setattr(lbfgs, "MAX_ITERATIONS", 15)
    evaluate = make_quadratic(np.ones(2), np.array([100, -100]))
    actual, iterations, converged = lbfgs.run_lbfgs(evaluate, np.ones_like, np.zeros(2), 0.5, 1e-9)
    assert (iterations, converged) == (15, False)
    assert actual == pytest.approx([7.5, -7.5])


def test_overshooting_step_is_backtracked(monkeypatch):
    monkeypatch.setattr(lbfgs, "MAX_ITERATIONS", 1)
    evaluate = make_quadratic(np.full(1, 20.0), np.ones(1))
    actual, _, _ = lbfgs.run_lbfgs(evaluate, np.ones_like, np.zeros(1), 100, 1e-9)
    assert evaluate(actual)[0] < evaluate(np.zeros(1))[0]

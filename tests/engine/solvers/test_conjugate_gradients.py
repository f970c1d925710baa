"""Preconditioned conjugate gradients against dense solutions."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy.sparse.linalg import cg

from restore_cli.engine.solvers.conjugate_gradients import run_pcg

SIZE = 12


def make_matrix(rng, eigenvalues):
    eigenvectors = np.linalg.qr(rng.normal(size=(SIZE, SIZE))).Q
    return eigenvectors * eigenvalues @ eigenvectors.T


def solve_system(matrix, right_hand_side, preconditioner=None, max_iterations=100):
    """Return the solution, the iteration count and whether it converged."""
    solution = np.zeros(SIZE)

    def make_direction(direction):
        return SimpleNamespace(
            curvature=direction @ matrix @ direction,
            advance=lambda step: np.add(solution, step * direction, out=solution),
            compute_product=lambda: matrix @ direction,
        )

    status = run_pcg(
        right_hand_side.copy(),
        make_direction,
        lambda residual: residual if preconditioner is None else preconditioner @ residual,
        lambda residual, _residual_dot: np.linalg.norm(residual) < 1e-9,
        max_iterations,
    )
    return solution, *status


@pytest.mark.parametrize("distinct_count", [1, 3, 6])
def test_iteration_count_equals_number_of_distinct_eigenvalues(rng, distinct_count):
    matrix, expected = make_matrix(rng, 1 + np.arange(SIZE) % distinct_count), rng.normal(size=SIZE)
    actual, iterations, converged = solve_system(matrix, matrix @ expected)
    assert (iterations, converged) == (distinct_count, True)
    assert np.allclose(actual, expected)


def test_exact_preconditioner_converges_in_one_iteration(rng):
    matrix, expected = make_matrix(rng, np.geomspace(1, 1e3, SIZE)), rng.normal(size=SIZE)
    actual, iterations, converged = solve_system(matrix, matrix @ expected, np.linalg.inv(matrix))
    assert (iterations, converged) == (1, True)
    assert np.allclose(actual, expected)


def test_truncated_iterate_matches_scipy_and_is_not_converged(rng):
    matrix, right_hand_side = make_matrix(rng, np.geomspace(1, 1e3, SIZE)), rng.normal(size=SIZE)
    jacobi = np.diag(1 / np.diag(matrix))
    actual, iterations, converged = solve_system(matrix, right_hand_side, jacobi, max_iterations=4)
    assert (iterations, converged) == (4, False)
    assert np.allclose(actual, cg(matrix, right_hand_side, M=jacobi, maxiter=4)[0])


def test_zero_residual_converges_without_iterating():
    actual, iterations, converged = solve_system(np.eye(SIZE), np.zeros(SIZE))
    assert (actual.any(), iterations, converged) == (False, 0, True)

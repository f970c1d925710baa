"""The data step against the dense normal equations."""

import numpy as np
import pytest
from helpers import SMALL_KERNELS, make_dense_prior, make_small_problem

from restore_cli.engine.priors.quadratic import QuadraticPrior
from restore_cli.engine.solvers.data_step import create_data_step
from restore_cli.settings import BOUNDARIES

parametrize_kernels = pytest.mark.parametrize(
    "kernel", SMALL_KERNELS.values(), ids=list(SMALL_KERNELS)
)
parametrize_boundaries = pytest.mark.parametrize("boundary", BOUNDARIES)


@parametrize_kernels
@parametrize_boundaries
@pytest.mark.parametrize(("name", "phi"), [("car", None), ("sar", 0.15)])
@pytest.mark.parametrize("weighted", [False, True])
def test_data_step_solves_normal_equations(rng, kernel, boundary, name, phi, weighted):
    shape = make_small_problem(rng, kernel, boundary)[0].observed.shape
    weights = rng.uniform(0.2, 2, shape) * (rng.random(shape) > 0.2) if weighted else None
    problem, blur = make_small_problem(rng, kernel, boundary, weights=weights)
    prior = QuadraticPrior.from_name(name, kernel.ndim, phi)
    linear_term = rng.normal(size=problem.grid_shape)
    step = create_data_step(problem)
    step.set_precision(0.05 * prior.compute_eigenvalues(problem.transform.laplacian))
    actual = step.solve(linear_term, 1000, 1e-14)

    weighted_adjoint = blur.T * (weights.ravel() if weighted else 1)
    penalty = make_dense_prior(
        problem.transform.shape, prior.phi, boundary != "reflect", prior.exponent
    )
    expected = np.linalg.solve(
        weighted_adjoint @ blur + 0.05 * penalty,
        weighted_adjoint @ problem.observed.ravel() + linear_term.ravel(),
    )
    assert np.abs(actual.ravel() - expected).max() < 1e-4 * np.abs(expected).max()

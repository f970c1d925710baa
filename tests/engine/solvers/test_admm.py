"""ADMM with the TV and Hessian priors, against reference solutions."""

import numpy as np
import pytest
from helpers import GAUSSIAN, SHAKE, make_dense_blur
from scipy import sparse

import restore_cli
from restore_cli.engine.solvers import admm, slab_operator


def compute_derivatives(image, prior):
    def difference(values, axis):
        return np.roll(values, -1, axis) - values

    row_difference, column_difference = difference(image, 0), difference(image, 1)
    if prior == "tv":
        return np.stack([row_difference, column_difference])
    return np.stack(
        [
            np.roll(difference(row_difference, 0), 1, 0),
            np.roll(difference(column_difference, 1), 1, 1),
            2**0.5 * difference(row_difference, 1),
        ]
    )


@pytest.mark.parametrize("prior", ["tv", "hessian"])
@pytest.mark.parametrize(
    ("kernel", "lambda_"), [(np.ones((1, 1)), 8.0), (SHAKE, 0.5)], ids=["denoise", "deblur"]
)
def test_objective_is_within_a_thousandth_of_optimum(camera_crop, prior, kernel, lambda_):
    observed = restore_cli.degrade(
        camera_crop[20:37, 30:45], kernel, sigma=6, boundary="periodic"
    ).image
    shape, data = observed.shape, observed.ravel()
    blur = make_dense_blur(shape, shape, kernel, "periodic")
    operator = np.stack(
        [compute_derivatives(unit.reshape(shape), prior).ravel() for unit in np.eye(data.size)], 1
    )
    operator = sparse.csr_array(operator)
    adjoint, backprojection = operator.T, blur.T @ data

    def compute_objective(flat):
        return (
            np.sum((data - blur @ flat) ** 2) / 2
            + lambda_ * np.linalg.norm((operator @ flat).reshape(-1, data.size), axis=0).sum()
        )

    # Chambolle and Pock's method, in float64, run far past convergence.
    resolvent = np.linalg.inv(np.eye(data.size) + 0.5 * blur.T @ blur)
    optimum, extrapolated, dual = data, data, 0
    for _ in range(4000):
        dual = dual + (operator @ extrapolated).reshape(-1, data.size) * 2 / (
            8 if prior == "tv" else 64
        )
        dual /= np.maximum(np.linalg.norm(dual, axis=0) / lambda_, 1)
        previous, optimum = (
            optimum,
            resolvent @ (optimum - 0.5 * (adjoint @ dual.ravel()) + 0.5 * backprojection),
        )
        extrapolated = 2 * optimum - previous

    result = restore_cli.restore(
        observed, kernel, prior=prior, lambda_=lambda_, boundary="periodic", no_auto_mask=True
    )
    assert result.converged
    assert compute_objective(result.image.ravel()) == pytest.approx(
        compute_objective(optimum), rel=1e-3
    )


def test_slab_size_does_not_change_result(camera_crop, monkeypatch):
    options = {"prior": "hessian", "lambda_": 1.0}
    for boundary in ("unknown", "reflect"):
        monkeypatch.setattr(slab_operator, "BLOCK_SAMPLES", 1 << 30)
        baseline = restore_cli.restore(camera_crop, GAUSSIAN, boundary=boundary, **options).image
        monkeypatch.setattr(slab_operator, "BLOCK_SAMPLES", 1000)
        assert np.allclose(
            restore_cli.restore(camera_crop, GAUSSIAN, boundary=boundary, **options).image,
            baseline,
            atol=0.05,
        )


def test_iteration_limit_is_reported_as_not_converged(camera_crop, monkeypatch):
    monkeypatch.setattr(admm, "MAX_ITERATIONS", 3)
    observed = restore_cli.degrade(camera_crop, GAUSSIAN, sigma=2).image
    result = restore_cli.restore(observed, GAUSSIAN, prior="tv", lambda_=1)
    assert (result.iterations, result.converged) == (3, False)
    assert "before it converged" in result.warnings[0]

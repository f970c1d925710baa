"""The rows and the choices that `sweep` returns."""

import numpy as np
import pytest
from helpers import DenseReferenceSolver

import restore_cli
from restore_cli.settings import CRITERIA

KERNEL = np.outer([1, 4, 6, 4, 1], [1, 2, 1]) / 64
SIGMA = 4.0


def test_sweep_matches_dense_curves_and_reports_every_choice(camera_crop):
    observed = restore_cli.degrade(
        camera_crop[20:43, 30:51], KERNEL, sigma=SIGMA, boundary="periodic"
    ).image
    result = restore_cli.sweep(
        observed,
        KERNEL,
        boundary="periodic",
        sigma=SIGMA,
        reference=camera_crop[20:43, 30:51],
        points=9,
    )
    row = result.points[4]
    dense = DenseReferenceSolver(observed, KERNEL, "periodic", "car", 0.25).solve(row["lambda"])
    assert (row["rss"], row["edf"]) == pytest.approx((dense.rss, dense.edf), rel=3e-3)
    assert row["mse"] == pytest.approx(
        np.mean((dense.estimate - camera_crop[20:43, 30:51].ravel()) ** 2), rel=1e-3
    )
    assert set(result.choices) == {"auto", *CRITERIA}
    assert all(
        result.points[0]["lambda"] < selected < result.points[-1]["lambda"]
        for selected in result.choices.values()
    )

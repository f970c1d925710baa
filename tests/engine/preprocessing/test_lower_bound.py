"""The lower bound on the estimate: a constant, or the background."""

import numpy as np
import pytest
from helpers import BACKGROUND_SIGMA, GAUSSIAN, compute_rms, make_star_field

import restore_cli
from restore_cli.engine.preprocessing.lower_bound import ConstantBound


@pytest.mark.parametrize(
    "options",
    [{"prior": "tv"}, {"prior": "learned"}, {"prior": "log-car"}, {"method": "rl"}],
    ids=str,
)
def test_every_solver_enforces_lower_bound(camera_crop, monkeypatch, options):
    """The final clip may only undo rounding: the solver's own estimate must satisfy the bound."""
    unclipped_minima, clip_output = [], ConstantBound.clip_output

    def record_minimum_and_clip(bound, image):
        unclipped_minima.append(image.min())
        clip_output(bound, image)

    truth = np.maximum(camera_crop, 40.1)
    observed = restore_cli.degrade(truth, GAUSSIAN, sigma=3).image
    unconstrained = restore_cli.restore(observed, GAUSSIAN, **options).image
    monkeypatch.setattr(ConstantBound, "clip_output", record_minimum_and_clip)
    result = restore_cli.restore(observed, GAUSSIAN, floor=40.1, reference=truth, **options)
    assert unconstrained.min() < 40.1 - 3
    assert min(unclipped_minima) > 40.1 - 1e-4
    assert result.image.min() >= 40.1
    assert compute_rms(result.image - unconstrained.clip(40.1)) > 0.2
    assert result.score.isnr > 0


def test_background_lower_bound_follows_gradient(rng):
    exposure, kernel, _, _ = make_star_field(rng)
    slope = np.linspace(0, 400, len(exposure))
    result = restore_cli.restore(
        exposure + slope, kernel, prior="car", floor="sky", noise="poisson"
    )
    assert (result.image - slope).min() > 200 - 3 * BACKGROUND_SIGMA
    assert (result.image - slope - 200).sum() == pytest.approx((exposure - 200).sum(), rel=0.1)


def test_region_below_background_is_preserved(rng):
    exposure, kernel, _, _ = make_star_field(rng, background=1000)
    exposure[2:9] -= 400
    assert restore_cli.restore(exposure, kernel, prior="log-car", lambda_=5).image[5].mean() < 660

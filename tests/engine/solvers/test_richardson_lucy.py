"""Richardson-Lucy iteration and its stopping criterion."""

import numpy as np
from helpers import GAUSSIAN, compute_psnr

import restore_cli


def test_first_iteration_matches_closed_form(camera_crop):
    kernel = np.array([[0, 0, 0], [0, 3, 1], [0, 0, 0]]) / 4
    result = restore_cli.restore(
        camera_crop, kernel, method="rl", iterations=1, boundary="periodic", no_auto_mask=True
    )
    assert np.allclose(
        result.image, 0.75 * camera_crop + 0.25 * np.roll(camera_crop, -1, 1), atol=0.01
    )
    assert (result.prior, result.lambda_, result.iterations) == (None, None, 1)


def test_stopping_criterion_is_near_best_iteration_count(camera_crop):
    observed = restore_cli.degrade(camera_crop, GAUSSIAN, noise="poisson", gain=10).image
    stopped = restore_cli.restore(observed, GAUSSIAN, method="rl")
    fixed = [
        compute_psnr(
            restore_cli.restore(observed, GAUSSIAN, method="rl", iterations=n).image, camera_crop
        )
        for n in (4, 7, 10, 15, 25, 200)
    ]
    assert compute_psnr(stopped.image, camera_crop) > max(fixed) - 0.5 > fixed[-1]

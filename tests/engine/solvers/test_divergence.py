"""Options that are far from the image's scale give an error, not iterations on NaN."""

import pytest
from helpers import GAUSSIAN

import restore_cli
from restore_cli.engine.core.parallel import iteration_callback


@pytest.mark.parametrize("sigma", [1e4, 1e30])
def test_sigma_far_above_the_range_is_refused(camera_crop, sigma):
    with pytest.raises(restore_cli.RestoreError, match="over 10 times the image's range"):
        restore_cli.restore(camera_crop, GAUSSIAN, method="sure", sigma=sigma)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("prior", ["car", "tv", "log-car"])
def test_overflow_stops_the_solver_at_once(camera_crop, rng, prior):
    iterations, mask = [], rng.random(camera_crop.shape) < 0.3
    with (
        iteration_callback.set(lambda: iterations.append(None)),
        pytest.raises(restore_cli.RestoreError, match="the solver overflowed"),
    ):
        restore_cli.restore(camera_crop, GAUSSIAN, prior=prior, lambda_=1e38, mask=mask)
    assert len(iterations) < 300  # the analysis and the pilot estimate take most of these

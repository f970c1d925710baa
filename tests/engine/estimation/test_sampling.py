"""The choice of patches for the estimates."""

import numpy as np
import pytest
from helpers import GAUSSIAN

import restore_cli


def test_small_footprint_in_a_large_frame_is_sampled(camera):
    observed = restore_cli.degrade(camera, GAUSSIAN, sigma=2).image
    frame = np.full((2048, 1024), np.nan, np.float32)
    frame[:256, :256] = observed
    actual, expected = (
        restore_cli.sweep(image, GAUSSIAN, method="gcv", points=2) for image in (frame, observed)
    )
    assert actual.sigma == pytest.approx(expected.sigma, rel=0.01)
    assert actual.choices["gcv"] == pytest.approx(expected.choices["gcv"], rel=0.01)

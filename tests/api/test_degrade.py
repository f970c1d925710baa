"""The blur and the noise that `degrade` simulates."""

import numpy as np
import pytest
from helpers import SHAKE, SMALL_KERNELS, make_dense_blur
from scipy import signal

import restore_cli


@pytest.mark.parametrize("kernel", [SHAKE, SMALL_KERNELS["even"]])
def test_degrade_matches_direct_convolution(camera_crop, kernel):
    cropped = restore_cli.degrade(camera_crop, kernel, sigma=0, boundary="crop").image
    assert np.allclose(cropped, signal.convolve2d(camera_crop, kernel, "valid"))
    for boundary in ("periodic", "reflect"):
        actual = restore_cli.degrade(camera_crop[:9, :11], kernel, sigma=0, boundary=boundary).image
        assert np.allclose(
            actual.ravel(),
            make_dense_blur((9, 11), (9, 11), kernel, boundary) @ camera_crop[:9, :11].ravel(),
        )


def test_degrade_adds_poisson_and_read_noise():
    noisy = restore_cli.degrade(
        np.full((200, 200), 400.0), "none", noise="poisson", gain=4, sigma=5
    ).image
    assert (noisy.mean(), noisy.var()) == pytest.approx((400, 125), rel=0.03)

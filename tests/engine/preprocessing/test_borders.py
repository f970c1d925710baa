"""Constant borders in images whose lines have few pixels."""

import numpy as np
import pytest

import restore_cli
from restore_cli.engine.core.raster import Raster
from restore_cli.engine.preprocessing.validity import build_masked_image
from restore_cli.settings import Settings


def detect_content_shape(pixels, axes):
    image = build_masked_image(Raster.of(pixels, axes), None, None, Settings())
    return tuple(extent.stop - extent.start for extent in image.content_box)


def test_1d_image_keeps_the_requested_boundary():
    truth, psf = np.full(41, 100.0), "gaussian:sigma=1.5"
    truth[19:21] = 140
    observed = restore_cli.degrade(truth, psf, sigma=0.3).image
    result = restore_cli.restore(observed, psf, prior="car", boundary="reflect")
    assert (result.bars, result.boundary) == (0, "reflect")


@pytest.mark.parametrize("shape", [(1, 41), (41, 1), (2, 41), (1, 200)])
@pytest.mark.parametrize("channel_count", [1, 3])
def test_noise_in_a_narrow_image_is_not_a_border(shape, channel_count):
    generator = np.random.default_rng(0)
    for _ in range(50):
        noise = generator.normal(100, 2, (*shape, 1)).round().repeat(channel_count, 2)
        assert detect_content_shape(noise, "yxc") == shape


def test_zero_padding_of_a_1d_image_is_a_border():
    noise = np.random.default_rng(0).normal(100, 2, (1, 100))
    assert detect_content_shape(np.pad(noise, ((0, 0), (20, 20))), "yx") == (1, 100)

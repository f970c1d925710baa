"""Axis labels, alpha and masks of arrays."""

import numpy as np
import pytest

from restore_cli import restore
from restore_cli.engine.core.raster import ImageMetadata, Raster


def test_masked_array_keeps_its_mask(rng):
    values = np.ma.masked_greater(rng.random((6, 7)), 0.8)
    assert np.array_equal(Raster.of(values).invalid_mask, values.mask)
    assert type(Raster.of(values).pixels) is np.ndarray
    assert Raster.of(np.ma.asarray(values.data)).invalid_mask is None


@pytest.mark.parametrize(
    ("shape", "axes", "has_alpha"),
    [
        ((8, 9, 4), None, True),
        ((2, 8, 9, 4), "tyxc", True),
        ((8, 9, 4), "yxt", False),
        ((4, 8, 9), "cyx", False),
        ((4, 8, 4), "cyx", False),
    ],
)
def test_alpha_is_only_inferred_for_a_last_axis(shape, axes, has_alpha):
    assert Raster.of(np.zeros(shape), axes).has_alpha == has_alpha


def test_fourth_leading_channel_is_restored(camera_crop):
    result = restore(np.stack([camera_crop] * 4), "gaussian:sigma=1", axes="cyx", prior="car")
    assert not np.allclose(result.image[3], camera_crop, atol=0.1)
    assert np.allclose(result.image[3], result.image[0], atol=1e-3)


@pytest.mark.parametrize(("axes", "expected"), [("ttyx", 1), ("tzyx", None), ("tcyx", None)])
def test_channel_axis_follows_its_label(axes, expected):
    metadata = ImageMetadata(channel_axis=1)
    raster = Raster(pixels=np.zeros((3, 2, 8, 9)), axes="ztyx", metadata=metadata)
    assert raster.with_axes(axes).metadata.channel_axis == expected

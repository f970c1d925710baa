"""The validity mask: its sources, and which invalid pixels are filled."""

import numpy as np
import pytest
from helpers import GAUSSIAN, compute_rms

import restore_cli
from restore_cli.engine.core.raster import ImageMetadata, Raster
from restore_cli.engine.core.regions import make_plane_region, split
from restore_cli.engine.preprocessing.validity import build_masked_image
from restore_cli.psf_loader import load_psf
from restore_cli.settings import Settings

CAR = {"psf": GAUSSIAN, "prior": "car"}
OUTSIDE = np.hypot(*(np.indices((97, 103)) - 50)) > 42


@pytest.fixture
def observed(camera_crop):
    return restore_cli.degrade(camera_crop + 100, GAUSSIAN, sigma=2).image.astype(np.float32)


def declare_invalid(reason, image, invalid, values):
    """Return `image` with `values` at the `invalid` pixels, and the keywords for `restore`."""
    stored = np.where(invalid, values, image).astype(np.float32)
    match reason:
        case "tag":
            metadata = ImageMetadata(nodata=float(values))
            return {"image": Raster(pixels=stored, axes="yx", metadata=metadata)}
        case "masked array":
            return {"image": np.ma.array(stored, mask=invalid)}
        case "alpha":
            return {"image": np.dstack([stored] * 3 + [np.float32(~invalid)])}
        case "mask":
            return {"image": stored, "mask": invalid, "fill_missing": "none"}
    return {"image": stored}


def get_first_channel(image):
    return np.atleast_3d(np.asarray(image))[..., 0]


@pytest.mark.parametrize(
    ("reason", "value", "field"),
    [
        ("value", np.nan, "not_finite"),
        ("value", -np.inf, "not_finite"),
        ("value", 0, "constant_fill"),
        ("tag", -9999, "nodata"),
        ("tag", np.finfo(np.float32).min, "nodata"),
        ("masked array", 150, "nodata"),
        ("alpha", 150, "transparent"),
        ("mask", 150, "masked"),
    ],
)
def test_no_data_region_is_masked_counted_and_preserved(
    camera_crop, observed, reason, value, field
):
    result = restore_cli.restore(**declare_invalid(reason, observed, OUTSIDE, value), **CAR)
    restored, channel_count = get_first_channel(result.image), 3 if reason == "alpha" else 1
    np.testing.assert_array_equal(restored[OUTSIDE], np.float32(value))
    assert getattr(result, field) == channel_count * OUTSIDE.sum()
    assert result.missing == result.unfilled == getattr(result, field)
    edge = ~OUTSIDE & (np.hypot(*(np.indices(OUTSIDE.shape) - 50)) > 36)
    truth = camera_crop[edge] + 100
    assert compute_rms(restored[edge] - truth) < compute_rms(observed[edge] - truth)


@pytest.mark.parametrize("reason", ["masked array", "alpha", "mask"])
@pytest.mark.parametrize(
    "options",
    [CAR, {"psf": GAUSSIAN, "method": "rl"}, {"psf": "none"}, CAR | {"psf": "gaussian:sigma=?"}],
    ids=["car", "rl", "denoising", "estimated"],
)
def test_values_of_invalid_pixels_affect_no_valid_pixel(observed, rng, reason, options):
    invalid = OUTSIDE | (rng.random(OUTSIDE.shape) < 0.02)
    expected, *others = (
        restore_cli.restore(**declare_invalid(reason, observed, invalid, values), **options)
        for values in (observed[~invalid].max(), rng.normal(0, 1e20, invalid.shape))
    )
    for actual in others:
        np.testing.assert_array_equal(actual.image[~invalid], expected.image[~invalid])
        assert (actual.sigma, actual.saturated) == (expected.sigma, expected.saturated)


@pytest.mark.parametrize(
    ("policy", "filled"),
    [("small", {"pixel", "column", "mask"}), ("none", set()), ("all", None)],
)
def test_fill_policy_selects_the_filled_pixels(observed, policy, filled):
    regions = {
        "pixel": np.s_[50, 50],
        "column": np.s_[:70, 70],
        "mask": np.s_[20:40, 20:40],
        "block": np.s_[60:69, 20:29],
        "edge": np.s_[-2:, :],
    }
    mask = np.zeros(observed.shape, bool)
    mask[regions["mask"]] = True
    for index in regions.values():
        observed[index] = np.nan
    result = restore_cli.restore(observed, **CAR, mask=mask, fill_missing=policy)
    for name, index in regions.items():
        assert np.all(np.isfinite(result.image[index]) == (filled is None or name in filled)), name
    assert result.unfilled == np.isnan(result.image).sum()


def test_transparent_pixels_are_never_filled(observed):
    invalid = OUTSIDE.copy()
    invalid[50, 50] = True
    image = declare_invalid("alpha", observed, invalid, 7)["image"]
    result = restore_cli.restore(image, **CAR, fill_missing="all")
    np.testing.assert_array_equal(result.image[invalid], image[invalid])


def test_masks_do_not_depend_on_the_region_that_is_read(camera, rng):
    image = restore_cli.degrade(camera + 100, GAUSSIAN, sigma=2).image
    rows, columns = np.indices(image.shape)
    image[rows < 0.3 * columns - 20] = 0
    image[(rows > 100) & (np.abs(rows - columns) < (rows - 100) / 12)] = np.nan
    image[rng.random(image.shape) < 0.02] = np.nan
    masked = build_masked_image(Raster.of(image), None, load_psf(GAUSSIAN), Settings())
    assert masked.counts.constant_fill > 0
    for source in (masked.mask, masked.unfilled_mask):
        parts = split(len(image), 11)
        tiles = [[source[make_plane_region(0, (y, x))][0, 0] for x in parts] for y in parts]
        whole = source[make_plane_region(0, masked.content_box)][0, 0]
        np.testing.assert_array_equal(np.block(tiles), whole)


def test_residual_and_uncertainty_are_undefined_without_data(observed):
    observed[OUTSIDE] = np.nan
    result = restore_cli.restore(observed, **CAR, residual=True, uncertainty=True)
    for product in (result.residual, result.uncertainty):
        np.testing.assert_array_equal(np.isnan(product), OUTSIDE)


def test_border_of_one_plane_is_not_applied_to_the_others(observed):
    stack = np.stack([observed] * 5)
    stack[2, :20] = 0
    result = restore_cli.restore(stack, **CAR)
    assert (result.bars, result.constant_fill) == (0, stack[2, :20].size)
    assert not result.image[2, :20].any()
    assert compute_rms(result.image[0, :20] - observed[:20]) > 1


def test_border_of_all_planes_survives_a_blank_plane(observed):
    stack = np.pad(np.stack([observed, 0 * observed, observed]), ((0, 0), (20, 0), (0, 0)))
    assert restore_cli.restore(stack, **CAR, axes="tyx").bars == stack[:, :20].size


@pytest.mark.parametrize(("reason", "value"), [("tag", -9999), ("masked array", 5), ("alpha", 5)])
def test_degrade_does_not_blur_invalid_pixels(reason, value):
    image = declare_invalid(reason, np.full(OUTSIDE.shape, 200.0), OUTSIDE, value)["image"]
    degraded = get_first_channel(restore_cli.degrade(image, GAUSSIAN, sigma=0).image)
    np.testing.assert_allclose(degraded, np.where(OUTSIDE, value, 200), atol=1e-3)


def test_masked_array_stays_masked_where_it_is_not_filled(observed):
    invalid = OUTSIDE.copy()
    invalid[50, 50] = True
    restored = restore_cli.restore(np.ma.array(observed, mask=invalid), **CAR).image
    np.testing.assert_array_equal(restored.mask, OUTSIDE)


@pytest.mark.parametrize(("reason", "value"), [("tag", 9999), ("masked array", 5), ("alpha", 5)])
def test_score_leaves_out_invalid_pixels(reason, value):
    image, reference = (
        declare_invalid(reason, np.full(OUTSIDE.shape, level), OUTSIDE, value)["image"]
        for level in (190.0, 200.0)
    )
    score = restore_cli.score(image, reference)
    assert (score.mse, score.psnr) == pytest.approx((100, 20 * np.log10(20)))


def test_large_region_biases_neither_sigma_nor_the_pixels_beside_it(camera):
    observed = restore_cli.degrade(camera, GAUSSIAN, sigma=2).image
    radius = np.hypot(*(np.indices(camera.shape) - 128))
    observed[radius > 90] = np.nan
    kept, filled = (
        restore_cli.restore(observed, **CAR, fill_missing=policy) for policy in ("small", "all")
    )
    assert kept.sigma == pytest.approx(2, rel=0.05)
    assert kept.iterations < filled.iterations / 2
    assert compute_rms((kept.image - filled.image)[(radius > 86) & (radius <= 90)]) < 2 / 4

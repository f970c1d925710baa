"""Results in integer dtypes: their flux, NaN and no-data."""

from dataclasses import replace

import numpy as np
import pytest
import tifffile
from scipy import ndimage

from restore_cli.engine.core.raster import ImageMetadata
from restore_cli.io import images
from restore_cli.io.dataset import ImageDataset
from restore_cli.io.disk_array import read_array
from restore_cli.io.dtype_conversion import OutputDtypeOptions
from restore_cli.io.formats import FORMATS

RESTORE = "restore in.tif --psf gaussian:sigma=1.5 --json"


def quantize(source, result, format="tiff", nodata=None, **options):
    """Return the stored dataset, with its pixels read, and the warnings."""
    dataset = ImageDataset(
        format="tiff", pixels=result, axes="yx", metadata=ImageMetadata(nodata=nodata)
    )
    image = OutputDtypeOptions(**options).quantize(
        dataset, FORMATS[format], source, is_restoration=True
    )
    stored = image.to_dataset()
    return replace(stored, pixels=read_array(stored.pixels)), image.warnings


@pytest.fixture
def star_flux(run_cli, rng):
    """Write in.tif, with stars that overflow 16 bits only once they are sharp."""
    truth = np.full((96, 96), 500.0)
    truth[16::32, 16::32] += rng.uniform(2e5, 5e5, (3, 3))
    tifffile.imwrite("in.tif", rng.poisson(ndimage.gaussian_filter(truth, 1.5)).astype("u2"))
    return (truth - 500).sum()


@pytest.mark.parametrize(("suffix", "dtype"), [("tif", "float32"), ("png", "uint16")])
def test_16_bit_stars_keep_their_flux(run_cli, star_flux, suffix, dtype):
    result = run_cli(f"{RESTORE} -o out.{suffix} --strict")
    low, high = result.report["range"] or (0, 65535)
    values = low + images.read_image(f"out.{suffix}").pixels * ((high - low) / 65535)
    assert (values - 500).sum() == pytest.approx(star_flux, rel=0.03)
    assert result.report["dtype"] == dtype
    assert "uint16 would clip" in result.stderr


def test_requested_dtype_clips_with_a_warning(run_cli, star_flux):
    [warning] = run_cli(f"{RESTORE} -o out.tif --dtype uint16").report["warnings"]
    assert "% of the flux" in warning
    assert tifffile.imread("out.tif").dtype == np.uint16


@pytest.mark.parametrize("background", [500, 30_000])
def test_one_clipped_star_counts_in_a_large_noisy_frame(rng, background):
    result = rng.normal(background, 30, (1000, 1000)).astype("f4")
    source = result.astype("u2")
    result[400, 400] = 100_000
    assert quantize(source, result)[0].pixels.dtype == np.float32


def test_overflow_of_saturated_input_is_no_loss():
    source = np.pad(np.full((4, 4), 65535, "u2"), 20, constant_values=100)
    stored, warnings = quantize(source, np.where(source > 100, 2e5, 100))
    assert (stored.pixels.dtype, warnings) == (np.uint16, [])


def test_negative_values_that_would_add_flux_are_kept(rng):
    source, result = rng.poisson(0.5, (50, 50)).astype("u2"), rng.normal(0.5, 1, (50, 50))
    assert quantize(source, result)[0].pixels.sum() == pytest.approx(result.sum())
    assert "negative values" in quantize(source, result, "png")[1][0]


@pytest.mark.parametrize(("dtype", "factor"), [("uint8", 1), ("uint16", 257)])
def test_photograph_keeps_its_dtype_and_scale(run_cli, astronaut, dtype, factor):
    tifffile.imwrite("sharp.tif", (factor * astronaut).astype(dtype))
    run_cli(f"degrade sharp.tif -o in.tif --psf gaussian:sigma=1.5 --sigma {2 * factor}")
    report = run_cli(f"{RESTORE} -o out.tif --prior car --strict").report
    assert (report["dtype"], report["range"]) == (dtype, None)


def test_nodata_and_nan_do_not_affect_the_range():
    result = np.array([[1000, 1500, 2000, -9999, np.nan]], "f4")
    stored, warnings = quantize(result, result, "png", nodata=-9999)
    assert stored.pixels.tolist() == [[1, 32768, 65535, 0, 0]]
    assert warnings == ["the no-data value -9999 was written as 0"]
    assert np.array_equal(quantize(result, result, nodata=-9999)[0].pixels, result, equal_nan=True)


def test_valid_result_never_becomes_nodata():
    source = np.array([[0, 3, 3, 3, 200]], "u1")
    stored, _ = quantize(source, np.array([[0, 0, 0.2, -1, 200]], "f4"), nodata=0)
    assert stored.pixels.tolist() == [[0, 1, 1, 1, 200]]


def test_values_that_the_dtype_cannot_hold_give_a_warning():
    result = np.array([[1, np.nan, 1e300]])
    assert "NaN" in quantize(result, result, "png")[1][0]
    assert "infinite" in quantize(result, result, dtype="float32")[1][0]

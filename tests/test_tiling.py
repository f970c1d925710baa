"""Tiled results against untiled ones."""

import numpy as np
import pytest
import tifffile
from astropy.io import fits
from helpers import GAUSSIAN, SHAKE, compute_rms, make_star_field

import restore_cli
from restore_cli.io import images

CAR = f"--psf {GAUSSIAN} --prior car"


@pytest.mark.parametrize(
    ("prior", "psf", "boundary"),
    [
        ("car", "box:size=7", "unknown"),
        ("car", GAUSSIAN, "reflect"),
        ("sar", SHAKE, "periodic"),
        ("tv", SHAKE, "unknown"),
        ("hessian", "none", "unknown"),
        ("learned", GAUSSIAN, "unknown"),
    ],
    ids=lambda value: value if isinstance(value, str) else "shake",
)
def test_tiles_agree_with_the_whole(large_image, prior, psf, boundary):
    observed = restore_cli.degrade(
        large_image, psf, sigma=2, boundary=boundary.replace("unknown", "crop")
    ).image
    whole, tiled = (
        restore_cli.restore(observed, psf, prior=prior, boundary=boundary, memory=size)
        for size in ("8G", "16M")
    )
    assert whole.tiles == 1 < tiled.tiles
    assert tiled.lambda_ == whole.lambda_
    squares = (tiled.image - whole.image) ** 2
    inner = squares[24:-24, 24:-24]  # every line that could be a seam
    assert max(squares.mean(), inner.mean(0).max(), inner.mean(1).max()) ** 0.5 < 2 / 10


def test_tiles_of_a_star_field_agree_with_the_whole(rng):
    exposure, kernel, _, _ = make_star_field(rng, 330, fwhm=2.5)
    whole, tiled = (
        restore_cli.restore(exposure, kernel, prior="log-car", lambda_=5, memory=size)
        for size in ("8G", "18M")
    )
    assert tiled.tiles > 1
    assert compute_rms((tiled.image - whole.image)[whole.image < 300]) < 15 / 10


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("in.npy", np.save),
        ("in.tif", lambda *given: tifffile.imwrite(*given, compression="deflate")),
        ("in.fits", fits.writeto),
    ],
)
def test_large_files_are_read_and_written_by_slices(run_cli, large_image, name, save):
    observed = restore_cli.degrade(large_image, GAUSSIAN, sigma=2).image
    observed[100:110, 240:260] = np.nan
    save(name, observed)
    assert not isinstance(images.load_pixels(images.read_header(name), 16 << 20).pixels, np.ndarray)
    assert (
        run_cli(f"restore {name} -o out{name} {CAR} --memory 16M --json").report["not_finite"]
        == 200
    )
    expected = restore_cli.restore(observed, GAUSSIAN, prior="car", memory="16M").image
    assert np.array_equal(images.read_image(f"out{name}").pixels, expected, equal_nan=True)


@pytest.mark.parametrize("method", ["gcv", "mle"])
def test_criterion_does_not_depend_on_the_memory_limit(camera, method):
    # It exceeds the sample of `auto`, and a sample that scaled with the limit would differ.
    sharp = np.pad(camera, ((0, 650), (0, 700)), "symmetric")
    observed = restore_cli.degrade(sharp, GAUSSIAN, sigma=2).image
    whole, tiled = (
        restore_cli.restore(observed, GAUSSIAN, method=method, memory=size)
        for size in ("8G", "16M")
    )
    assert whole.tiles == 1 < tiled.tiles
    assert tiled.lambda_ == whole.lambda_
    swept = restore_cli.sweep(observed, GAUSSIAN, method=method, points=2)
    assert swept.choices[method] == pytest.approx(whole.lambda_)


def test_tiles_preserve_the_same_pixels_as_the_whole(large_image, rng):
    observed = restore_cli.degrade(large_image + 100, GAUSSIAN, sigma=2).image
    rows, columns = np.indices(observed.shape)
    observed[rows < 0.7 * columns - 50] = 0
    observed[np.abs(rows - 300) < columns / 30] = np.nan
    observed[rng.random(observed.shape) < 0.01] = np.nan
    whole, tiled = (
        restore_cli.restore(observed, GAUSSIAN, prior="car", memory=size) for size in ("8G", "16M")
    )
    assert whole.tiles == 1 < tiled.tiles
    assert whole.unfilled == tiled.unfilled > whole.constant_fill > 0
    np.testing.assert_array_equal(np.isnan(tiled.image), np.isnan(whole.image))
    assert np.nanmean((tiled.image - whole.image) ** 2) ** 0.5 < 2 / 10


def test_too_little_memory_says_how_much_is_needed(large_image):
    with pytest.raises(restore_cli.RestoreError, match=r"at least \d+M"):
        restore_cli.restore(large_image, "gaussian:sigma=30", prior="tv", lambda_=1, memory="16M")

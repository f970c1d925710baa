"""Validation, centering, binning and pedestal subtraction of measured PSFs."""

import imageio.v3 as iio
import numpy as np
import pytest
from astropy.io import fits
from helpers import GAUSSIAN_KERNEL, SHAKE, compute_rms

import restore_cli
from restore_cli import psf_loader
from restore_cli.engine.psf.kernel import compute_centroid, compute_max_std
from restore_cli.engine.psf.preparation import bin_kernel, prepare_kernel


@pytest.mark.parametrize(
    ("kernel", "warning"),
    [
        (GAUSSIAN_KERNEL * 1234, None),
        (np.pad(GAUSSIAN_KERNEL, 200), None),
        (np.pad(GAUSSIAN_KERNEL, ((4, 3), (2, 1))), None),
        (np.fft.ifftshift(np.pad(GAUSSIAN_KERNEL, ((4, 3), (4, 4)))), "corner"),
        (GAUSSIAN_KERNEL + 0.01, "pedestal"),
    ],
    ids=["counts", "zeros", "even", "fft order", "pedestal"],
)
def test_kernel_is_normalized_centered_and_trimmed(camera_crop, kernel, warning):
    observed = restore_cli.degrade(camera_crop, GAUSSIAN_KERNEL, sigma=2).image
    result, expected = (
        restore_cli.restore(observed, k, prior="car", lambda_=0.05)
        for k in (kernel, GAUSSIAN_KERNEL)
    )
    assert compute_rms(result.image - expected.image) < 0.1
    assert [warning in text for text in result.warnings] == [True] * bool(warning)


def test_extended_wings_are_not_subtracted_as_pedestal():
    wings = 1 / (1 + np.add.outer(*[np.arange(-7, 8) ** 2] * 2))
    assert np.allclose(psf_loader.load_psf(wings).values, wings / wings.sum())


def test_off_center_kernel_produces_warning():
    assert (
        "off center" in psf_loader.load_psf(np.pad(GAUSSIAN_KERNEL, ((0, 20), (0, 0)))).warnings[0]
    )


@pytest.mark.parametrize(
    ("kernel", "expected_message"),
    [
        (-GAUSSIAN_KERNEL, "negative"),
        (0 * GAUSSIAN_KERNEL, "all zero"),
        (GAUSSIAN_KERNEL * np.nan, "NaN"),
        (GAUSSIAN_KERNEL + 0j, "real"),
    ],
)
def test_invalid_kernel_raises_restore_error(kernel, expected_message):
    with pytest.raises(restore_cli.RestoreError, match=expected_message):
        psf_loader.load_psf(kernel)


def test_oversampled_kernel_is_binned_by_option_or_fits_header(run_cli, camera_crop):
    oversampled = psf_loader.load_psf("gaussian:sigma=6").values
    binned = psf_loader.load_psf(oversampled, 4).values
    assert compute_max_std(binned) == pytest.approx(np.hypot(1.5, 12**-0.5), rel=0.01)
    assert compute_centroid(binned) == pytest.approx([0, 0], abs=1e-9)
    fits.writeto("psf.fits", oversampled, fits.Header({"SECPIX": 0.3}))
    observed = restore_cli.degrade(camera_crop, binned, sigma=2).image
    fits.writeto("image.fits", observed, fits.Header({"CDELT1": -1.2 / 3600}))
    report = run_cli("restore image.fits -o out.fits --psf psf.fits --prior car --json").report
    assert np.allclose(report["settings"]["kernel"], binned)
    assert "4 times as finely" in report["warnings"][0]


def test_kernel_round_trips_through_8_bit_png(run_cli):
    run_cli("psf disk:radius=3 -o disk.png --json")
    iio.imwrite("color.png", np.dstack([(iio.imread("disk.png") >> 8).astype(np.uint8)] * 3))
    assert np.allclose(
        psf_loader.load_psf("color.png").values,
        psf_loader.load_psf("disk:radius=3").values,
        atol=2e-4,
    )


@pytest.mark.parametrize(
    "kernel",
    [GAUSSIAN_KERNEL, SHAKE, np.full((5, 5), 1 / 25), np.eye(9) / 9, np.full((3, 3, 3), 1 / 27)],
    ids=["gaussian", "shake", "box", "diagonal", "volume"],
)
def test_fft_order_is_detected_and_undone(kernel):
    actual, warnings = prepare_kernel(np.fft.ifftshift(np.pad(kernel, 8)))
    assert np.allclose(actual, prepare_kernel(np.pad(kernel, 8))[0])
    assert ["FFT order" in warning for warning in warnings] == [True]


@pytest.mark.parametrize(
    "kernel",
    [
        np.ones((9, 9)),
        np.eye(9),
        np.eye(9)[::-1],
        np.abs(np.hypot(*np.mgrid[-6:7, -6:7]) - 5.5) < 1,
        np.array([[3.0, 1, 0, 1]]),
        SHAKE,
    ],
    ids=["box", "diagonal", "antidiagonal", "ring", "short", "shake"],
)
def test_flux_at_border_is_neither_fft_order_nor_pedestal(kernel):
    actual, warnings = prepare_kernel(kernel)
    assert warnings == []
    assert np.allclose(actual[actual > 0], kernel[kernel > 0] / kernel.sum())


@pytest.mark.parametrize(
    ("pedestal_flux", "is_subtracted"), [(0.03, False), (0.08, True), (3, True)]
)
def test_pedestal_is_subtracted_above_five_percent_of_flux(pedestal_flux, is_subtracted):
    kernel = np.pad(GAUSSIAN_KERNEL, 4)
    measured = kernel + pedestal_flux / kernel.size
    actual, warnings = prepare_kernel(measured)
    assert ["pedestal" in warning for warning in warnings] == [True] * is_subtracted
    assert actual.max() == pytest.approx(
        kernel.max() if is_subtracted else measured.max() / measured.sum()
    )


def test_kernel_is_rejected_only_if_negative_lobes_nearly_cancel_it():
    assert np.allclose(prepare_kernel([[-4, 10, -4]])[0], [[-2, 5, -2]])
    with pytest.raises(restore_cli.RestoreError, match="cancels out"):
        prepare_kernel([[-4.5, 10, -4.5]])


@pytest.mark.parametrize(("offset", "has_warning"), [(1, False), (2, True)])
def test_centroid_warning_starts_above_one_and_a_half_pixels(offset, has_warning):
    kernel = np.zeros((5, 5))
    kernel[2, 2 + offset] = 1
    assert ["off center" in warning for warning in prepare_kernel(kernel)[1]] == [
        True
    ] * has_warning


def test_binning_by_odd_factor_sums_blocks(rng):
    kernel = rng.random((9, 15))
    assert np.allclose(bin_kernel(kernel, 3), kernel.reshape(3, 3, 5, 3).sum((1, 3)))


@pytest.mark.parametrize("factor", [1.5, 2, 4.3])
def test_binning_preserves_flux_and_depth(rng, factor):
    kernel = rng.random((3, 12, 13))
    assert bin_kernel(kernel, factor).sum((1, 2)) == pytest.approx(kernel.sum((1, 2)))

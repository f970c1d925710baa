"""Input shapes, axes, value ranges and invariances of `restore`."""

from dataclasses import asdict

import numpy as np
import pytest
from helpers import GAUSSIAN, SHAKE, compute_psnr, compute_rms
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

import restore_cli
from restore_cli.settings import PRIOR_CHOICES

SOLVER_OPTIONS = [
    *({"prior": prior} for prior in PRIOR_CHOICES),
    {"method": "rl"},
    {"method": "gcv"},
]


@pytest.mark.parametrize("boundary", ["unknown", "periodic", "reflect"])
@pytest.mark.parametrize("prior", ["tv", "learned"])
def test_color_image_is_deblurred_with_every_boundary(astronaut, prior, boundary):
    truth = astronaut[20:84, 80:150]
    observed = restore_cli.degrade(
        truth, SHAKE, sigma=3, boundary=boundary.replace("unknown", "crop")
    ).image
    assert (
        restore_cli.restore(
            observed, SHAKE, prior=prior, boundary=boundary, reference=truth
        ).score.isnr
        > 5
    )


@pytest.mark.parametrize("kernel", [SHAKE, SHAKE[:, 1:]], ids=["even by odd", "even"])
def test_restore_inverts_noiseless_degrade_with_even_sized_kernel(camera_crop, kernel):
    observed = restore_cli.degrade(camera_crop, kernel, sigma=0, boundary="periodic").image
    assert (
        compute_psnr(
            restore_cli.restore(observed, kernel, prior="car", boundary="periodic").image,
            camera_crop,
        )
        > 45
    )


def test_kernel_larger_than_image_is_supported(camera_crop):
    observed = restore_cli.degrade(camera_crop[:40, :44], "cauchy", sigma=1).image
    assert (
        restore_cli.restore(
            observed, "cauchy", prior="car", reference=camera_crop[:40, :44]
        ).score.isnr
        > 1
    )


@pytest.mark.parametrize("options", SOLVER_OPTIONS, ids=str)
@pytest.mark.parametrize(
    "image", [np.zeros((20, 30)), np.full((20, 30), 7.5), np.array([[[1.0, 5, 3]]])]
)
def test_constant_image_is_unchanged(options, image):
    assert np.array_equal(restore_cli.restore(image, GAUSSIAN, **options).image, image)


@pytest.mark.parametrize("options", SOLVER_OPTIONS, ids=str)
def test_every_solver_preserves_constant_plane(camera_crop, options):
    """The textured plane keeps the stack from the shortcut for constant images."""
    textured = restore_cli.degrade(camera_crop[:32, :36], GAUSSIAN, sigma=2).image
    stack = np.stack([textured, np.full_like(textured, 75)])
    result = restore_cli.restore(stack, GAUSSIAN, **options)
    assert result.iterations > 0
    assert np.abs(result.image[1] - 75).max() < (1 if result.prior == "learned" else 0.01)


@pytest.mark.parametrize("options", SOLVER_OPTIONS, ids=str)
@pytest.mark.parametrize("shape", [(1, 53), (37, 1), (2, 2), (13, 17), (41,), (5, 9, 11)], ids=str)
def test_every_solver_supports_degenerate_shapes(rng, options, shape):
    image = np.cumsum(rng.normal(size=shape), -1) + 100
    result = restore_cli.restore(image, GAUSSIAN, **options).image
    assert result.shape == shape
    assert abs(result.mean() - image.mean()) < 3
    assert compute_rms(result - image) > 0.01


@pytest.mark.parametrize("options", SOLVER_OPTIONS[1:-1], ids=str)
@pytest.mark.parametrize("shape", [(1, 53), (37, 1), (41,), (2, 9, 11)], ids=str)
def test_every_solver_reduces_error_on_degenerate_shapes(options, shape):
    truth = np.full(shape, 100.0)
    truth[..., *(slice(max(size // 2 - 1, 0), size // 2 + 1) for size in shape[-2:])] = 140
    observed = restore_cli.degrade(truth, GAUSSIAN, sigma=0.3).image
    # With unknown rows above and below a single one, the flux in that row is not identifiable.
    result = restore_cli.restore(
        observed, GAUSSIAN, boundary="reflect", no_auto_mask=True, **options
    )
    assert compute_rms(result.image - truth) < 0.9 * compute_rms(observed - truth)


def test_noiseless_image_is_nearly_unchanged(camera):
    assert compute_psnr(restore_cli.restore(camera, "none").image, camera) > 48


def test_stack_is_restored_per_plane_with_shared_lambda(camera_crop):
    stack = restore_cli.degrade(np.stack([camera_crop, camera_crop[::-1]]), GAUSSIAN, sigma=2).image
    stack_result = restore_cli.restore(stack, GAUSSIAN, prior="car")
    plane_result = restore_cli.restore(
        stack[1], GAUSSIAN, prior="car", lambda_=stack_result.lambda_
    )
    assert compute_rms(stack_result.image[1] - plane_result.image) < 0.01


@pytest.mark.parametrize(
    "options",
    [{"prior": p} for p in ("auto", "car", "sar", "hessian")] + [{"method": "rl"}],
    ids=str,
)
def test_volume_is_deconvolved_in_3d(rng, options):
    volume = 20 + 200.0 * (ndimage.gaussian_filter(rng.normal(size=(20, 24, 28)), 2) > 0.03)
    kernel = np.einsum("i,j,k", [1, 3, 4, 3, 1], [1, 6, 1], [1, 6, 1])
    observed = restore_cli.degrade(volume, kernel, sigma=1).image
    result = restore_cli.restore(observed, kernel, reference=volume, **options)
    assert result.score.isnr > 2.5
    assert result.prior != "learned"


def test_transposed_axes_give_transposed_result(astronaut):
    observed = restore_cli.degrade(astronaut[:40, :50], GAUSSIAN, sigma=2).image
    baseline = restore_cli.restore(observed, GAUSSIAN, prior="tv").image
    transposed = restore_cli.restore(
        observed.transpose(2, 1, 0), GAUSSIAN, prior="tv", axes="cxy"
    ).image
    assert np.allclose(transposed.transpose(2, 1, 0), baseline, atol=0.01)


def test_gray_image_stored_as_rgb_matches_gray_result(camera_crop, rng):
    noisy = camera_crop + rng.normal(0, 15, camera_crop.shape)
    rgb_result = restore_cli.restore(np.dstack([noisy] * 3), "none").image
    assert compute_rms(rgb_result[..., 1] - restore_cli.restore(noisy, "none").image) < 0.1


@pytest.mark.parametrize("prior", PRIOR_CHOICES[1:])
@pytest.mark.parametrize("factor", [1e-17, 257.0])
def test_result_is_scale_equivariant(camera_crop, prior, factor):
    observed = restore_cli.degrade(camera_crop[:48, :52], GAUSSIAN, sigma=3).image
    baseline, scaled = (
        restore_cli.restore(observed * factor, GAUSSIAN, prior=prior) for factor in (1, factor)
    )
    assert compute_rms(scaled.image / factor - baseline.image) < 3 / 100
    assert scaled.sigma / factor == pytest.approx(baseline.sigma, rel=1e-3)


@pytest.mark.parametrize("prior", ["car", "tv", "learned"])
def test_result_is_offset_equivariant(camera_crop, prior):
    observed = restore_cli.degrade(camera_crop[:48, :52], GAUSSIAN, sigma=3).image
    baseline, shifted = (
        restore_cli.restore(observed + factor, GAUSSIAN, prior=prior).image for factor in (0, -1e9)
    )
    assert compute_rms(shifted + 1e9 - baseline) < 3 / 100


@given(
    st.integers(1, 24),
    st.integers(1, 24),
    st.sampled_from(["car", "sar", "tv"]),
    st.floats(0.01, 10),
)
def test_periodic_boundary_preserves_mean(rows, columns, prior, lambda_):
    image = np.random.default_rng(rows).normal(50, 10, (rows, columns))
    result = restore_cli.restore(
        image, SHAKE, prior=prior, lambda_=lambda_, boundary="periodic", no_auto_mask=True
    )
    assert result.image.shape == image.shape
    assert result.image.mean() == pytest.approx(image.mean(), rel=1e-5)


@pytest.mark.parametrize(
    "options",
    [
        *SOLVER_OPTIONS,
        {"method": "hierarchical"},
        {"prior": "car", "noise": "poisson", "floor": 20},
    ],
    ids=str,
)
def test_result_settings_reproduce_result(camera_crop, options):
    observed = restore_cli.degrade(camera_crop, GAUSSIAN, sigma=3).image
    first = restore_cli.restore(observed, GAUSSIAN, **options)
    settings = first.settings
    assert (settings.prior, settings.phi) == (first.prior or "auto", first.phi)
    assert (settings.lambda_ or settings.iterations) is not None
    assert settings.sigma is not None
    repeated = restore_cli.restore(observed, GAUSSIAN, **asdict(settings))
    assert np.allclose(repeated.image, first.image, rtol=0, atol=1e-3)
    assert repeated.settings == first.settings

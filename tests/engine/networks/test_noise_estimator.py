import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import ndimage

from restore_cli.engine.networks import noise_estimator
from restore_cli.engine.networks.ncnn_runtime import InferenceSession
from restore_cli.engine.networks.noise_descriptor import NoiseDescriptor
from restore_cli.engine.networks.noise_estimator import estimate_noise_descriptor


def test_descriptor_scales_and_pickles():
    descriptor = pickle.loads(pickle.dumps(NoiseDescriptor.white(2).scale_by(3)))
    assert descriptor == NoiseDescriptor.white(6)
    assert descriptor.is_exact
    assert_allclose([descriptor.luma_stds, descriptor.chroma_stds], 6)


@pytest.mark.parametrize("blur_sigma", [0, 0.7, 3])
@pytest.mark.parametrize("sigma", [5, 25])
def test_white_noise_on_sharp_and_blurred_images(color_image, add_noise, sigma, blur_sigma):
    blurred = ndimage.gaussian_filter(color_image, blur_sigma, axes=(2, 3))
    descriptor = estimate_noise_descriptor(add_noise(blurred, sigma))
    assert_allclose([descriptor.luma_stds, descriptor.chroma_stds], sigma, rtol=0.15)


def test_correlated_noise_is_strongest_in_coarse_octaves(grayscale_image, add_noise):
    noise = ndimage.gaussian_filter(add_noise(0 * grayscale_image, 30), 0.8, axes=(2, 3))
    stds = estimate_noise_descriptor(grayscale_image + noise).luma_stds
    assert stds[0] < 0.4 * stds[-1]
    assert stds[-1] == pytest.approx(27, rel=0.2)


def test_units_and_offset_do_not_matter(grayscale_image, add_noise):
    noisy = add_noise(grayscale_image, 10)
    expected = estimate_noise_descriptor(noisy).luma_stds
    assert_allclose(
        estimate_noise_descriptor(1e-6 * (noisy + 1000)).luma_stds, 1e-6 * expected, 1e-3
    )


@pytest.mark.parametrize("shape", [(1, 3, 17, 300), (5, 2, 57, 20)])
def test_small_images(add_noise, shape):
    assert estimate_noise_descriptor(add_noise(np.zeros(shape), 3)).scale == pytest.approx(3, 0.3)


@pytest.mark.parametrize("value", [0, 7, np.nan])
def test_constant_or_invalid_image_has_no_noise(value):
    assert estimate_noise_descriptor(np.full((1, 3, 40, 40), value, np.float32)).scale == 0


@pytest.mark.parametrize("pattern", ["block", "scattered"])
def test_invalid_pixels_are_ignored(grayscale_image, add_noise, rng, pattern):
    noisy = add_noise(grayscale_image, 10)
    is_valid = (
        rng.random(noisy.shape) > 0.2
        if pattern == "scattered"
        else np.indices(noisy.shape)[3] > 100
    )
    descriptor = estimate_noise_descriptor(
        np.where(is_valid, noisy, add_noise(noisy, 1000)), is_valid
    )
    assert descriptor.scale == pytest.approx(10, rel=0.15)
    assert descriptor == estimate_noise_descriptor(np.where(is_valid, noisy, np.nan))


def test_cost_is_bounded(add_noise, monkeypatch):
    pixel_counts, run_model = [], InferenceSession.run_model

    def count_pixels(session, stem, features):
        pixel_counts.append(features[0].size)
        return run_model(session, stem, features)

    monkeypatch.setattr(InferenceSession, "run_model", count_pixels)
    estimate_noise_descriptor(add_noise(np.zeros((3, 1, 700, 900)), 1))
    assert 0.7 < sum(pixel_counts) / noise_estimator.MAX_SAMPLE_PIXELS <= 1

"""The likelihood of a kernel, given an image's spectrum.

Benchmark for the constants: `unknown-blur`.
"""

from collections.abc import Iterator
from functools import reduce
from itertools import product

import numpy as np
from scipy import ndimage

from restore_cli.engine.core.regions import space_windows
from restore_cli.engine.core.transforms import FourierTransform
from restore_cli.engine.estimation.power_law import compute_damped_step, evaluate_power_law
from restore_cli.engine.estimation.spectrum import (
    compute_tapered_periodogram,
    compute_tapered_transfer_power,
)

PATCH_SIZE, LARGE_PATCH_SIZE, MIN_LARGE_IMAGE_SIZE = 128, 256, 700
MAX_PATCHES_PER_AXIS = 10
MIN_LAPLACIAN = 0.01
AXIS_EXCLUSION_WIDTH = 1.5  # frequency bins: horizontal and vertical edges add power there
SLOPE, SLOPE_PRIOR_PRECISION = -1.2, 0.02  # of log S against log ℓ; per frequency
ROLL_OFF = 0.2
NOISE_DECAYS = np.array([[0], [0.8]])  # white noise, and noise that decays with ℓ
INITIAL_SIGNAL_COUNT, INITIAL_NOISE_QUANTILE = 30, 0.2
MAX_ITERATIONS, TOLERANCE, MAX_STEP = 15, 2e-5, 1.5
CEPSTRUM_FLOOR_QUANTILE, MAX_CEPSTRAL_MINIMA = 0.3, 8
MIN_MOTION_LENGTH, MOTION_LENGTHS_PER_PATCH = 2, 2.5


class WhittleLikelihood:
    """Whittle's (1953) likelihood of the mean periodogram I of overlapping patches.

    The model is P = |H|²·S + noise, where S is a power law with angular harmonics, and the negative
    log-likelihood per frequency is the mean of I/P − log(I/P). `image` is `(rows, columns)`.
    """

    def __init__(self, image: np.ndarray) -> None:
        self.image, min_size = image, min(image.shape)
        size = LARGE_PATCH_SIZE if min_size >= MIN_LARGE_IMAGE_SIZE else min(PATCH_SIZE, min_size)
        self.patch_size = size
        self.transform = transform = FourierTransform((size, size))
        counts = (min(2 * length // size + 1, MAX_PATCHES_PER_AXIS) for length in image.shape)
        starts = (space_windows(*axis, size) for axis in zip(image.shape, counts, strict=True))
        patches = [image[None, None, y : y + size, x : x + size] for y, x in product(*starts)]
        periodograms = (compute_tapered_periodogram(patch, transform) for patch in patches)
        self.periodogram = reduce(np.add, periodograms) / len(patches)

        vertical, horizontal = transform.get_frequencies(-2)[:, None], transform.get_frequencies(-1)
        axis_distance = np.minimum(np.abs(vertical), horizontal)
        is_off_axis = axis_distance > AXIS_EXCLUSION_WIDTH * 2 * np.pi / size
        self.selected = (transform.laplacian > MIN_LAPLACIAN) & is_off_axis
        self.power = np.maximum(self.periodogram[self.selected], 1e-12).astype(float)
        self.laplacian = transform.laplacian[self.selected].astype(float)
        angle = np.arctan2(vertical, horizontal)[self.selected]
        log_laplacian = np.log(self.laplacian)
        harmonics = (wave(order * angle) for order in (2, 4) for wave in (np.cos, np.sin))
        self.design = np.array([np.ones_like(angle), log_laplacian, *harmonics])
        self.noise_shapes = np.exp(-NOISE_DECAYS * self.laplacian)

        self.prior_mean, self.prior_precision = np.zeros((2, len(self.design) + len(NOISE_DECAYS)))
        self.prior_mean[1], self.prior_precision[1] = SLOPE, SLOPE_PRIOR_PRECISION * len(angle)
        self.initial = self.prior_mean.copy()
        low_frequencies = np.argsort(log_laplacian)[:INITIAL_SIGNAL_COUNT]
        self.initial[0] = np.median((np.log(self.power) - SLOPE * log_laplacian)[low_frequencies])
        self.initial[len(self.design) :] = np.log(np.quantile(self.power, INITIAL_NOISE_QUANTILE))

    def compute_nll(self, kernel: np.ndarray) -> float:
        """Return the negative log-likelihood, minimized over S and the noise by Fisher scoring."""
        excess = [max(size // 2 - self.patch_size // 2, 0) for size in kernel.shape]
        kernel = kernel[tuple(slice(count, -count or None) for count in excess)]
        transfer_power = compute_tapered_transfer_power(
            kernel, self.transform.shape, self.transform
        )
        transfer_power = np.maximum(transfer_power[self.selected], 0)
        parameters, best = self.initial, np.inf
        for _ in range(MAX_ITERATIONS):
            coefficients, log_noise = np.split(parameters, [len(self.design)])
            signal = evaluate_power_law(coefficients, self.design, self.laplacian, ROLL_OFF)
            signal *= transfer_power
            noises = np.exp(log_noise)[:, None] * self.noise_shapes
            total = signal + noises.sum(0)
            ratio, prior_residual = self.power / total, parameters - self.prior_mean
            penalty = self.prior_precision @ prior_residual**2 / 2
            value = (np.sum(ratio - np.log(ratio)) + penalty) / len(ratio)
            if abs(best - value) < TOLERANCE:
                break
            best = min(best, value)
            jacobian = np.vstack([self.design * signal, noises]) / total
            hessian = jacobian @ jacobian.T + np.diag(self.prior_precision)
            descent = jacobian @ (ratio - 1) - self.prior_precision * prior_residual
            parameters = parameters + compute_damped_step(hessian, descent, 1, MAX_STEP)
        return float(min(best, value))

    def find_cepstral_minima(self) -> Iterator[tuple[float, float]]:
        """Yield the lengths and angles of the deepest minima, which linear motion causes."""
        floor = np.quantile(self.power, CEPSTRUM_FLOOR_QUANTILE)
        log_power = np.log(self.periodogram + floor).astype(np.complex64)
        cepstrum = np.fft.fftshift(self.transform.inverse(log_power))
        y, x = np.indices(cepstrum.shape) - self.patch_size // 2
        length, angle = np.hypot(y, x), np.degrees(np.arctan2(-y, x))
        is_minimum = (
            (cepstrum == ndimage.minimum_filter(cepstrum, 3))
            & (length > MIN_MOTION_LENGTH)
            & (length < self.patch_size / MOTION_LENGTHS_PER_PATCH)
            & (y <= 0)
        )
        for index in np.argsort(cepstrum[is_minimum])[:MAX_CEPSTRAL_MINIMA]:
            yield float(length[is_minimum][index]), float(angle[is_minimum][index])

"""The noise n in g = Hf + n. Units are normalized."""

from dataclasses import dataclass

import numpy as np

from restore_cli.engine.core.filters import apply_binomial_filter
from restore_cli.engine.core.transforms import FourierTransform

MIN_SIGMA = 1e-5  # float32 cannot distinguish less noise from none
# The typical eigenvalue of the negated Laplacian in each Haar octave, finest first.
OCTAVE_LAPLACIANS = np.array([4.0, 1.2, 0.3, 0.075])


@dataclass(frozen=True)
class PoissonGaussianNoise:
    """Variance = read_sigma² + (intensity − offset)/gain, and at least `dark_variance`."""

    read_sigma: float
    gain: float  # photons per unit of intensity
    offset: float
    dark_variance: float

    def compute_variance(self, image: np.ndarray) -> np.ndarray:
        """Smooth the image first, since weights that follow a pixel's own noise bias it low."""
        return self.compute_pixel_variance(apply_binomial_filter(image))

    def compute_pixel_variance(self, intensity: np.ndarray) -> np.ndarray:
        photon_variance = (intensity - self.offset) / self.gain
        return np.maximum(self.read_sigma**2 + photon_variance, self.dark_variance)

    @property
    def _dark_intensity(self) -> float:
        return self.offset + self.gain * (self.dark_variance - self.read_sigma**2)

    def stabilize_variance(self, image: np.ndarray) -> np.ndarray:
        """Apply the generalized Anscombe transform, which gives the noise unit variance.

        Below the dark intensity, where the variance is constant, it continues linearly.
        """
        scale = self.gain * self.dark_variance
        excess = (image - self._dark_intensity) / scale
        stabilized = np.where(excess > 0, 2 * excess / (1 + np.sqrt(1 + np.abs(excess))), excess)
        return stabilized * (scale / self.dark_variance**0.5)

    def invert_stabilization(self, denoised: np.ndarray) -> np.ndarray:
        """Invert `stabilize_variance`, adding the quarter photon that a mean of roots loses."""
        scale = self.gain * self.dark_variance
        values = denoised * (self.dark_variance**0.5 / scale)
        quadratic = scale * values**2 / 4 + 0.25 / self.gain
        return self._dark_intensity + scale * values + (values > 0) * quadratic


def interpolate_noise_power(
    octave_sigmas: np.ndarray | tuple[float, ...], laplacian: np.ndarray
) -> np.ndarray:
    """Return the noise power at these eigenvalues of the negated Laplacian."""
    log_laplacian = np.log(np.maximum(laplacian, 1e-30))
    return np.exp(2 * np.interp(-log_laplacian, -np.log(OCTAVE_LAPLACIANS), np.log(octave_sigmas)))


@dataclass(frozen=True)
class NoiseModel:
    """The noise of an image.

    Attributes
    ----------
    sigma : float
        The standard deviation of a pixel of weight one, in the band that λ affects.
    quantization_step : float
        The spacing of the stored levels. An estimated σ is at least their rounding error.
    octave_sigmas : tuple of float or None
        The standard deviation in each of `OCTAVE_LAPLACIANS`, or `None` for white noise.
    signal_dependence : PoissonGaussianNoise or None
        How the variance depends on the intensity, if it does.
    rms_sigma : float or None
        The root of the mean variance, if it does. `sigma` is then that of the harmonic mean.
    is_spectrum_learned : bool
        Whether `octave_sigmas` come from the network, and not from the blur's stopband.
    """

    sigma: float
    quantization_step: float = 0.0
    octave_sigmas: tuple[float, ...] | None = None
    signal_dependence: PoissonGaussianNoise | None = None
    rms_sigma: float | None = None
    is_spectrum_learned: bool = False

    @property
    def rms_ratio(self) -> float:
        """The root of the mean variance, over `sigma`."""
        return 1.0 if self.rms_sigma is None else self.rms_sigma / self.sigma

    @property
    def dark_sigma(self) -> float:
        """The standard deviation of the background."""
        dependence = self.signal_dependence
        return self.sigma if dependence is None else dependence.dark_variance**0.5

    def correlate(self, white: np.ndarray) -> np.ndarray:
        """Give unit white noise this spectrum, in units of `sigma`, along the last two axes."""
        assert self.octave_sigmas is not None
        transform = FourierTransform(white.shape[-2:])
        gain = np.sqrt(interpolate_noise_power(self.octave_sigmas, transform.laplacian))
        filtered = np.fft.irfft2(np.fft.rfft2(white) * (gain / self.sigma), white.shape[-2:])
        return filtered.astype(white.dtype)

    def compute_weights(self, observed: np.ndarray) -> np.ndarray | None:
        """Return σ² over each pixel's variance, or `None` if that is one everywhere."""
        if self.signal_dependence is None:
            return None
        return 1 / (self.sigma**-2 * self.signal_dependence.compute_variance(observed))

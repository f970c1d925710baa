"""Separates a spectrum into signal and noise, which need not be white:

    power = |H|²·S + white + correlated·exp(−b·ℓ) + psf_error·S·(mean |H|² at that ℓ)

ℓ is the Laplacian's eigenvalue, and S, the latent image's spectrum, is nearly a power of it. The
third term models correlated noise and JPEG artifacts. The fourth models signal that leaks into the
nominal stopband when the PSF is inexact. Benchmark for the constants: `robustness`.
"""

from dataclasses import dataclass, replace

import numpy as np

from restore_cli.engine.core.decisions import exceeds_threshold
from restore_cli.engine.estimation.power_law import compute_damped_step, evaluate_power_law
from restore_cli.engine.estimation.spectrum import BinnedSpectrum, compute_dense_ranks
from restore_cli.engine.priors.quadratic import QuadraticPrior

# The parameters are log S at ℓ = 1, its slope and curvature against log ℓ, and the logarithms of
# white, correlated, b and psf_error. Their prior describes natural images.
LEVEL, SLOPE, CURVATURE, WHITE, CORRELATED, DECAY, PSF_ERROR = range(7)
PRIOR_MEAN = np.array([0, -1.3, -0.03, 0, 0, np.log(0.8), -7])
PRIOR_STD = np.array([np.inf, 0.5, 0.08, np.inf, np.inf, 0.3, 1])
POSITIVE_CURVATURE_PRECISION = 300  # a spectrum that levels off is noise, not signal
ROLL_OFF = 0.35
# Correlated noise this near to S at ℓ = 0.1 is more likely to be texture.
LOG_NOISE_TO_SIGNAL = np.array([-1, -np.log(0.1), -(np.log(0.1) ** 2), 0, 1, 0, 0])
MAX_LOG_NOISE_TO_SIGNAL, NOISE_TO_SIGNAL_PRECISION = -6, 5
# The scatter of real bins around the model, in log power.
SIGNAL_SCATTER, NOISE_SCATTER, LOW_FREQUENCY_SCATTER = 0.4, 0.03, 0.05
FREQUENCIES_PER_DEGREE_OF_FREEDOM = 3  # a half spectrum, whose neighbors the window correlates
STUDENT_T_DOF = 20
CORRELATED_NOISE_CHI2_THRESHOLD = 25.0  # the decrease in χ² that rejects white noise
MAX_ITERATIONS, STEP_TOLERANCE, DAMPING = 25, 0.02, 0.5
INITIAL_NOISE_QUANTILE, INITIAL_SIGNAL_QUANTILE = 0.2, 0.99  # of the expected signal power
INITIAL_LOG_CORRELATED_RATIO = 3
NOISE_DOMINATED_SNR = 0.05


@dataclass(frozen=True, eq=False)
class SpectralModel:
    """Powers for each bin, in normalized units squared."""

    bins: BinnedSpectrum
    signal_power: np.ndarray
    noise_power: np.ndarray
    is_white: bool

    @property
    def blurred_signal_power(self) -> np.ndarray:
        return self.bins.transfer_power * self.signal_power

    @property
    def noise_dominated_fraction(self) -> float:
        is_dominated = self.blurred_signal_power < NOISE_DOMINATED_SNR * self.noise_power
        return float(np.average(is_dominated, weights=self.bins.count))

    def with_white_noise(self, sigma: float) -> SpectralModel:
        return replace(self, noise_power=np.full_like(self.noise_power, sigma**2), is_white=True)

    def compute_min_mse_lambda(self, prior: QuadraticPrior) -> float:
        """Return the λ that minimizes Σ (λ²a²·S + |H|²·N)/(|H|² + λa)², the expected error."""
        return self._minimize_mse(prior.compute_eigenvalues(self.bins.laplacian))

    def _minimize_mse(self, eigenvalues: np.ndarray) -> float:
        def select_best(lambdas: np.ndarray) -> float:
            regularization, power = lambdas[:, None] * eigenvalues, self.bins.transfer_power
            errors = regularization**2 * self.signal_power + power * self.noise_power
            errors /= (power + regularization) ** 2
            return float(lambdas[np.argmin(errors @ self.bins.count)])

        return select_best(select_best(np.logspace(-8, 5, 14)) * np.logspace(-0.8, 0.8, 33))

    def compute_effective_sigma(self) -> float:
        """Return the σ of the white noise that has the same minimum-MSE λ."""
        bins, power = self.bins, self.bins.transfer_power
        regularization = self._minimize_mse(bins.laplacian) * bins.laplacian
        lambda_sensitivity = bins.count * power * regularization / (power + regularization) ** 3
        return float(np.sqrt(np.average(self.noise_power, weights=lambda_sensitivity)))


class _SpectralFit:
    """Robust Gauss-Newton on the log power. With four parameters, the noise is white."""

    def __init__(self, bins: BinnedSpectrum, parameters: np.ndarray) -> None:
        self.bins = bins
        self.design = np.log(bins.laplacian) ** np.arange(3)[:, None]
        octave = compute_dense_ranks(np.floor(np.log2(bins.laplacian)))
        totals = np.bincount(octave, bins.count * bins.transfer_power)
        self.octave_transfer_power = (totals / np.bincount(octave, bins.count))[octave]
        sampling_variance = FREQUENCIES_PER_DEGREE_OF_FREEDOM / bins.count
        log_power = np.log(bins.power) + sampling_variance / 2
        base_variance = (
            sampling_variance + NOISE_SCATTER**2 + LOW_FREQUENCY_SCATTER / bins.laplacian
        )
        for _ in range(MAX_ITERATIONS):
            jacobian = self._evaluate(parameters)
            total = bins.transfer_power * self.signal_power + self.noise_power
            nonwhite_fraction = 1 - np.exp(parameters[WHITE]) / total
            variance = base_variance + (SIGNAL_SCATTER * nonwhite_fraction) ** 2
            error = log_power - np.log(total)
            jacobian /= total
            weighted = jacobian / (variance + error**2 / STUDENT_T_DOF)
            prior_jacobian, prior_residual = self._evaluate_prior(parameters)
            hessian = weighted @ jacobian.T + prior_jacobian.T @ prior_jacobian
            descent = weighted @ error - prior_jacobian.T @ prior_residual
            step = compute_damped_step(hessian, descent, DAMPING, max_step=1)
            parameters = parameters + step
            if np.abs(step).max() < STEP_TOLERANCE:
                break
        terms = STUDENT_T_DOF * np.log1p(error**2 / variance / STUDENT_T_DOF) + np.log(variance)
        self.chi_square = terms.sum() + prior_residual @ prior_residual

    def _evaluate(self, parameters: np.ndarray) -> np.ndarray:
        """Set the signal and noise powers, and return the Jacobian of the modeled power."""
        bins = self.bins
        signal = evaluate_power_law(parameters[:WHITE], self.design, bins.laplacian, ROLL_OFF)
        white = np.full_like(signal, np.exp(parameters[WHITE]))
        self.signal_power, self.noise_power = signal, white
        if len(parameters) == CORRELATED:
            return np.vstack([bins.transfer_power * signal * self.design, white])
        decay = np.exp(parameters[DECAY]) * bins.laplacian
        correlated_noise = np.exp(parameters[CORRELATED] - decay)
        psf_error_power = np.exp(parameters[PSF_ERROR]) * signal * self.octave_transfer_power
        self.noise_power = white + correlated_noise + psf_error_power
        signal_rows = (bins.transfer_power * signal + psf_error_power) * self.design
        noise_rows = white, correlated_noise, -decay * correlated_noise, psf_error_power
        return np.vstack([signal_rows, *noise_rows])

    @staticmethod
    def _evaluate_prior(parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the prior as rows of a least-squares problem, and their residuals."""
        mean, precision = PRIOR_MEAN[: len(parameters)].copy(), 1 / PRIOR_STD[: len(parameters)]
        if parameters[CURVATURE] > 0:
            mean[CURVATURE], precision[CURVATURE] = 0, POSITIVE_CURVATURE_PRECISION
        jacobian, residual = np.diag(precision), precision * (parameters - mean)
        if len(parameters) == CORRELATED:
            return jacobian, residual
        if (excess := LOG_NOISE_TO_SIGNAL @ parameters - MAX_LOG_NOISE_TO_SIGNAL) > 0:
            jacobian = np.vstack([jacobian, LOG_NOISE_TO_SIGNAL * NOISE_TO_SIGNAL_PRECISION**0.5])
            residual = np.append(residual, excess * NOISE_TO_SIGNAL_PRECISION**0.5)
        return jacobian, residual


def _coarsen_bins(spectrum: BinnedSpectrum) -> BinnedSpectrum:
    """Merge to octaves of |H|² and half octaves of ℓ, and drop the zero frequency."""
    octaves = np.floor(np.log2([spectrum.transfer_power, (spectrum.laplacian + 1e-30) ** 2]))
    bins = spectrum.merge_bins(np.maximum(octaves[0], -30) * 256 + octaves[1])
    kept = bins.laplacian > 0
    power = np.maximum(bins.power[kept], 1e-16 * bins.power.max() + 1e-30)
    return BinnedSpectrum(
        bins.count[kept], power, bins.transfer_power[kept], bins.laplacian[kept], bins.ndim
    )


def _initialize_parameters(bins: BinnedSpectrum) -> np.ndarray:
    expected_signal = bins.transfer_power * bins.laplacian ** PRIOR_MEAN[SLOPE]
    order = np.argsort(expected_signal)
    cumulative = np.cumsum(bins.count[order]) / bins.count.sum()
    weakest = order[: np.searchsorted(cumulative, INITIAL_NOISE_QUANTILE) + 1]
    strongest = order[np.searchsorted(cumulative, INITIAL_SIGNAL_QUANTILE) :]
    parameters = PRIOR_MEAN.copy()
    parameters[LEVEL] = np.mean(np.log(bins.power[strongest] / expected_signal[strongest]))
    parameters[WHITE] = np.log(np.average(bins.power[weakest], weights=bins.count[weakest]))
    parameters[CORRELATED] = parameters[WHITE] + INITIAL_LOG_CORRELATED_RATIO
    return parameters


def fit_spectral_model(spectrum: BinnedSpectrum) -> SpectralModel:
    """Fit white noise and the full model, and keep the latter only if it fits far better."""
    bins = _coarsen_bins(spectrum)
    initial = _initialize_parameters(bins)
    white, full = _SpectralFit(bins, initial[:CORRELATED]), _SpectralFit(bins, initial)
    is_correlated = exceeds_threshold(
        "correlated noise: the decrease in χ²",
        white.chi_square - full.chi_square,
        CORRELATED_NOISE_CHI2_THRESHOLD,
    )
    best = full if is_correlated else white
    return SpectralModel(bins, best.signal_power, best.noise_power, not is_correlated)

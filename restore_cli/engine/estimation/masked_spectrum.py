"""The spectrum of a sample that has missing or saturated pixels.

Benchmarks for the constants: `edge-priors` for missing pixels, and `robustness` for saturation.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from restore_cli.engine.core.filters import dilate_mask, measure_density
from restore_cli.engine.estimation.spectral_model import SpectralModel, fit_spectral_model
from restore_cli.engine.estimation.spectrum import (
    BinnedSpectrum,
    compute_binned_spectrum,
    measure_valid_fraction,
)
from restore_cli.engine.model.problem import InverseProblem
from restore_cli.engine.priors.quadratic import make_car_prior
from restore_cli.engine.solvers.data_step import compute_pilot_estimate, create_data_step

MAX_SATURATION_RADIUS = 8
MAX_DILATED_FRACTION = 0.7  # with more, too little would be left to measure
MIN_VALID_FRACTION = 0.01
MIN_COMPLETE_PLANE_FRACTION = 0.5
IMPUTATION_LAMBDA_FACTORS = (0.3, 1, 1)  # the first fit sees interpolated pixels as low noise
MIN_IMPUTATION_LAMBDA = 1e-6
MAX_BIAS_EXPONENT = 2.5  # imputation leaves at least density to this power of the noise


def mask_saturated_pixels(problem: InverseProblem) -> InverseProblem:
    """Mark saturated pixels and their surroundings as missing, since they bias noise estimates."""
    if problem.saturated is None:
        return problem
    radius = min(max(problem.blur.psf.shape) // 2 + 1, MAX_SATURATION_RADIUS)
    dilated = dilate_mask(problem.saturated, radius)
    valid_mask = ~(dilated if dilated.mean() < MAX_DILATED_FRACTION else problem.saturated)
    weights = valid_mask.astype(np.float32) * (1 if problem.weights is None else problem.weights)
    return replace(problem, weights=weights, saturated=None)


def _find_complete(valid_mask: np.ndarray) -> np.ndarray:
    return valid_mask.reshape(len(valid_mask), -1).all(1)


@dataclass(frozen=True, eq=False)
class MaskedSpectrumEstimator:
    sample: InverseProblem

    @cached_property
    def valid_mask(self) -> np.ndarray | None:
        """Where the sample is a measurement, or `None` if it is everywhere."""
        weights, saturated = self.sample.weights, self.sample.saturated
        if saturated is None:
            return None if weights is None else weights > 0
        return ~saturated if weights is None else (weights > 0) & ~saturated

    @cached_property
    def density(self) -> float:
        return measure_density(self.valid_mask)

    @property
    def needs_imputation(self) -> bool:
        """Whether too few planes are complete to give the spectrum by themselves."""
        mask = self.valid_mask
        return mask is not None and bool(_find_complete(mask).mean() <= MIN_COMPLETE_PLANE_FRACTION)

    @cached_property
    def spectrum(self) -> BinnedSpectrum:
        """The spectrum, scaled as if pixels were missing at random and valid at `density`.

        Missing pixels would leak power to every frequency, so they are imputed from the model.
        """
        sample, blur = self.sample, self.sample.blur
        if (valid_mask := self.valid_mask) is None:
            return compute_binned_spectrum(blur, sample.observed)
        if not self.needs_imputation:
            spectrum = compute_binned_spectrum(blur, sample.observed[_find_complete(valid_mask)])
            return replace(spectrum, power=spectrum.power * self.density)
        valid_mask = mask_saturated_pixels(sample).get_dense_weights() > 0
        sample = replace(sample, weights=valid_mask.astype(np.float32), saturated=None)
        spectrum = compute_binned_spectrum(blur, sample.compute_initial_estimate()[sample.frame])
        step, prior = create_data_step(sample), make_car_prior(spectrum.ndim)
        for lambda_factor in IMPUTATION_LAMBDA_FACTORS:
            lambda_ = lambda_factor * fit_spectral_model(spectrum).compute_min_mse_lambda(prior)
            predicted = blur.apply(
                compute_pilot_estimate(step, max(lambda_, MIN_IMPUTATION_LAMBDA))
            )
            spectrum = compute_binned_spectrum(
                blur, np.where(valid_mask, sample.observed, predicted)
            )
        valid_fraction = max(measure_valid_fraction(blur, valid_mask), MIN_VALID_FRACTION)
        return replace(spectrum, power=spectrum.power * self.density / valid_fraction)

    def correct_imputation_bias(self, model: SpectralModel) -> SpectralModel:
        """Imputation absorbs noise at the noise-dominated frequencies, where it is measured."""
        if self.density == 1:
            return model
        noise_fraction = model.noise_power / (model.blurred_signal_power + model.noise_power)
        noise_bandwidth = max(np.average(noise_fraction**2, weights=model.bins.count), 1e-3)
        remaining = max(1 - (1 - self.density) / noise_bandwidth, self.density**MAX_BIAS_EXPONENT)
        return replace(model, noise_power=model.noise_power / remaining)

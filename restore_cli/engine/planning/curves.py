"""The residual sum of squares (RSS) and its equivalent degrees of freedom (EDF) against λ."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace

import numpy as np

from restore_cli.engine.core.blockwise import dot
from restore_cli.engine.estimation.spectrum import BinnedSpectrum
from restore_cli.engine.model.noise import NoiseModel
from restore_cli.engine.model.problem import InverseProblem
from restore_cli.engine.priors.quadratic import QuadraticPrior
from restore_cli.engine.solvers.config import SolverConfig

# Benchmarks for these: `edge-priors` and `growth`.
PERTURBATION_SIZE = 0.3  # in σ: small enough for a derivative, and above the solver's error
SOLVER_TOLERANCE_FACTOR = 3
MONTE_CARLO_SEARCH_FACTOR, MONTE_CARLO_GRID_RATIO, MONTE_CARLO_TOLERANCE = 1e3, 1.7, 0.15
MIN_EDF = 1e-12


@dataclass(frozen=True)
class LambdaSearch:
    bounds: tuple[float, float]
    initial_grid: np.ndarray
    tolerance: float  # in log λ


@dataclass(frozen=True)
class ResidualStatistics:
    """Both are per pixel, so that a sample represents the whole image."""

    rss: float
    edf: float

    @property
    def edf_ratio(self) -> float:
        return self.rss / max(self.edf, MIN_EDF)

    @property
    def gcv(self) -> float:
        return self.rss / max(self.edf, MIN_EDF) ** 2


class ResidualCurve(ABC):
    search: LambdaSearch

    @abstractmethod
    def evaluate(self, lambda_: float) -> ResidualStatistics: ...


class SpectralResidualCurve(ResidualCurve):
    """For a quadratic prior: RSS = Σ r²|ĝ|² and EDF = Σ r, with r = λa/(|H|² + λa).

    `density` is the fraction of valid pixels. Scattered missing pixels scale the data term by it,
    which is equivalent to a larger λ.
    """

    search = LambdaSearch((1e-10, 1e8), np.geomspace(1e-10, 1e8, 55), 1e-4)

    def __init__(self, spectrum: BinnedSpectrum, prior: QuadraticPrior, density: float = 1) -> None:
        self.spectrum, self.prior, self.density = spectrum, prior, density
        self.eigenvalues = prior.compute_eigenvalues(spectrum.laplacian) / density
        self.fraction = spectrum.count / spectrum.count.sum()
        self.power = self.fraction * spectrum.power / density
        self.is_penalized = self.eigenvalues > 0
        self.rank_fraction = self.fraction[self.is_penalized].sum()

    def _compute_residual_filter(self, lambda_: float) -> np.ndarray:
        regularization = lambda_ * self.eigenvalues
        return regularization / (self.spectrum.transfer_power + regularization)

    def evaluate(self, lambda_: float) -> ResidualStatistics:
        r = self._compute_residual_filter(lambda_)
        return ResidualStatistics(float(r**2 @ self.power), float(r @ self.fraction))

    def compute_prior_energy(self, lambda_: float) -> float:
        """Return fᵀAf per pixel."""
        r = self._compute_residual_filter(lambda_)
        return float((r * (1 - r)) @ self.power) / lambda_

    def estimate_noise_variance(self, lambda_: float) -> float:
        """Return the maximum-likelihood 1/β at this λ."""
        r = self._compute_residual_filter(lambda_)
        return max(float(r @ self.power / self.rank_fraction), 1e-300)

    def compute_log_evidence(self, lambda_: float) -> float:
        """Return log p(g | α, β) per pixel, at α/β = λ and the best β."""
        r, variance = self._compute_residual_filter(lambda_), self.estimate_noise_variance(lambda_)
        log_determinant = self.fraction[self.is_penalized] @ np.log(r[self.is_penalized])
        return float(log_determinant - self.rank_fraction * (np.log(2 * np.pi * variance) + 1)) / 2

    def compute_initial_ratio(self) -> float:
        """Return RSS/fᵀAf at f = g, for the zero-phase kernel."""
        rss = (1 - np.sqrt(self.spectrum.transfer_power)) ** 2 @ self.power
        return float(rss / max(self.eigenvalues @ self.power, 1e-300))


def make_monte_carlo_search(initial_lambda: float) -> LambdaSearch:
    factor, ratio = MONTE_CARLO_SEARCH_FACTOR, MONTE_CARLO_GRID_RATIO
    bounds = (initial_lambda / factor, initial_lambda * factor)
    grid = initial_lambda * np.array([ratio, 1, 1 / ratio])
    return LambdaSearch(bounds, grid, MONTE_CARLO_TOLERANCE)


class MonteCarloResidualCurve(ResidualCurve):
    """For any solver: EDF = 1 − bᵀ(Hf(g + εb) − Hf(g))/(εp) for seeded random signs b (Ramani et
    al. 2008). The problem must have no saturated pixels.

    With `noise`, b has that noise's spectrum and variance, and the residual is not weighted, so
    that SURE estimates the plain squared error in any noise.
    """

    def __init__(
        self,
        problem: InverseProblem,
        config: SolverConfig,
        sigma: float,
        search: LambdaSearch,
        noise: NoiseModel | None = None,
    ) -> None:
        self.search, self.observed = search, problem.observed
        weights = problem.get_dense_weights()
        is_valid, observed = weights > 0, problem.observed
        self.weights = weights if noise is None else is_valid.astype(observed.dtype)
        self.valid_count = max(int(np.count_nonzero(is_valid)), 1)
        signs = np.random.default_rng(0).choice(np.array([-1, 1], observed.dtype), observed.shape)
        if noise is not None and noise.is_spectrum_learned:
            signs = noise.correlate(signs)
        self.epsilon = PERTURBATION_SIZE * sigma
        self.perturbation = signs * is_valid / np.sqrt(np.where(is_valid, weights, 1))

        def duplicate[T](value: T) -> T | np.ndarray:
            return np.concatenate([value, value]) if isinstance(value, np.ndarray) else value

        # One solve of both copies takes the same iterations for each, so their errors cancel.
        stacked = replace(
            problem,
            observed=np.concatenate([observed, observed + self.epsilon * self.perturbation]),
            weights=duplicate(problem.weights),
            lower_bound=duplicate(problem.lower_bound),
        )
        self.solver = config.create_solver(stacked, SOLVER_TOLERANCE_FACTOR)
        self._cache: dict[float, ResidualStatistics] = {}

    def evaluate(self, lambda_: float) -> ResidualStatistics:
        if (lambda_ := float(lambda_)) not in self._cache:
            predicted, perturbed = np.split(self.solver.solve(lambda_).predict(), 2)
            residual = self.observed - predicted
            trace = dot(self.weights * self.perturbation, perturbed - predicted) / self.epsilon
            rss = dot(residual, self.weights * residual) / self.valid_count
            self._cache[lambda_] = ResidualStatistics(rss, 1 - trace / self.valid_count)
        return self._cache[lambda_]

"""Over-relaxed ADMM with residual balancing (Boyd et al. 2011, sections 3.4.1 and 3.4.3).

It minimizes ½‖g − Hf‖²_w + ½fᵀPf − fᵀb + Σ R(Kf). Each term R has a split variable z = Kf, a
scaled multiplier u and a penalty ρ, and stores v = z + u. One iteration is

    v ← v + α(Kf − z)
    u ← v − prox_{R/ρ}(v)
    z ← v − u
    f ← the data step with precision P + Σ ρKᵀK and linear term b + Σ ρKᵀ(z − u).
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from restore_cli.engine.core.blockwise import dot
from restore_cli.engine.core.parallel import report_iteration
from restore_cli.engine.core.regions import index_axis
from restore_cli.engine.model.problem import InverseProblem
from restore_cli.engine.priors.finite_difference import (
    FiniteDifference,
    FiniteDifferencePrior,
    compute_pixel_norms,
    project_onto_l2_ball,
)
from restore_cli.engine.solvers.data_step import DataStep
from restore_cli.engine.solvers.divergence import require_finite
from restore_cli.engine.solvers.slab_operator import SlabOperator

RELAXATION = 1.8  # α
CHECK_INTERVAL = 5
MAX_ITERATIONS = 1000
MAX_PENALTY_UPDATE_ITERATION = 200  # convergence is guaranteed only for a constant penalty
PENALTY_FACTOR = 2  # ρ changes by this when one residual is this many times the other
# Relative to the objective. Together they leave it within 0.1% of the optimum: test_admm.py.
PRIMAL_TOLERANCE, DUAL_TOLERANCE = 4e-4, 6e-3
ROUNDING_ERROR = 1e-12  # what float32 alone adds to the objective, per sample


class Residuals(NamedTuple):
    value: float  # R(Kf)
    primal_gap: float  # how far that lies above its linear lower bound
    dual: float  # ρ‖Δz‖²


class AdmmTerm(ABC):
    """One term R(Kf). Fields are slabs of `(differences, planes, channels, *spatial)`."""

    def __init__(
        self, problem: InverseProblem, differences: list[FiniteDifference], penalty: float
    ) -> None:
        self.problem, self.penalty = problem, penalty
        self.operator = SlabOperator(problem, differences)
        self.state: dict[int, tuple[np.ndarray, np.ndarray]] = {}  # v and z, by first row

    @abstractmethod
    def project_dual(self, field: np.ndarray, rows: slice) -> None:
        """Replace v by u = v − prox(v)."""

    @abstractmethod
    def evaluate(
        self, field: np.ndarray, multiplier: np.ndarray, rows: slice
    ) -> tuple[float, float]:
        """Return the value and the primal gap at `field` = Kf."""

    def scale_penalty(self, factor: float) -> None:
        """Multiply ρ, and divide u to match."""
        self.penalty *= factor
        for prox_input, split_variable in self.state.values():
            prox_input -= split_variable
            prox_input *= 1 / factor
            prox_input += split_variable

    def update(self, estimate: np.ndarray, linear_term: np.ndarray, measure: bool) -> Residuals:
        """Update z and u, and add ρKᵀ(z − u) to `linear_term`. Residuals need `measure`."""

        def update_slab(field: np.ndarray, rows: slice) -> Residuals:
            if rows.start not in self.state:
                self.state[rows.start] = field.copy(), field.copy()
            v, z = self.state[rows.start]
            previous = (field.copy(), z.copy()) if measure else None

            field -= z
            field *= RELAXATION
            v += field
            u = field
            u[...] = v
            self.project_dual(u, rows)
            np.subtract(v, u, out=z)

            residuals = Residuals(0, 0, 0)
            if previous is not None:
                change = z - previous[1]
                dual = self.penalty * dot(change, change)
                residuals = Residuals(*self.evaluate(previous[0], u, rows), dual)
            np.subtract(z, u, out=field)
            return residuals

        parts = self.operator.accumulate(update_slab, estimate, self.penalty, linear_term)
        return Residuals(*np.sum(parts, 0).tolist())


class RegularizerTerm(AdmmTerm):
    """λ·Σ‖Kf‖₂, without the differences that would couple opposite edges of the image."""

    def __init__(
        self, problem: InverseProblem, prior: FiniteDifferencePrior, lambda_: float, penalty: float
    ) -> None:
        super().__init__(problem, prior.make_differences(problem.transform.axes), penalty)
        self.lambda_ = lambda_
        self.excluded = {rows.start: self._find_excluded(rows) for rows in self.operator.slabs}

    def _find_excluded(self, rows: slice) -> list[tuple]:
        transform, excluded = self.problem.transform, []
        for axis in transform.axes:
            if (unobserved := self.problem.blur.get_unobserved_range(axis)) is None:
                continue
            for component, difference in enumerate(self.operator.differences):
                before, after = difference.get_stencil_extent(axis)
                indices = np.arange(unobserved[0] - after, unobserved[1] + before)
                indices %= transform.shape[axis]
                if axis == transform.axes[0]:
                    indices = indices[(rows.start <= indices) & (indices < rows.stop)] - rows.start
                if indices.size:
                    excluded.append((component, index_axis(axis, indices)))
        return excluded

    def _zero_excluded(self, field: np.ndarray, rows: slice) -> None:
        for component, index in self.excluded[rows.start]:
            field[component][index] = 0

    def project_dual(self, field: np.ndarray, rows: slice) -> None:
        self._zero_excluded(field, rows)
        project_onto_l2_ball(field, self.lambda_ / self.penalty)

    def evaluate(
        self, field: np.ndarray, multiplier: np.ndarray, rows: slice
    ) -> tuple[float, float]:
        self._zero_excluded(field, rows)
        value = self.lambda_ * float(compute_pixel_norms(field).sum())
        return value, value - self.penalty * dot(field, multiplier)


class LowerBoundTerm(AdmmTerm):
    """The indicator function of f ≥ `lower_bound`, which has the grid's shape."""

    def __init__(self, problem: InverseProblem, lower_bound: np.ndarray, penalty: float) -> None:
        super().__init__(problem, [FiniteDifference(())], penalty)
        self.lower_bound = lower_bound

    def project_dual(self, field: np.ndarray, rows: slice) -> None:
        field -= self.lower_bound[:, :, rows]
        np.minimum(field, 0, out=field)

    def evaluate(
        self, field: np.ndarray, multiplier: np.ndarray, rows: slice
    ) -> tuple[float, float]:
        excess = field - self.lower_bound[:, :, rows]
        violation = np.minimum(excess, 0)
        complementarity = self.penalty * dot(np.abs(excess), np.abs(multiplier))
        return 0, complementarity + dot(violation, violation) / 2

    def get_feasible_estimate(self) -> np.ndarray:
        """Return z, which satisfies the bound exactly."""
        return np.concatenate([self.state[rows.start][1][0] for rows in self.operator.slabs], 2)


def _normalize_residuals(
    problem: InverseProblem,
    estimate: np.ndarray,
    precision: np.ndarray | None,
    residuals: list[Residuals],
) -> list[tuple[float, float]]:
    """Return each term's primal and dual residual as multiples of their tolerances."""
    quadratic = problem.compute_data_fidelity(estimate)
    if precision is not None:
        quadratic += dot(estimate, problem.transform.apply_filter(estimate, precision))
    objective = quadratic / 2 + sum(r.value for r in residuals) + ROUNDING_ERROR * estimate.size
    require_finite("objective", objective)
    return [
        (r.primal_gap / objective / PRIMAL_TOLERANCE, (r.dual / objective) ** 0.5 / DUAL_TOLERANCE)
        for r in residuals
    ]


def _get_penalty_factor(primal: float, dual: float) -> float:
    if primal > PENALTY_FACTOR * dual:
        return PENALTY_FACTOR
    return 1 / PENALTY_FACTOR if dual > PENALTY_FACTOR * primal else 1


def run_admm(
    step: DataStep,
    terms: Sequence[AdmmTerm],
    estimate: np.ndarray,
    precision: np.ndarray | None = None,
    linear_term: np.ndarray | None = None,
    tolerance_factor: float = 1,
) -> tuple[np.ndarray, int, bool]:
    """Iterate from `estimate`, with the eigenvalues `precision` for P and `linear_term` for b.

    Returns f on the grid, the iteration count, and whether every residual came within
    `tolerance_factor` times its tolerance.
    """
    total_linear_term, is_precision_stale = np.empty_like(estimate), True
    for iteration in range(MAX_ITERATIONS):
        measure = iteration > 0 and iteration % CHECK_INTERVAL == 0
        total_linear_term[...] = 0 if linear_term is None else linear_term
        residuals = [term.update(estimate, total_linear_term, measure) for term in terms]
        factors = [1.0] * len(terms)
        if measure:
            normalized = _normalize_residuals(step.problem, estimate, precision, residuals)
            if np.max(normalized) <= tolerance_factor:
                return estimate, iteration, True
            if iteration < MAX_PENALTY_UPDATE_ITERATION:
                factors = [_get_penalty_factor(*pair) for pair in normalized]
        if is_precision_stale:
            total = reduce(np.add, (term.penalty * term.operator.eigenvalues for term in terms))
            step.set_precision(total if precision is None else total + precision)
        estimate = step.solve(total_linear_term, step.inner_iterations)
        if is_precision_stale := set(factors) != {1}:
            for term, factor in zip(terms, factors, strict=True):
                term.scale_penalty(factor)
        report_iteration()
    return estimate, MAX_ITERATIONS, False

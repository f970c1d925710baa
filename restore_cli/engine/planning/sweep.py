"""The curves that the criteria use, as rows in the file's units."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from math import log, prod

import numpy as np

from restore_cli.engine.core.regions import get_box_shape
from restore_cli.engine.estimation.analysis import ImageAnalysis
from restore_cli.engine.planning import planner
from restore_cli.engine.planning.criteria import BAYESIAN_CRITERIA, NoSolutionError
from restore_cli.engine.planning.curves import MIN_EDF, ResidualCurve, SpectralResidualCurve
from restore_cli.engine.planning.plan import RestorationPlan
from restore_cli.engine.priors.quadratic import get_max_phi
from restore_cli.errors import RestoreError, format_option
from restore_cli.settings import PHI_TOLERANCE, PRIORS, require

# The default range extends beyond the criteria's choices by a factor, and has this many points.
SPECTRAL_DEFAULTS, MONTE_CARLO_DEFAULTS = (10, 61), (3, 21)
PHI_RANGE_FRACTION, PHI_POINT_COUNT = 0.12, 31

type Row = dict[str, float | None]


class ParameterSweep:
    """`compute_mse` returns the error of a plan's restoration, when there is a reference."""

    def __init__(
        self, analysis: ImageAnalysis, compute_mse: Callable[[RestorationPlan], float] | None
    ) -> None:
        self.analysis, self.compute_mse = analysis, compute_mse
        self.plan = planner.build_initial_plan(analysis)
        if analysis.statistics.is_constant:
            raise RestoreError("the image is constant, so λ has no effect")
        self.curve = planner.make_curve(analysis, self.plan)
        self.warnings: list[str] = []
        self.selected_plans: dict[str, RestorationPlan] = {}

    def _build_row(self, plan: RestorationPlan, curve: ResidualCurve) -> Row:
        statistics, scale = curve.evaluate(plan.lambda_), plan.preprocessor.normalization.scale
        box_shape = get_box_shape(plan.preprocessor.content_box)
        count = prod(self.analysis.image.shape[:2]) * prod(box_shape)
        if (valid_mask := self.analysis.spectrum_estimator.valid_mask) is not None:
            count = round(count * float(valid_mask.mean()))
        rss, edf = statistics.rss * count * scale**2, max(statistics.edf, MIN_EDF) * count
        row: Row = {"lambda": plan.lambda_ * plan.lambda_unit, "rss": rss, "edf": edf}
        row |= {"cls": rss / count, "edf_ratio": rss / edf, "gcv": rss / edf**2}
        if isinstance(curve, SpectralResidualCurve):
            row["evidence"] = count * (curve.compute_log_evidence(plan.lambda_) - log(scale))
        if self.compute_mse is not None:
            row["mse"] = self.compute_mse(plan)
        return row

    def _select_plan(self, method: str) -> RestorationPlan:
        analysis = self.analysis
        if method == "hierarchical":  # it needs another normalization
            settings = replace(analysis.settings, method=method)
            return planner.build_plan(analysis.with_settings(settings))
        if method == "auto":
            return planner.select_lambda_auto(analysis, self.plan)
        return planner.select_lambda_by_criterion(analysis, self.plan, method, self.curve)

    def select_lambdas(self) -> dict[str, float | None]:
        """Return the λ of each criterion that applies, or of the one in the settings."""
        settings, choices = self.analysis.settings, dict[str, float | None]()
        methods = (settings.method,) if settings.uses_criterion else PRIORS[settings.prior].criteria
        for method in (*methods, "auto"):
            if method in BAYESIAN_CRITERIA and settings.is_poisson:
                continue
            if method == "hierarchical" and self.plan.psf.is_identity:
                continue
            try:
                plan = self.selected_plans[method] = self._select_plan(method)
                choices[method] = plan.lambda_ * plan.lambda_unit
            except NoSolutionError as error:
                self.warnings.append(f"{method}: {error}")
                choices[method] = None
        return choices

    def iter_lambda_rows(
        self, start: float | None, stop: float | None, point_count: int | None
    ) -> Iterator[Row]:
        lambdas = [plan.lambda_ * plan.lambda_unit for plan in self.selected_plans.values()]
        is_spectral = isinstance(self.curve, SpectralResidualCurve)
        factor, default_count = SPECTRAL_DEFAULTS if is_spectral else MONTE_CARLO_DEFAULTS
        start = start or min(*lambdas, stop or np.inf) / factor
        stop = stop or max(*lambdas, start) * factor
        for lambda_ in np.geomspace(start, stop, point_count or default_count).tolist():
            plan = replace(self.plan, lambda_=lambda_ / self.plan.lambda_unit)
            yield self._build_row(plan, self.curve)

    def iter_phi_rows(
        self, start: float | None, stop: float | None, point_count: int | None
    ) -> Iterator[Row]:
        """Choose λ again at each φ. Where the criterion has no solution, the row holds φ alone."""
        analysis, max_phi = self.analysis, get_max_phi(self.plan.psf.ndim)
        stop = max_phi if stop is None else stop
        start = max(stop - PHI_RANGE_FRACTION * max_phi, 0) if start is None else start
        require(
            start < stop <= max_phi + PHI_TOLERANCE,
            f"{format_option('from_', start)} and {format_option('to', stop)} must be an "
            f"increasing range of φ within 0 to {max_phi:.4g}",
        )
        grid = np.linspace(start, min(stop, max_phi), point_count or PHI_POINT_COUNT)
        for phi in grid.round(12).tolist():
            analysis = analysis.with_settings(replace(analysis.settings, phi=phi))
            try:
                plan = planner.build_plan(analysis)
                yield {"phi": phi} | self._build_row(plan, planner.make_curve(analysis, plan))
            except NoSolutionError:
                yield {"phi": phi}

"""The experiment of Abad, Mateos, Molina and Cortijo, compared with their published values."""

import numpy as np

import restore_cli
from benchmarks.common import BenchmarkData, print_table
from restore_cli.engine.estimation.analysis import ImageAnalysis
from restore_cli.engine.planning import auto_lambda, criteria
from restore_cli.engine.planning.curves import SpectralResidualCurve
from restore_cli.engine.preprocessing.patches import MaskedImage
from restore_cli.engine.priors.quadratic import QuadraticPrior
from restore_cli.psf_loader import load_psf
from restore_cli.settings import PAPER_METHODS, Settings

PUBLISHED = ("0.143", "0.0257", "0.0257", "0.0204", "0.0267")
PHIS = (0.25, 0.249, 0.247, 0.245, 0.244, 0.24, 0.2)
TOLERANCE = 1e-3  # the change in λ at which both iterations stop


def _run_expectation_maximization(curve: SpectralResidualCurve) -> tuple[int, float]:
    """Eq. 16-17 from f = g. Each trace is a sum over the spectrum, and so is in the EDF."""
    lambda_ = curve.compute_initial_ratio()
    beta = 1 / curve.evaluate(lambda_).rss
    rank = curve.rank_fraction
    for step in range(1, 10_000):
        statistics, previous = curve.evaluate(lambda_), lambda_
        alpha = rank / (curve.compute_prior_energy(lambda_) + statistics.edf / (lambda_ * beta))
        beta = 1 / (statistics.rss + (1 - statistics.edf) / beta)
        lambda_ = alpha / beta
        if abs(lambda_ - previous) < TOLERANCE * previous:
            return step, lambda_
    raise RuntimeError("EM did not converge")


def reproduce_paper(data: BenchmarkData) -> None:
    observed, kernel = (
        np.load(data.directory / f"paper/{name}.npy") for name in ("observed", "psf")
    )
    (truth,) = data.load_set12(1)

    def format_cell(image: np.ndarray, **options: object) -> str:
        try:
            result = restore_cli.restore(
                image, kernel, boundary="periodic", reference=truth, **options
            )
        except restore_cli.RestoreError:
            return "λ diverges"
        phi_suffix = (
            f" at φ {result.phi:.4f}"
            if options["method"] == "hierarchical" and "phi" not in options
            else ""
        )
        return f"{result.lambda_:.4g} ({result.score.mse:.1f}){phi_suffix}"

    lower_noise_image = restore_cli.degrade(truth, kernel, variance=16, boundary="periodic").image
    rows = [
        [
            f"`{prior}`",
            *(format_cell(observed, prior=prior, method=m, variance=25) for m in PAPER_METHODS),
        ]
        for prior in ("car", "sar")
    ]
    rows += [
        ["the paper, CAR", *PUBLISHED],
        [
            "`car`, variance 16",
            *(format_cell(lower_noise_image, method=m, variance=16) for m in PAPER_METHODS),
        ],
    ]
    print_table("λ (MSE) by each criterion", ["", *(f"`{m}`" for m in PAPER_METHODS)], rows)
    print_table(
        "λ (MSE) by `hierarchical` at each φ",
        ["φ", *map(str, PHIS)],
        (
            [
                f"`{prior}`",
                *(
                    format_cell(observed, prior=prior, method="hierarchical", phi=phi)
                    for phi in PHIS
                ),
            ]
            for prior in ("car", "sar")
        ),
    )

    def build_curve(phi: float) -> SpectralResidualCurve:
        settings = Settings(phi=phi, boundary="periodic")
        analysis = ImageAnalysis(MaskedImage(observed[None, None]), load_psf(kernel), settings)
        return auto_lambda.make_spectral_curve(analysis, QuadraticPrior.from_name("car", 2, phi))

    steps, lambda_ = _run_expectation_maximization(build_curve(0.25))
    choice = criteria.solve_hierarchical(build_curve(0.244), TOLERANCE)
    rows = [
        ["EM for `mle` (eq. 16-17)", steps, f"{lambda_:.4g}", 75],
        ["`hierarchical` at φ 0.244", choice.iterations, f"{choice.lambda_:.4g}", 10],
    ]
    print_table(
        "Steps until λ changes by under 0.1%", ["", "steps", "λ", "the paper's steps"], rows
    )

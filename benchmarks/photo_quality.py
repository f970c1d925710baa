"""Quality on photographs: with an unknown boundary, and on the published problems."""

import io
from collections.abc import Callable, Iterator

import numpy as np
from PIL import Image
from scipy import ndimage, signal
from skimage import restoration

from benchmarks.common import (
    CAPTURE_BORDER,
    BenchmarkData,
    compare_with_best_lambda,
    compute_psnr,
    print_table,
)
from restore_cli import degrade, restore

SIGMA_BY_KERNEL = {
    "moffat": 5,
    "gaussian": 2,
    "disk": 2,
    "shake2": 2.55,
    "shake4": 7.65,
    "box": 0.56,
}
CAMERA_TARGETS = {
    "car": (24.46, 27.99, 26.73, 27.45, 23.41, 27.89, 32.2),
    "tv": (25.46, 29.14, 28.86, 30.15, 25.35, 30.64, 32.9),
    "learned": (26.01, 30.18, 30.56, 31.84, 27.20, 32.30, 33.4),
}
IDD_BM3D = {
    "Cameraman": (8.85, 7.12, 10.45, 3.98, 4.31, 4.89),
    "House": (9.95, 8.55, 12.89, 5.79, 5.74, 7.13),
}


def benchmark_camera(data: BenchmarkData) -> None:
    def simulate_exposure(seed: int, truth: np.ndarray, name: str) -> tuple:
        # The targets were set with the shakes rotated by 180°, which moves the unobserved corners.
        kernel = data.load_kernel(name)[::-1, ::-1]
        blurred = signal.convolve2d(truth, kernel, "valid")
        return np.random.default_rng(seed).normal(blurred, SIGMA_BY_KERNEL[name]), kernel, truth, 0

    images = list(enumerate(data.load_set12(1, 2, 3, 5, 7)))
    columns = [
        [simulate_exposure(seed, truth, name) for seed, truth in images] for name in SIGMA_BY_KERNEL
    ]
    columns.append(
        [
            (capture["observed"], capture["psf"], capture["sharp"], CAPTURE_BORDER)
            for capture in data.load_captures()
        ]
    )

    def build_row(
        name: str, method: Callable[[np.ndarray, np.ndarray], np.ndarray]
    ) -> list[object]:
        return [
            name,
            *(
                np.mean(
                    [
                        compute_psnr(method(observed, kernel), truth, border)
                        for observed, kernel, truth, border in column
                    ]
                )
                for column in columns
            ),
        ]

    def iter_rows() -> Iterator[list[object]]:
        yield build_row("input", lambda observed, _: observed)
        yield build_row(
            "scikit-image `unsupervised_wiener`",
            lambda observed, kernel: (
                255 * restoration.unsupervised_wiener(observed / 255, kernel, rng=0)[0]
            ),
        )
        for prior, targets in CAMERA_TARGETS.items():
            yield build_row(
                f"**`{prior}`**",
                lambda observed, kernel, prior=prior: restore(observed, kernel, prior=prior).image,
            )
            yield ["target", *targets]

    print_table(
        "Mean PSNR, given only the PSF",
        ["", *(f"{name}, σ {sigma}" for name, sigma in SIGMA_BY_KERNEL.items()), "real exposures"],
        iter_rows(),
    )


def benchmark_denoising(data: BenchmarkData) -> None:
    def compute_mean_psnr(images: list[np.ndarray], true_sigma: float, **options: object) -> float:
        noisy = (
            degrade(truth, "none", sigma=true_sigma, seed=seed).image
            for seed, truth in enumerate(images)
        )
        return np.mean(
            [
                compute_psnr(restore(observed, "none", **options).image, truth)
                for observed, truth in zip(noisy, images, strict=True)
            ]
        )

    images, published = (
        data.load_set12(),
        {15: (32.37, 32.70, 32.86), 25: (29.97, 30.30, 30.44), 50: (26.72, 27.10, 27.18)},
    )
    rows = (
        [s, compute_mean_psnr(images, s, sigma=s), compute_mean_psnr(images, s), *others]
        for s, others in published.items()
    )
    print_table(
        "Set12, mean PSNR",
        ["σ", "**`learned`**, σ given", "σ not given", "BM3D", "target", "DnCNN"],
        rows,
    )
    row = [compute_mean_psnr(data.load_kodak(), 25, sigma=25, axes=axes) for axes in ("yxc", "yxz")]
    print_table("Kodak at σ 25, mean PSNR", ["color jointly", "each channel alone"], [row])


def benchmark_noisy_jpeg(data: BenchmarkData) -> None:
    def build_row(sigma: float, quality: int) -> list[object]:
        scores = []
        for truth in (image[:512, :512] for image in data.load_kodak()):
            saved = _round_trip_jpeg(degrade(truth, "none", sigma=sigma).image, quality)
            scores.append(
                [
                    compute_psnr(saved, truth),
                    *compare_with_best_lambda(saved, "none", truth, "learned"),
                ]
            )
        return [f"σ {sigma}, quality {quality}", *np.mean(scores, 0)]

    rows = (build_row(*case) for case in ((0, 90), (5, 90), (10, 75), (20, 85)))
    print_table("Kodak as a noisy JPEG, mean PSNR", ["", "input", "default", "best λ"], rows)


def benchmark_published(data: BenchmarkData) -> None:
    squares = np.add.outer(*[np.arange(-7, 8) ** 2] * 2)
    binomial = np.outer([1, 4, 6, 4, 1], [1, 4, 6, 4, 1])
    problems = {
        "1/(1+r²), σ² 2": (1 / (1 + squares), {"variance": 2}),
        "the same, σ² 8": (1 / (1 + squares), {"variance": 8}),
        "box 9, BSNR 40": ("box:size=9", {"bsnr": 40}),
        "[1 4 6 4 1]², σ² 49": (binomial, {"variance": 49}),
        "Gaussian 1.6, σ² 4": ("gaussian:sigma=1.6", {"variance": 4}),
        "Gaussian 0.4, σ² 64": ("gaussian:sigma=0.4", {"variance": 64}),
    }

    def iter_rows() -> Iterator[list[object]]:
        for (name, published_isnr), truth in zip(
            IDD_BM3D.items(), data.load_set12(1, 2), strict=True
        ):
            degraded = (
                degrade(truth, psf, boundary="periodic", **noise)
                for psf, noise in problems.values()
            )
            yield [
                f"{name}: **`learned`**",
                *(
                    restore(m.image, m.kernel, boundary="periodic", reference=truth).score.isnr
                    for m in degraded
                ),
            ]
            yield [f"{name}: IDD-BM3D", *published_isnr]

    print_table("ISNR on a periodic grid, given only the PSF", ["", *problems], iter_rows())


def _round_trip_jpeg(image: np.ndarray, quality: int) -> np.ndarray:
    file = io.BytesIO()
    Image.fromarray(image.round().clip(0, 255).astype(np.uint8)).save(file, "JPEG", quality=quality)
    return np.asarray(Image.open(file))


def benchmark_robustness(data: BenchmarkData) -> None:
    rng = np.random.default_rng(0)
    cases = list(
        zip(
            data.load_set12(4, 6, 3),
            map(data.load_kernel, ("gaussian", "disk", "shake2")),
            strict=True,
        )
    )

    def add_noise(blurred: np.ndarray, sigma: float, correlation_sigma: float = 0) -> np.ndarray:
        noise = ndimage.gaussian_filter(rng.normal(size=blurred.shape), correlation_sigma)
        return blurred + sigma * noise / noise.std()

    degradations: dict[str, Callable[[np.ndarray], np.ndarray]] = {
        "white noise, σ 2": lambda blurred: add_noise(blurred, 2),
        "noise-free 8-bit": np.round,
        "JPEG at quality 75": lambda blurred: _round_trip_jpeg(add_noise(blurred, 1), 75),
        "JPEG at quality 90": lambda blurred: _round_trip_jpeg(add_noise(blurred, 1), 90),
        "correlated noise, σ 3": lambda blurred: add_noise(blurred, 3, 0.8),
        "constant border": lambda blurred: np.pad(add_noise(blurred, 2), ((24, 24), (0, 0))),
        "saturated highlights": lambda blurred: np.minimum(add_noise(blurred, 2), 215),
    }

    def compute_mean_loss(degradation: str, prior: str) -> float:
        losses = []
        for truth, kernel in cases:
            degraded = signal.convolve2d(truth, kernel, "valid")
            radius = len(kernel) // 2
            truth = np.pad(
                truth[radius:-radius, radius:-radius],
                ((24 * (degradation == "constant border"),) * 2, (0, 0)),
            )
            losses.append(
                np.diff(
                    compare_with_best_lambda(
                        degradations[degradation](degraded), kernel, truth, prior
                    )
                )
            )
        return np.mean(losses)

    def iter_rows() -> Iterator[list[object]]:
        priors = ("car", "tv", "learned")
        yield from (
            [degradation, *(compute_mean_loss(degradation, prior) for prior in priors)]
            for degradation in degradations
        )
        captures = data.load_captures()[::3]
        yield [
            "real exposures",
            *(
                np.mean(
                    [
                        np.diff(
                            compare_with_best_lambda(
                                s["observed"], s["psf"], s["sharp"], p, CAPTURE_BORDER
                            )
                        )
                        for s in captures
                    ]
                )
                for p in priors
            ),
        ]

    print_table(
        "Mean dB that the default loses to the best λ",
        ["", "`car`", "`tv`", "`learned`"],
        iter_rows(),
    )


def benchmark_edge_priors(data: BenchmarkData) -> None:
    images = data.load_set12(1, 2, 3, 5, 7)

    def build_loss_row(sigma: float) -> list[float]:
        values = [
            np.diff(
                compare_with_best_lambda(degrade(t, "none", sigma=sigma).image, "none", t, "tv")
            )
            for t in images
        ]
        return [sigma, np.mean(values), np.max(values)]

    print_table(
        "dB that `tv` denoising loses to the best λ, σ not given",
        ["σ", "mean", "worst"],
        map(build_loss_row, (5, 15, 25, 50)),
    )

    def compute_missing_pixel_loss(name: str, prior: str) -> float:
        losses = []
        for truth in images[:3]:
            degraded = degrade(
                truth, data.load_kernel(name), sigma=SIGMA_BY_KERNEL[name], boundary="crop"
            )
            missing_mask = np.random.default_rng(0).random(degraded.image.shape) < 0.2
            losses.append(
                np.subtract(
                    *(
                        compute_psnr(
                            restore(degraded.image, degraded.kernel, prior=prior, mask=mask).image,
                            truth,
                        )
                        for mask in (None, missing_mask)
                    )
                )
            )
        return np.mean(losses)

    rows = (
        [f"`{prior}`", *(compute_missing_pixel_loss(name, prior) for name in SIGMA_BY_KERNEL)]
        for prior in ("car", "tv", "learned")
    )
    print_table("dB lost with a fifth of the pixels missing", ["", *SIGMA_BY_KERNEL], rows)

"""Dense reference implementations, and synthetic images with known parameters."""

import io
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import signal

from restore_cli.engine.core.raster import Raster
from restore_cli.engine.core.transforms import FourierTransform
from restore_cli.engine.estimation.analysis import ImageAnalysis
from restore_cli.engine.estimation.spectrum import compute_binned_spectrum
from restore_cli.engine.model.blur import create_blur
from restore_cli.engine.model.problem import InverseProblem
from restore_cli.engine.preprocessing.patches import MaskedImage
from restore_cli.engine.preprocessing.validity import build_masked_image
from restore_cli.engine.psf import parametric
from restore_cli.engine.psf.kernel import Kernel
from restore_cli.psf_loader import load_psf
from restore_cli.settings import Settings

ROOT = Path(__file__).parents[1]
GAUSSIAN = "gaussian:sigma=1.5"
GAUSSIAN_KERNEL = load_psf(GAUSSIAN).values
# An asymmetric camera-shake kernel of even height and odd width.
SHAKE = (
    np.array(
        [
            [0, 0, 0, 0, 0, 2, 3],
            [0, 0, 0, 0, 2, 1, 0],
            [0, 1, 2, 2, 1, 0, 0],
            [2, 1, 0, 0, 0, 0, 0],
            [4, 0, 0, 0, 0, 0, 0],
            [1, 2, 0, 0, 0, 0, 0],
        ]
    )
    / 24
)
SMALL_KERNELS = {
    "symmetric": np.outer([1, 3, 1], [1, 2, 4, 2, 1]) / 50,
    "asymmetric": np.array([[0, 1, 0], [0, 4, 2], [1, 0, 2]]) / 10,
    "even": np.array([[1, 2, 3, 0], [0, 1, 5, 4]]) / 16,
    "larger than the frame": np.random.default_rng(0).dirichlet(np.ones(110)).reshape(10, 11),
    "volume": np.random.default_rng(0).dirichlet(np.ones(18)).reshape(3, 2, 3),
}
BACKGROUND_SIGMA = 15.0  # of make_star_field with its defaults: √(200 + 5²)


def compute_psnr(image, truth):
    return 10 * np.log10(255**2 / np.mean((image - truth) ** 2))


def compute_rms(values):
    return float(np.sqrt(np.mean(np.square(values))))


def make_dense_blur(frame, grid, kernel, boundary):
    """Build the blur matrix from the definition of convolution with its origin at n // 2."""
    matrix = np.zeros((*frame, *grid))
    for pixel in np.ndindex(frame):
        for tap in np.ndindex(kernel.shape):
            source = np.subtract(pixel, tap) + np.array(kernel.shape) // 2
            if boundary == "reflect":
                source %= 2 * np.array(grid)
                source = np.minimum(source, 2 * np.array(grid) - 1 - source)
            matrix[(*pixel, *(source % grid))] += kernel[tap]
    return matrix.reshape(np.prod(frame), -1)


def make_dense_prior(grid, phi, is_periodic, power=1):
    """Return (I − φN)^power. At a reflecting boundary, a pixel is its own neighbor."""
    adjacency = np.zeros((*grid, *grid))
    for pixel in np.ndindex(grid):
        for step in (*np.eye(len(grid), dtype=int), *-np.eye(len(grid), dtype=int)):
            neighbor = (
                (pixel + step) % grid
                if is_periodic
                else np.clip(pixel + step, 0, np.subtract(grid, 1))
            )
            adjacency[(*pixel, *neighbor)] += 1
    size = np.prod(grid)
    return np.linalg.matrix_power(np.eye(size) - phi * adjacency.reshape(size, size), power)


def make_star_field(rng, size=192, fwhm=4.0, background=200.0, read_noise=5.0):
    """Return the exposure, its kernel, and the stars' coordinates and fluxes, brightest first."""
    kernel = parametric.make_moffat(3, fwhm=fwhm)
    kernel /= kernel.sum()
    coordinates = np.stack(np.meshgrid(*[np.arange(20, size - 15, 30)] * 2), -1).reshape(-1, 2)
    coordinates = rng.permutation(coordinates + rng.integers(-4, 5, coordinates.shape))
    fluxes = np.geomspace(2e5, 1e3, len(coordinates))
    points = np.zeros((size, size))
    points[tuple(coordinates.T)] = fluxes
    intensity = signal.fftconvolve(points, kernel, "same") + background
    return (
        rng.poisson(intensity) + rng.normal(0, read_noise, intensity.shape),
        kernel,
        coordinates,
        fluxes,
    )


def make_small_problem(rng, kernel, boundary, **options):
    """Return an InverseProblem with random observations, and its dense blur matrix."""
    frame = (7, 9) if kernel.ndim == 2 else (3, 5, 4)
    problem = InverseProblem(
        rng.normal(size=(1, 1, *frame)),
        create_blur(Kernel(kernel), frame, boundary, float, 1),
        **options,
    )
    return problem, make_dense_blur(frame, problem.transform.shape, kernel, boundary)


def make_masked_image(pixels, mask=None):
    """Build the validity mask of `(planes, channels, rows, columns)`, without any detection."""
    raster, mask = (None if a is None else Raster.of(a, "tcyx") for a in (pixels, mask))
    return build_masked_image(raster, mask, None, Settings(no_auto_mask=True))


def round_trip_jpeg(image, quality):
    """Encode `image` as an 8-bit JPEG and return the decoded uint8 pixels."""
    file = io.BytesIO()
    Image.fromarray(image.round().clip(0, 255).astype(np.uint8)).save(file, "JPEG", quality=quality)
    return np.asarray(Image.open(file))


class DenseReferenceSolver:
    """The CAR or SAR solution and its residual statistics, by explicit matrix inversion."""

    def __init__(self, observed, kernel, boundary, prior, phi):
        self.observed = observed.ravel()
        self.blur = make_dense_blur(observed.shape, observed.shape, kernel, boundary)
        self.gram = self.blur.T @ self.blur
        self.prior = make_dense_prior(
            observed.shape, phi, boundary == "periodic", 1 + (prior == "sar")
        )

    def solve(self, lambda_):
        self.inverse = np.linalg.inv(self.gram + lambda_ * self.prior)
        self.estimate = self.inverse @ (self.blur.T @ self.observed)
        self.rss = np.sum((self.observed - self.blur @ self.estimate) ** 2)
        self.edf = self.observed.size - np.vdot(self.inverse, self.gram)  # N − tr(H·inverse·Hᵀ)
        self.prior_energy = self.estimate @ self.prior @ self.estimate
        return self


def make_power_law_image(rng, shape):
    """Sample a periodic image whose power is ℓ^−1.3, for the Laplacian's eigenvalues ℓ."""
    transform = FourierTransform(shape, np.float64)
    amplitude = np.where(transform.laplacian > 0, transform.laplacian, np.inf) ** -0.65
    return transform.apply_filter(rng.normal(size=shape), amplitude)


def compute_spectrum(image, kernel, boundary):
    blur = create_blur(Kernel(kernel), image.shape, boundary, np.float64)
    return compute_binned_spectrum(blur, image[None, None])


def analyze_array(image, psf, **options):
    """Return the ImageAnalysis from which `restore` would plan."""
    kernel = load_psf(psf)
    pixels = Raster.of(image).to_canonical_view(kernel.is_volumetric)
    return ImageAnalysis(MaskedImage(pixels), kernel, Settings(**options))

"""`degrade`: a simulated observation."""

from dataclasses import replace

import numpy as np

from restore_cli.api._inputs import ImageLike
from restore_cli.api._keywords import reject_unknown_keywords
from restore_cli.engine.core.raster import Raster
from restore_cli.engine.core.regions import make_full_box, make_plane_region
from restore_cli.engine.metrics import compute_decibels
from restore_cli.engine.model import simulation
from restore_cli.engine.preprocessing.normalization import get_result_dtype
from restore_cli.engine.preprocessing.statistics import compute_statistics
from restore_cli.engine.preprocessing.validity import build_masked_image
from restore_cli.engine.psf.kernel import Kernel
from restore_cli.errors import UsageError, format_option
from restore_cli.psf_loader import PsfLike, load_psf
from restore_cli.results import Degradation
from restore_cli.settings import (
    DEGRADE_BOUNDARIES,
    NOISES,
    Settings,
    require,
    require_choice,
    require_integer,
    require_number,
    resolve_sigma,
)

DEFAULT_RELATIVE_SIGMA = 5 / 255  # of the range: the paper's noise on an 8-bit image
MIN_BSNR = -300


def _write_result(raster: Raster, planes: np.ndarray, psf: Kernel, boundary: str) -> np.ndarray:
    """Arrange the planes as the raster is, with its alpha, and its own values in place of NaN."""
    letters = "zyx"[-psf.ndim :]
    margins = dict(zip(letters, psf.padding, strict=True)) if boundary == "crop" else {}
    ends = (margins.get(letter, (0, 0)) for letter in raster.axes)
    kept = tuple(slice(before, -after or None) for before, after in ends)
    result = np.array(raster.pixels[kept], get_result_dtype(raster.pixels.dtype))
    view = replace(raster, pixels=result).to_canonical_view(psf.is_volumetric)
    for index, plane in enumerate(planes):
        region = make_plane_region(index, make_full_box(planes.shape[2:]))
        view[region] = np.where(np.isnan(plane), view[region], plane)
    return result


@reject_unknown_keywords
def degrade(
    image: ImageLike,
    psf: PsfLike = "cauchy",
    *,
    sigma: float | None = None,
    variance: float | None = None,
    bsnr: float | None = None,
    boundary: str = "reflect",
    seed: int = 0,
    noise: str = "gaussian",
    gain: float | None = None,
    axes: str | None = None,
    psf_oversample: float | None = None,
) -> Degradation:
    """Blur an image and add noise: g = Hf + n.

    Parameters
    ----------
    image : array_like
        The sharp image. Non-finite, masked and transparent pixels keep their values, and affect
        no others.
    psf : array_like, str, path or Kernel, optional
        As in `restore`, but not one that is estimated.
    sigma, variance, bsnr : float, optional
        The Gaussian noise, as one of its standard deviation, its variance, or the blurred image's
        signal-to-noise ratio in dB. The default is 5/255 of the range, or 0 with Poisson noise.
    boundary : {"reflect", "periodic", "crop"}, optional
        What lies beyond the frame. ``"crop"`` keeps only the fully blurred pixels.
    seed : int, optional
        For the noise.
    noise : {"gaussian", "poisson"}, optional
        ``"poisson"`` adds photon noise before the Gaussian noise.
    gain : float, optional
        Photons per unit of intensity, with Poisson noise. The default is 1.
    axes, psf_oversample
        As in `restore`.

    Returns
    -------
    result : Degradation
        `image` is a float array, neither rounded nor clipped.

    Raises
    ------
    UsageError
        If the options are invalid.
    RestoreError
        If the PSF does not fit the image.

    Examples
    --------
    >>> import numpy as np, restore_cli
    >>> restore_cli.degrade(np.eye(32), "box:size=5", boundary="crop").image.shape
    (28, 28)
    """
    sigma = resolve_sigma(sigma, variance)
    require(
        sigma is None or bsnr is None,
        f"give only one of {', '.join(map(format_option, ('sigma', 'variance', 'bsnr')))}",
    )
    require_number("bsnr", bsnr, MIN_BSNR)
    require_integer("seed", seed, 0)
    require_number("gain", gain, 0, above=True)
    require_choice("boundary", boundary, DEGRADE_BOUNDARIES)
    require_choice("noise", noise, NOISES)
    require(
        gain is None or noise == "poisson",
        f"{format_option('gain', gain)} needs {format_option('noise', 'poisson')}",
    )
    raster = Raster.of(image, axes)
    kernel = load_psf(psf, psf_oversample, raster)
    if not isinstance(kernel, Kernel):
        raise UsageError(
            f"{format_option('psf', str(kernel))} is estimated from a blurred image; "
            "degrade needs a known kernel"
        )
    source = build_masked_image(raster, None, kernel, Settings(no_auto_mask=True))
    statistics, box = compute_statistics(source), make_full_box(source.shape[2:])
    patches = source.read([make_plane_region(plane, box) for plane in range(source.shape[0])])
    dtype, sharp = patches.pixels.dtype, patches.pixels.astype(float)
    if patches.mask is not None:
        sharp[patches.mask] = np.nan
    blurred = simulation.blur_image(sharp, kernel, boundary)
    sharp_variance, blurred_variance = (
        float(np.var(array, where=np.isfinite(array))) for array in (sharp, blurred)
    )

    gain = (gain or 1.0) if noise == "poisson" else None
    if bsnr is not None:
        sigma = blurred_variance**0.5 * 10 ** (-bsnr / 20)
    elif sigma is None:
        is_float = dtype.kind == "f"
        extent = statistics.maximum - statistics.minimum if is_float else 256**dtype.itemsize - 1
        sigma = 0.0 if gain else DEFAULT_RELATIVE_SIGMA * extent
    noisy = simulation.add_noise(blurred, sigma, gain, np.random.default_rng(seed))
    noise_variance = sigma**2
    if gain:
        noise_variance += float(np.mean(blurred.clip(0), where=np.isfinite(blurred))) / gain
    return Degradation(
        image=_write_result(raster, noisy, kernel, boundary),
        kernel=kernel,
        sigma=sigma,
        snr=compute_decibels(sharp_variance, noise_variance),
        bsnr=compute_decibels(blurred_variance, noise_variance),
        boundary=boundary,
        seed=seed,
        gain=gain,
    )

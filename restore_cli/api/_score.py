"""`score`: an image against a reference."""

from restore_cli.api._inputs import ImageLike, prepare_reference
from restore_cli.api._keywords import reject_unknown_keywords
from restore_cli.engine.core.raster import Raster
from restore_cli.engine.metrics import ImageComparison, Score
from restore_cli.settings import require_integer, require_number


@reject_unknown_keywords
def score(
    image: ImageLike,
    reference: ImageLike,
    *,
    observed: ImageLike | None = None,
    border: int = 0,
    peak: float | None = None,
    axes: str | None = None,
) -> Score:
    """Measure an image against a reference.

    Parameters
    ----------
    image, reference : array_like
        A reference that is larger by the margin of ``boundary="crop"`` is cropped.
    observed : array_like, optional
        The image before restoration, which adds `isnr`.
    border : int, optional
        The pixels to exclude along each edge.
    peak : float, optional
        For PSNR and SSIM. By default, the range of the reference's dtype, or a float's maximum.
    axes : str, optional
        As in `restore`.

    Returns
    -------
    result : Score
        MSE, PSNR, SSIM with an 11×11 Gaussian window [1]_, and ISNR.

    Raises
    ------
    RestoreError
        If the shapes do not match.

    References
    ----------
    .. [1] Wang, Bovik, Sheikh and Simoncelli, "Image quality assessment: from error visibility to
       structural similarity", IEEE Transactions on Image Processing 13 (2004).

    Examples
    --------
    >>> import numpy as np, restore_cli
    >>> restore_cli.score(np.ones((16, 16)), np.zeros((16, 16)), peak=100).psnr
    40.0
    """
    require_integer("border", border, 0)
    require_number("peak", peak, 0, above=True)
    raster = Raster.of(image, axes)
    truth = prepare_reference(raster, reference, axes)
    before = None if observed is None else ImageComparison(Raster.of(observed, axes), truth, border)
    return ImageComparison(raster, truth, border).compute_score(before, peak)

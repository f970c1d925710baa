"""The description of an image's noise that the estimator produces and the denoiser consumes."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

OCTAVE_COUNT = 4
WHITE_RATIOS = (1.0,) * OCTAVE_COUNT
# The estimator's output vector: log scale, log band ratios, heteroscedasticity.
LUMA_BANDS = slice(1, 1 + OCTAVE_COUNT)
CHROMA_BANDS = slice(LUMA_BANDS.stop, LUMA_BANDS.stop + OCTAVE_COUNT)
DESCRIPTOR_SIZE = CHROMA_BANDS.stop + 1
# The denoiser's condition: that vector without the scale, then is_color and is_exact.
DENOISER_CONDITION_SIZE = DESCRIPTOR_SIZE + 1


@dataclass(frozen=True)
class NoiseDescriptor:
    """The strength, spectrum and spatial variation of noise.

    Luma and chroma are orthonormal opponent channels, so white noise of standard deviation σ in
    each of R, G and B has σ in both. Noise that is identical in R, G and B has √3 σ in luma.

    Attributes
    ----------
    scale : float
        The root mean square of `luma_stds`, in the image's units. It is σ for white noise, more
        than the per-pixel standard deviation for correlated noise, and 0 for a constant image.
    luma_ratios, chroma_ratios : tuple of float
        The standard deviation in each Haar octave over `scale`, finest first. All are 1 for white
        noise. `chroma_ratios` is 1 and unused for grayscale.
    heteroscedasticity : float
        About 3 times the standard deviation of the log noise level over 24×24 blocks. It is near
        0 for stationary noise. Where it is large, `scale` describes the typical block.
    is_exact : bool
        Whether the denoiser must take the values literally. Otherwise it adapts to what it sees.
    """

    scale: float
    luma_ratios: tuple[float, ...] = WHITE_RATIOS
    chroma_ratios: tuple[float, ...] = WHITE_RATIOS
    heteroscedasticity: float = 0.0
    is_exact: bool = False

    @classmethod
    def white(cls, sigma: float) -> Self:
        """Describe white noise of known standard deviation `sigma`."""
        return cls(float(sigma), is_exact=True)

    @classmethod
    def from_vector(cls, vector: np.ndarray) -> Self:
        """Decode the estimator's output, of shape `(DESCRIPTOR_SIZE,)`."""
        linear = np.exp(vector).tolist()
        return cls(
            scale=linear[0],
            luma_ratios=tuple(linear[LUMA_BANDS]),
            chroma_ratios=tuple(linear[CHROMA_BANDS]),
            heteroscedasticity=float(vector[-1]),
        )

    def scale_by(self, factor: float) -> Self:
        """Return the descriptor of `factor` times this noise."""
        return replace(self, scale=self.scale * float(factor))

    @property
    def luma_stds(self) -> np.ndarray:
        """The standard deviation of the orthonormal Haar coefficients of luma, finest first.

        Octave `k` covers about 2^-(k+2) to 2^-(k+1) cycles per pixel. The shape is `(4,)`.
        """
        return self.scale * np.array(self.luma_ratios)

    @property
    def chroma_stds(self) -> np.ndarray:
        """The same as `luma_stds`, for each of the two chroma channels."""
        return self.scale * np.array(self.chroma_ratios)

    def to_condition(self, is_color: bool) -> np.ndarray:
        """Encode the denoiser's condition, of shape `(DENOISER_CONDITION_SIZE,)`."""
        ratios = [*self.luma_ratios, *(self.chroma_ratios if is_color else WHITE_RATIOS)]
        values = [*np.log(ratios), self.heteroscedasticity, is_color, self.is_exact]
        return np.array(values, np.float32)

"""The lower bound on the latent image, which the `floor` option sets."""

from dataclasses import dataclass

import numpy as np

from restore_cli.engine.core.filters import apply_binomial_filter
from restore_cli.engine.core.regions import Region
from restore_cli.engine.preprocessing.background import BackgroundMap
from restore_cli.engine.preprocessing.normalization import Normalization


@dataclass(frozen=True)
class ConstantBound:
    level: float  # in the file's units

    def evaluate(
        self, observed: np.ndarray, regions: list[Region], normalization: Normalization
    ) -> float:
        return float(normalization.normalize(self.level))

    def clip_output(self, image: np.ndarray) -> None:
        """Undo, in place, any violation from the rounding in denormalization."""
        np.maximum(image, self.level, out=image)


@dataclass(frozen=True)
class BackgroundBound:
    background: BackgroundMap  # in the file's units
    offset: float  # normalized

    def evaluate(
        self, observed: np.ndarray, regions: list[Region], normalization: Normalization
    ) -> np.ndarray:
        levels = np.concatenate([self.background.evaluate(region) for region in regions])
        levels = normalization.normalize(levels[:, : observed.shape[1]], observed.dtype)
        # The bound follows the image where that is darker, as in a galaxy's dust lanes.
        return np.minimum(levels, apply_binomial_filter(observed, 2)) + self.offset

    def clip_output(self, image: np.ndarray) -> None:
        """Do nothing: this bound is an estimate, so rounding does not matter."""


type LowerBound = ConstantBound | BackgroundBound

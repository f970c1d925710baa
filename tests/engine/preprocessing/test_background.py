"""The background map."""

import numpy as np
import pytest
from helpers import GAUSSIAN

from restore_cli.api._inputs import analyze_image
from restore_cli.engine.core.raster import Raster
from restore_cli.engine.core.regions import make_plane_region
from restore_cli.engine.planning.planner import build_initial_plan
from restore_cli.engine.preprocessing.background import BackgroundMap
from restore_cli.engine.preprocessing.patches import MaskedImage
from restore_cli.psf_loader import load_psf
from restore_cli.settings import Settings


@pytest.mark.parametrize(("boundary", "mode"), [("reflect", "symmetric"), ("periodic", "wrap")])
def test_background_continues_beyond_the_frame_as_the_tiles_do(rng, boundary, mode):
    image = np.add.outer(np.arange(90.0), 3 * np.arange(100.0)) + rng.normal(0, 1, (90, 100))
    settings = Settings(prior="car", floor="sky", boundary=boundary)
    analysis = analyze_image(Raster.of(image), load_psf(GAUSSIAN), None, settings, image.size)
    background = build_initial_plan(analysis).preprocessor.lower_bound.background
    frame, padded = (
        background.evaluate(make_plane_region(0, (slice(-n, 90 + n), slice(-n, 100 + n))))[0, 0]
        for n in (0, 20)
    )
    np.testing.assert_allclose(padded, np.pad(frame, 20, mode))


def test_constant_border_is_not_background(rng):
    image = np.pad(rng.normal(100, 1, (60, 60)), 15)[None, None]
    masked = MaskedImage(image, inner_box=(slice(15, 75),) * 2)
    np.testing.assert_allclose(BackgroundMap.from_image(masked, 30).levels, 99.3, atol=0.3)

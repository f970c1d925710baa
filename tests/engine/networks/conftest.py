import numpy as np
import pytest


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def grayscale_image(camera):
    return camera[None, None].astype(np.float32)


@pytest.fixture(scope="session")
def color_image(astronaut):
    return np.moveaxis(astronaut, -1, 0)[None].astype(np.float32)


@pytest.fixture
def add_noise(rng):
    return lambda image, sigma: rng.normal(image, sigma).astype(np.float32)

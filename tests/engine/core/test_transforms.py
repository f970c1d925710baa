"""The Fourier and cosine transforms."""

import numpy as np
import pytest
import scipy.fft
from hypothesis import given
from hypothesis import strategies as st

from restore_cli.engine.core.transforms import CosineTransform, FourierTransform, next_fast_len


@given(
    st.lists(st.integers(1, 12), min_size=2, max_size=3),
    st.sampled_from([FourierTransform, CosineTransform]),
)
def test_transforms_are_orthonormal(shape, transform_class):
    transform = transform_class(tuple(shape), np.float64)
    left, right = np.random.default_rng(0).normal(size=(2, 2, *shape))
    assert transform.dot(transform.forward(left), transform.forward(right)) == pytest.approx(
        np.vdot(left, right)
    )
    assert np.allclose(transform.inverse(transform.forward(left)), left)


@given(st.integers(1, 5000))
def test_next_fast_len_is_close_and_7_smooth(length):
    cofactor = actual = next_fast_len(length)
    for prime in (2, 3, 5, 7):
        while cofactor % prime == 0:
            cofactor //= prime
    assert cofactor == 1
    assert length <= actual <= 1.1 * length + 1


def test_next_fast_len_is_one_of_scipys_smooth_lengths():
    """SciPy's lengths are 5-smooth for real transforms, and 11-smooth for complex ones."""
    for length in range(1, 1200):
        actual = next_fast_len(length)
        assert scipy.fft.next_fast_len(actual) == actual
        assert length <= actual <= scipy.fft.next_fast_len(length, real=True)


@pytest.mark.parametrize("shape", [(7, 10), (4, 5, 9)])
def test_fourier_transform_matches_scipy_with_zero_padding(rng, shape):
    image = rng.normal(size=(2, 1, *np.subtract(shape, 2)))
    expected = scipy.fft.rfftn(image, shape, norm="ortho")
    assert np.allclose(FourierTransform(shape, np.float64).forward(image), expected)

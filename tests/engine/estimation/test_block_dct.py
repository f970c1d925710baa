"""The block DCT against SciPy's."""

import numpy as np
import pytest
import scipy.fft

from restore_cli.engine.estimation.block_dct import extract_blocks, make_dct_matrix


@pytest.mark.parametrize("length", [1, 5, 8])
def test_dct_matrix_matches_scipy(length):
    expected = scipy.fft.dct(np.eye(length), axis=0, norm="ortho")
    assert np.allclose(make_dct_matrix(length), expected, atol=1e-7)


def test_extracted_blocks_follow_stride(rng):
    image = rng.random((7, 9))
    expected = [image[y : y + 2, x : x + 3].ravel() for y in (0, 4) for x in (0, 4)]
    assert np.array_equal(extract_blocks(image, (2, 3), 4), expected)

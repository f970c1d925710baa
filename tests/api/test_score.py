"""The metrics that `score` reports."""

import numpy as np
import pytest
from helpers import compute_psnr

import restore_cli


def test_ssim_and_psnr_match_their_definitions(rng):
    left = rng.integers(0, 256, (11, 12), np.uint8)
    right = (left // 2 + rng.integers(0, 60, left.shape)).astype(np.uint8)
    window = np.exp(-np.add.outer(*[np.arange(-5, 6) ** 2] * 2) / 4.5).ravel()
    values = []
    for start in (0, 1):
        pair = np.stack([image[:, start : start + 11].ravel() for image in (left, right)])
        means, covariance = np.average(pair, 1, window), np.cov(pair, aweights=window, ddof=0)
        values.append(
            (2 * means.prod() + 2.55**2)
            * (2 * covariance[0, 1] + 7.65**2)
            / (means @ means + 2.55**2)
            / (covariance.trace() + 7.65**2)
        )
    score = restore_cli.score(left, right)
    assert score.ssim == pytest.approx(np.mean(values))
    assert score.psnr == pytest.approx(compute_psnr(left.astype(float), right))

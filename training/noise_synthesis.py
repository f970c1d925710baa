"""Batched camera and detector noise, for RGB images in 0..1.

The arguments of each `draw_*` call are the range of the quantity that it is assigned to.
"""

from functools import cache

import torch
from torch import Tensor
from torch.nn import functional

from training.batch_ops import (
    apply_transfer,
    draw_flag,
    draw_log_uniform,
    draw_uniform,
    get_opponent_matrix,
    make_gaussian_transfer,
    mix_channels,
)

MIN_SHOT_VARIANCE, MAX_SHOT_VARIANCE = 3e-5, 2e-2  # at the sensor's white level
MAX_READ_STD = 0.04
PEAK_PHOTON_RANGE = (2.5, 3000)
PHOTON_COUNTING_PROBABILITY = 0.3  # no background and no read noise
EDGE_WINDOW = 5


@cache
def _get_bayer_constants(device: torch.device) -> tuple[Tensor, Tensor]:
    """Return the RGGB masks (3, 2, 2) and the bilinear demosaicing filters (3, 1, 3, 3)."""
    masks = torch.tensor([[[1.0, 0], [0, 0]], [[0, 1], [1, 0]], [[0, 0], [0, 1]]])
    box, cross = [[1, 2, 1], [2, 4, 2], [1, 2, 1]], [[0, 1, 0], [1, 4, 1], [0, 1, 0]]
    return masks.to(device), (torch.tensor([box, cross, box])[:, None] / 4).to(device)


def _demosaic(noise: Tensor) -> Tensor:
    """Keep one color at each pixel, and interpolate with a random gradient correction."""
    masks, filters = _get_bayer_constants(noise.device)
    masks = masks.repeat(1, noise.shape[-2] // 2, noise.shape[-1] // 2)
    mosaic = (noise * masks).sum(1, keepdim=True)
    neighbors = sum(mosaic.roll(shift, axis) for shift in (-2, 2) for axis in (-2, -1)) / 4
    bilinear = functional.conv2d(noise * masks, filters, padding=1, groups=3)
    correction = draw_uniform(noise, 0, 0.9)
    return bilinear + correction * (mosaic - neighbors) * (1 - masks)


def _smooth(noise: Tensor, sigma: Tensor, retained: Tensor | float = 0) -> Tensor:
    """Blur, keeping the fraction `retained` of the detail. Above 1 it is an unsharp mask."""
    return apply_transfer(noise, retained + (1 - retained) * make_gaussian_transfer(noise, sigma))


def _reduce_luma_noise(luma: Tensor, clean: Tensor) -> Tensor:
    """Smooth and core the noise, less so near the edges of `clean`."""
    filtered = _smooth(luma, draw_uniform(luma, 0.4, 1.5), draw_uniform(luma, 0, 1) ** 1.5)
    level = filtered.square().mean((1, 2, 3), keepdim=True).sqrt() + 1e-9
    threshold = level * draw_uniform(luma, 0, 1.2) * draw_flag(luma, 0.25)
    filtered = filtered - 0.8 * filtered.clamp(-threshold, threshold)

    def average(values: Tensor) -> Tensor:
        return functional.avg_pool2d(
            values, EDGE_WINDOW, 1, EDGE_WINDOW // 2, count_include_pad=False
        )

    gray = clean.mean(1, keepdim=True)
    edge_power = average((gray - average(gray)).abs()) ** 2
    edge_threshold = level * draw_log_uniform(luma, 0.5, 20)
    return filtered.lerp(luma, edge_power / (edge_power + edge_threshold**2))


def _apply_camera_filters(noise: Tensor, clean: Tensor) -> Tensor:
    """Apply in-camera noise reduction, sharpening and upscaling to `noise`."""
    opponent = get_opponent_matrix(noise.device)
    luma, chroma = mix_channels(opponent, noise).split([1, 2], 1)
    luma = torch.where(draw_flag(noise, 0.7), _reduce_luma_noise(luma, clean), luma)
    sharpening = draw_uniform(noise, 0, 1.5) * draw_flag(noise, 0.6)
    luma = _smooth(luma, draw_uniform(noise, 0.6, 1.6), 1 + sharpening)
    retained = 0.5 * draw_uniform(noise, 0, 1) ** 3
    smoothed = _smooth(chroma, draw_log_uniform(noise, 0.6, 5), retained)
    chroma = torch.where(draw_flag(noise, 0.75), smoothed * draw_uniform(noise, 0.3, 1.1), chroma)
    upscaling_blur = draw_uniform(noise, 0.3, 1.0) * draw_flag(noise, 0.15)
    return mix_channels(opponent.T, _smooth(torch.cat([luma, chroma], 1), upscaling_blur))


def add_camera_noise(clean: Tensor, max_shot_variance: float = MAX_SHOT_VARIANCE) -> Tensor:
    """Add a Bayer sensor's noise, after white balance, a color matrix and a tone curve."""
    gamma, toe = draw_uniform(clean, 1.8, 2.6), draw_log_uniform(clean, 0.003, 0.08)
    black, white = toe ** (1 / gamma), (1 + toe) ** (1 / gamma)
    linear = ((black + clean * (white - black)) ** gamma - toe).clamp(min=0)
    red_gain, blue_gain = draw_uniform(clean, 1.2, 2.6), draw_uniform(clean, 1.2, 2.6)
    gains = torch.cat([red_gain, torch.ones_like(red_gain), blue_gain], 1)
    saturation = draw_uniform(clean, 1.0, 2.0)
    raw = linear.mean(1, keepdim=True).lerp(linear, 1 / saturation) / gains
    shot_variance = draw_log_uniform(clean, MIN_SHOT_VARIANCE, max_shot_variance)
    read_std = (shot_variance * draw_log_uniform(clean, 0.5, 8)).clamp(max=MAX_READ_STD)
    noise = _demosaic((shot_variance * raw + read_std**2).sqrt() * torch.randn_like(clean)) * gains
    noise = noise.mean(1, keepdim=True).lerp(noise, saturation)
    tone_mapped = (((linear + noise).clamp(min=0) + toe) ** (1 / gamma) - black) / (white - black)
    shoulder = 1 - draw_uniform(clean, 0, 0.8) * clean**2
    return clean + _apply_camera_filters((tone_mapped - clean) * shoulder, clean)


def _resample(noise: Tensor) -> Tensor:
    """Interpolate bilinearly on a slightly rotated or scaled grid, as image registration does."""
    for axis, shape in ((-1, (-1,)), (-2, (-1, 1))):
        positions = torch.arange(noise.shape[axis], device=noise.device).reshape(shape)
        drift = draw_log_uniform(noise, 0.001, 0.3)
        phase = (draw_uniform(noise, 0, 1) + drift * positions).frac()
        noise = noise.lerp(noise.roll(1, axis), phase)
    return noise


def _correlate(noise: Tensor) -> Tensor:
    sigma = draw_uniform(noise, 0.3, 1.4)
    retained = draw_uniform(noise, 0, 0.5) * draw_flag(noise, 0.3)
    anisotropy = draw_log_uniform(noise, 0.3, 2) ** draw_flag(noise, 0.25).float()
    transfer = retained + (1 - retained) * make_gaussian_transfer(noise, sigma, sigma * anisotropy)
    return torch.where(draw_flag(noise, 0.25), _resample(noise), apply_transfer(noise, transfer))


def add_detector_noise(clean: Tensor, gaussian_probability: float | Tensor) -> Tensor:
    """Add Poisson-Gaussian or Gaussian noise, which may be correlated in space and color."""
    is_gaussian = draw_flag(clean, gaussian_probability)
    is_analog = ~draw_flag(clean, PHOTON_COUNTING_PROBABILITY)
    peak = draw_log_uniform(clean, *PEAK_PHOTON_RANGE)
    peak = torch.where(is_analog, peak, (PEAK_PHOTON_RANGE[0] * peak).sqrt())
    background = draw_log_uniform(clean, 0.02, 50) * is_analog
    read_std = draw_log_uniform(clean, 0.05, 5) * is_analog
    rate, white = clean.clamp(min=0) * peak + background, torch.randn_like(clean)
    noise = (torch.poisson(rate) - rate + read_std * white) / peak
    noise = torch.where(is_gaussian, white * draw_log_uniform(clean, 0.006, 0.25), noise)
    is_correlated = draw_flag(clean, torch.where(is_gaussian, 0.85, 0.35 * is_analog))
    noise = torch.where(is_correlated, _correlate(noise), noise)
    is_shared = draw_flag(clean, 0.25) & is_gaussian
    channel_correlation = draw_uniform(clean, 0, 1.5).clamp(max=1) * is_shared
    return clean + noise.lerp(noise[:, :1].expand_as(noise), channel_correlation)

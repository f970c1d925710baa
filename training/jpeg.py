"""A batched JPEG round trip."""

import io
import math
from functools import cache

import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from training.batch_ops import (
    LUMA_WEIGHTS,
    PEAK,
    draw_flag,
    draw_log_uniform,
    mix_channels,
    quantize,
)

BLOCK_SIZE = 8
LEVEL_SHIFT = 128
RGB_TO_YCBCR = (LUMA_WEIGHTS, (-0.168736, -0.331264, 0.5), (0.5, -0.418688, -0.081312))
TABLE_FACTOR_RANGE = (0.04, 1.25)  # quality 98 to 40
SUBSAMPLING_PROBABILITIES = {(1, 2): 0.5, (2, 2): 0.45}  # the later one overrides the earlier


@cache
def _get_quantization_tables(device: torch.device) -> Tensor:
    stream = io.BytesIO()
    Image.new("RGB", (BLOCK_SIZE, BLOCK_SIZE)).save(stream, "JPEG", quality=50)  # unscaled tables
    tables = [list(table) for table in Image.open(stream).quantization.values()]
    return torch.tensor(tables, device=device).float().reshape(2, BLOCK_SIZE, BLOCK_SIZE)


@cache
def _get_dct_matrix(device: torch.device) -> Tensor:
    """Return the 2-D DCT of a flattened block."""
    indices = torch.arange(BLOCK_SIZE, device=device)
    matrix = torch.cos(math.pi * indices[:, None] * (indices + 0.5) / BLOCK_SIZE)
    matrix = functional.normalize(matrix, dim=1)
    return torch.kron(matrix, matrix)


@cache
def _get_color_matrices(device: torch.device) -> tuple[Tensor, Tensor]:
    matrix = torch.tensor(RGB_TO_YCBCR)
    return matrix.to(device), matrix.inverse().to(device)


def _quantize_dct(planes: Tensor, steps: Tensor) -> Tensor:
    dct, steps = _get_dct_matrix(planes.device), steps.flatten(2)[:, :, None, None]
    blocks = planes.unflatten(3, (-1, BLOCK_SIZE)).unflatten(2, (-1, BLOCK_SIZE)).transpose(3, 4)
    decoded = ((blocks.flatten(4) @ dct.T / steps).round() * steps) @ dct
    return decoded.reshape(blocks.shape).transpose(3, 4).reshape(planes.shape)


def compress_jpeg(batch: Tensor) -> Tensor:
    """Encode and decode RGB in 0..1, at random quality and chroma subsampling.

    The height and the width must be multiples of 16.
    """
    to_ycbcr, to_rgb = _get_color_matrices(batch.device)
    factor = draw_log_uniform(batch, *TABLE_FACTOR_RANGE)
    luma_steps, chroma_steps = (
        (table * factor).round().clamp(min=1) for table in _get_quantization_tables(batch.device)
    )
    planes = mix_channels(to_ycbcr, PEAK * quantize(batch) - LEVEL_SHIFT)
    chroma = _quantize_dct(planes[:, 1:], chroma_steps)
    for subsampling, probability in SUBSAMPLING_PROBABILITIES.items():
        subsampled = _quantize_dct(functional.avg_pool2d(planes[:, 1:], subsampling), chroma_steps)
        upsampled = functional.interpolate(subsampled, batch.shape[-2:], mode="bilinear")
        chroma = torch.where(draw_flag(batch, probability), upsampled, chroma)
    planes = torch.cat([_quantize_dct(planes[:, :1], luma_steps), chroma], 1)
    return quantize((mix_channels(to_rgb, planes) + LEVEL_SHIFT) / PEAK)

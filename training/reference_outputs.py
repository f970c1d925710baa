"""PyTorch's outputs for small seeded inputs. The tests compare inference with them."""

import numpy as np
import torch
from torch import Tensor

from restore_cli.engine.networks.conditioning import FEATURE_COUNT
from restore_cli.engine.networks.noise_descriptor import NoiseDescriptor
from training.batch_ops import get_grayscale_mask, get_opponent_matrix, mix_channels
from training.denoising_task import make_condition
from training.network import BlindDenoiser, compute_gradient_scale, compute_gradients
from training.unrolled import UnrolledDeblurrer

COLOR_MODES = {"grayscale": 1, "color": 3}
ESTIMATOR_SHAPE, PREDICTOR_SHAPE = (56, 72), (16, 24)
NOISE_STD, OUTLIER_HEIGHT, POSTERIOR_STD = 5.0, 800, 2.0


def _make_image(channel_count: int, shape: tuple[int, int], seed: int) -> Tensor:
    """Return a noisy edge in integers, with an outlier that needs range compression."""
    rng, (rows, columns) = np.random.default_rng(seed), np.indices(shape)
    edge = (rows > columns // 2) * np.linspace(60, 120, channel_count)[:, None, None]
    image = rng.normal(edge + columns, NOISE_STD).round()
    image[:, 3, 17] += OUTLIER_HEIGHT
    return torch.from_numpy(image).float()[None]


def _to_opponent(image: Tensor) -> Tensor:
    if image.shape[1] == 1:
        return image * get_grayscale_mask(image.device)
    return mix_channels(get_opponent_matrix(image.device), image)


def _subtract_noise(image: Tensor, noise: Tensor) -> Tensor:
    if image.shape[1] == 1:
        return image - noise[:, :1]
    return image - mix_channels(get_opponent_matrix(image.device).T, noise)


@torch.no_grad()
def compute_denoiser_outputs(model: BlindDenoiser) -> dict[str, np.ndarray]:
    """Return arrays named `MODE_NAME`, for each of `COLOR_MODES`."""
    arrays = {}
    for mode, channel_count in COLOR_MODES.items():
        sample = _make_image(channel_count, ESTIMATOR_SHAPE, 0)
        gradients = compute_gradients(_to_opponent(sample))
        gradient_scale = compute_gradient_scale(gradients, torch.ones_like(gradients))
        is_color = torch.tensor([[float(channel_count == 3)]])
        descriptor = model.estimator(gradients, gradient_scale, is_color)
        noisy = _make_image(channel_count, PREDICTOR_SHAPE, 1)
        scale, condition = make_condition(descriptor, is_color, torch.zeros_like(is_color))
        denoised = _subtract_noise(noisy, model(_to_opponent(noisy), scale, condition))
        outputs = {
            "sample": sample,
            "descriptor": descriptor[0],
            "noisy": noisy,
            "denoised": denoised,
        }
        arrays |= {f"{mode}_{name}": value.numpy() for name, value in outputs.items()}
    return arrays


@torch.no_grad()
def compute_white_denoiser_outputs(model: BlindDenoiser) -> dict[str, np.ndarray]:
    """Return σ, and arrays named `MODE_NAME`."""
    arrays = {"sigma": np.array(NOISE_STD)}
    for mode, channel_count in COLOR_MODES.items():
        noisy = _make_image(channel_count, PREDICTOR_SHAPE, 1)
        condition = NoiseDescriptor.white(NOISE_STD).to_condition(channel_count == 3)
        scale = torch.full((1, 1, 1, 1), NOISE_STD)
        noise = model(_to_opponent(noisy), scale, torch.from_numpy(condition)[None])
        arrays[f"{mode}_noisy"] = noisy.numpy()
        arrays[f"{mode}_denoised"] = _subtract_noise(noisy, noise).numpy()
    return arrays


@torch.no_grad()
def compute_deblurrer_outputs(model: UnrolledDeblurrer) -> dict[str, np.ndarray]:
    """Return the conditioning, the schedule's values, and arrays named `MODE_NAME`."""
    features, posterior_std = torch.linspace(1, 0, FEATURE_COUNT)[None], torch.tensor(POSTERIOR_STD)
    parameters = [
        model.compute_stage_parameters(index, features, posterior_std)
        for index in range(len(model.stages))
    ]
    arrays = {
        "features": features[0],
        "posterior_std": posterior_std,
        "sigma": torch.tensor(NOISE_STD),
    }
    arrays["stage_parameters"] = torch.tensor(parameters)
    for mode, channel_count in COLOR_MODES.items():
        estimate, previous = (_make_image(channel_count, PREDICTOR_SHAPE, seed) for seed in (2, 3))
        inputs = _to_opponent(estimate), _to_opponent(estimate - previous)
        refined = [
            _subtract_noise(estimate, stage(*inputs, NOISE_STD * scale, features))
            for stage, (_, scale) in zip(model.stages, parameters, strict=True)
        ]
        outputs = {"estimate": estimate, "previous": previous, "refined": torch.stack(refined)}
        arrays |= {f"{mode}_{name}": value for name, value in outputs.items()}
    return {name: value.numpy() for name, value in arrays.items()}

"""The loss of the blind denoiser and its noise estimator."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from restore_cli.engine.networks.noise_descriptor import DESCRIPTOR_SIZE, NoiseDescriptor
from training.batch_ops import (
    PEAK,
    crop_randomly,
    draw_flag,
    draw_log_uniform,
    draw_missing_mask,
    get_grayscale_mask,
    to_luma,
)
from training.dataset import ImageBank
from training.denoising_batches import DenoisingBatch, DenoisingBatchGenerator
from training.network import BlindDenoiser, compute_gradient_scale, compute_gradients
from training.noise_measurement import MIN_SCALE, measure_descriptor
from training.replay import ReplayBuffer

CPU_PATCH_SIZE, CPU_ESTIMATOR_BATCH_SIZE = 72, 6  # a CPU gains more from many small steps
LOSS_EPSILON = 0.03  # of the noise variance; it limits the weight of flat patches
MIN_NOISE_POWER = 0.01  # of the squared scale
FLUX_WEIGHT = 20  # of the squared mean error, in scientific images
HUBER_THRESHOLD = 0.05
MASKED_PROBABILITY = 0.05  # that the estimator sees scattered invalid pixels
# A whole image's gradient scale and descriptor differ from those of one patch.
GRADIENT_SCALE_JITTER = (0.5, 2.0)
WHITE_SCALE_JITTER, OTHER_SCALE_JITTER = 0.02, 0.2
WHITE_EXACT_PROBABILITY, OTHER_EXACT_PROBABILITY = 0.5, 0.15
MAX_DESCRIPTOR_ERROR = 1.0  # it keeps the untrained estimator from disturbing the denoiser
VALIDATION_SIGMA = 25 / PEAK


def make_condition(descriptor: Tensor, is_color: Tensor, is_exact: Tensor) -> tuple[Tensor, Tensor]:
    """Return the denoiser's scale and condition, like `NoiseDescriptor.to_condition`."""
    condition = torch.cat([descriptor[:, 1:], is_color, is_exact], 1)
    return descriptor[:, :1, None, None].exp(), condition


class DenoisingTask:
    name = "denoiser"
    learning_rate = 0.0035

    def __init__(self, bank: ImageBank, group_size: int, seed: int) -> None:
        self.validation_set = bank.validation
        self.batches = DenoisingBatchGenerator(bank, group_size, seed)
        self.replay = ReplayBuffer(self._generate_for_replay)
        self.model = BlindDenoiser().to(bank.general.device, memory_format=torch.channels_last)

    def compile(self) -> None:
        self.model.compile(dynamic=False)

    def _estimate_descriptor(self, batch: DenoisingBatch) -> Tensor:
        noisy = batch.noisy
        is_missing = draw_missing_mask(noisy) & draw_flag(noisy, MASKED_PROBABILITY)
        markers = torch.where(is_missing, math.nan, torch.zeros_like(noisy))
        is_valid = compute_gradients(markers) == 0
        gradients = compute_gradients(noisy) * is_valid
        jitter = draw_log_uniform(noisy, *GRADIENT_SCALE_JITTER)
        gradient_scale = compute_gradient_scale(gradients, is_valid) * jitter + 0.1 * MIN_SCALE
        return self.model.estimator(gradients, gradient_scale, batch.is_color)

    @staticmethod
    @torch.no_grad()
    def _draw_condition(
        batch: DenoisingBatch, measured: Tensor, estimated: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the denoiser's scale and condition, from the exact or the estimated descriptor."""

        def pad_scale(log_scale: Tensor) -> Tensor:
            return functional.pad(log_scale, (0, DESCRIPTOR_SIZE - 1))

        exact = torch.where(batch.is_white, pad_scale(batch.sigma.log()), measured)
        error = (estimated - measured).clamp(-MAX_DESCRIPTOR_ERROR, MAX_DESCRIPTOR_ERROR)
        jitter = torch.where(batch.is_white, WHITE_SCALE_JITTER, OTHER_SCALE_JITTER)
        inexact = measured + error + pad_scale(jitter * torch.randn_like(jitter))
        probability = torch.where(batch.is_white, WHITE_EXACT_PROBABILITY, OTHER_EXACT_PROBABILITY)
        is_exact = torch.rand_like(probability) < probability
        descriptor = torch.where(is_exact, exact, inexact)
        return make_condition(descriptor, batch.is_color, is_exact.float())

    def _compute_descriptor_errors(self, measured: Tensor, estimated: Tensor) -> Tensor:
        errors = functional.smooth_l1_loss(
            estimated, measured, reduction="none", beta=HUBER_THRESHOLD
        )
        return errors * (measured[:, :1] > math.log(2 * MIN_SCALE))  # a patch may have no noise

    @torch.no_grad()
    def _generate_for_replay(self) -> tuple[Tensor, ...]:
        batch = self.batches.draw()
        measured = measure_descriptor(batch.noisy - batch.clean, batch.is_color)
        return *batch, measured, self._estimate_descriptor(batch)

    def _draw_batch(self) -> tuple[DenoisingBatch, Tensor, Tensor, Tensor]:
        """Return the denoiser's batch, its measured and estimated descriptors, and the errors."""
        if self.validation_set.is_cuda:
            batch = self.batches.draw()
            measured = measure_descriptor(batch.noisy - batch.clean, batch.is_color)
            estimated = self._estimate_descriptor(batch)
            return batch, measured, estimated, self._compute_descriptor_errors(measured, estimated)
        *fields, measured, estimated = self.replay.draw()
        rows = torch.randperm(len(measured))[:CPU_ESTIMATOR_BATCH_SIZE]
        subset = DenoisingBatch(*(field[rows] for field in fields))
        errors = self._compute_descriptor_errors(measured[rows], self._estimate_descriptor(subset))
        noisy, clean = crop_randomly(torch.cat(fields[:2], 1), CPU_PATCH_SIZE).chunk(2, 1)
        return DenoisingBatch(noisy, clean, *fields[2:]), measured, estimated, errors

    def compute_loss(self) -> tuple[Tensor, dict[str, Tensor]]:
        batch, measured, estimated, errors = self._draw_batch()
        scale_loss, shape_loss = errors[:, 0].mean(), errors[:, 1:].mean()
        noisy, noise = batch.noisy, batch.noisy - batch.clean
        scale, condition = self._draw_condition(batch, measured, estimated)
        residual = self.model(noisy, scale, condition) - noise
        flux_error = FLUX_WEIGHT * batch.is_scientific * residual.mean((2, 3)).square()
        channel_weights = functional.pad(batch.is_color.expand(-1, 2), (1, 0), value=1)
        error_power, noise_power = (
            (power * channel_weights).sum(1) + MIN_NOISE_POWER * scale.flatten() ** 2
            for power in (residual.square().mean((2, 3)) + flux_error, noise.square().mean((2, 3)))
        )
        # The mean log error is what PSNR averages.
        losses = (error_power / noise_power + LOSS_EPSILON).log()
        white, camera, detector = (part.mean() for part in losses.split(self.batches.noise_counts))
        statistics = {"white": white, "camera": camera, "detector": detector, "scale": scale_loss}
        return losses.mean() + scale_loss + shape_loss, statistics

    @torch.no_grad()
    def validate(self) -> dict[str, float]:
        """Return the grayscale PSNR on the held-out photographs, with σ given."""
        device = self.validation_set.device
        clean = to_luma(self.validation_set)
        noise = torch.randn(clean.shape, generator=torch.Generator().manual_seed(0))
        noise = VALIDATION_SIGMA * noise.to(device)
        condition = torch.from_numpy(NoiseDescriptor.white(1).to_condition(is_color=False))
        # Calling forward bypasses the compiled module, which has a fixed shape.
        predicted = self.model.forward(
            (clean + noise) * get_grayscale_mask(device),
            torch.tensor(VALIDATION_SIGMA, device=device),
            condition.to(device).expand(len(clean), -1),
        )
        mean_squared_errors = (predicted[:, :1] - noise).square().mean((1, 2, 3))
        return {"validation PSNR": float(-10 * mean_squared_errors.log10().mean())}

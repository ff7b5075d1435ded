"""Random changes of anatomy and scanner, for (channel, R, A, S) tensors on the host. All chance comes from `rng`."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ...transforms.artefacts import CPU
from ...transforms.augmentation import along_axes, blurred, resolution_matrix, shifted, smooth_noise
from ...transforms.volumes import Pose

SLIGHTLY = 0.7  # a blur's sigma, in voxels
MOST_LOST = 0.6


def _field(channels: int, knots: float, shape: Sequence[int], rng: np.random.Generator) -> Tensor:
    """With about that many features along the grid."""
    return 0.6 * smooth_noise(channels, shape, float(np.mean(shape)) / knots, rng, CPU)


def warped(points: Tensor, rng: np.random.Generator, mm: float) -> Tensor:
    return points + rng.uniform(0, mm) * _field(3, 4, points.shape[:3], rng).permute(1, 2, 3, 0)


def thick_voxels(image: Tensor, factors: Sequence[float] | np.ndarray, rng: np.random.Generator) -> Tensor:
    """As if scanned with voxels that many times longer, and interpolated back."""
    values = (np.reshape(part, (3, 1, 1)) for part in (np.zeros(3), factors, rng.random(3)))
    return along_axes(image[None], list(map(resolution_matrix, image.shape[1:], *values)))[0]


def other_resolution(image: Tensor, source_mm: float, rng: np.random.Generator) -> Tensor:
    """Fine scans are made coarse and coarse ones sharp, so that resolution does not tell the protocol."""
    detail = image - blurred(image, SLIGHTLY)
    if source_mm > 1.5:
        return image + rng.uniform(0, 3) * detail if rng.random() < 0.6 else image
    if rng.random() < 0.6:
        return image + rng.uniform(-0.5, 1) * detail
    return thick_voxels(image, [2, 2, 2] if rng.random() < 0.5 else rng.uniform(1, 2.2, 3), rng)


def rescanned(image: Tensor, rng: np.random.Generator, bias: float, noise: float) -> Tensor:
    """With a bias field, another contrast curve and noise. `image` is not negative, and near 1 in white matter."""
    image = image.clamp_min(0) * (rng.uniform(0, bias) * _field(1, 3, image.shape[1:], rng)).exp()
    grain = torch.from_numpy(rng.standard_normal(tuple(image.shape), np.float32))
    return (image ** float(np.exp(rng.normal(0, 0.2))) + noise * rng.random() ** 2 * grain).abs()


def squeezed(points: Tensor, pose: Pose, rng: np.random.Generator) -> Tensor:
    """Atrophy that the surroundings follow, or at times growth. A network that sees neither expects the usual size."""
    local = pose.to_local(points)
    amounts = (rng.uniform(-0.15, 0.5) + rng.normal(0, 0.08, 3)) * (1, rng.uniform(0, 0.5), 1)
    nearness = (local / local.new_tensor(rng.uniform((11, 24, 9), (22, 45, 18)))).square_().sum(-1).neg_().exp_()
    return points + (local * local.new_tensor(amounts) * nearness[..., None]) @ points.new_tensor(pose.axes.T)


def eroded(
    image: Tensor, inside: Tensor, fluid: float, source_mm: float, rng: np.random.Generator
) -> tuple[Tensor, Tensor]:
    """Atrophy that leaves fluid: on all sides of the structure that `inside` marks, or more on one, mostly the top."""
    is_whole = inside > 0.5
    offset = rng.normal((0, 0, 1.2), (1, 0.7, 1.2)) * (rng.random() < 0.65)
    depth = shifted((inside + 2 * blurred(inside, 2))[None], offset.reshape(3, 1, 1))[0]
    depth += rng.uniform(0.01, 0.25) * _field(1, 6, inside.shape[1:], rng)
    loss = MOST_LOST * rng.random()
    is_lost = is_whole & (depth < (depth[is_whole].quantile(loss) if is_whole.any() else 0))
    return image + thick_voxels(is_lost * (fluid - image), [source_mm] * 3, rng), (is_whole & ~is_lost).float()

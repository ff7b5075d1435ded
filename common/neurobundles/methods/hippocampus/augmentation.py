"""Random changes of anatomy and scanner, for (channel, R, A, S) tensors. All chance comes from `rng`."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ...transforms.grids import resample


def smooth_noise(rng: np.random.Generator, channels: int, knots: int, shape: Sequence[int]) -> Tensor:
    return resample(torch.from_numpy(rng.standard_normal((channels, *[knots] * 3), np.float32)), shape)


def warped(points: Tensor, rng: np.random.Generator, mm: float) -> Tensor:
    return points + rng.uniform(0, mm) * smooth_noise(rng, 3, 4, points.shape[:3]).permute(1, 2, 3, 0)


def blurred(image: Tensor) -> Tensor:
    """By a quarter, a half and a quarter along each axis."""
    image = F.pad(image[None], (1,) * 6, mode="replicate")[0]
    for axis in (1, 2, 3):
        length = image.shape[axis] - 2
        image = (image.narrow(axis, 0, length) + image.narrow(axis, 2, length)).add_(
            image.narrow(axis, 1, length), alpha=2
        )
    return image / 64


def thick_voxels(image: Tensor, factors: Sequence[float]) -> Tensor:
    """As if scanned with voxels that many times longer, and interpolated back."""
    return resample(
        resample(image, np.round(np.divide(image.shape[1:], factors)).astype(int).tolist()), image.shape[1:]
    )


def rescanned(image: Tensor, rng: np.random.Generator, bias: float, noise: float) -> Tensor:
    """With a bias field, another contrast curve and noise. `image` is not negative, and near 1 in white matter."""
    image = image.clamp_min(0) * (rng.uniform(0, bias) * smooth_noise(rng, 1, 3, image.shape[1:])).exp()
    grain = torch.from_numpy(rng.standard_normal(tuple(image.shape), np.float32))
    return (image ** float(np.exp(rng.normal(0, 0.2))) + noise * rng.random() ** 2 * grain).abs()


def shrunk(image: Tensor, inside: Tensor, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    """Atrophy: the rim of the structure that `inside` marks turns into fluid, above it more than below."""
    depth = blurred(blurred(inside.roll(-int(rng.integers(0, 3)), 3)))
    left = inside * ((depth - rng.uniform(0.4, 0.65)) * 5 + 0.5).clamp(0, 1)
    fluid = rng.uniform(0.15, 0.5) * (image * inside).sum() / inside.sum().clamp_min(1)
    return torch.lerp(image, fluid, inside - left), left

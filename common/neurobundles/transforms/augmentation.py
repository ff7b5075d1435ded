"""Training batches as other scanners would give them.

Batches are (sample, contrast, R, A, S), z-scored within the brain. The host draws a few numbers from `rng`, and all
work on voxels happens on the batch's device.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from .volumes import Pose

BIAS_KNOT_MM = 50
LEAST_MEAN = 2.0  # sigmas above no signal; scans that were saved z-scored would otherwise have none
SAME_AS_EMPTY = 1e-3
Change = Callable[[Tensor, Tensor, np.random.Generator], Tensor]


def along_axes(volumes: Tensor, matrices: Sequence[np.ndarray]) -> Tensor:
    """Apply a matrix (sample, contrast, new side, old side) along each axis in turn."""
    for matrix in matrices:
        sides = volumes.shape[3:]
        volumes = (volumes.flatten(3).mT @ volumes.new_tensor(matrix).mT).unflatten(2, sides)
    return volumes


def _weights(
    distances: np.ndarray, width: np.ndarray | float, kernel: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    weights = kernel(np.abs(distances) / width)
    return np.asarray(weights / weights.sum(-1, keepdims=True).clip(1e-9))


def _bell(distance: np.ndarray) -> np.ndarray:
    return np.where(distance < 4, np.exp(-(distance.clip(max=4) ** 2) / 2), 0)


def _tent(distance: np.ndarray) -> np.ndarray:
    return np.asarray((1 - distance).clip(0))


def resolution_matrix(side: int, blur: np.ndarray, thickness: np.ndarray, phase: np.ndarray) -> np.ndarray:
    """Blur by a sigma, average slices of a thickness (both in voxels), and interpolate linearly between them."""
    blur, thickness, phase = (values[..., None, None] for values in (blur, thickness, phase))
    voxels = np.arange(side)
    slices = (np.arange(side + 1)[:, None] - phase) * thickness
    apart = slices.clip(0, side - 1) - voxels
    averaged = _weights(apart, 1, lambda distance: ((thickness + 1) / 2 - distance).clip(0, 1))
    spread = _weights(voxels[:, None] - slices.swapaxes(-1, -2), thickness, _tent)
    return np.asarray(spread @ averaged @ _weights(voxels[:, None] - voxels, blur.clip(0.01), _bell))


def _knot_weights(side: int, knots_per_voxel: float, phase: np.ndarray) -> np.ndarray:
    places = np.arange(side)[:, None] * knots_per_voxel + phase
    weights = _bell(np.abs(places - np.arange(-1, side * knots_per_voxel + 3)) / 0.7)
    return np.asarray(weights / np.linalg.norm(weights, axis=-1, keepdims=True))


def smooth_noise(
    count: int, shape: Sequence[int], knot_voxels: float, rng: np.random.Generator, device: torch.device
) -> Tensor:
    """`count` fields with a sigma of 1, whose features lie about `knot_voxels` apart."""
    matrices = [_knot_weights(side, 1 / knot_voxels, rng.random((1, 1))) for side in shape]
    knots = rng.standard_normal((1, count, *(matrix.shape[-1] for matrix in matrices)), np.float32)
    return along_axes(torch.from_numpy(knots).to(device), matrices)[0]


def blurred(volumes: Tensor, sigma: float) -> Tensor:
    """`volumes` (channel, R, A, S) by a Gaussian of `sigma` voxels. For wide ones this is faster than a convolution."""
    lines = [np.arange(side) for side in volumes.shape[1:]]
    return along_axes(volumes[None], [_weights(line[:, None] - line, sigma, _bell) for line in lines])[0]


def shifted(images: Tensor, voxels: np.ndarray) -> Tensor:
    """Each sample and contrast by its own `voxels`, shaped (axis, sample, contrast)."""
    matrices = []
    for side, shift in zip(images.shape[2:], voxels, strict=True):
        places = (np.arange(side)[:, None] + shift[..., None, None]).clip(0, side - 1)
        matrices.append(_tent(np.abs(places - np.arange(side))))
    return along_axes(images, matrices)


def random_pose(pose: Pose, rng: np.random.Generator, degrees: float, shift_mm: float, zoom: float) -> Pose:
    """Rotated, shifted and scaled by normal amounts of these sigmas, and mirrored half of the time."""
    rotation = Rotation.from_rotvec(np.radians(rng.normal(0, degrees, 3))).as_matrix()
    stretch = np.exp(rng.normal(0, zoom) + rng.normal(0, zoom / 2, 3)) * (rng.choice((-1, 1)), 1, 1)
    return Pose(pose.centre + rng.normal(0, shift_mm, 3), pose.axes @ rotation * stretch)


@dataclass
class ScannerEffects:
    """Changes each sample's resolution, contrast, bias field and noise, each by its own chance.

    Blur and thickness are in the model's voxels. Empty space stays empty, as in a scan whose skull was removed last.
    Each effect also works alone, on images from which their `mean` above no signal has been subtracted.
    """

    spacing_mm: Sequence[float]
    chance: float = 0.3
    max_blur: float = 1.0
    max_thickness: float = 3.0
    max_bias: float = 0.18  # sigma of the field's logarithm
    max_noise: float = 0.4

    def __call__(self, images: Tensor, empty: Tensor, rng: np.random.Generator) -> Tensor:
        """`empty` (sample, contrast) is the value of empty space. Changes `images` in place."""
        changes: tuple[Change, ...] = (self.coarser, self.other_contrast, self.biased, self.noisier)
        chosen = rng.random((len(images), len(changes))) < self.chance
        rows = np.flatnonzero(chosen.any(1)).tolist()
        if not rows:
            return images
        empty = empty[rows][..., None, None, None]
        changed, mean = images[rows].contiguous(), (-empty).clamp_min(LEAST_MEAN)
        is_empty = (changed[:, :1] - empty[:, :1]).abs_() < SAME_AS_EMPTY
        for change, is_chosen in zip(changes, chosen[rows].T, strict=True):
            if is_chosen.all():
                changed = change(changed, mean, rng)
            elif some := np.flatnonzero(is_chosen).tolist():
                changed[some] = change(changed[some], mean[some], rng)
        # A changed scan has another mean and sigma, by which inference would z-score it.
        scale, shift = (_each(values, changed) for values in rng.normal(0, 0.1, (2, *changed.shape[:2])))
        images[rows] = torch.where(is_empty, empty, changed).mul_(scale.exp()).add_(shift)
        return images

    def coarser(self, images: Tensor, mean: Tensor, rng: np.random.Generator) -> Tensor:
        """Each contrast is blurred, has thick slices across one axis, or both."""
        shape = (3, *images.shape[:2])
        kind = rng.integers(3, size=shape[1:])
        blur = np.broadcast_to(rng.uniform(0.3, self.max_blur, shape[1:]) * (kind != 0), shape)
        is_thick = (np.arange(3)[:, None, None] == rng.integers(3, size=shape[1:])) & (kind != 1)
        thickness = np.where(is_thick, rng.uniform(1.2, self.max_thickness, shape), 1)
        phase = rng.random(shape) * is_thick
        return along_axes(images, list(map(resolution_matrix, images.shape[2:], blur, thickness, phase)))

    def other_contrast(self, images: Tensor, mean: Tensor, rng: np.random.Generator) -> Tensor:
        """A gamma curve through the brain's mean, with a slope of 1 there."""
        gamma = _each(np.exp(rng.uniform(-0.6, 0.6, images.shape[:2])), images)
        curved = images.div_(mean).add_(1).clamp_min_(1e-3).log_().mul_(gamma).exp_()
        return curved.sub_(1).mul_(mean / gamma)

    def biased(self, images: Tensor, mean: Tensor, rng: np.random.Generator) -> Tensor:
        """Multiplied by a smooth field, and shrunk by as much as that field widens a whole brain's sigma."""
        matrices = [
            _knot_weights(side, mm / BIAS_KNOT_MM, rng.random((*images.shape[:2], 1, 1)))
            for side, mm in zip(images.shape[2:], self.spacing_mm, strict=True)
        ]
        strength = _each(rng.uniform(0, self.max_bias, images.shape[:2]), images)
        knots = images.new_tensor(rng.standard_normal((*images.shape[:2], *(matrix.shape[-1] for matrix in matrices))))
        field = along_axes(knots * strength, matrices).exp_()
        return images.add_(mean).mul_(field).sub_(mean).mul_((1 + (mean * strength) ** 2).rsqrt())

    def noisier(self, images: Tensor, mean: Tensor, rng: np.random.Generator) -> Tensor:
        grain = torch.empty_like(images).normal_(generator=_generator(images.device, rng))
        return images.addcmul_(grain, _each(rng.uniform(0, self.max_noise, images.shape[:2]), images))

    def ghosted(self, images: Tensor, mean: Tensor, rng: np.random.Generator) -> Tensor:
        """Motion: part of the signal is from a head that lay elsewhere, and edges ring along one axis."""
        shape = (3, *images.shape[:2])
        images = images.lerp(shifted(images, rng.normal(0, 1.2, shape)), _each(rng.uniform(0, 0.4, shape[1:]), images))
        step = np.eye(3)[rng.integers(3, size=shape[1:])].transpose(2, 0, 1)
        distance = rng.choice((-1, 1), shape[1:]) * rng.uniform(2, 9, shape[1:])
        echo = shifted(images, step * distance) - shifted(images, step * (distance + 2))
        return images.addcmul_(echo, _each(rng.uniform(0, 0.15, shape[1:]), images))


def _each(values: np.ndarray, images: Tensor) -> Tensor:
    """One value for each sample and contrast."""
    return images.new_tensor(values)[..., None, None, None]


def _generator(device: torch.device, rng: np.random.Generator) -> torch.Generator:
    return torch.Generator(device if device.type == "cuda" else "cpu").manual_seed(int(rng.integers(2**63)))


def without_a_contrast(images: Tensor, rng: np.random.Generator, chance: float) -> Tensor:
    """By `chance`, a sample keeps one contrast alone. The others are 0 throughout, as inference gives them."""
    count, contrasts = images.shape[:2]
    kept = (rng.random((count, 1)) >= chance) | (np.arange(contrasts) == rng.integers(contrasts, size=(count, 1)))
    return images if kept.all() else images.mul_(_each(kept, images))

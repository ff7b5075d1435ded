"""Rigid registration of two contrasts of one head, by MONAI's mutual information."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from monai.losses import GlobalMutualInformationLoss
from torch import Tensor

from .grids import resample
from .volumes import PlacedVolume

# Lengths are for an adult's brain, and shrink with it.
LEVELS = ((7.0, 3_000), (3.5, 6_000), (1.7, 16_000))  # voxel size in mm, and points
BIAS_MM, RADIUS_MM = 14.0, 60.0
LEAST_OVERLAP = 0.1  # of the points


@dataclass(frozen=True)
class Registration:
    matrix: np.ndarray  # 4×4, from the fixed volume's millimetres to the moving one's
    agreement: float  # how parallel their edges are: 0 by chance, and 1 at best
    overlap: float  # the share of the brain that the moving volume covers


class RigidRegistration:
    """Aligns `moving` with `fixed` at `places` (n, 3) in its brain, which is `size` times as wide as an adult's.

    Both volumes are 0 in air.
    """

    def __init__(self, fixed: PlacedVolume, moving: PlacedVolume, places: np.ndarray, size: float = 1.0) -> None:
        self.size, self.centre = size, places.mean(0)
        self.places = torch.tensor(places, dtype=torch.float32, device=fixed.values.device)
        fixed = fixed.part(fixed.box_between(places.min(0) - 10, places.max(0) + 10))
        finest = [_without_bias(volume.at_most(LEVELS[-1][0] * size), BIAS_MM * size) for volume in (fixed, moving)]
        self.pyramid = [[volume.at_most(mm * size) for volume in finest] for mm, _ in LEVELS]
        self.loss = GlobalMutualInformationLoss(num_bins=16).to(self.places.device)

    def from_starts(self, starts: Sequence[np.ndarray]) -> Registration:
        """Coarse to fine, from the best of several matrices."""
        matrix, _ = min((self._optimised(start, 0) for start in starts), key=lambda pair: pair[1])
        return self.refined(self._optimised(matrix, 1)[0])

    def refined(self, start: np.ndarray) -> Registration:
        """At the finest level alone, which reaches a voxel or two."""
        return self.scored(self._optimised(start, len(LEVELS) - 1)[0])

    def scored(self, matrix: np.ndarray) -> Registration:
        places, overlap = self._covered(matrix, LEVELS[-1][1])
        if overlap < LEAST_OVERLAP:
            return Registration(matrix, 0.0, overlap)
        # Any two brains share their outline, so only the inside counts.
        fixed, moving = self.pyramid[0]
        places = places[(_at(fixed, places) > 0.85) & (_at(moving, _moved(places, matrix)) > 0.85)]
        if len(places) < 100:
            return Registration(matrix, 0.0, overlap)
        steps = torch.cat([torch.eye(3), -torch.eye(3)]).to(places) * self.size
        around = (places[:, None] + steps).flatten(0, 1)
        first, second = (
            torch.sub(*_at(volume, at).view(-1, 2, 3).unbind(1))
            for volume, at in zip(self.pyramid[-1], (around, _moved(around, matrix)), strict=True)
        )
        # An edge may rise in one contrast and fall in the other, and within one infant's brain both happen.
        strengths = first.norm(dim=1) * second.norm(dim=1)
        weights = strengths.clamp_max(strengths.median())
        parallel = (torch.cosine_similarity(first, second).square() * weights).sum() / weights.sum().clamp_min(1e-12)
        return Registration(matrix, float(3 * parallel - 1) / 2, overlap)

    def distance_mm(self, first: np.ndarray, second: np.ndarray) -> float:
        """On average over the brain."""
        return float((_moved(self.places, first) - _moved(self.places, second)).norm(dim=1).mean())

    def _covered(self, matrix: np.ndarray, count: int) -> tuple[Tensor, float]:
        places, moving = self.places[:count], self.pyramid[-1][1]
        offsets = (_moved(places, matrix) - places.new_tensor(moving.middle)).abs()
        is_covered = (offsets < places.new_tensor((moving.extent - moving.spacing) / 2)).all(1)
        return places[is_covered], float(is_covered.float().mean())

    def _optimised(self, start: np.ndarray, level: int) -> tuple[np.ndarray, float]:
        (fixed, moving), (mm, count) = self.pyramid[level], LEVELS[level]
        places, overlap = self._covered(start, count)
        if overlap < LEAST_OVERLAP:
            return start, np.inf
        with torch.inference_mode(False), torch.enable_grad():
            target = _at(fixed, places)
            target, bounds = _in_bins(target, _bounds(target)), _bounds(_at(moving, _moved(places, start)))
            steps = places.new_zeros(6, requires_grad=True)  # in voxels: three turns at the brain's rim, three shifts
            optimizer = torch.optim.LBFGS([steps], max_iter=25, tolerance_change=1e-4, line_search_fn="strong_wolfe")
            losses = []

            def closure() -> Tensor:
                optimizer.zero_grad()
                matrix = places.new_tensor(start) @ self._motion(steps * mm * self.size)
                loss = 10 * self.loss(_in_bins(_at(moving, _moved(places, matrix), "border"), bounds), target)
                loss.backward()
                losses.append(loss.item())
                return loss

            optimizer.step(closure)
        return start @ self._motion(steps.detach().double() * mm * self.size).cpu().numpy(), min(losses) * overlap**0.5

    def _motion(self, mm: Tensor) -> Tensor:
        turns, centre, axes = mm[:3] / (RADIUS_MM * self.size), mm.new_tensor(self.centre), torch.eye(4).to(mm)
        rotation = torch.linalg.matrix_exp(torch.linalg.cross(axes[:3, :3], turns[None]))
        return torch.cat([torch.cat([rotation, (centre + mm[3:] - rotation @ centre)[:, None]], 1), axes[3:]])


def is_in_register(first: np.ndarray, second: np.ndarray, spacing: np.ndarray) -> bool:
    """A quick test for scans on one grid: in each octant, their edges are more parallel than after any shift by 2 mm.

    Then they are within about 1 mm. Where it fails, only registration can tell.
    """
    steps = np.diag(np.maximum(np.round(2 / spacing), 1).astype(int))
    margin, stride = 2 * steps.diagonal(), max(1, round((first.size / 1e5) ** (1 / 3)))
    inner = first[tuple(slice(edge, -edge, stride) for edge in margin)]
    voxels = np.argwhere(inner > inner.mean()) * stride + margin if inner.size else np.empty((0, 3), int)
    reach = np.concatenate([steps, -steps])
    # Two scans that were cut by one mask share their outline wherever they lie.
    voxels = voxels[(_values_at(first, voxels + 2 * reach[:, None]) != first.flat[0]).all(0)]
    if len(voxels) < 800:
        return False
    own = _edges(first, voxels, steps)
    octants = (voxels > np.median(voxels, axis=0)) @ (1, 2, 4)
    parallel = [
        np.bincount(octants, (own * _edges(second, voxels + shift, steps)).sum(0) ** 2, minlength=8)
        for shift in (0, *reach)
    ]
    return bool((np.argmax(parallel, axis=0) == 0).all())


def _values_at(volume: np.ndarray, voxels: np.ndarray) -> np.ndarray:
    return np.asarray(volume[tuple(np.moveaxis(voxels, -1, 0))])


def _edges(volume: np.ndarray, voxels: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Gradients (3, n) of a length near 1, or less where there is next to none."""
    half = np.maximum(steps // 2, steps > 0)[:, None]
    gradients = _values_at(volume, voxels + half).astype(np.float32) - _values_at(volume, voxels - half)
    lengths = np.linalg.norm(gradients, axis=0)
    return np.asarray(gradients / (lengths + np.median(lengths) + 1e-30))


def _moved(places: Tensor, matrix: np.ndarray | Tensor) -> Tensor:
    affine = torch.as_tensor(matrix).to(places)
    return places @ affine[:3, :3].T + affine[:3, 3]


def _at(volume: PlacedVolume, places: Tensor, padding: str = "zeros") -> Tensor:
    return volume.sample(places[None, None], padding=padding).flatten()


def _bounds(values: Tensor) -> Tensor:
    return values.quantile(values.new_tensor([0.01, 0.99]))


def _in_bins(values: Tensor, bounds: Tensor) -> Tensor:
    return ((values - bounds[0]) / (bounds[1] - bounds[0]).clamp_min(1e-6)).clamp(0, 1)[None, None]


def _without_bias(volume: PlacedVolume, mm: float) -> PlacedVolume:
    """Divided by the mean of the tissue nearby: in an infant's T1 the bias field is stronger than the contrast."""
    is_tissue = volume.values > 0.5 * volume.values.mean()
    sums, shares = volume.with_values(torch.cat([volume.values * is_tissue, is_tissue])).at_most(mm).values
    overall = sums.sum() / shares.sum().clamp_min(1e-6)
    level = resample(((sums + 0.02 * overall) / (shares + 0.02))[None], volume.values.shape[1:])
    return volume.with_values(volume.values / level.clamp_min(1e-12))

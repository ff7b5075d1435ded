"""Augmented batches of crops, for the networks that label a whole box at once."""

from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn import functional as F

from ..data.errors import Refusal
from ..transforms.augmentation import ScannerEffects, without_a_contrast
from .bank import VolumeBank
from .batches import IGNORED, Batch, Cases
from .stratified import StratifiedSampler

POSE_CHANCE, MAX_DEGREES, MAX_LOG_ZOOM = 0.3, 15, 0.15
ALONE_CHANCE = 0.2
MAX_OVERHANG = 4  # voxels; a crop that reaches further past the volume spends its step on empty space


class Extent(NamedTuple):
    """In voxels along each axis."""

    sides: np.ndarray  # of what is labelled
    halo: np.ndarray  # of what the image shows beyond that


class CropSampler(StratifiedSampler):
    """With `augment`, crops are moved into the volume, rotated, scaled, and changed as by other scanners.

    `mirror` lets it mirror them along the first axis too. With `single_contrasts`, some show one contrast alone.
    If one of `random_transforms` crops, they get whole volumes instead, and their samples are the batch.
    """

    def __init__(
        self,
        dataset: Cases,
        batch_size: int,
        crop_size: int,
        augment: bool = True,
        mirror: bool = False,
        single_contrasts: bool = False,
        effect_chance: float = 0.3,
        **arguments: Any,
    ) -> None:
        super().__init__(dataset, batch_size, crop_size, **arguments)
        self.augment, self.mirror, self.single_contrasts = augment, mirror, single_contrasts
        self.cube = Extent(np.full(3, crop_size), np.full(3, self.context))
        self.effects = ScannerEffects(self.spacing_mm, effect_chance)
        if self.views and self.random_transforms.crops:
            raise Refusal("train#random_transforms cannot crop here: each sample needs the context of its views")

    def batch(self, step: int) -> Batch:
        if not (self.augment or self.single_contrasts or self.random_transforms):
            return super().batch(step)
        rng = self.generator(step)
        drawn = self.draw(rng, self.batch_size)
        if self.random_transforms.crops:
            cases = [self.cases[case] for case in drawn[:, 0]]
            volumes = self.transformed([case["image"] for case in cases], list(map(self.targets_of, cases)), rng)
            images, targets = (volume.to(self.device) for volume in volumes)
        else:
            images, targets = self.augmented(drawn, self.cube, rng)
        return self.as_batch(images, targets, rng)

    def as_batch(self, images: Tensor, targets: Tensor, rng: np.random.Generator) -> Batch:
        return {"image": without_a_contrast(images, rng, ALONE_CHANCE * self.single_contrasts), "label": targets}

    def crops(
        self, cases: np.ndarray, corners: np.ndarray, poses: np.ndarray | None = None, extent: Extent | None = None
    ) -> tuple[Tensor, Tensor]:
        """Images and targets. A pose is a matrix that rotates and scales the places read about the crop's middle."""
        (images, targets), (sides, halo) = self.banks, extent or self.cube
        image = self._read(images, cases, corners - halo, sides + 2 * halo, poses)
        halo = halo * bool(self.random_transforms)  # those move image and label alike
        target = self._read(targets, cases, corners - halo, sides + 2 * halo, poses)
        return image, target.long() if poses is None else target.max(1, keepdim=True).indices + IGNORED

    def augmented(self, drawn: np.ndarray, extent: Extent, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        """Images and targets around the `drawn` voxels."""
        cases = drawn[:, 0]
        corners = self._moved_inside(cases, drawn[:, 1:] - extent.sides // 2, extent.sides, rng)
        images, targets = self.crops(cases, corners, extent=extent)
        if self.augment:
            if rows := np.flatnonzero(rng.random(len(cases)) < POSE_CHANCE).tolist():
                poses = self._poses(len(rows), rng)
                images[rows], targets[rows] = self.crops(cases[rows], corners[rows], poses, extent)
            if self.mirror and (rows := np.flatnonzero(rng.random(len(cases)) < 0.5).tolist()):
                images[rows], targets[rows] = images[rows].flip(2), targets[rows].flip(2)
            bank = self.banks[0]
            images = self.effects(images, bank.rows[bank.starts[cases]].to(self.device), rng)
        return self.transformed(images, targets, rng) if self.random_transforms else (images, targets)

    def _moved_inside(
        self, cases: np.ndarray, corners: np.ndarray, sides: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        spare = np.array([self.pools[case].shape for case in cases]) - sides
        before, after = rng.integers(0, MAX_OVERHANG + 1, (2, *corners.shape))
        return corners.clip(np.minimum(spare, 0) - before, np.maximum(spare, 0) + after)

    def _poses(self, count: int, rng: np.random.Generator) -> np.ndarray:
        rotations = Rotation.from_rotvec(rng.uniform(-MAX_DEGREES, MAX_DEGREES, (count, 3)), degrees=True)
        zooms = np.exp(rng.uniform(-MAX_LOG_ZOOM, MAX_LOG_ZOOM, (count, 1, 1)))
        mm = np.array(self.spacing_mm)  # a rotation is rigid in space, not in voxels
        return np.asarray(rotations.as_matrix() * zooms * mm / mm[:, None])

    def _read(
        self, bank: VolumeBank, cases: np.ndarray, corners: np.ndarray, sides: np.ndarray, poses: np.ndarray | None
    ) -> Tensor:
        """Posed targets come as a share for each, that of `IGNORED` first."""
        reach = np.zeros(3) if poses is None else ((np.abs(poses) @ sides).max(0) - sides) / 2 + 1
        margins = np.ceil(reach).astype(int)
        read = sides + 2 * margins
        as_tensor = bank.starts.new_tensor
        source = bank.boxes(as_tensor(cases), as_tensor(corners - margins), read.tolist()).to(self.device)
        if poses is None:
            return source
        if not source.is_floating_point():
            possible = torch.arange(IGNORED, self.class_count - self.first_class, device=self.device)
            source = (source == possible.view(-1, 1, 1, 1)).float()
        steps = source.new_tensor((poses * 2 / read[:, None])[:, ::-1].copy())  # `grid_sample` counts axes backwards
        x, y, z = (
            (torch.arange(side, device=self.device)[:, None] - (side - 1) / 2) * steps[:, None, :, axis]
            for axis, side in enumerate(sides.tolist())
        )
        places = x[:, :, None, None] + y[:, None, :, None] + z[:, None, None]
        return F.grid_sample(source, places, align_corners=False)

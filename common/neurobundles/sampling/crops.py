"""Augmented batches of crops, for the networks that label a whole box at once."""

from typing import Any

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
        **arguments: Any,
    ) -> None:
        super().__init__(dataset, batch_size, crop_size, **arguments)
        self.augment, self.mirror, self.single_contrasts = augment, mirror, single_contrasts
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
            images, targets = self._own_crops(drawn, rng)
        return {"image": without_a_contrast(images, rng, ALONE_CHANCE * self.single_contrasts), "label": targets}

    def crops(self, cases: np.ndarray, corners: np.ndarray, poses: np.ndarray | None = None) -> tuple[Tensor, Tensor]:
        """Images and targets. A pose is a matrix that rotates and scales the places read about the crop's middle."""
        images, targets = self.banks
        image = self._read(images, cases, corners - self.context, self.crop_size + 2 * self.context, poses)
        context = self.context if self.random_transforms else 0  # those move image and label alike
        target = self._read(targets, cases, corners - context, self.crop_size + 2 * context, poses)
        return image, target.long() if poses is None else target.max(1, keepdim=True).indices + IGNORED

    def _own_crops(self, drawn: np.ndarray, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        cases = drawn[:, 0]
        corners = self._moved_inside(cases, drawn[:, 1:] - self.crop_size // 2, rng)
        images, targets = self.crops(cases, corners)
        if self.augment:
            self._repose(images, targets, cases, corners, rng)
            bank = self.banks[0]
            images = ScannerEffects(self.spacing_mm)(images, bank.rows[bank.starts[cases]].to(self.device), rng)
        return self.transformed(images, targets, rng) if self.random_transforms else (images, targets)

    def _moved_inside(self, cases: np.ndarray, corners: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        spare = np.array([self.pools[case].shape for case in cases]) - self.crop_size
        before, after = rng.integers(0, MAX_OVERHANG + 1, (2, *corners.shape))
        return corners.clip(np.minimum(spare, 0) - before, np.maximum(spare, 0) + after)

    def _repose(
        self, images: Tensor, targets: Tensor, cases: np.ndarray, corners: np.ndarray, rng: np.random.Generator
    ) -> None:
        if rows := np.flatnonzero(rng.random(len(cases)) < POSE_CHANCE).tolist():
            rotations = Rotation.from_rotvec(rng.uniform(-MAX_DEGREES, MAX_DEGREES, (len(rows), 3)), degrees=True)
            zooms = np.exp(rng.uniform(-MAX_LOG_ZOOM, MAX_LOG_ZOOM, (len(rows), 1, 1)))
            mm = np.array(self.spacing_mm)  # a rotation is rigid in space, not in voxels
            poses = rotations.as_matrix() * zooms * mm / mm[:, None]
            images[rows], targets[rows] = self.crops(cases[rows], corners[rows], poses)
        if self.mirror and (rows := np.flatnonzero(rng.random(len(cases)) < 0.5).tolist()):
            images[rows], targets[rows] = images[rows].flip(2), targets[rows].flip(2)

    def _read(
        self, bank: VolumeBank, cases: np.ndarray, corners: np.ndarray, side: int, poses: np.ndarray | None
    ) -> Tensor:
        """Posed targets come as a share for each, that of `IGNORED` first."""
        reach = np.zeros(3) if poses is None else (np.abs(poses).sum(2).max(0) - 1) * side / 2 + 1
        margins = np.ceil(reach).astype(int)
        sides = side + 2 * margins
        as_tensor = bank.starts.new_tensor
        source = bank.boxes(as_tensor(cases), as_tensor(corners - margins), sides.tolist()).to(self.device)
        if poses is None:
            return source
        if not source.is_floating_point():
            possible = torch.arange(IGNORED, self.class_count - self.first_class, device=self.device)
            source = (source == possible.view(-1, 1, 1, 1)).float()
        steps = source.new_tensor((poses * 2 / sides[:, None])[:, ::-1].copy())  # `grid_sample` counts axes backwards
        offsets = torch.arange(side, device=self.device)[:, None] - (side - 1) / 2
        x, y, z = (offsets * steps[:, None, :, axis] for axis in range(3))
        places = x[:, :, None, None] + y[:, None, :, None] + z[:, None, None]
        return F.grid_sample(source, places, align_corners=False)

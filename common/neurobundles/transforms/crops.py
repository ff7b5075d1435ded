"""Augmented batches of crops, for the networks that label a whole box at once."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn import functional as F

from ..data.labels import sided_pairs
from ..model.building import description_of
from .gathering import VolumeBank
from .samplers import IGNORED, Batch, Sampler
from .scanners import Scanners, without_a_contrast

POSE_CHANCE, MAX_DEGREES, MAX_LOG_ZOOM = 0.3, 15, 0.15
ALONE_CHANCE = 0.2
MAX_OVERHANG = 4  # voxels; a crop that reaches further past the volume spends its step on empty space
LEAST_SHARE_OF_A_SIDE = 0.3


class CropSampler(Sampler):
    """With `augment`, crops are moved into the volume, turned, scaled, mirrored, and changed as by other scanners.

    An unpadded network's crop comes with the context of its `field`.
    """

    def __init__(self, augment: bool = True, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.augment, self.context = augment, getattr(self.network, "field", 1) // 2

    def batch(self, step: int) -> Batch:
        description = description_of(self.network)
        if not (self.augment or description.takes_single_contrasts):
            return super().batch(step)
        rng = self.generator(step)
        drawn = self.draw(rng, self.batch_size)
        cases = drawn[:, 0]
        corners = self._moved_inside(cases, drawn[:, 1:] - self.tile // 2, rng)
        if self.augment:
            images, classes = self._in_random_poses(cases, corners, rng)
            bank = self.banks[0]
            images = Scanners(description.spacing_mm)(images, bank.rows[bank.starts[cases]].to(self.device), rng)
        else:
            images, classes = self.crops(cases, corners)
        return without_a_contrast(images, rng, ALONE_CHANCE * description.takes_single_contrasts), classes

    def crops(self, cases: np.ndarray, corners: np.ndarray, poses: np.ndarray | None = None) -> tuple[Tensor, Tensor]:
        """Images and classes. A pose is a matrix that turns and scales the places read about the crop's middle."""
        images, targets = self.banks
        image = self._read(images, cases, corners - self.context, self.tile + 2 * self.context, poses)
        classes = self._read(targets, cases, corners, self.tile, poses)
        return image, classes[:, 0].long() if poses is None else classes.max(1).indices + IGNORED

    @cached_property
    def may_mirror(self) -> bool:
        """Not if a class belongs to one side, by its name or by where it lies."""
        names = list(description_of(self.network).classes)
        left, whole = torch.zeros(2, len(names) + 1)
        for case in self.cases:
            label = case["label"][0]
            left += label[: len(label) // 2].flatten().bincount(minlength=len(left))
            whole += label.flatten().bincount(minlength=len(whole))
        is_lopsided = torch.minimum(left, whole - left) < LEAST_SHARE_OF_A_SIDE * whole
        return not (sided_pairs(names) or is_lopsided[1:].any())

    def _moved_inside(self, cases: np.ndarray, corners: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        spare = np.array([self.pools[case][0] for case in cases]) - self.tile
        before, after = rng.integers(0, MAX_OVERHANG + 1, (2, *corners.shape))
        return corners.clip(np.minimum(spare, 0) - before, np.maximum(spare, 0) + after)

    def _in_random_poses(
        self, cases: np.ndarray, corners: np.ndarray, rng: np.random.Generator
    ) -> tuple[Tensor, Tensor]:
        images, classes = self.crops(cases, corners)
        if len(rows := np.flatnonzero(rng.random(len(cases)) < POSE_CHANCE)):
            turns = Rotation.from_rotvec(rng.uniform(-MAX_DEGREES, MAX_DEGREES, (len(rows), 3)), degrees=True)
            zooms = np.exp(rng.uniform(-MAX_LOG_ZOOM, MAX_LOG_ZOOM, (len(rows), 1, 1)))
            mm = np.array(description_of(self.network).spacing_mm)  # a turn is rigid in space, not in voxels
            poses = turns.as_matrix() * zooms * mm / mm[:, None]
            images[rows], classes[rows] = self.crops(cases[rows], corners[rows], poses)
        if self.may_mirror and len(rows := np.flatnonzero(rng.random(len(cases)) < 0.5)):
            images[rows], classes[rows] = images[rows].flip(2), classes[rows].flip(1)
        return images, classes

    def _read(
        self, bank: VolumeBank, cases: np.ndarray, corners: np.ndarray, side: int, poses: np.ndarray | None
    ) -> Tensor:
        """Posed classes come as a share for each, that of `IGNORED` first."""
        reach = np.zeros(3) if poses is None else (np.abs(poses).sum(2).max(0) - 1) * side / 2 + 1
        margins = np.ceil(reach).astype(int)
        sides = side + 2 * margins
        as_tensor = bank.starts.new_tensor
        source = bank.boxes(as_tensor(cases), as_tensor(corners - margins), sides.tolist()).to(self.device)
        if poses is None:
            return source
        if not source.is_floating_point():
            count = description_of(self.network).network_arguments["out_channels"]
            source = (source == torch.arange(IGNORED, count, device=self.device).view(-1, 1, 1, 1)).float()
        steps = source.new_tensor((poses * 2 / sides[:, None])[:, ::-1].copy())  # `grid_sample` counts axes backwards
        offsets = torch.arange(side, device=self.device)[:, None] - (side - 1) / 2
        x, y, z = (offsets * steps[:, None, :, axis] for axis in range(3))
        places = x[:, :, None, None] + y[:, None, :, None] + z[:, None, None]
        return F.grid_sample(source, places, align_corners=False)

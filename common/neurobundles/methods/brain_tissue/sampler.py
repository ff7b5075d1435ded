"""Batches of crops from synthetic scans and from labelled ones."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...data.finding import find_cases
from ...data.labels import IGNORED_CLASS
from ...progress import with_progress
from ...sampling.batches import IGNORED, Batch, Cases, SeededBatches
from ...transforms.augmentation import random_pose
from ...transforms.volumes import PlacedVolume, Pose
from .anatomy import draw_anatomy
from .contrast import Contrast
from .inputs import LEAST_INTENSITY, middle_of_mask, network_input
from .label_maps import BrainMap, brain_map_of
from .synthesis import rescanned, synthetic_scans, with_gaps

EFFECT_CHANCE = 0.4  # for real scans, which have a scanner's effects already
Crop = tuple[Tensor, Tensor, np.ndarray]  # the contrasts, the classes, and the corner as `network_input` takes it


class LabelledBrain:
    """A preprocessed case. Lengths are in its voxels."""

    def __init__(self, case: Mapping[str, Any], device: torch.device) -> None:
        image, label = case["image"].as_tensor(), case["label"].as_tensor()
        self.image = PlacedVolume(image.to(device), np.ones(3), np.full(3, -0.5))
        self.label = self.image.with_values(label.to(device))
        self.middle, self.classes = middle_of_mask(image.any(0)), label.unique().to(device)
        self.places = 3 * np.argwhere(label[0, ::3, ::3, ::3].numpy() % IGNORED_CLASS)


class TissueSampler(SeededBatches):
    """A `synthetic_share` of the crops is painted from the maps of `label_maps_dir`, and the rest is from `dataset`.

    `voxel_mm` is the voxel's size in an adult's brain. `mirror` lets it mirror labelled scans too.
    """

    def __init__(
        self,
        dataset: Cases,
        batch_size: int,
        crop_size: int,
        voxel_mm: float,
        label_maps_dir: Path | None = None,
        synthetic_share: float = 1.0,
        mirror: bool = True,
        device: str = "cpu",
        seed: int = 0,
    ) -> None:
        super().__init__(dataset, device, seed)
        self.batch_size, self.crop_size, self.voxel_mm, self.mirror = batch_size, crop_size, voxel_mm, mirror
        self.label_maps_dir, self.synthetic_share = label_maps_dir, synthetic_share if label_maps_dir else 0.0

    @cached_property
    def maps(self) -> list[BrainMap]:
        cases = find_cases(self.label_maps_dir) if self.label_maps_dir else []
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            maps = pool.map(lambda case: brain_map_of(case.path, self.device), cases)
            return list(with_progress(maps, "reading", len(cases)))

    @cached_property
    def brains(self) -> list[LabelledBrain]:
        return [LabelledBrain(self.dataset[index], self.device) for index in range(len(self.dataset))]

    def batch(self, step: int) -> Batch:
        rng = self.generator(step)
        crops = [self.crop(rng) for _ in range(self.batch_size)]
        inputs = torch.stack([network_input(images, corner, self.voxel_mm) for images, _, corner in crops])
        targets = torch.stack([classes.masked_fill(~images.any(0), IGNORED) for images, classes, _ in crops])
        return {"image": inputs.contiguous(memory_format=torch.channels_last_3d), "label": targets[:, None]}

    def crop(self, rng: np.random.Generator, effects: float = 1.0) -> Crop:
        """`effects` scales the chance of each scanner effect."""
        maps, brains = self.maps, self.brains
        if rng.random() < self.synthetic_share:
            return self._synthetic(maps[rng.integers(len(maps))], rng, effects)
        return self._real(brains[rng.integers(len(brains))], rng, effects)

    def _synthetic(self, brain: BrainMap, rng: np.random.Generator, effects: float) -> Crop:
        contrast = Contrast.draw(rng)
        anatomy = draw_anatomy(brain, self.crop_size, self.voxel_mm, contrast.youth, rng)
        return synthetic_scans(anatomy, contrast, self.voxel_mm, rng, effects), anatomy.classes, anatomy.corner

    def _real(self, brain: LabelledBrain, rng: np.random.Generator, effects: float) -> Crop:
        place = brain.places[rng.integers(len(brain.places))]
        pose = random_pose(Pose(place, np.eye(3)), rng, degrees=rng.uniform(0, 12), shift_mm=1, zoom=0.05)
        if np.linalg.det(pose.axes) < 0 and not self.mirror:
            pose = Pose(pose.centre, pose.axes * (-1, 1, 1))
        points = pose.points((self.crop_size,) * 3, 1, self.device)
        box = brain.image.box_around(points)
        image, label = brain.image.part(box), brain.label.part(box)
        sums, shares = image.with_values(torch.cat([image.values, image.values > 0])).sample(points).chunk(2)
        is_present = shares > 0.5
        images = rescanned(torch.where(is_present, sums / shares, 1), self.voxel_mm, rng, effects * EFFECT_CHANCE)
        votes = label.with_values(label.values == brain.classes.view(-1, 1, 1, 1)).sample(points)
        classes = brain.classes[votes.max(0).indices].long()
        corner = np.linalg.solve(pose.axes, pose.centre - brain.middle) - (self.crop_size - 1) / 2
        images = images.clamp_min_(LEAST_INTENSITY).mul_(with_gaps(is_present, rng))
        return images, classes.masked_fill_(classes == IGNORED_CLASS, IGNORED), corner

"""Augmented batches for the two-stage network, from labelled heads, Decathlon crops and synthetic scans."""

from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ...data.case import Case
from ...data.finding import find_cases, labelled
from ...data.labels import read_label
from ...data.names import UNNAMED
from ...data.scan import read_scan
from ...progress import with_progress
from ...sampling.bank import Patches
from ...sampling.batches import Batch, Cases, SeededBatches
from ...transforms.augmentation import random_pose
from ...transforms.volumes import PlacedVolume, Pose
from .augmentation import blurred, rescanned, shrunk, thick_voxels, warped
from .heads import Head, Side, head_from_label_map, sides_of
from .network import BRAIN, CROP_MM, CROP_SHAPE, DECATHLON_PROTOCOL, HEAD_MM, HEAD_SHAPE, INTRACRANIAL, PROTOCOLS
from .pose import SOURCE_MM, scaled_crop, scaled_head
from .synthesis import synthetic_scan

HELD_OUT = 0.15  # the last cases of each further set; neighbouring numbers may be one person's two sides


class HeadSampler(SeededBatches):
    """A batch has `batch_size` crops and, where the data can teach the coarse stage, some whole heads.

    Half of the crops come from `dataset` when the two further sets are given. Unknown targets are NaN.
    With `is_validation`, it takes the further sets' held-out cases and leaves intensities as they are.
    """

    def __init__(
        self,
        dataset: Cases,
        device: str,
        seed: int,
        batch_size: int,
        decathlon_dir: Path | None = None,
        label_maps_dir: Path | None = None,
        is_validation: bool = False,
    ) -> None:
        super().__init__(dataset, device, seed)
        self.batch_size, self.is_validation = batch_size, is_validation
        self.decathlon_dir, self.label_maps_dir = decathlon_dir, label_maps_dir

    @cached_property
    def sets(self) -> list[list[Head]]:
        sets = [[self.dataset[index]["head"] for index in range(len(self.dataset))]]
        if self.decathlon_dir:
            sets += [
                self._share(labelled(find_cases(self.decathlon_dir), self.decathlon_dir), _decathlon_head),
                sets[0],
            ]
        if self.label_maps_dir:
            sets += [self._share(find_cases(self.label_maps_dir), lambda case: head_from_label_map(case.path))]
        return sets

    def _share(self, cases: Sequence[Case], load: Callable[[Case], Head]) -> list[Head]:
        first_held_out = len(cases) - max(1, round(HELD_OUT * len(cases)))
        share = cases[first_held_out:] if self.is_validation else cases[:first_held_out]
        return [load(case) for case in with_progress(share, "reading")]

    def batch(self, step: int) -> Batch:
        rng = self.generator(step)

        def drawn(sets: Sequence[Sequence[Head]], count: int) -> list[Head]:
            in_turn = [sets[(step * count + index) % len(sets)] for index in range(count)]
            return [heads[int(rng.integers(len(heads)))] for heads in in_turn]

        stages = [[self._crop(head, rng) for head in drawn(self.sets, self.batch_size)]]
        if not self.is_validation and (whole := [heads for heads in self.sets if heads[0].targets]):
            stages.append([_whole_head(head, rng) for head in drawn(whole, max(1, self.batch_size // len(self.sets)))])
        inputs, targets = (
            [torch.stack([pair[part] for pair in stage]).to(self.device) for stage in stages] for part in (0, 1)
        )
        return {"image": Patches(inputs, None), "label": targets}

    def _crop(self, head: Head, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        side: Side = head.sides[rng.integers(len(head.sides))]
        points = warped(
            random_pose(side.pose, rng, degrees=6, shift_mm=1.5, zoom=0.06).points(CROP_SHAPE, CROP_MM), rng, 1.5
        )
        source = side.image.with_values(synthetic_scan(side.image.values, rng)) if head.is_label_map else side.image
        image, inside = source.sample(points), side.inside.sample(points)
        image = 0.65 * image * inside.sum() / (image * inside).sum().clamp_min(1e-9)  # about 1 in white matter
        if not self.is_validation:
            if rng.random() < 0.12:
                image, inside = shrunk(image, inside, rng)
            image = rescanned(
                _other_resolution(image, source.spacing.max(), rng), rng, bias=0.1, noise=0.35 * float(image.std())
            )
        scanned = _within(points, source.middle, source.extent / 2)
        if head.protocol != DECATHLON_PROTOCOL and not self.is_validation and rng.random() < 0.2:
            # Decathlon's crops are tight. Were they the only ones, that alone would tell the protocol.
            scanned &= _within(points, side.pose.centre, rng.uniform((16, 23, 16), (21, 28, 21)))
        targets = torch.full((len(PROTOCOLS), *CROP_SHAPE), torch.nan)
        targets[head.protocol] = inside[0].where(scanned, torch.nan)
        return scaled_crop(image * scanned), targets


def _within(points: Tensor, centre: np.ndarray, half_sides: np.ndarray) -> Tensor:
    return ((points - points.new_tensor(centre)).abs() < points.new_tensor(half_sides)).all(-1)


def _other_resolution(image: Tensor, source_mm: float, rng: np.random.Generator) -> Tensor:
    """Fine scans are made coarse and coarse ones sharp, so that resolution does not tell the protocol either."""
    if source_mm > 1.5:
        return image + rng.uniform(0, 3) * (image - blurred(image)) if rng.random() < 0.6 else image
    if rng.random() < 0.6:
        return image + rng.uniform(-0.5, 1) * (image - blurred(image))
    return thick_voxels(image, [2, 2, 2] if rng.random() < 0.5 else rng.uniform(1, 2.2, 3).tolist())


def _whole_head(head: Head, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    assert head.image and head.targets and head.centre is not None
    source, is_t1 = head.image, rng.random() < 0.8
    if head.is_label_map:
        source = source.with_values(synthetic_scan(source.values, rng, is_t1)).at_most(SOURCE_MM)
    pose = random_pose(
        Pose(head.centre, np.eye(3)), rng, degrees=rng.uniform(5, 22), shift_mm=rng.uniform(2, 14), zoom=0.06
    )
    points = warped(pose.points(HEAD_SHAPE, HEAD_MM), rng, 4.0)
    image, targets = source.sample(points), head.targets.sample(points)
    brain = targets[BRAIN : BRAIN + 1]
    image = 0.8 * image * brain.sum() / (image * brain).sum().clamp_min(1e-9)
    if not (is_t1 or head.is_label_map):  # other contrasts must be found, so that they can be refused
        image = torch.lerp(image, (1.7 - image).clamp_min(0), brain)
    image = rescanned(image, rng, bias=0.3, noise=0.06)
    targets[INTRACRANIAL].masked_fill_(targets[-1] > 0.1, torch.nan)
    if rng.random() < 0.3:  # without skull, tightly or loosely
        image = image * (blurred(brain) * rng.uniform(1, 4) * int(rng.integers(2))).maximum(brain).clamp(0, 1)
        targets[INTRACRANIAL] = torch.nan
    elif rng.random() < 0.3:  # defaced, or with a short field of view
        direction = rng.normal((0, 0.5, -1), 0.5)
        beyond = (points - points.new_tensor(head.centre)) @ points.new_tensor(direction / np.linalg.norm(direction))
        image = image * ((beyond < rng.uniform(45, 90)) | (blurred(brain) > 0.02))
    return scaled_head(image, brain if rng.random() < 0.5 else None), targets[:-1]


def _decathlon_head(case: Case) -> Head:
    scan = read_scan(case, [UNNAMED])
    image = PlacedVolume(
        torch.from_numpy(scan.channels[0].astype(np.float32))[None], scan.reference.grid.spacing_mm, np.zeros(3)
    )
    return Head(DECATHLON_PROTOCOL, sides_of(image, [read_label(case, scan.reference) > 0]))

"""Augmented batches for the two-stage network, from labelled heads, Decathlon crops and synthetic scans."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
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
from ...transforms.artefacts import Site, damaged, with_noisy_air
from ...transforms.augmentation import blurred, random_pose
from ...transforms.volumes import PlacedVolume, Pose
from .augmentation import SLIGHTLY, rescanned, warped
from .crops import random_crop
from .heads import Head, head_from_label_map, sides_of
from .network import BRAIN, CROP_SHAPE, DECATHLON_PROTOCOL, HEAD_MM, HEAD_SHAPE, INTRACRANIAL, PROTOCOLS
from .pose import SOURCE_MM, scaled_crop, scaled_head
from .synthesis import synthetic_scan

HELD_OUT = 0.15  # the last cases of each further set; neighbouring numbers may be one person's two sides
HARM_CHANCE, NOISY_AIR_CHANCE = 0.3, 0.1
SEEN_THROUGH = {"saturation": 0.7, "motion": 0.55, "blur": 0.45, "noise": 0.5, "overlay": 0.3}  # up to this strength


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
        if not self.is_validation and self.sets[0][0].targets:
            whole = [heads for heads in self.sets if heads[0].targets]
            stages.append([_whole_head(head, rng) for head in drawn(whole, max(1, self.batch_size // len(self.sets)))])
        inputs, targets = (
            [torch.stack([pair[part] for pair in stage]).to(self.device) for stage in stages] for part in (0, 1)
        )
        return {"image": Patches(inputs, None), "label": targets}

    def _crop(self, head: Head, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        is_harmed = not self.is_validation and rng.random() < HARM_CHANCE
        crop = random_crop(head, rng, partial(_mild_harm, rng=rng) if is_harmed else None, self.is_validation)
        targets = torch.full((len(PROTOCOLS), *CROP_SHAPE), torch.nan)
        targets[head.protocol] = crop.inside[0].where(crop.scanned, torch.nan)
        return scaled_crop(crop.image), targets


def _mild_harm(image: Tensor, site: Site, rng: np.random.Generator) -> Tensor:
    if rng.random() < NOISY_AIR_CHANCE:
        return with_noisy_air(image, rng)
    cause = str(rng.choice(list(SEEN_THROUGH)))
    return damaged(image, cause, site, rng.uniform(0.1, SEEN_THROUGH[cause]), rng)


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
        image = image * (blurred(brain, SLIGHTLY) * rng.uniform(1, 4) * int(rng.integers(2))).maximum(brain).clamp(0, 1)
        targets[INTRACRANIAL] = torch.nan
    elif rng.random() < 0.3:  # defaced, or with a short field of view
        direction = rng.normal((0, 0.5, -1), 0.5)
        beyond = (points - points.new_tensor(head.centre)) @ points.new_tensor(direction / np.linalg.norm(direction))
        image = image * ((beyond < rng.uniform(45, 90)) | (blurred(brain, SLIGHTLY) > 0.02))
    return scaled_head(image, brain if rng.random() < 0.5 else None), targets[:-1]


def _decathlon_head(case: Case) -> Head:
    scan = read_scan(case, [UNNAMED])
    image = PlacedVolume(
        torch.from_numpy(scan.channels[0].astype(np.float32))[None], scan.reference.grid.spacing_mm, np.zeros(3)
    )
    return Head(DECATHLON_PROTOCOL, sides_of(image, [read_label(case, scan.reference) > 0]))

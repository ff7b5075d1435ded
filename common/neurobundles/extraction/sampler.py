"""Batches of whole heads of any age and contrast, with and without skull, sound and damaged."""

import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from ..data.case import Case
from ..data.finding import find_cases
from ..progress import with_progress
from ..sampling.batches import Batch, SeededBatches
from ..transforms.artefacts import CPU, Site, damaged, with_noisy_air
from ..transforms.augmentation import ScannerEffects, blurred, random_pose, smooth_noise
from ..transforms.volumes import Pose
from .heads import Head, draw_tissues, head_from_label_map, head_from_scan, painted, with_tissues
from .network import BRAIN, SHAPE, VAULT, VOXEL_MM, relative_to_brain, size_of

BRIGHT_FLUID_CHANCE, FIRST_LOOK_CHANCE, THIN_SKULL_CHANCE = 0.35, 0.25, 0.5
STRIPPED_CHANCE, WITHOUT_FLUID_CHANCE, CEREBRUM_ALONE_CHANCE = 0.35, 0.25, 0.25
CUT_CHANCE, NO_HEAD_CHANCE = 0.35, 0.02
MISORIENTED_CHANCE, SURFACE_COIL_CHANCE, NOISY_AIR_CHANCE, ARTEFACT_CHANCE, HOLE_CHANCE = 0.15, 0.35, 0.2, 0.25, 0.15
HARMLESS_TO_THE_OUTLINE = ("motion", "overlay", "saturation", "slices", "noise", "blur")
DIMMEST_SEEN = 0.15  # of the signal; brain that has less is lost


class WholeHeadSampler(SeededBatches):
    """Real heads, from T1 `cases` with DLMUSE's labels, take turns with heads painted from `label_maps_dir`.

    Batches are made on the host. To keep up with a GPU, that takes about ten `workers`.
    """

    def __init__(
        self,
        cases: Sequence[Case],
        label_maps_dir: str | Path | None = None,
        batch_size: int = 2,
        workers: int = 0,
        seed: int = 0,
    ) -> None:
        super().__init__([{"case": case} for case in cases], seed=seed)
        self.cases, self.label_maps_dir, self.batch_size, self.workers = cases, label_maps_dir, batch_size, workers

    @cached_property
    def sets(self) -> list[list[Head]]:
        maps = [case.path for case in find_cases(Path(self.label_maps_dir))] if self.label_maps_dir else []
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            real = list(with_progress(pool.map(head_from_scan, self.cases), "reading", len(self.cases)))
            return [real, list(pool.map(head_from_label_map, maps))] if maps else [real]

    def __iter__(self) -> Iterator[Batch]:
        assert self.sets  # read once, and not by each worker
        steps: Any = range(self.step, sys.maxsize)
        batch_of: Any = self.batch  # without a batch size, it gets single steps
        for batch in DataLoader(steps, batch_size=None, num_workers=self.workers, collate_fn=batch_of):
            self.step += 1
            yield batch

    def batch(self, step: int) -> Batch:
        rng = self.generator(step)
        in_turn = [self.sets[(step * self.batch_size + index) % len(self.sets)] for index in range(self.batch_size)]
        pairs = [random_head(heads[rng.integers(len(heads))], rng) for heads in in_turn]
        images, targets = (torch.stack(part) for part in zip(*pairs, strict=True))
        return {"image": images, "label": targets}


def random_head(head: Head, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    """The network's input and its targets."""
    is_first_look, has_bright_fluid = rng.random() < FIRST_LOOK_CHANCE, rng.random() < BRIGHT_FLUID_CHANCE
    # The first look sees a head at its own size, and anywhere.
    size = np.exp(rng.uniform(np.log(0.4), np.log(1.15))) if is_first_look else 1.0
    shift_mm, is_misoriented = 22 / size if is_first_look else 3, rng.random() < MISORIENTED_CHANCE
    upright = Pose(head.centre, _wrong_axes(rng) if is_misoriented else np.eye(3))
    pose = random_pose(upright, rng, rng.uniform(4, 18), shift_mm, zoom=0.07)
    points = pose.points(SHAPE, VOXEL_MM * size_of(head.vault_mm3) / size)
    points += rng.uniform(0, 3) * smooth_noise(3, SHAPE, 18 * size, rng, CPU).permute(1, 2, 3, 0)
    hull = head.hull.sample(points, padding="border")
    if rng.random() < THIN_SKULL_CHANCE:
        points = _with_thinner_skull(points, hull[0], head.centre, rng)
    masks = head.masks.sample(points)
    image = _in_any_contrast(head, points, masks[VAULT, None], has_bright_fluid, rng)
    if rng.random() < NO_HEAD_CHANCE:
        image = smooth_noise(1, SHAPE, rng.uniform(0.7, 4), rng, CPU).mul_(rng.uniform(0.03, 1)).add_(1).abs_()
        masks.zero_()
    brain = masks[BRAIN, None]
    image = _rescanned(relative_to_brain(image, brain if brain.any() else None), hull, rng)
    site = _site_in(brain, VOXEL_MM / size, rng)
    if rng.random() < ARTEFACT_CHANCE:
        image = damaged(image, str(rng.choice(HARMLESS_TO_THE_OUTLINE)), site, rng.uniform(0.1, 0.8), rng)
    if rng.random() < STRIPPED_CHANCE:
        image, masks = _stripped(image, hull, masks, rng)
    elif rng.random() < NOISY_AIR_CHANCE:
        image = with_noisy_air(image, rng).lerp(image, masks[VAULT] * int(rng.random() < 0.7))
    signal = _signal_left(points, head.centre, pose.axes, site, rng)
    is_seen = (signal / DIMMEST_SEEN - 1).clamp_(0, 1)
    lost, (brain, vault, hindbrain) = masks[BRAIN] * (1 - is_seen), (masks * is_seen).chunk(3)
    image = relative_to_brain(image * signal, None if is_first_look or brain.sum() < 100 else brain)
    return image, torch.cat([brain, vault, brain * has_bright_fluid, hindbrain, lost, brain * is_misoriented])


def _wrong_axes(rng: np.random.Generator) -> np.ndarray:
    """Left and right swapped is not among them, as no scan shows it."""
    order = rng.permutation(3) if rng.random() < 0.5 else np.arange(3)
    axes = np.eye(3)[order] * rng.choice((-1, 1), 3)
    return _wrong_axes(rng) if axes[1, 1] == axes[2, 2] == 1 else axes


def _in_any_contrast(
    head: Head, points: Tensor, vault: Tensor, has_bright_fluid: bool, rng: np.random.Generator
) -> Tensor:
    tissues = draw_tissues(has_bright_fluid, rng)
    if head.is_label_map:
        image = head.image.with_values(painted(head.image.values, tissues, rng)).sample(points)
        return image * smooth_noise(1, SHAPE, 2, rng, CPU).mul_(rng.uniform(0, 0.35)).mul_(1.1 - vault).exp_()
    image = head.image.sample(points).clamp_min_(0)
    return with_tissues(image, vault, tissues, rng) if has_bright_fluid or rng.random() < 0.4 else image


def _with_thinner_skull(points: Tensor, hull: Tensor, centre: np.ndarray, rng: np.random.Generator) -> Tensor:
    """All between the brain and the air is pressed together, as in an infant."""
    outwards = points - points.new_tensor(centre)
    reach = (hull * rng.uniform(0.3, 2)).clamp_(0, rng.uniform(6, 14))
    return points.addcmul(outwards, (reach / outwards.square().sum(-1).sqrt_().clamp_min_(1))[..., None])


def _rescanned(image: Tensor, hull: Tensor, rng: np.random.Generator) -> Tensor:
    effects = ScannerEffects([VOXEL_MM * 0.7] * 3, max_blur=0.9, max_thickness=2.2, max_bias=0.3, max_noise=0.06)
    if rng.random() < SURFACE_COIL_CHANCE:  # these see the scalp best; at 7 T the middle is brightest
        image = image * (blurred(hull.clamp(-50, 15), 4) / 50).add_(0.3).mul_(rng.uniform(-0.7, 1.6)).exp_()
    batch, mean = image[None] ** float(np.exp(rng.normal(0, 0.25))) - 1, image.new_ones(())
    for effect, chance in (
        (effects.biased, 0.85),
        (effects.coarser, 0.3),
        (effects.ghosted, 0.1),
        (effects.noisier, 0.5),
    ):
        if rng.random() < chance:
            batch = effect(batch, mean, rng)
    return batch[0].add_(1).abs_()


def _site_in(brain: Tensor, voxel_mm: float, rng: np.random.Generator) -> Site:
    voxels = np.argwhere(brain[0, ::2, ::2, ::2].numpy() > 0.5) * 2
    return Site(np.full(3, voxel_mm), rng.choice(voxels) if len(voxels) else np.zeros(3), reach_mm=50)


def _stripped(image: Tensor, hull: Tensor, masks: Tensor, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    """Tight stripping shaves the rim of the labelled brain. The target keeps it, so the volume is the raw head's."""
    brain, vault, hindbrain = masks.chunk(3)
    kept = ((rng.uniform(-2.5, 4) - hull) / VOXEL_MM + 0.5).clamp_(0, 1)
    if rng.random() < WITHOUT_FLUID_CHANCE:
        kept = kept.minimum(brain)
    masks = masks.minimum(kept.maximum(brain))
    if rng.random() < CEREBRUM_ALONE_CHANCE:  # as iSeg's scans are cut
        kept, masks = kept.minimum(vault - hindbrain), masks.minimum(vault - hindbrain)
        masks[-1] = 0
    return image * kept, masks


def _signal_left(points: Tensor, centre: np.ndarray, axes: np.ndarray, site: Site, rng: np.random.Generator) -> Tensor:
    """By defacing, the field of view and local faults."""
    left = torch.ones(1, *SHAPE)
    while rng.random() < CUT_CHANCE:
        is_face = rng.random() < 0.5  # of the scan, and so along one of its `axes`
        direction = axes[:, rng.integers(3)] * rng.choice((-1, 1)) if is_face else rng.normal((0, 0.3, -0.6), 0.7)
        beyond = (points - points.new_tensor(centre)) @ points.new_tensor(direction / np.linalg.norm(direction))
        left *= beyond < rng.triangular(5, 55, 90)
    if rng.random() < HOLE_CHANCE:
        left = damaged(left, str(rng.choice(("blank", "dropout"), p=(0.7, 0.3))), site, rng.uniform(0.2, 1), rng)
    return left

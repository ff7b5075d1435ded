"""One random crop around a hippocampus, as another person or another scanner might give it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ...transforms.artefacts import Site
from ...transforms.augmentation import random_pose
from ...transforms.volumes import PlacedVolume
from .augmentation import eroded, other_resolution, rescanned, squeezed, warped
from .heads import Head, Side
from .network import CROP_MM, CROP_SHAPE, DECATHLON_PROTOCOL
from .synthesis import synthetic_scan

GREY = 0.65  # where white matter is about 1
SQUEEZED_CHANCE, ERODED_CHANCE, TIGHT_CHANCE = 0.4, 0.35, 0.2
REACH_MM = 18  # of local damage
Harm = Callable[[Tensor, Site], Tensor]


@dataclass(frozen=True)
class Crop:
    image: Tensor  # 0 where there is no signal
    inside: Tensor
    scanned: Tensor
    points: Tensor  # where its voxels lie in the head


def random_crop(head: Head, rng: np.random.Generator, harm: Harm | None = None, is_plain: bool = False) -> Crop:
    """`harm` changes the scan's own voxels, and draws nothing from `rng`. A plain crop is only posed."""
    side: Side = head.sides[rng.integers(len(head.sides))]
    points = random_pose(side.pose, rng, degrees=6, shift_mm=1.5, zoom=0.06).points(CROP_SHAPE, CROP_MM)
    points = warped(points, rng, 1.5)
    if not is_plain and rng.random() < SQUEEZED_CHANCE:
        points = squeezed(points, side.pose, rng)
    box = side.image.box_around(points)
    source, marked = side.image.part(box), side.inside.part(box)
    values = synthetic_scan(source.values, rng) if head.is_label_map else source.values
    values = values * (marked.values.sum() / (values * marked.values).sum().clamp_min(1e-9))
    site = _site_in(marked, rng)
    image = GREY * source.with_values(harm(values, site) if harm else values).sample(points)
    inside, scanned = marked.sample(points), _within(points, side.image.middle, side.image.extent / 2)
    if not is_plain:
        is_filled, source_mm = image > 0, float(source.spacing.max())
        if rng.random() < ERODED_CHANCE:
            image, inside = eroded(image, inside, rng.uniform(0.1, 0.6) * GREY, source_mm, rng)
        image = rescanned(other_resolution(image, source_mm, rng), rng, bias=0.1, noise=0.075) * is_filled
        if head.protocol != DECATHLON_PROTOCOL and rng.random() < TIGHT_CHANCE:
            # Decathlon's crops are tight. Were they the only ones, that alone would tell the protocol.
            scanned &= _within(points, side.pose.centre, rng.uniform((16, 23, 16), (21, 28, 21)))
    return Crop(image * scanned, inside, scanned, points)


def _site_in(marked: PlacedVolume, rng: np.random.Generator) -> Site:
    voxels = np.argwhere(marked.values[0].numpy())
    voxel = rng.choice(voxels) if len(voxels) else np.zeros(3)
    return Site(marked.spacing, voxel + rng.normal(0, 3, 3) / marked.spacing, REACH_MM)


def _within(points: Tensor, centre: np.ndarray, half_sides: np.ndarray) -> Tensor:
    return torch.all((points - points.new_tensor(centre)).abs() < points.new_tensor(half_sides), -1)

"""A crop of a made-up brain: an adult's label map, bent and reshaped into one of any age."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ...transforms.augmentation import random_pose, smooth_noise
from ...transforms.volumes import Pose
from .inputs import voxel_scale
from .label_maps import STEPS_PER_MM, BrainMap
from .structures import (
    BRAIN_STEM,
    CEREBELLUM,
    CEREBRAL_WHITE,
    CORTEX,
    CORTICAL_RIBBON,
    CSF,
    STRUCTURES,
    VENTRICLES,
    WHITE_MATTER,
)

PRETERM_CHANCE, ENLARGED_CHANCE, STRIPPED_CHANCE, CUT_CHANCE = 0.12, 0.12, 0.55, 0.04
FAR = 20.0  # mm; a distance that no offset overcomes


@dataclass(frozen=True)
class Anatomy:
    """Each tensor is shaped (R, A, S). Distances are in an adult's millimetres, and negative inside."""

    structures: Tensor  # places in STRUCTURES
    white: Tensor  # counts only in the `cerebrum`
    pial: Tensor
    ventricles: Tensor
    vault: Tensor
    cerebrum: Tensor  # where the tissue is cortex or cerebral white matter
    depth: Tensor  # below the cortex, smoothed over its folds
    nuclei: Tensor
    mask: Tensor  # what brain extraction or skull stripping has left
    rim: Tensor  # the distance to the edge of that
    corner: np.ndarray  # of the crop, in voxels from the middle of the whole mask

    @property
    def classes(self) -> Tensor:
        tissues = self.structures.new_tensor([structure.tissue for structure in STRUCTURES])[self.structures]
        tissues = torch.where(self.cerebrum, torch.where(self.white < 0, WHITE_MATTER, CORTEX), tissues)
        tissues.masked_fill_(self.ventricles < 0, VENTRICLES)
        return torch.where(self.pial < 0, tissues, CSF * (self.vault < 0))


def draw_anatomy(brain: BrainMap, side: int, voxel_mm: float, youth: float, rng: np.random.Generator) -> Anatomy:
    """`youth` runs from 0 for an adult to 1 at birth."""
    device, shape = brain.distances.values.device, (side,) * 3
    is_stripped = rng.random() < STRIPPED_CHANCE
    mm = voxel_mm * voxel_scale(brain.hull_mm3 * (1.03 if is_stripped else 1.15))
    place = brain.places[rng.integers(len(brain.places))]
    pose = random_pose(Pose(place, np.eye(3)), rng, degrees=rng.uniform(4, 16), shift_mm=2, zoom=0.07)
    straight = pose.points(shape, mm, device)
    points = _bent(straight, brain, youth, rng)
    box = brain.distances.box_around(points)
    distances = brain.distances.part(box).sample(points, padding="border").div_(STEPS_PER_MM)
    white, smooth_white, pial, ventricles, hull, vault, nuclei = distances
    structures = brain.structures.part(box).sample(points, "nearest", "border")[0].long()
    cerebrum = structures <= max(CORTICAL_RIBBON, CEREBRAL_WHITE)
    slow, quick = smooth_noise(3, shape, 16, rng, device), smooth_noise(2, shape, 4, rng, device)

    # An infant's cortex is thinner, even for the size of its brain.
    white = white + rng.normal(-0.1 - 0.35 * youth, 0.22) + 0.15 * slow[0] + 0.1 * quick[0]
    # An infant's gyri lie close together, and so do those of many young adults.
    pial = pial - (rng.uniform(-0.4, 0.5) + youth * rng.uniform(0, 0.7)) * cerebrum - 0.2 * slow[1]
    thickness = rng.uniform(2.4, 4.4) - 0.4 * youth
    if youth == 1 and rng.random() < PRETERM_CHANCE:
        smoothness = rng.uniform(0.4, 1)
        white = white.lerp(1.5 * (smooth_white - 0.8).maximum(hull + 2), smoothness)
        thickness = rng.uniform(1.8, 3)
        pial = torch.where(cerebrum, pial.lerp(hull, smoothness), pial)
    # Where two banks of a sulcus touch in the map, this opens a film of fluid between them.
    outer = torch.where(cerebrum & (ventricles > 1), white - thickness - 0.3 * slow[2], -FAR)
    pial = pial.maximum(outer)

    vault = vault.maximum(hull - rng.uniform(1, 5)) if rng.random() < 0.2 + 0.7 * youth else vault
    vault = vault.minimum(pial - 0.3)
    edge = _mask_edge(pial, hull, vault, is_stripped, rng) + rng.uniform(0, 0.6) * quick[1] + 0.5 * slow[1]
    if is_stripped and rng.random() < 0.12:  # by a segmentation, which leaves no fluid at all
        edge = pial - rng.uniform(-0.2, 0.5)
    if is_stripped and rng.random() < 0.75:  # and no dura
        vault = vault.minimum(edge)
    mask = edge < 0
    if is_stripped and rng.random() < 0.04:  # as iSeg's scans are cut
        tissues = structures.new_tensor([structure.tissue for structure in STRUCTURES])[structures]
        mask &= (tissues != CEREBELLUM) & (tissues != BRAIN_STEM)
    if rng.random() < CUT_CHANCE:  # the checks see a cut only if the network paints no cortex over it
        direction = rng.normal(size=3) if rng.random() < 0.4 else pose.axes[:, rng.integers(3)] * rng.choice((-1, 1))
        mask &= (straight - straight.new_tensor(pose.centre)) @ straight.new_tensor(direction) < rng.uniform(0, 10)
    middle = np.linalg.solve(pose.axes * mm, pose.centre - brain.centre) + rng.normal(0, 3 / voxel_mm, 3)
    ventricles = _resized(ventricles, white, nuclei, slow[2], youth, rng)
    corner = middle - (side - 1) / 2
    return Anatomy(structures, white, pial, ventricles, vault, cerebrum, -smooth_white, nuclei, mask, edge, corner)


def _bent(points: Tensor, brain: BrainMap, youth: float, rng: np.random.Generator) -> Tensor:
    """Warped at random. An infant's cerebellum is small for its brain, and its deep grey is large."""
    bulges = (brain.cerebellum_centre, 32, rng.uniform(0, 0.4)), (brain.nuclei_centre, 22, -rng.uniform(0, 0.2))
    for centre, sigma, amount in bulges:
        offsets = points - points.new_tensor(centre)
        weights = offsets.square().sum(-1, keepdim=True).div_(-2 * sigma**2).exp_()
        points = points.addcmul(offsets, weights, value=youth * amount)
    for knot_voxels, most_mm in ((14, 1.8), (36, 3.5)):
        warp = smooth_noise(3, points.shape[:3], knot_voxels, rng, points.device)
        points = points.add_(warp.permute(1, 2, 3, 0), alpha=rng.uniform(0.3, most_mm))
    return points


def _resized(
    ventricles: Tensor, white: Tensor, nuclei: Tensor, field: Tensor, youth: float, rng: np.random.Generator
) -> Tensor:
    if rng.random() >= ENLARGED_CHANCE:
        return ventricles + rng.uniform(-0.3, 0.2 + 0.8 * youth)
    # They grow at the cost of white matter, of which a layer stays.
    growth = rng.uniform(1, 9) * (1 + 0.2 * field) * (nuclei / 6 + 0.3).clamp(0.15, 1)
    return (ventricles - growth).maximum(white + 2).minimum(ventricles)


def _mask_edge(pial: Tensor, hull: Tensor, vault: Tensor, is_stripped: bool, rng: np.random.Generator) -> Tensor:
    if not is_stripped:
        return vault - rng.uniform(-1, 2.5)
    if rng.random() < 0.3:  # so tightly that it follows the wider sulci
        return (pial - rng.uniform(0.5, 2)).maximum(hull - 1).minimum(hull + rng.uniform(2, 6))
    return hull - rng.uniform(0, 4)

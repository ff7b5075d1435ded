"""The heads that the extractor learns from, in any contrast."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from ..data.case import Case
from ..data.freesurfer import FIRST_VALUE_OUTSIDE, LABEL_COUNT, OUTER_FLUID_VALUE, VENTRICLE_VALUES, read_label_map
from ..data.labels import read_label
from ..data.names import UNNAMED
from ..data.scan import read_scan
from ..transforms.distances import hull_distance
from ..transforms.volumes import PlacedVolume

WHITE_VALUES = (2, 7, 16, 28, 41, 46, 60, 85)
DEEP_GREY_VALUES = (10, 12, 13, 49, 51, 52)
AIR_VALUES, EYE_VALUE, SPINAL_CORD_VALUE, COMPACT_BONE_VALUE = (0, 501), 506, 512, 515
HINDBRAIN_VALUES = (7, 8, 15, 16, 46, 47)
DLMUSE_OUTER_FLUID, DLMUSE_HINDBRAIN = 1, (11, 35, 38, 39, 40, 41, 71, 72, 73)
ADULT_T1 = (0.3, 0.7, 1.0)  # fluid, grey and white matter


@dataclass(frozen=True)
class Head:
    image: PlacedVolume  # a T1 that is 1 in white matter, or the values of a label map
    masks: PlacedVolume  # brain, vault and hindbrain
    hull: PlacedVolume  # the distance to a skin drawn over the brain
    centre: np.ndarray
    vault_mm3: float

    @classmethod
    def of(cls, image: PlacedVolume, brain: np.ndarray, vault: np.ndarray, hindbrain: np.ndarray) -> "Head":
        nearest = ndimage.distance_transform_edt(~brain, image.spacing, return_distances=False, return_indices=True)
        masks = image.with_values(torch.from_numpy(np.stack([brain, vault, vault & hindbrain[tuple(nearest)]])))
        hull = image.with_values(torch.from_numpy(hull_distance(brain, image.spacing))[None])
        centre = image.places(np.array(ndimage.center_of_mass(vault)))
        return cls(image, masks, hull, centre, float(vault.sum() * image.spacing.prod()))

    @property
    def is_label_map(self) -> bool:
        return not self.image.values.is_floating_point()


def head_from_scan(case: Case) -> Head:
    """An adult's T1 with DLMUSE's labels."""
    scan = read_scan(case, [UNNAMED])
    values, t1 = read_label(case, scan.reference), np.ascontiguousarray(scan.channels[0], np.float32)
    brain = np.ascontiguousarray((values > 0) & (values != DLMUSE_OUTER_FLUID))
    image = torch.from_numpy(t1 / np.quantile(t1[brain], 0.8).astype(np.float32))[None]
    vault = ndimage.binary_fill_holes(np.ascontiguousarray(values > 0))
    placed = PlacedVolume(image, scan.reference.grid.spacing_mm, np.zeros(3))
    return Head.of(placed, brain, vault, np.isin(values, DLMUSE_HINDBRAIN))


def head_from_label_map(path: Path) -> Head:
    fine, spacing = read_label_map(path)
    values = fine[::2, ::2, ::2].copy()
    inside = (fine > 0) & (fine < FIRST_VALUE_OUTSIDE)
    tissue = inside & (fine != OUTER_FLUID_VALUE)
    # DLMUSE counts narrow sulci as brain. With two meanings, the volume would depend on which one a scan resembles.
    brain = ndimage.binary_closing(tissue, ndimage.generate_binary_structure(3, 2)) | tissue
    vault = ndimage.binary_erosion(inside) | brain  # these maps count the dura as fluid
    image = PlacedVolume(torch.from_numpy(values)[None], 2 * spacing, np.zeros(3))
    return Head.of(image, brain[::2, ::2, ::2], vault[::2, ::2, ::2], np.isin(values, HINDBRAIN_VALUES))


def draw_tissues(has_bright_fluid: bool, rng: np.random.Generator) -> np.ndarray:
    """Fluid, grey and white matter at any age: of T2, or else of T1 or FLAIR."""
    if has_bright_fluid:
        return np.array([np.exp(rng.uniform(np.log(1.3), np.log(3.5))), 1, rng.uniform(0.6, 1.6)])
    white = rng.uniform(0.7, 1.6)
    return np.array([rng.uniform(0.15, 0.8) if white > 1 else rng.uniform(0.3, 0.95) * white, 1, white])


def painted(labels: Tensor, tissues: np.ndarray, rng: np.random.Generator) -> Tensor:
    fluid, grey, white = tissues
    means = np.full(LABEL_COUNT, grey)
    means[list(WHITE_VALUES)], means[list(DEEP_GREY_VALUES)] = white, grey + rng.uniform(-0.2, 0.6) * (white - grey)
    means[list(VENTRICLE_VALUES)], means[OUTER_FLUID_VALUE] = (
        fluid,
        fluid + rng.uniform(0, 0.5) * (min(fluid, 1) - fluid),
    )
    means *= np.exp(rng.normal(0, 0.05, LABEL_COUNT))
    means[FIRST_VALUE_OUTSIDE:] = rng.uniform(0.6, 1.2) * rng.uniform(0.25, 1.4, LABEL_COUNT - FIRST_VALUE_OUTSIDE) ** 2
    means[EYE_VALUE], means[SPINAL_CORD_VALUE] = fluid * rng.uniform(0.7, 1.1), white
    means[COMPACT_BONE_VALUE], means[list(AIR_VALUES)] = 0.8 * rng.random() ** 2, 0
    return torch.tensor(means, dtype=torch.float32)[labels.int()]


def with_tissues(t1: Tensor, vault: Tensor, tissues: np.ndarray, rng: np.random.Generator) -> Tensor:
    """An adult's T1 in another contrast."""
    knots = np.array(ADULT_T1) + rng.normal(0, 0.03, 3)
    inside = torch.from_numpy(np.interp(t1.numpy(), knots, tissues).astype(np.float32))
    outside = rng.uniform(0.5, 1.8) * t1 ** float(np.exp(rng.normal(0.1, 0.3)))
    return outside.lerp(inside, vault)

"""Label maps as distances to their surfaces, which a synthetic brain can move by any part of a voxel."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from scipy import ndimage

from ...data.freesurfer import FIRST_VALUE_OUTSIDE, LABEL_COUNT, VENTRICLE_VALUES, read_label_map
from ...data.geometry import bounding_box
from ...transforms.distances import distance_to, hull_distance, signed_distance
from ...transforms.grids import resample
from ...transforms.volumes import PlacedVolume
from .structures import (
    CEREBELLUM,
    CORTICAL_RIBBON,
    DEEP_GREY,
    STRUCTURES,
    WHITE_MATTER,
)

# Signed distances, negative inside. The hull spans the sulci, and the vault is the dura's inner side.
SURFACES = WHITE, SMOOTH_WHITE, PIAL, VENTRICLE, HULL, VAULT, NUCLEI = range(7)
STEPS_PER_MM = 8  # they are kept as bytes
DURA_MM, MARGIN_VOXELS = 1.0, 8


@dataclass(frozen=True)
class BrainMap:
    distances: PlacedVolume
    structures: PlacedVolume  # for every voxel, the place in STRUCTURES of the nearest tissue
    places: np.ndarray  # (n, 3), to centre crops on
    centre: np.ndarray
    hull_mm3: float
    cerebellum_centre: np.ndarray
    nuclei_centre: np.ndarray


def brain_map_of(path: Path, device: torch.device) -> BrainMap:
    values, spacing = read_label_map(path)
    values = values[bounding_box((values > 0) & (values < FIRST_VALUE_OUTSIDE), MARGIN_VOXELS)]
    table = np.full(LABEL_COUNT, -1, np.int8)
    for place, structure in enumerate(STRUCTURES):
        table[list(structure.values)] = place
    structures, ventricles = table[values], np.isin(values, VENTRICLE_VALUES)
    tissues = np.array([*(structure.tissue for structure in STRUCTURES), 0], np.uint8)[structures]
    brain = (structures >= 0) | ventricles
    nearest = ndimage.distance_transform_edt(structures < 0, spacing, return_distances=False, return_indices=True)
    # Inwards it counts from the cortex alone, or a thicker one would coat the corpus callosum.
    inner = np.isin(tissues, (WHITE_MATTER, DEEP_GREY))
    white = np.where(inner, -distance_to(structures == CORTICAL_RIBBON, spacing), distance_to(inner, spacing))
    fine = {WHITE: white, PIAL: signed_distance(brain, spacing), VENTRICLE: signed_distance(ventricles, spacing)}
    half, coarse_spacing = (slice(None, None, 2),) * 3, 2 * spacing
    vault = (values > 0) & (values < FIRST_VALUE_OUTSIDE)
    shares = resample(torch.from_numpy(np.stack([brain, vault, tissues == DEEP_GREY])).float(), values[half].shape)
    coarse_brain, coarse_vault, coarse_nuclei = shares.numpy() > 0.5
    coarse = {
        HULL: hull_distance(coarse_brain, coarse_spacing),
        VAULT: signed_distance(coarse_vault, coarse_spacing) + DURA_MM,
        NUCLEI: signed_distance(coarse_nuclei, coarse_spacing),
    }
    fields = {key: ndimage.gaussian_filter(field, 0.5) for key, field in fine.items()}
    fields[SMOOTH_WHITE] = ndimage.gaussian_filter(white.clip(-12, 6), 3 / spacing)
    for key, field in coarse.items():
        fields[key] = resample(torch.from_numpy(ndimage.gaussian_filter(field, 0.7))[None], values.shape)[0].numpy()
    stored = np.stack([(fields[key] * STEPS_PER_MM).round().clip(-127, 127).astype(np.int8) for key in SURFACES])
    distances = PlacedVolume(torch.from_numpy(stored).to(device), spacing, np.zeros(3))

    def places_of(mask: np.ndarray) -> np.ndarray:
        return distances.places(3 * np.argwhere(mask[::3, ::3, ::3]))

    nuclei = places_of(tissues == DEEP_GREY)
    return BrainMap(
        distances,
        distances.with_values(torch.from_numpy(structures[tuple(nearest)])[None].to(device)),
        np.concatenate([places_of(fields[HULL] < -4), *[nuclei] * 2]),
        places_of(fields[HULL] < 1).mean(0),
        float(np.count_nonzero(fields[HULL] < 0) * spacing.prod()),
        places_of(tissues == CEREBELLUM).mean(0),
        nuclei.mean(0),
    )

"""Seeded, brain-like volumes for demos and tests. A phantom's field of view is the same at every size."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import ndimage

from .files import write_json
from .geometry import Grid
from .labels import FETA_CLASSES, ISEG_CLASSES, SIDE_CLASSES, value_table
from .writing import write_volume

WIDTH_MM = 128.0
CSF, GREY, WHITE = 1, 2, 3


@dataclass(frozen=True)
class Phantom:
    images: dict[str, np.ndarray]  # by contrast, in RAS order
    label: np.ndarray
    classes: dict[str, int]

    @property
    def grid(self) -> Grid:
        affine = np.diag([*[WIDTH_MM / self.label.shape[0]] * 3, 1.0])
        affine[:3, 3] = -affine[0, 0] * (np.array(self.label.shape) - 1) / 2
        return Grid(self.label.shape, affine)


def tissue_phantom(seed: int, size: int) -> Phantom:
    """An infant's stripped brain: T1 and T2 in which grey and white matter differ little."""
    rng = np.random.default_rng(seed)
    tissue, _ = _anatomy(rng, size)
    images = {"T1": _scan(rng, tissue, (0, 220, 520, 620)), "T2": _scan(rng, tissue, (0, 880, 520, 440))}
    return Phantom(images, value_table(ISEG_CLASSES)[tissue], ISEG_CLASSES)


def seven_tissue_phantom(seed: int, size: int) -> Phantom:
    """A newborn's stripped brain with its deep and hind parts. White matter is dark in T1 and bright in T2."""
    rng = np.random.default_rng(seed)
    label, (x, y, z) = _anatomy(rng, size)
    parts = {
        "ventricles": (label == CSF) & (x**2 + y**2 + z**2 < 0.25),
        "deep_grey": (np.abs(x) - 0.22) ** 2 + (y / 1.4) ** 2 + (z + 0.2) ** 2 < 0.05,
        "cerebellum": (x / 1.7) ** 2 + (y + 0.45) ** 2 + (z + 0.55) ** 2 < 0.11,
        "brain_stem": (x**2 + y**2 < 0.035) & (z < -0.35),
    }
    for name, part in parts.items():
        label[part & (label > 0)] = FETA_CLASSES[name]
    t1, t2 = (0, 260, 560, 460, 240, 600, 640, 700), (0, 950, 430, 620, 1000, 400, 370, 320)
    return Phantom({"T1": _scan(rng, label, t1), "T2": _scan(rng, label, t2)}, label, FETA_CLASSES)


def hippocampus_phantom(seed: int, size: int) -> Phantom:
    """An adult's stripped T1 with a bent grey body low on each side, under a sliver of fluid."""
    rng = np.random.default_rng(seed)
    tissue, (x, y, z) = _anatomy(rng, size)
    label = np.zeros_like(tissue)
    for value, side in zip(SIDE_CLASSES.values(), (-1, 1), strict=True):
        across, along, up = np.array([0.42 * side, 0.0, -0.35]) + rng.normal(0, 0.02, 3)
        width = rng.uniform(0.15, 0.18)
        rise = z - up + 0.3 * (y - along) - (y - along) ** 2
        distance = np.sqrt(((x - across) / width) ** 2 + ((y - along) / 0.34) ** 2 + (rise / width) ** 2)
        tissue[(distance < 1.5) & (tissue > 0)] = WHITE
        tissue[(distance < 1.25) & (rise > 0.05)] = CSF
        tissue[distance < 1], label[distance < 1] = GREY, value
    return Phantom({"T1": _scan(rng, tissue, (0, 180, 480, 720))}, label, SIDE_CLASSES)


def write_phantoms(make: Callable[[int, int], Phantom], folder: Path, seeds: Iterable[int], size: int) -> Path:
    for seed in seeds:
        phantom = make(seed, size)
        for role, voxels in {**phantom.images, "label": phantom.label}.items():
            write_volume(folder / f"phantom-{seed}-{role}.nii.gz", voxels, phantom.grid)
    write_json(folder / "dataset.json", {"labels": phantom.classes})
    return folder


def _anatomy(rng: np.random.Generator, size: int) -> tuple[np.ndarray, list[np.ndarray]]:
    """Tissue numbers, and coordinates in which the brain's surface is near the unit sphere."""
    shape = (size, size * 5 // 4, size)
    axes = [np.linspace(-1, 1, side) / rng.uniform(0.8, 0.9) + rng.normal(0, 0.02) for side in shape]
    x, y, z = np.meshgrid(*axes, indexing="ij")
    radius = np.sqrt(x**2 + y**2 + z**2) + 0.02 * _smooth_noise(rng, shape, size / 8)
    # Sulci follow the zero crossings of a smooth field and close with depth.
    sulcus = np.minimum(np.abs(_smooth_noise(rng, shape, size / 16)), np.abs(x) * 6) + 3 * np.maximum(0.8 - radius, 0)
    tissue = np.full(shape, WHITE, np.uint8)
    tissue[(sulcus < 0.7) | (radius > 0.84)] = GREY
    tissue[(sulcus < 0.18) | (radius > 0.94)] = CSF
    ventricles = ((np.abs(x) - 0.18) / rng.uniform(0.09, 0.13)) ** 2 + (y / 0.4) ** 2 + ((z - 0.1 + y**2) / 0.13) ** 2
    tissue[ventricles < 1] = CSF
    tissue[radius > 1] = 0
    return tissue, [x, y, z]


def _scan(rng: np.random.Generator, tissue: np.ndarray, means: tuple[int, ...]) -> np.ndarray:
    blurred = ndimage.gaussian_filter(np.array(means, np.float32)[tissue], 0.45)
    bias = np.exp(0.04 * _smooth_noise(rng, tissue.shape, tissue.shape[0] / 4))
    noisy = rng.uniform(0.8, 1.1) * (blurred * bias + rng.normal(0, 22, tissue.shape))
    return np.asarray((np.maximum(noisy, 1) * (tissue > 0)).round(), np.int16)


def _smooth_noise(rng: np.random.Generator, shape: tuple[int, ...], sigma: float) -> np.ndarray:
    spectrum = ndimage.fourier_gaussian(np.fft.rfftn(rng.normal(size=shape)), sigma, n=shape[-1])
    field = np.fft.irfftn(spectrum, shape, axes=(0, 1, 2))
    return np.asarray((field - field.mean()) / field.std())

"""Faults of a scanner or of later handling, for training: to see through the mild ones, and to recognise the rest.

Each takes magnitudes (contrast, R, A, S) on the host, near 1 in tissue, and a strength from 0 to 1, and gives a copy.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from .augmentation import along_axes, blurred, resolution_matrix, shifted, smooth_noise
from .volumes import PlacedVolume, Pose

CPU = torch.device("cpu")


@dataclass(frozen=True)
class Site:
    """Where local damage strikes, and how far it reaches at full strength. Lengths are in millimetres."""

    spacing: np.ndarray
    voxel: np.ndarray
    reach_mm: float

    def offsets(self, image: Tensor) -> Tensor:
        """Of each voxel from here, (R, A, S, 3)."""
        middle = (np.array(image.shape[1:]) - 1) / 2
        return Pose((middle - self.voxel) * self.spacing, np.diag(self.spacing)).points(image.shape[1:], 1)

    def field(self, image: Tensor, knot_mm: float, rng: np.random.Generator) -> Tensor:
        return smooth_noise(1, image.shape[1:], max(knot_mm / self.spacing.mean(), 0.7), rng, CPU)


Artefact = Callable[[Tensor, Site, float, np.random.Generator], Tensor]


def _direction(rng: np.random.Generator) -> np.ndarray:
    """Along an axis, as the scanner's own faults are, or oblique."""
    direction = rng.normal(size=3) if rng.random() < 0.6 else np.eye(3)[rng.integers(3)] * rng.choice((-1, 1))
    return np.asarray(direction / np.linalg.norm(direction))


def _moved(image: Tensor, voxels: np.ndarray) -> Tensor:
    return shifted(image[None], np.reshape(voxels, (3, 1, 1)))[0]


def _per_plane(values: np.ndarray, axis: int) -> Tensor:
    return torch.from_numpy(values).view([-1 if other == axis else 1 for other in range(3)])


def _grain(image: Tensor, rng: np.random.Generator) -> Tensor:
    return torch.from_numpy(rng.standard_normal(tuple(image.shape), np.float32))


def _tissue_quantile(image: Tensor, share: float) -> float:
    values = image.numpy().ravel()[::7]
    tissue = values[values > 0.25]
    return float(np.quantile(tissue, share)) if tissue.size else 1.0


def exposures(image: Tensor, site: Site, strength: float, rng: np.random.Generator) -> Tensor:
    """The head lay in two or three places."""
    shares, step = rng.dirichlet([6] * rng.integers(2, 4)), 9 * strength / site.spacing
    shifts = np.array([np.zeros(3), *(step * _direction(rng) for _ in shares[1:])])
    copies = (share * _moved(image, shift) for share, shift in zip(shares, shifts - shares @ shifts, strict=True))
    return torch.stack(list(copies)).sum(0)


def jerks(image: Tensor, site: Site, strength: float, rng: np.random.Generator) -> Tensor:
    """The head drifts and jerks between the lines of k-space."""
    axis, sides = int(rng.integers(3)), image.shape[1:]
    steps = rng.standard_t(rng.uniform(1, 3), (3, sides[axis]))
    path = np.fft.ifftshift(steps.cumsum(1), 1)
    path -= path[:, :1]
    path *= 5 * strength / max(np.abs(path[:, np.abs(np.fft.fftfreq(sides[axis])) < 0.2]).mean(), 1e-6)
    turns = torch.zeros(sides)
    for other, (side, mm) in enumerate(zip(sides, site.spacing, strict=True)):
        turns += _per_plane(np.fft.fftfreq(side, mm), other) * _per_plane(path[other].clip(-15, 15), axis)
    spectrum = torch.fft.fftn(image, dim=(1, 2, 3)) * torch.polar(torch.ones(()), 2 * np.pi * turns)
    return torch.fft.ifftn(spectrum, dim=(1, 2, 3)).abs()


def ghosts(image: Tensor, site: Site, strength: float, rng: np.random.Generator) -> Tensor:
    axis, ghost = int(rng.integers(1, 4)), torch.zeros_like(image)
    for _ in range(rng.integers(1, 4)):
        copy = image.roll(int(rng.uniform(0.1, 0.9) * image.shape[axis]), axis)
        ghost += rng.normal(0, 0.45) * (copy * site.field(image, 40, rng).add(0.7).clamp(0, 1.5) - rng.uniform(0, 1))
    return (image + strength * ghost).abs()


def fold_over(image: Tensor, site: Site, strength: float, rng: np.random.Generator) -> Tensor:
    """Scalp, and the head behind it, from beyond the other end of the field of view."""
    radius, depth = rng.uniform(50, 100), rng.uniform(-0.6, 1) * site.reach_mm
    centre = torch.from_numpy(_direction(rng) * (radius - depth)).float()
    within = radius - (site.offsets(image) - centre).norm(dim=-1) + 1.5 * site.field(image, 15, rng)
    scalp = rng.uniform(0.8, 2.5) * (-((within / rng.uniform(2, 6)) ** 2)).exp()
    behind = ((within - rng.uniform(6, 14)) / 2).sigmoid() * image.flip(int(rng.integers(1, 4)))
    return image + min(1, 1.5 * strength) * (scalp + behind)


def saturated(image: Tensor, site: Site, strength: float, rng: np.random.Generator) -> Tensor:
    ceiling = _tissue_quantile(image, 0.95 - 0.8 * strength)
    return image.clamp_max(ceiling).lerp(image, rng.uniform(-0.5, 0.2, 1).clip(0).item())


def faded(image: Tensor, site: Site, strength: float, rng: np.random.Generator) -> Tensor:
    """No signal comes from around a piece of metal or a pocket of air."""
    radius = max(1.5 * strength * site.reach_mm, 2)
    axes = Rotation.random(rng=rng).as_matrix() * np.exp(rng.normal(0, 0.25, 3))
    places = site.offsets(image) + torch.from_numpy(rng.normal(0, 0.4 * radius, 3)).float()
    distance = (places @ torch.from_numpy(axes).float()).norm(dim=-1) / radius
    left = ((distance - 1) * rng.uniform(3, 12)).sigmoid()
    return image * left.lerp(torch.ones(()), max(rng.uniform(-0.5, 0.5), 0))


def cut_out(image: Tensor, site: Site, strength: float, rng: np.random.Generator) -> Tensor:
    """A lump, a box or all beyond a plane is empty."""
    places, radius, form = site.offsets(image), max(strength * site.reach_mm, 2), rng.random()
    if form < 0.5:
        beyond = places.norm(dim=-1) - radius * (1 + rng.uniform(0, 0.4) * site.field(image, radius, rng)[0])
    elif form < 0.7:
        beyond = (places.abs() - torch.from_numpy(radius * rng.uniform(0.4, 1.3, 3)).float()).amax(-1)
    else:
        beyond = places @ torch.from_numpy(_direction(rng)).float() + (1 - strength) * site.reach_mm
    return image * (beyond > 0)


def blank_planes(image: Tensor, site: Site, strength: float, rng: np.random.Generator) -> Tensor:
    axis = int(rng.integers(3))
    mm = (np.arange(image.shape[1 + axis]) - site.voxel[axis].round()) * site.spacing[axis]
    is_blank = np.abs(mm - 0.2) < max(5 * strength, 0.3) if rng.random() < 0.7 else rng.random(len(mm)) < 0.3 * strength
    return image * _per_plane(~is_blank, axis)


def uneven_planes(image: Tensor, site: Site, strength: float, rng: np.random.Generator) -> Tensor:
    """Some planes are displaced, or of another brightness."""
    axis, form = int(rng.integers(3)), rng.random()
    planes = np.arange(image.shape[1 + axis])
    if form < 0.35:
        is_odd = planes // rng.integers(1, 3) % rng.integers(2, 4) == 0
    elif form < 0.7:
        is_odd = (planes > site.voxel[axis]) & (planes < site.voxel[axis] + rng.uniform(2, len(planes)))
    else:
        is_odd = rng.random(len(planes)) < rng.uniform(0.1, 0.5)
    if rng.random() < 0.3:
        odd = image * float(np.exp(rng.choice((-1.0, 0.6)) * strength))
    else:
        odd = _moved(image, np.round(12 * strength * _direction(rng) / site.spacing))
    return torch.where(_per_plane(is_odd, axis), odd, image)


def noisy(image: Tensor, site: Site, strength: float, rng: np.random.Generator) -> Tensor:
    grain = _grain(torch.cat([image, image]), rng)
    if rng.random() < 0.4:
        grain = blurred(grain, rng.uniform(0.4, 0.9))
    real, imaginary = (grain * (0.7 * strength**1.5 / site.spacing.mean() ** 0.5 / grain.std())).chunk(2)
    return (image + real).hypot(imaginary * int(rng.random() < 0.7))


def smeared(image: Tensor, site: Site, strength: float, rng: np.random.Generator) -> Tensor:
    """Blurred along some axes, or in thick slices."""
    is_chosen = np.ones(3) if rng.random() < 0.35 else np.eye(3)[rng.integers(3)]
    is_thick = rng.random() < (0.15 if is_chosen.all() else 0.7)
    blur = (not is_thick) * is_chosen * 3.5 * strength / site.spacing
    thickness = np.maximum(is_thick * is_chosen * (1 + 9 * strength) / site.spacing, 1)
    values = (part.reshape(3, 1, 1) for part in (blur, thickness, rng.random(3) * (thickness > 1)))
    return along_axes(image[None], list(map(resolution_matrix, image.shape[1:], *values)))[0]


# The last four stand for faults that have no name here, so that what matters is the harm and not the kind.
def remapped(image: Tensor, site: Site, strength: float, rng: np.random.Generator) -> Tensor:
    knots = np.sort(np.r_[0, rng.uniform(0, 1.3, rng.integers(3, 10)) * _tissue_quantile(image, 0.9), 9])
    change = rng.normal(0, 0.4 * strength, len(knots)) * (knots > 0)
    return (image + torch.from_numpy(np.interp(image.numpy(), knots, change)).float()).abs()


def textured(image: Tensor, site: Site, strength: float, rng: np.random.Generator) -> Tensor:
    """Streaks, bands or blotches, everywhere or in places."""
    sigmas = np.exp(rng.uniform(-1, 3, 3)) / site.spacing
    still = np.ones((3, 1, 1)), np.zeros((3, 1, 1))
    pattern = _grain(image, rng)[None]
    pattern = along_axes(pattern, list(map(resolution_matrix, image.shape[1:], sigmas.reshape(3, 1, 1), *still)))[0]
    pattern = (pattern - pattern.mean()) / pattern.std()
    pattern *= (site.field(image, 20, rng) * 3 + rng.uniform(-2, 6)).sigmoid()
    return (image + 0.5 * strength * pattern * (image if rng.random() < 0.5 else 1)).abs()


def jumbled(image: Tensor, site: Site, strength: float, rng: np.random.Generator) -> Tensor:
    """Voxels come from a little way off, or a patch from elsewhere."""
    if rng.random() < 0.5:
        return _moved(image, rng.uniform(5, 15) * _direction(rng) / site.spacing).lerp(
            image, cut_out(torch.ones_like(image), site, strength, rng)
        )
    knot_mm, volume = rng.uniform(1.5, 5), PlacedVolume(image, site.spacing, -(site.voxel + 0.5) * site.spacing)
    jitter = torch.cat([site.field(image, knot_mm, rng) for _ in range(3)]).permute(1, 2, 3, 0)
    return volume.sample(site.offsets(image) + 3 * strength * jitter, padding="border")


def shaded(image: Tensor, site: Site, strength: float, rng: np.random.Generator) -> Tensor:
    return image * (0.8 * strength * site.field(image, rng.uniform(10, 40), rng)).exp()


ARTEFACTS: Mapping[str, tuple[Artefact, ...]] = {
    "motion": (exposures, jerks),
    "overlay": (ghosts, fold_over),
    "saturation": (saturated,),
    "dropout": (faded,),
    "blank": (cut_out, cut_out, blank_planes),
    "slices": (uneven_planes,),
    "noise": (noisy,),
    "blur": (smeared,),
    "other": (remapped, textured, jumbled, shaded),
}
CAUSES = tuple(ARTEFACTS)


def draw_cause(rng: np.random.Generator) -> str:
    """Those with more forms come more often."""
    return str(rng.choice([cause for cause, forms in ARTEFACTS.items() for _ in forms]))


def draw_strength(rng: np.random.Generator) -> float:
    """Mostly mild, where it is hardest to tell whether it matters."""
    return rng.uniform(0.25, 1) ** 2


def damaged(image: Tensor, cause: str, site: Site, strength: float, rng: np.random.Generator) -> Tensor:
    forms = ARTEFACTS[cause]
    return forms[rng.integers(len(forms))](image, site, strength, rng)


def with_noisy_air(image: Tensor, rng: np.random.Generator) -> Tensor:
    """As in MP2RAGE, whose ratio of two images is random wherever neither has signal."""
    level = rng.uniform(0.08, 0.3)
    air = (rng.uniform(0.5, 1.3) + rng.uniform(0.05, 0.5) * _grain(image, rng)).clamp_min(0)
    return air.lerp(image, ((image - level) / (level * rng.uniform(0.1, 1)) + 0.5).clamp(0, 1))

"""Synthetic T1 and T2 scans of a made-up brain, after Billot and colleagues' SynthSeg (2023).

Unlike there, intensities stay near those of real tissue at some age, as T1 and T2 each have an input of their own.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ...transforms.augmentation import ScannerEffects, shifted, smooth_noise
from .anatomy import Anatomy
from .contrast import Contrast
from .inputs import LEAST_INTENSITY
from .structures import CEREBELLAR_CORTEX, CEREBRAL_WHITE

ALONE_CHANCES = (0.26, 0.18)  # of T1 and of T2
SLAB_CHANCE, MOTION_CHANCE, SOFT_RIM_CHANCE = 0.05, 0.15, 0.2


def synthetic_scans(
    anatomy: Anatomy, contrast: Contrast, voxel_mm: float, rng: np.random.Generator, effects: float = 1.0
) -> Tensor:
    """(2, R, A, S), near 1 in tissue, and 0 outside the mask and where a contrast is missing."""
    images, level = painted(anatomy, contrast, voxel_mm, rng)
    images = rescanned(images / _each(level, images), voxel_mm, rng, effects)
    if rng.random() < 0.5:  # no registration is perfect; outlines should follow the contrast that shows them better
        poorer = int(contrast.maturity > rng.uniform(0.2, 0.6))
        images[poorer] = shifted(images[poorer][None, None], rng.normal(0, 0.5, (3, 1, 1)))[0, 0]
    if rng.random() < SOFT_RIM_CHANCE:  # interpolated after it was stripped
        fading = (anatomy.rim / -rng.uniform(0.5, 3)).clamp_(0, 1).pow_(rng.uniform(1, 2))
        images *= fading.maximum(-anatomy.pial.clamp(-1, 0))
    return images.clamp_min_(LEAST_INTENSITY).mul_(with_gaps(anatomy.mask.expand_as(images), rng))


def with_gaps(is_present: Tensor, rng: np.random.Generator) -> Tensor:
    """Where both contrasts are present, at times only one stays, or a slab of T2."""
    is_present, chance = is_present.clone(), rng.random()
    if chance < sum(ALONE_CHANCES):
        kept = int(chance >= ALONE_CHANCES[0])
        is_present[1 - kept] &= ~is_present[kept]
    elif rng.random() < SLAB_CHANCE:
        axis = int(rng.integers(3))
        cut, side = int(rng.integers(is_present.shape[1 + axis])), int(rng.integers(2))
        t1, t2 = is_present.tensor_split([cut], 1 + axis)[side]
        t2 &= ~t1
    return is_present


def painted(
    anatomy: Anatomy, contrast: Contrast, voxel_mm: float, rng: np.random.Generator
) -> tuple[Tensor, np.ndarray]:
    """Sharp and clean, with partial volumes; and about the median of each contrast over a whole brain."""
    shape, device = anatomy.mask.shape, anatomy.mask.device
    slow, medium = smooth_noise(3, shape, 18, rng, device), smooth_noise(3, shape, 6, rng, device)
    quick = smooth_noise(1, shape, 1.8, rng, device)[0]

    def within(distance: Tensor, width: float = 1.0) -> Tensor:
        return (distance / (-width * voxel_mm)).add_(0.5).clamp_(0, 1)

    # Myelin comes first to the internal capsule, and then spreads from the depth towards the cortex.
    deep, capsule = (anatomy.depth / 6).clamp(-0.2, 1), (1 - anatomy.nuclei / rng.uniform(2, 9)).clamp_(0, 1)
    lead = rng.uniform(0, 0.3) * deep * (contrast.maturity > 0) + rng.uniform(0.2, 0.8) * capsule
    white = contrast.white(contrast.maturity + lead + rng.uniform(0.03, 0.16) * slow[0])
    # More water means a darker T1 and a brighter T2. Unmyelinated white matter has most of it in its depth.
    water = rng.uniform(0, 0.1) * contrast.youth * (deep - 0.3) * (1 - capsule) + rng.uniform(0.01, 0.06) * medium[0]
    wetter = _each(np.array([-0.6, 1]), white)
    white *= 1 + wetter * water * (0.4 + 0.6 * contrast.youth)

    means = contrast.of_structures(rng)
    grey = white.new_tensor(means)[:, anatomy.structures]
    folia = (anatomy.structures == CEREBELLAR_CORTEX) * rng.uniform(0, 0.14)
    grey *= 1 + wetter * (rng.uniform(0, 0.06) * medium[1] + folia * quick)
    cortex = 1 + wetter * (rng.uniform(0, 0.06) * slow[1] + rng.uniform(0, 0.04) * medium[1])
    images = torch.where(anatomy.cerebrum, cortex.lerp(white, within(anatomy.white, rng.uniform(1, 2))), grey)

    # Vessels, membranes and the choroid plexus lie in the fluid, and flow darkens it.
    fluid = _each(contrast.fluid, images) * (1 + rng.uniform(0, 0.1) * slow[2])
    solid = (medium[2] + 0.6 * quick - rng.uniform(0.8, 2.6)).mul_(1.5).clamp_(0, 1)
    fluid = fluid.lerp(_each(rng.uniform((0.6, 0.4), (1.3, 1.3)), images), solid)
    images = images.lerp(fluid, within(anatomy.ventricles))
    outer_fluid = fluid.lerp(cortex, rng.uniform(0, 0.55))
    dura, bone, scalp = (_each(rng.uniform(*ends, 2), images) for ends in ((0.3, 1.1), (0.05, 0.6), (0.5, 2.2)))
    skull = bone.lerp(scalp, within(rng.uniform(2, 7) - anatomy.vault + medium[2]))
    outside = skull.lerp(dura, within(anatomy.vault - rng.uniform(0, 1.5))).lerp_(outer_fluid, within(anatomy.vault))
    return outside.lerp_(images, within(anatomy.pial)), 0.55 + 0.45 * means[:, CEREBRAL_WHITE]


def rescanned(images: Tensor, voxel_mm: float, rng: np.random.Generator, chance: float = 1.0) -> Tensor:
    """`images`, near 1 in tissue, as another scanner would give them. A lower `chance` leaves out more effects."""
    effects = ScannerEffects([voxel_mm] * 3, max_blur=1.4, max_thickness=3.2, max_bias=0.16, max_noise=0.07)
    gain = _each(np.exp(rng.normal(-0.13, 0.28, 2)), images)
    level = _each(np.exp(rng.normal(0, 0.06, 2)), images)
    batch, mean = (images.clamp_min_(LEAST_INTENSITY).pow_(gain).mul_(level) - 1)[None], images.new_ones(())
    fine_grain = replace(effects, max_noise=0.025).noisier
    steps = (effects.biased, 1), (effects.noisier, 1), (effects.ghosted, MOTION_CHANCE), (effects.coarser, 0.7)
    for effect, own_chance in (*steps, (fine_grain, 1)):
        if rng.random() < chance * own_chance:
            batch = effect(batch, mean, rng)
    return batch[0].add_(1).abs_()


def _each(values: np.ndarray, images: Tensor) -> Tensor:
    """One value for each contrast."""
    return images.new_tensor(values).view(2, 1, 1, 1)

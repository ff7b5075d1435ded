"""Finding the brain in one scan: a look at all of it, and a second one, centred and at the size of an adult."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from ..transforms.components import largest_component, without_holes
from ..transforms.grids import resample
from ..transforms.volumes import PlacedVolume, Pose
from .network import (
    BRAIN,
    BRAIN_IF_FLUID_IS_BRIGHT,
    BRAIN_IF_MISORIENTED,
    HINDBRAIN,
    LOST,
    SHAPE,
    VAULT,
    VOXEL_MM,
    relative_to_brain,
    size_of,
)

LEAST_BRAIN_MM3, MOST_VAULT_MM3 = 6e4, 3e6  # under a brain of 24 weeks, and over an adult's with hydrocephalus
LEAST_CERTAINTY = 0.75
LEAST_HINDBRAIN = 0.025  # of the vault; a newborn's has about 0.1
LEAST_HEAD_AROUND, LEAST_SCALP = 0.15, 0.15  # as `signal_around` gives them
MOST_LEFT_BY_STRIPPING = 0.02  # of the vault's volume
FAINTEST_LOST = 0.1  # less, summed over the whole grid, would add up to a part of the brain
GLANCE_VOXELS = 1.3e5  # of a first look that only has to place the second
Network = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class FoundBrain:
    """Both volumes are on one coarse grid, in the millimetres of the scan's own axes."""

    head: PlacedVolume  # about 1 in the brain
    shares: PlacedVolume  # of each voxel, by output

    @property
    def brain_mm3(self) -> float:
        return self._mm3(BRAIN)

    @property
    def vault_mm3(self) -> float:
        return self._mm3(VAULT)

    @property
    def inside(self) -> PlacedVolume:
        """Over a half in the vault, and in any voxel that may well be brain."""
        shares = self.shares.values
        return self.shares.with_values(shares[[VAULT]].maximum(2.5 * shares[[BRAIN]]).clamp_max(1))

    @property
    def intracranial_mm3(self) -> float:
        """That of a mask from `inside`, whatever the scan's voxels."""
        inside = self.inside
        finer = inside.with_values(resample(inside.values, [2 * side for side in inside.values.shape[1:]]))
        return float((finer.values > 0.5).count_nonzero() * finer.spacing.prod())

    @property
    def lost_share(self) -> float:
        return self._mm3(LOST) / max(self._mm3(LOST) + self.brain_mm3, 1e-6)

    @property
    def lost_offset(self) -> np.ndarray:
        return np.asarray(self._centre_of(LOST) - self.centre)

    @property
    def is_misoriented(self) -> bool:
        return self._mm3(BRAIN_IF_MISORIENTED) > 0.5 * self.brain_mm3

    @property
    def has_hindbrain(self) -> bool:
        return self._mm3(HINDBRAIN) > LEAST_HINDBRAIN * self.vault_mm3

    @property
    def certainty(self) -> float:
        """The mean probability of the vault where it may be."""
        vault = self.shares.values[VAULT]
        return float(vault.square().sum() / vault.sum().clamp_min(1e-6))

    @property
    def is_plausible(self) -> bool:
        return self.brain_mm3 > LEAST_BRAIN_MM3 and self.vault_mm3 < MOST_VAULT_MM3 and self.certainty > LEAST_CERTAINTY

    @property
    def bright_fluid(self) -> float:
        """Near 1 for T2, and near 0 for T1."""
        return self._mm3(BRAIN_IF_FLUID_IS_BRIGHT) / max(self.brain_mm3, 1e-6)

    @property
    def centre(self) -> np.ndarray:
        return self._centre_of(VAULT)

    @property
    def is_stripped(self) -> bool:
        return self.signal_around[0] < MOST_LEFT_BY_STRIPPING

    @property
    def has_skull(self) -> bool:
        return not self.is_stripped and self.signal_around[1] > LEAST_SCALP

    @property
    def has_head_around(self) -> bool:
        """More than loose stripping leaves."""
        beyond, scalp = self.signal_around
        return beyond > LEAST_HEAD_AROUND or (beyond > LEAST_HEAD_AROUND / 3 and scalp > LEAST_SCALP)

    @cached_property
    def signal_around(self) -> tuple[float, float]:
        """The tissue beyond the vault's rim, over the vault's volume; and the share of its top that scalp covers."""
        vault, is_tissue = self.shares.values[VAULT].numpy() > 0.5, self.head.values[0].numpy() > 0.2
        near = ndimage.binary_dilation(vault, iterations=2)
        scalp = ndimage.binary_dilation(near, iterations=2) & ~ndimage.binary_dilation(vault)
        scalp[:, :, : vault.shape[2] // 2] = False
        return np.sum(is_tissue & ~near) / max(vault.sum(), 1), np.sum(is_tissue & scalp) / max(scalp.sum(), 1)

    def _centre_of(self, output: int) -> np.ndarray:
        return self.shares.places(np.array(ndimage.center_of_mass(self.shares.values[output].numpy() + 1e-12)))

    def _mm3(self, output: int) -> float:
        return float(self.shares.values[output].sum() * self.shares.spacing.prod())


def find_brain(
    signal: PlacedVolume, network: Network, looks_again: Callable[[FoundBrain], bool] | None = None
) -> FoundBrain:
    """`signal` is 0 in air. `looks_again` gets the result of the first look; unset, there is always a second."""
    mm = VOXEL_MM if looks_again else float(np.clip(np.cbrt(signal.extent.prod() / GLANCE_VOXELS), VOXEL_MM, 4.5))
    shape = (8 * np.ceil(signal.extent / mm / 8).clip(min=3)).astype(int).tolist()
    found = _look(signal.at_most(0.8 * mm), signal.middle, shape, mm, network)
    if found.brain_mm3 < LEAST_BRAIN_MM3 / 4 or (looks_again and not looks_again(found)):
        return found
    mm = VOXEL_MM * max(size_of(found.vault_mm3), 0.4)
    return _look(signal.at_most(0.8 * mm), found.centre, list(SHAPE), mm, network, found.shares)


def _look(
    source: PlacedVolume,
    centre: np.ndarray,
    shape: list[int],
    mm: float,
    network: Network,
    earlier: PlacedVolume | None = None,
) -> FoundBrain:
    points = Pose(centre, np.eye(3)).points(shape, mm)
    head = source.sample(points)
    brain = None if earlier is None else earlier.with_values(earlier.values[[BRAIN]]).sample(points)
    shares = network(relative_to_brain(head, brain)[None])[0].sigmoid().contiguous()
    vault = largest_component(shares[VAULT].maximum(shares[BRAIN]))
    lost = shares[LOST] * (shares[LOST] > FAINTEST_LOST)
    shares *= vault > 0
    shares[LOST] = lost
    is_inside = vault > 0.5
    shares[VAULT] = vault.masked_fill(torch.from_numpy(without_holes(is_inside.numpy())) & ~is_inside, 1)
    return FoundBrain(
        PlacedVolume.centred(relative_to_brain(head, shares[[BRAIN]]), mm, centre),
        PlacedVolume.centred(shares, mm, centre),
    )

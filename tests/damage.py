"""What goes wrong in a scanner or after it, by formulas that no training uses.

Each kind takes a `Head` and a strength from 0 to 1, and gives the damaged voxels.
"""

from dataclasses import dataclass

import numpy as np
from scipy import fft, ndimage


@dataclass(frozen=True)
class Head:
    voxels: np.ndarray  # in RAS order, 0 where there is no signal
    spacing: np.ndarray
    labelled: np.ndarray  # what a model marks in the sound scan; local damage is aimed there

    @property
    def level(self):
        return float(np.median(self.voxels[self.labelled]))

    def some_voxel(self, rng):
        return rng.choice(np.argwhere(self.labelled))

    def mm_from(self, voxel):
        """Open grids, one for each axis."""
        return np.ix_(
            *((np.arange(n) - at) * mm for n, at, mm in zip(self.voxels.shape, voxel, self.spacing, strict=True))
        )


def _along(values, axis):
    return np.reshape(values, [-1 if other == axis else 1 for other in range(3)])


def motion(head, strength, rng):
    """The head lies in four places while the lines of k-space are read."""
    axis, spectrum = rng.integers(3), fft.fftn(head.voxels)
    frequencies = [
        _along(fft.fftfreq(n, mm), a) for a, (n, mm) in enumerate(zip(spectrum.shape, head.spacing, strict=True))
    ]
    place_of_line = np.digitize(frequencies[axis].ravel(), np.sort(rng.normal(0, 0.06, 3)))
    shifts = rng.normal(0, 5 * strength, (4, 3))
    shifts = (shifts - shifts[place_of_line[0]])[place_of_line]
    phase = sum(frequency * _along(shifts[:, a], axis) for a, frequency in enumerate(frequencies))
    return np.abs(fft.ifftn(spectrum * np.exp(-2j * np.pi * phase).astype(np.complex64)))


def double_image(head, strength, rng):
    direction = rng.normal(size=3)
    shift = 7 * strength * direction / np.linalg.norm(direction) / head.spacing
    return (head.voxels + ndimage.shift(head.voxels, shift, order=1)) / 2


def ghosting(head, strength, rng):
    """Every few lines of k-space are too weak."""
    axis, period = rng.integers(2), rng.integers(2, 6)
    is_weak = np.arange(head.voxels.shape[axis]) % period == 1
    return np.abs(fft.ifft(fft.fft(head.voxels, axis=axis) * _along(1 - 1.2 * strength * is_weak, axis), axis=axis))


def wrap_around(head, strength, rng):
    """The field of view is too short for the head, and what lies beyond it shows on the other side."""
    axis = rng.integers(3)
    filled = np.flatnonzero(np.moveaxis(head.voxels > 0.4 * head.level, axis, 0).any((1, 2)))
    width = round(len(filled) * (1 - 0.45 * strength))
    start, planes = filled[0] + (len(filled) - width) // 2, np.arange(head.voxels.shape[axis])
    folded = np.zeros_like(head.voxels)
    for plane, target in zip(planes, start + (planes - start) % width, strict=True):
        np.moveaxis(folded, axis, 0)[target] += np.moveaxis(head.voxels, axis, 0)[plane]
    return folded


def saturation(head, strength, rng):
    return np.minimum(head.voxels, head.level * (1.45 - 0.5 * strength))


def signal_dropout(head, strength, rng):
    """As beside metal or air."""
    centre = head.some_voxel(rng) + rng.normal(0, 8, 3) / head.spacing
    return head.voxels * (1 - np.exp(-((sum(mm**2 for mm in head.mm_from(centre)) / (35 * strength) ** 2) ** 2)))


def blank_slices(head, strength, rng):
    axis = rng.integers(3)
    return head.voxels * (np.abs(head.mm_from(head.some_voxel(rng))[axis] - 0.1) > 4 * strength)


def shifted_slices(head, strength, rng):
    """The head moved between two interleaved sets of slices, or between two slabs."""
    axis, across = rng.permutation(3)[:2]
    planes = np.arange(head.voxels.shape[axis])
    is_moved = planes % 2 if rng.random() < 0.5 else planes > head.some_voxel(rng)[axis]
    moved = np.roll(head.voxels, int(np.ceil(10 * strength / head.spacing[across])), across)
    return np.where(_along(is_moved, axis), moved, head.voxels)


def lost_tissue(head, strength, rng):
    """As when skull stripping takes a piece of the brain."""
    radius = 0.8 * strength * (np.count_nonzero(head.labelled) * head.spacing.prod()) ** (1 / 3)
    return head.voxels * (sum(mm**2 for mm in head.mm_from(head.some_voxel(rng))) > radius**2)


def deep_defacing(head, strength, rng):
    _, forwards, upwards = head.mm_from(np.argwhere(head.labelled).mean(0))
    return head.voxels * ((forwards - upwards) / np.sqrt(2) < 50 * (1 - strength) + 5)


def noise(head, strength, rng):
    """Rician."""
    real, imaginary = 0.45 * strength * head.level * rng.standard_normal((2, *head.voxels.shape), np.float32)
    return np.hypot(head.voxels + real, imaginary)


def blur(head, strength, rng):
    return ndimage.gaussian_filter(head.voxels, 3 * strength / head.spacing)


def thick_slices(head, strength, rng):
    """Interpolated back, so that the header does not tell."""
    axis = rng.integers(3)
    planes, count = np.arange(head.voxels.shape[axis]), int(np.ceil((2 + 6 * strength) / head.spacing[axis]))
    means = ndimage.uniform_filter1d(head.voxels, count, axis).take(planes[count // 2 :: count], axis)
    weights = np.stack(
        [np.interp(planes, planes[count // 2 :: count] - (count + 1) % 2 / 2, row) for row in np.eye(means.shape[axis])]
    )
    return np.moveaxis(np.tensordot(means, weights, (axis, 0)), -1, axis)


def spike(head, strength, rng):
    """A spark lights one point of k-space, which lays a herringbone over the scan."""
    turns = sum(mm * rng.uniform(-0.15, 0.15) for mm in head.mm_from(np.zeros(3)))
    return np.abs(head.voxels + 0.6 * strength * head.level * np.exp(2j * np.pi * turns))


def zipper(head, strength, rng):
    """A radio's interference fills a few lines with noise."""
    is_hit = np.abs(head.mm_from(head.some_voxel(rng))[rng.integers(3)]) <= 1 + 3 * strength
    return np.abs(head.voxels + is_hit * strength * head.level * rng.standard_normal(head.voxels.shape, np.float32))


def truncation(head, strength, rng):
    """The scan stopped early, so edges ring (Gibbs)."""
    axis = rng.integers(3)
    is_read = np.abs(fft.fftfreq(head.voxels.shape[axis], head.spacing[axis])) < 0.5 / (2 + 6 * strength)
    return np.abs(fft.ifft(fft.fft(head.voxels, axis=axis) * _along(is_read, axis), axis=axis))


def overflow(head, strength, rng):
    """Saved in too small a type of integer, so the brightest voxels start again at 0."""
    return head.voxels % (head.level * (1.9 - 0.8 * strength))


def few_grey_levels(head, strength, rng):
    step = 0.6 * strength * head.level
    return step * np.round(head.voxels / step)


def repeated_slices(head, strength, rng):
    """One slice was stored in the place of its neighbours."""
    axis = rng.integers(3)
    voxel = head.some_voxel(rng)
    return np.where(
        np.abs(head.mm_from(voxel)[axis]) <= 9 * strength, head.voxels.take([voxel[axis]], axis), head.voxels
    )


# Training has none of these six, by any formula.
UNSEEN_KINDS = spike, zipper, truncation, overflow, few_grey_levels, repeated_slices
KINDS = (
    *(motion, double_image, ghosting, wrap_around, saturation, signal_dropout, blank_slices, shifted_slices),
    *(lost_tissue, deep_defacing, noise, blur, thick_slices, *UNSEEN_KINDS),
)
# Each is a matrix for the header's affine. Left and right swapped is missing, as no scan can show it.
WRONG_AXES = {
    "back to front": np.diag([1, -1, 1, 1]),
    "upside down": np.diag([1, 1, -1, 1]),
    "two axes swapped": np.eye(4)[[0, 2, 1, 3]],
}

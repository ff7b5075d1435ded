"""Loss of volume in a labelled structure of a real scan, by formulas that no training uses.

Each kind takes a `Structure` and the share of its volume to lose, and gives the whole scan.
"""

import numpy as np
from scipy import ndimage, optimize

REACH_MM, FINE_MM = 14, 0.5


class Structure:
    """Its surroundings, on a grid that is fine enough to move an outline by a fraction of a voxel."""

    def __init__(self, voxels, inside, spacing, fluid):
        margins = np.ceil(REACH_MM / spacing).astype(int)
        corners = np.argwhere(inside)
        self.box = tuple(map(slice, (corners.min(0) - margins).clip(0), corners.max(0) + 1 + margins))
        self.voxels, self.fluid, self.factors = voxels, fluid, np.maximum(np.round(spacing / FINE_MM), 1).astype(int)
        self.spacing = spacing / self.factors
        shares = self._fine(inside[self.box].astype(np.float32))
        self.inside = shares > np.quantile(shares, 1 - inside[self.box].mean())
        self.image = self._fine(voxels[self.box])
        for _ in range(8):  # until it averages to the scan, or the old edges would stay behind when it is moved
            self.image += self._fine(voxels[self.box] - self._averaged(self.image))
        distances = [ndimage.distance_transform_edt(part, self.spacing) for part in (self.inside, ~self.inside)]
        self.depth = ndimage.gaussian_filter(np.subtract(*distances), 1)

    def _fine(self, volume):
        return ndimage.zoom(volume, self.factors, order=1, mode="nearest", grid_mode=True)

    def _averaged(self, image):
        blocks = np.ravel(np.column_stack([np.array(image.shape) // self.factors, self.factors]))
        return image.reshape(blocks).mean((1, 3, 5))

    def scanned(self, image):
        voxels = self.voxels.copy()
        voxels[self.box] = self._averaged(image).clip(0)
        return voxels


def thinned(structure, loss):
    """It gets thinner across its long axis, and what lies around it moves in."""
    places = np.indices(structure.inside.shape, np.float32)
    weights = ndimage.gaussian_filter(structure.inside.sum((0, 2)).astype(float), 4).clip(1e-9)
    inwards = np.zeros_like(places)
    for axis in (0, 2):
        middle = ndimage.gaussian_filter((places[axis] * structure.inside).sum((0, 2)), 4) / weights
        inwards[axis] = (places[axis] - middle[:, None]) * np.exp(-((structure.depth.clip(max=0) / 6) ** 2))

    def moved(volume, amount):
        return ndimage.map_coordinates(volume.astype(np.float32), places + amount * inwards, order=1, mode="nearest")

    wanted = (1 - loss) * structure.inside.sum()
    amount = optimize.brentq(lambda amount: moved(structure.inside, amount).sum() - wanted, 0, 2, xtol=1e-3)
    return structure.scanned(moved(structure.image, amount))


def eroded(structure, loss):
    """Its rim turns into fluid on all sides."""
    is_lost = structure.inside & (structure.depth <= np.quantile(structure.depth[structure.inside], loss))
    return structure.scanned(np.where(is_lost, structure.fluid, structure.image))


def sunken(structure, loss):
    """Its upper part turns into fluid, as when the temporal horn widens."""
    from_above = ndimage.shift(structure.depth, -2.5 / structure.spacing * (0, 0, 1), order=1, mode="nearest")
    is_lost = structure.inside & (from_above <= np.quantile(from_above[structure.inside], loss))
    return structure.scanned(np.where(is_lost, structure.fluid, structure.image))


KINDS = thinned, sunken, eroded

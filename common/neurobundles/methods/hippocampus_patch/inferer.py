"""Labelling the search region with a patch CNN: densely, or patch by patch as the paper does."""

import math
from collections.abc import Sequence
from itertools import accumulate, product
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from ...data.errors import require_choice
from ...data.geometry import Box
from ...inferers.base import IMPOSSIBLE, Calibration, VolumeInferer, even_tiles
from ...inferers.voxelwise import voxel_scores
from ...networks.patch_cnn import HIDDEN, MAPS, SHRINK, Tower
from ...networks.views import thin_axis_first
from ...transforms.grids import crop, fractions, voxels_within
from .spectral import TiledCorrelation

SPECTRA_BYTES = 1_000_000_000
HIDDEN_BYTES = 60_000_000
CORRECTIONS = ("fitted", "true", "false")


class PatchInferer(VolumeInferer):
    """All outside the network's region is background.

    `prior_correction` undoes the class shares of sampling: wholly (`true`), not at all (`false`), or as far as
    made the validation cases' volumes right (`fitted`), which is the `prior_strength` that `calibration` gives.

    Over a volume, the hidden layer is a convolution as wide as the patch. With `dense` it is computed as one,
    in blocks whose spectra take at most `spectra_bytes`, with the same result as patch by patch.
    """

    def __init__(
        self,
        dense: bool = True,
        prior_correction: str = "false",
        spectra_bytes: int = SPECTRA_BYTES,
        calibration: Calibration | None = None,
        **arguments: Any,
    ) -> None:
        super().__init__(**arguments)
        self.dense, self.spectra_bytes, self.calibration = dense, spectra_bytes, calibration
        self.prior_correction = require_choice("prior_correction", str(prior_correction).lower(), CORRECTIONS)

    def predict(self, image: Tensor, mask: Tensor, network: Any, dtype: torch.dtype) -> Tensor:
        region = voxels_within(network.region.tolist(), mask.shape)
        logits = image.new_full((network.output.out_features, *mask.shape), IMPOSSIBLE)
        logits[0] = 0
        fitted = self.calibration(network).get("prior_strength", 0.0) if self.calibration else 0.0
        strength = {"true": 1.0, "false": 0.0, "fitted": fitted}[self.prior_correction]
        for block in self._blocks(region, network, dtype):
            if self.dense:
                scores = dense_scores(image, block, network, dtype)
            else:
                scores = voxel_scores(image, _voxels_of(block, image.device), network, dtype)
            scores += strength * network.log_prior_ratio
            logits[(slice(None), *block)] = scores.T.reshape(-1, *_sides(block))
        return logits

    def _blocks(self, region: Box, network: Any, dtype: torch.dtype) -> list[Box]:
        sides, counts = _sides(region), [1, 1, 1]
        while True:
            largest = [math.ceil(side / count) for side, count in zip(sides, counts, strict=True)]
            points = _cheapest_tiling(largest, network.towers)[1]
            if 2 * MAPS * points * dtype.itemsize <= self.spectra_bytes or max(largest) == 1:
                return list(even_tiles(region, largest))
            counts[largest.index(max(largest))] += 1


def dense_scores(image: Tensor, block: Box, network: Any, dtype: torch.dtype) -> Tensor:
    """The network's scores, (voxel, output), for every voxel of `block` in an image with an empty border."""
    sides = _sides(block)
    counts = _cheapest_tiling(sides, network.towers)[0]
    tile = [math.ceil(side / count) for side, count in zip(sides, counts, strict=True)]
    block = tuple(slice(span.start, span.start + n * t) for span, n, t in zip(block, counts, tile, strict=True))
    towers = [DenseTower(tower, image, block, tile, dtype) for tower in network.towers]
    *weights, place_weights = network.hidden.weight.tensor_split(_ends(network.towers), dim=1)
    voxels = math.prod(_sides(block))
    places = image.new_ones((voxels, 1))  # carries the bias
    if network.coordinates:
        position = fractions(_voxels_of(block, image.device), torch.tensor(image.shape[1:], device=image.device))
        places = torch.cat([places, network.place_features(position)], 1)
    places, place_weights = places.to(dtype), torch.cat([network.hidden.bias[:, None], place_weights], 1).to(dtype)
    scores = network.output.bias.repeat(voxels, 1)
    chunk = 32 * min(max(HIDDEN_BYTES // (32 * voxels * dtype.itemsize), 1), 4)
    for units in (slice(first, first + chunk) for first in range(0, HIDDEN, chunk)):
        hidden = places @ place_weights[units].T
        tiled = hidden.view(*(size for pair in zip(counts, tile, strict=True) for size in pair), -1)
        for tower, weight in zip(towers, weights, strict=True):
            tiled += tower.hidden(weight[units].to(dtype))
        scores += F.linear(hidden.relu_(), network.output.weight[:, units].to(dtype))
    return scores.view(*_sides(block), -1)[: sides[0], : sides[1], : sides[2]].flatten(0, 2)


class DenseTower:
    """One tower's convolutions over a whole block, and its share of the hidden layer there."""

    def __init__(self, tower: Tower, image: Tensor, block: Box, tile: Sequence[int], dtype: torch.dtype) -> None:
        maps = _feature_maps(tower, image, block, dtype)
        self.axes = _wide_axes(tower)
        self.taps = tower.sides[-len(self.axes) :]
        for axis in range(3):
            maps = maps.unfold(axis, tile[axis] + _reach(tower, axis), tile[axis])
        # Now (3 tile numbers, map, 3 places in the tile). Places along a thin axis count as further tiles.
        thin = [4 + axis for axis in range(3) if axis not in self.axes]
        self.order = [*(4 + axis for axis in self.axes), 0, 1, 2, *thin]
        self.tiles = [maps.shape[dim] for dim in self.order[len(self.axes) :]]
        features = maps.permute(*self.order[: len(self.axes)], 3, *self.order[len(self.axes) :])
        self.correlate = TiledCorrelation(features.flatten(len(self.axes) + 1), self.taps, tower.scale)

    def hidden(self, weight: Tensor) -> Tensor:
        """For `weight` (unit, feature), the sums as (tile number and place along R, the same along A and S, unit)."""
        sums = self.correlate(weight.T.reshape(*self.taps, MAPS, -1)).unflatten(-2, self.tiles)
        return sums.permute(*(self.order.index(dim) for dim in (0, 4, 1, 5, 2, 6)), 6)


def _feature_maps(tower: Tower, image: Tensor, block: Box, dtype: torch.dtype) -> Tensor:
    """(R, A, S, map): the second convolution at every place, not only at those of one patch."""
    start = [span.start - side // 2 for span, side in zip(block, tower.view, strict=True)]
    size = [length + side - 1 for length, side in zip(_sides(block), tower.view, strict=True)]
    maps = thin_axis_first(crop(image, start, size)[None], tower.axis)
    spread = (1, tower.scale, tower.scale)
    maps = F.avg_pool3d(maps, spread, stride=1).to(dtype, memory_format=torch.channels_last_3d)
    for layer in (tower.first, tower.second):
        weight = layer.weight.to(dtype, memory_format=torch.channels_last_3d)
        maps = F.conv3d(maps, weight, layer.bias.to(dtype), dilation=spread).relu_()  # type: ignore[union-attr]
    return maps[0].permute(1, 2, 3, 0).movedim(0, tower.axis)


def _cheapest_tiling(sides: Sequence[int], towers: Sequence[Tower]) -> tuple[tuple[int, ...], int]:
    """Tiles per axis, and the points of their spectra. Small tiles repeat their rims; large ones transform slowly."""

    def estimate(counts: Sequence[int]) -> tuple[float, int]:
        tile = [math.ceil(side / count) for side, count in zip(sides, counts, strict=True)]
        operations, all_points = 0.0, 0
        for tower in towers:
            lengths = [side + _reach(tower, axis) for axis, side in enumerate(tile)]
            points = math.prod(lengths) * math.prod(counts)
            kernel_points = math.prod(lengths[axis] for axis in _wide_axes(tower))
            # Per hidden unit: the products and the way back, then the kernels' own spectra and reading them.
            operations += points * (4 * MAPS + 2.5 * sum(tile[axis] for axis in _wide_axes(tower)))
            operations += kernel_points * MAPS * (5 * max(tower.sides) + 40)
            all_points += points
        return operations, all_points

    best = min(product(*(range(1, min(side // 16, 8) + 2) for side in sides)), key=estimate)
    return best, estimate(best)[1]


def _wide_axes(tower: Tower) -> list[int]:
    """The axes along which the hidden layer reaches, in the order of its weights."""
    return [axis for axis in range(3) if axis != tower.axis or tower.is_cube]


def _reach(tower: Tower, axis: int) -> int:
    return tower.view[axis] - (SHRINK + 1) * tower.scale if axis in _wide_axes(tower) else 0


def _ends(towers: Sequence[Tower]) -> list[int]:
    return list(accumulate(tower.features for tower in towers))


def _sides(box: Box) -> list[int]:
    return [span.stop - span.start for span in box]


def _voxels_of(box: Box, device: torch.device) -> Tensor:
    return torch.cartesian_prod(*(torch.arange(span.start, span.stop, device=device) for span in box))

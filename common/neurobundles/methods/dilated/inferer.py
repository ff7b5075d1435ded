"""Exact dense labelling with the dilated network, doing little outside the brain."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ...data.geometry import Box, bounding_box
from ...inferers.base import VolumeInferer, even_tiles
from ...networks.dilated import WIDTH
from ...networks.views import thin_axis_first
from ...transforms.grids import crop

SLAB = {"cpu": 4}  # slices at a time: few keep to the brain's outline and in the cache
DEFAULT_SLAB = 32


class DilatedInferer(VolumeInferer):
    """Runs tiles of side at most `tile_size`, each with its halo, so there are no seams.

    The output layer is linear, so each branch adds its share of the scores on its own, slab by slab,
    over just the rectangle of each slab that the brain needs.
    """

    def __init__(self, tile_size: int = 192, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.tile_size = tile_size

    def predict(self, image: Tensor, mask: Tensor, network: Any, dtype: torch.dtype) -> Tensor:
        fused: Any = self.fused.of(network, dtype)
        image, brain = image.to(dtype), mask.cpu().numpy()  # the host plans the work, without waiting for the device
        scores = network.classifier.bias.float().repeat(*mask.shape, 1)
        branches = [branch for branch, views in zip(fused.branches, fused.views_of_branch, strict=True) for _ in views]
        slab = SLAB.get(image.device.type, DEFAULT_SLAB)
        for tile in even_tiles(bounding_box(brain), [self.tile_size] * 3):
            if not brain[tile].any():
                continue
            for view, branch, weight in zip(
                fused.views, branches, fused.classifier.weight.split(WIDTH, 1), strict=True
            ):
                run = _plane_features if 1 in view else _cube_features
                for box, features in run(image, tile, brain[tile], branch, view, slab):
                    scores[tile][box] += F.linear(features, weight.flatten(1))
        return scores.permute(3, 0, 1, 2).contiguous()


def _slabs(mask: np.ndarray, axis: int, thickness: int) -> Iterator[Box]:
    """For each slab across `axis` that holds any of `mask`, the box around that part."""
    for first in range(0, mask.shape[axis], thickness):
        part = mask[(*[slice(None)] * axis, slice(first, first + thickness))]
        if part.any():
            box = list(bounding_box(part))
            box[axis] = slice(first + box[axis].start, first + box[axis].stop)
            yield tuple(box)


def _with_halo(image: Tensor, tile: Box, box: Box, view: Sequence[int]) -> Tensor:
    start = [outer.start + span.start - side // 2 for outer, span, side in zip(tile, box, view, strict=True)]
    return crop(image, start, [span.stop - span.start + side - 1 for span, side in zip(box, view, strict=True)])[None]


def _plane_features(
    image: Tensor, tile: Box, mask: np.ndarray, branch: nn.Sequential, view: list[int], slab: int
) -> Iterator[tuple[Box, Tensor]]:
    """Boxes within the tile, and their features as (R, A, S, feature)."""
    axis = view.index(1)
    for box in _slabs(mask, axis, slab):
        planes = thin_axis_first(_with_halo(image, tile, box, view), axis)
        features = branch(planes.contiguous(memory_format=torch.channels_last_3d))
        yield box, features[0].permute(1, 2, 3, 0).movedim(0, axis)


def _cube_features(
    image: Tensor, tile: Box, mask: np.ndarray, branch: nn.Sequential, view: list[int], slab: int
) -> Iterator[tuple[Box, Tensor]]:
    """As `_plane_features`, but layer by layer through the whole tile, so that no slab computes a halo again."""
    # An unpadded layer's output at i reads its input at i, i + 1 and i + 2.
    needed = [mask]
    for _ in range(len(branch) - 1):
        needed.append(_widened(needed[-1]))
    source = _with_halo(image, tile, tuple(slice(0, side) for side in mask.shape), view)
    # Slabs go forward and read only ahead of what they write, so all layers can share one buffer.
    buffer = source.new_zeros((1, *needed[-1].shape, WIDTH)).permute(0, 4, 1, 2, 3)
    for layer, wanted in zip(branch, reversed(needed), strict=True):
        for box in _slabs(wanted, 0, 2 * slab):
            x, y, z = box
            block = source[..., x.start : x.stop + 2, y.start : y.stop + 2, z.start : z.stop + 2]
            features = layer(block.contiguous(memory_format=torch.channels_last_3d))
            if wanted is mask:
                yield box, features[0].permute(1, 2, 3, 0)
            else:
                buffer[..., x, y, z] = features
        source = buffer


def _widened(mask: np.ndarray) -> np.ndarray:
    wider = np.pad(mask, (0, 2))
    for axis in range(3):
        along = np.moveaxis(wider, axis, 0)
        for _ in range(2):
            along[1:] |= along[:-1].copy(order="K")
    return wider

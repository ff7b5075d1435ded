"""Lai's (2015) sampling, and the region and priors that a patch CNN learns from the training labels."""

from typing import Any

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn import functional as F

from ...data.geometry import bounding_box
from ...data.labels import IGNORED_CLASS
from ...model.metadata import ModelMetadata
from ...networks.patch_cnn import PatchCNN
from ...sampling.batches import Cases
from ...sampling.stratified import StratifiedSampler
from ...transforms.grids import WITHIN_BORDER, resample, voxels_within

EDGE_SIDE = 5
REGION_MARGIN = 0.03


class EdgeSampler(StratifiedSampler):
    """Within `region`: half the samples at edges, a quarter positive and a quarter negative.

    `region` is a patch CNN's buffer of that name, and is read at the first batch.
    """

    def __init__(self, dataset: Cases, batch_size: int, region: Tensor, **arguments: Any) -> None:
        super().__init__(dataset, batch_size, **arguments)
        self.region = region

    def strata(self, classes: np.ndarray, mask: np.ndarray) -> list[tuple[float, np.ndarray]]:
        box = voxels_within(self.region.tolist(), classes.shape)
        classes = np.where(classes == IGNORED_CLASS, 0, classes)
        inside, edges = np.zeros_like(mask), np.zeros_like(mask)
        inside[box] = mask[box]
        near = bounding_box(classes > 0, margin=EDGE_SIDE) if classes.any() else box
        highest, lowest = (find(classes[near], EDGE_SIDE) for find in (ndimage.maximum_filter, ndimage.minimum_filter))
        edges[near] = highest != lowest
        return [(0.5, inside & edges), (0.25, inside & (classes > 0)), (0.25, inside & (classes == 0))]


class LearnRegion:
    """Before the first step, fills the network's `region`, `atlas` and `log_prior_ratio` from the sampler's cases.

    With `only_widens`, the region keeps what it has: the few cases of fine-tuning do not show all that occurs.
    """

    def __init__(self, network: PatchCNN, sampler: EdgeSampler, only_widens: bool = False) -> None:
        self.network, self.sampler, self.only_widens = network, sampler, only_widens

    def __call__(self, metadata: ModelMetadata) -> ModelMetadata:
        network: Any = self.network
        labels = [case["label"][WITHIN_BORDER][0] for case in self.sampler.cases]
        labels = [label.masked_fill(label == IGNORED_CLASS, 0) for label in labels]
        low, high = search_region([label.numpy() for label in labels]).to(network.region)
        if self.only_widens:
            low, high = low.minimum(network.region[0]), high.maximum(network.region[1])
        network.region.copy_(torch.stack([low, high]))
        count, *cells = network.atlas.shape
        if network.coordinates:
            one_hot = (F.one_hot(label.long(), count).permute(3, 0, 1, 2).float() for label in labels)
            network.atlas.copy_(sum(resample(classes, cells) for classes in one_hot) / len(labels))
        network.log_prior_ratio.copy_(self._log_prior_ratio(count))
        return metadata

    def _log_prior_ratio(self, count: int) -> torch.Tensor:
        true, sampled = np.full(count, 1e-9), np.full(count, 1e-9)
        for case, (_, limits, pools) in zip(self.sampler.cases, self.sampler.pools, strict=True):
            classes = case["label"].numpy().ravel()
            counts = [np.bincount(classes[pool], minlength=count) for pool in pools]
            shares = np.diff(limits, prepend=0) / limits[-1]
            sampled += sum(share * found / found.sum() for share, found in zip(shares, counts, strict=True))
            in_region = np.bincount(classes[np.unique(np.concatenate(pools))], minlength=count)
            true += in_region / in_region.sum()
        return torch.from_numpy(np.log(true / sampled))


def search_region(labels: list[np.ndarray]) -> torch.Tensor:
    """The lowest and highest fractions of the brain's box that any label reaches, widened by `REGION_MARGIN`."""
    reached = np.array(
        [
            [
                (span.start / side, span.stop / side)
                for span, side in zip(bounding_box(label > 0), label.shape, strict=True)
            ]
            for label in labels
            if label.any()
        ]
    )
    widened = [reached[..., 0].min(axis=0) - REGION_MARGIN, reached[..., 1].max(axis=0) + REGION_MARGIN]
    return torch.from_numpy(np.clip(widened, 0, 1))

"""Lai's (2015) sampling, and the region and priors that a patch CNN learns from the training labels."""

from typing import Any

import numpy as np
import torch
from ignite.engine import Events
from scipy import ndimage
from torch.nn import functional as F

from ..data.geometry import bounding_box
from .region import FRAME, resample, voxels_within
from .samplers import Sampler

EDGE_SIDE = 5
REGION_MARGIN = 0.03


class EdgeSampler(Sampler):
    """Within the network's region: half the samples at edges, a quarter positive and a quarter negative."""

    def strata(self, classes: np.ndarray, mask: np.ndarray) -> list[tuple[float, np.ndarray]]:
        network: Any = self.network
        box = voxels_within(network.region.tolist(), classes.shape)
        inside, edges = np.zeros_like(mask), np.zeros_like(mask)
        inside[box] = mask[box]
        near = bounding_box(classes > 0, margin=EDGE_SIDE) if classes.any() else box
        edges[near] = ndimage.maximum_filter(classes[near], EDGE_SIDE) != ndimage.minimum_filter(
            classes[near], EDGE_SIDE
        )
        return [(0.5, inside & edges), (0.25, inside & (classes > 0)), (0.25, inside & (classes == 0))]


class LearnRegion:
    """Before the first step, fills the network's `region`, `atlas` and `log_prior_ratio` from the sampler's cases."""

    def __init__(self, sampler: EdgeSampler) -> None:
        self.sampler = sampler

    def attach(self, engine: Any) -> None:
        engine.add_event_handler(Events.STARTED, self)

    def __call__(self) -> None:
        network: Any = self.sampler.network
        labels = [case["label"][FRAME][0] for case in self.sampler.cases]
        network.region.copy_(search_region([label.numpy() for label in labels]))
        count, *cells = network.atlas.shape
        if network.coordinates:
            one_hot = (F.one_hot(label.long(), count).permute(3, 0, 1, 2).float() for label in labels)
            network.atlas.copy_(sum(resample(classes, cells) for classes in one_hot) / len(labels))
        network.log_prior_ratio.copy_(self._log_prior_ratio(count))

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

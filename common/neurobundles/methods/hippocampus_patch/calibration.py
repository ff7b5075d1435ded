"""Fitting the prior correction."""

import logging
import time
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from ...data.labels import IGNORED_CLASS
from ...inferers.base import IMPOSSIBLE
from ...model.metadata import ModelMetadata
from ...progress import with_progress
from ...training.calibration import Calibration
from ...training.validation import OneHotPaird
from .inferer import PatchInferer

log = logging.getLogger(__name__)

STRENGTHS = torch.linspace(0, 1, 51)


class FitPriorStrength(Calibration):
    """Finds how much prior correction makes the labelled volume right on average.

    Without it, balanced sampling swells the masks. All of it shrinks them, as edges were sampled on both sides alike.
    """

    def __init__(self, precision: str = "auto", **arguments: Any) -> None:
        super().__init__(**arguments)
        self.inferer = PatchInferer(precision=precision)

    def least_seconds(self, network: Any) -> float:
        began = time.monotonic()
        self._excess_voxels(network, self.cases[0])
        return time.monotonic() - began

    def __call__(self, network: Any, metadata: ModelMetadata, deadline: float) -> ModelMetadata:
        excess = torch.zeros(len(STRENGTHS))
        for case in with_progress(self.cases, "fitting the prior correction"):
            began = time.monotonic()
            excess += self._excess_voxels(network, case)
            if 2 * time.monotonic() - began > deadline:  # another case would end after it
                break
        strength = round(float(STRENGTHS[excess.abs().argmin()]), 2)
        log.info("A prior correction of strength %.2f makes the volumes right", strength)
        return metadata.with_calibration(prior_strength=strength)

    def _excess_voxels(self, network: Any, case: Mapping[str, Any]) -> Tensor:
        """For each strength, how many more voxels are labelled than should be."""
        logits = self.inferer(case["image"][None].to(self.device), network).as_subclass(Tensor)[0].flatten(1)
        label = case["label"].as_subclass(Tensor).flatten().to(self.device)
        is_counted = label != IGNORED_CLASS
        logits = logits[:, is_counted & (logits[1] > IMPOSSIBLE)]
        corrected = (logits + strength * network.log_prior_ratio[:, None] for strength in STRENGTHS.tolist())
        labelled = torch.tensor([int(scores.max(0).indices.count_nonzero()) for scores in corrected])
        return labelled - int(label[is_counted].count_nonzero())


def patches_as_volume(output: Mapping[str, Any]) -> dict[str, Any]:
    """Postprocessing that lays a batch's centre voxels in a row, one-hot, as one volume for any metric."""
    row = {key: output[key].flatten(1).T[..., None, None] for key in ("pred", "label")}
    return {**output, **{key: volume[None] for key, volume in OneHotPaird()(row).items()}}


def classes_of(output: Mapping[str, Any]) -> tuple[Tensor, Tensor]:
    """That volume as Ignite's `Accuracy` takes it."""
    return output["pred"], output["label"].argmax(1)

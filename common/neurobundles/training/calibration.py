"""The last steps of a run: settings for the inferer, measured on validation cases and kept in the model file."""

import logging
import time
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from monai.inferers import Inferer
from monai.metrics import compute_dice
from monai.networks import eval_mode
from torch import nn

from ..model.metadata import ModelMetadata
from ..progress import with_progress
from ..sampling.batches import Cases
from .validation import OneHotPaird

log = logging.getLogger(__name__)

ENOUGH_VOXELS = 6_000_000  # two brains at 1 mm show a difference, and more would eat into the time budget


class Calibration:
    """Works on the first few of `cases`, and is done by a `deadline` on the clock of `time.monotonic`."""

    def __init__(self, cases: Cases, device: str = "cpu") -> None:
        self.dataset, self.device = cases, device

    def __call__(self, network: nn.Module, metadata: ModelMetadata, deadline: float) -> ModelMetadata:
        raise NotImplementedError

    def applies_to(self, metadata: ModelMetadata) -> bool:
        return True

    def least_seconds(self, network: nn.Module) -> float:
        """What it takes whatever the deadline."""
        return 0.0

    @property
    def cases(self) -> list[Mapping[str, Any]]:
        count = max(1, min(20, ENOUGH_VOXELS // self.dataset[0]["label"].numel()))
        return [self.dataset[index] for index in range(min(count, len(self.dataset)))]

    def mean_dice(self, inferer: Inferer, network: nn.Module, cases: Iterable[Mapping[str, Any]]) -> float:
        scores = []
        for case in with_progress(cases, "calibrating"):
            with eval_mode(network):
                logits = inferer(case["image"][None].to(self.device), network)[0]
            pair = OneHotPaird()({"pred": logits, "label": case["label"].to(self.device)})
            scores.append(compute_dice(pair["pred"][None], pair["label"][None], include_background=False))
        return float(torch.cat(scores).nanmean(1).nanmean())


class ScoreSingleContrasts(Calibration):
    """Tells how well each contrast does alone, as validation shows them only together."""

    def __init__(self, inferer: Inferer, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.inferer = inferer

    def applies_to(self, metadata: ModelMetadata) -> bool:
        return metadata.takes_single_contrasts

    def __call__(self, network: nn.Module, metadata: ModelMetadata, deadline: float) -> ModelMetadata:
        for name in metadata.channels:
            if time.monotonic() > deadline:
                log.info("No time is left to score %s alone; evaluate.yaml does that with --channels %s", name, name)
                continue
            is_kept = torch.tensor([other == name for other in metadata.channels]).view(-1, 1, 1, 1)
            alone = [{**case, "image": case["image"] * is_kept} for case in self.cases]
            log.info("With %s alone, Dice is %.4f", name, self.mean_dice(self.inferer, network, alone))
        return metadata

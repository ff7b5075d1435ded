"""Keeping the weights with the best validation score."""

import logging
from collections.abc import Callable
from pathlib import Path

from torch import nn

from ..data.errors import Refusal
from ..model.metadata import ModelMetadata
from ..model.storage import save_model
from ..runtime import is_rank_zero

log = logging.getLogger(__name__)

LEAST_USEFUL_DICE = 0.1


class BestModel:
    """Of equal scores the later wins. Without scores, the latest weights count."""

    def __init__(self, path: Path, network: nn.Module, is_better: Callable[[float, float], bool]) -> None:
        self.path, self.network, self.is_better = path, network, is_better
        self.step = 0
        self.score: float | None = None

    def note(self, step: int, score: float | None) -> bool:
        """Whether these weights take the place of the best."""
        is_best = self.score is None or (score is not None and not self.is_better(self.score, score))
        if is_best:
            self.step, self.score = step, score
        return is_best

    def offer(self, step: int, score: float | None, metadata: ModelMetadata) -> None:
        weights = self.network.state_dict()
        if not all(tensor.sum().isfinite() for tensor in weights.values()):
            raise Refusal(f"The weights are not finite at step {step}; lower --learning_rate")
        if self.note(step, score) and is_rank_zero():
            save_model(self.path, weights, metadata)

    def report(self, score_name: str) -> None:
        if self.score is not None and self.step:
            end = "highest" if self.is_better(1, 0) else "lowest"
            log.info("The best %s was %.4f (the %s), at step %d", score_name, self.score, end, self.step)
            if score_name == "val_dice" and self.score < LEAST_USEFUL_DICE:
                log.warning("The model has learned next to nothing; train it for longer, or check the labels")
        elif self.score is not None:
            log.warning(
                "Training did not improve on the starting weights' %s of %.4f; they stay", score_name, self.score
            )

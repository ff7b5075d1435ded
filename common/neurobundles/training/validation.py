"""Running a MONAI evaluator during training, as often as the time budget allows."""

import math
import operator
import time
from collections.abc import Mapping
from typing import Any

import torch
from ignite import metrics as ignite_metrics
from ignite.engine import Events
from monai import metrics
from monai.engines import default_metric_cmp_fn
from monai.metrics.confusion_matrix import check_confusion_matrix_metric_name
from monai.transforms import MapTransform
from monai.utils import is_scalar

from ..data.errors import Refusal
from ..data.labels import IGNORED_CLASS
from ..runtime import all_gather
from .budget import Budget

MAX_SHARE_OF_BUDGET = 0.06
ERROR_METRICS = (
    *(metrics.LossMetric, metrics.HausdorffDistanceMetric, metrics.SurfaceDistanceMetric),
    *(metrics.MSEMetric, metrics.MAEMetric, metrics.RMSEMetric),
    *(ignite_metrics.Loss, ignite_metrics.MeanAbsoluteError, ignite_metrics.MeanSquaredError),
)
ERROR_RATES = ("fnr", "fpr", "fdr", "for")  # of a confusion matrix


class Validation:
    """The score is the evaluator's key metric. It also notices runs that a `ValidationHandler` starts.

    Without `has_cases`, the evaluator holds training cases, which serve only to compare a fine-tuned model with
    the one that it began as.
    """

    def __init__(self, evaluator: Any, interval: int, has_cases: bool = True) -> None:
        self.evaluator, self.interval, self.has_cases = evaluator, interval, has_cases
        self.name: str = evaluator.state.key_metric_name
        if self.name is None:
            raise Refusal("validate#key_metric needs a metric, by which the best weights are chosen")
        self.seconds = 0.0  # spent on it, over all starts
        self.expected_seconds = 0.0
        self._fresh_score: float | None = None
        evaluator.add_event_handler(Events.COMPLETED, self._note_score)

    def is_better(self, score: float, other: float) -> bool:
        return bool(self.evaluator.metric_cmp_fn(score, other))

    def is_due(self, epoch: int, budget: Budget) -> bool:
        if epoch % self.interval or not budget.budget_seconds:
            return epoch % self.interval == 0
        is_affordable = self.seconds <= MAX_SHARE_OF_BUDGET * budget.seconds
        return is_affordable and budget.seconds + self.expected_seconds < budget.budget_seconds

    def score(self, epoch: int, if_needed: bool = True) -> float | None:
        """The score of a run since the last call, or else, `if_needed`, of a new one."""
        if self._fresh_score is None and if_needed:
            began = time.monotonic()
            self.evaluator.run(epoch)
            self.expected_seconds = all_gather(time.monotonic() - began)[0][0]
            self.seconds += self.expected_seconds
        score, self._fresh_score = self._fresh_score, None
        if score is not None and math.isnan(score):
            raise Refusal(f"The validation score is NaN in epoch {epoch}; lower --learning_rate")
        return score

    @property
    def further_scores(self) -> dict[str, float]:
        """The evaluator's other metrics, from its latest run."""
        values = self.evaluator.state.metrics
        return {name: float(value) for name, value in values.items() if name != self.name and is_scalar(value)}

    def estimate_seconds(self, total_seconds: float) -> float:
        """What a validation will take, from a small part of one."""
        loader = self.evaluator.data_loader
        if not self.expected_seconds and hasattr(loader, "probe"):
            batch, scale = loader.probe()
            self._time(batch)  # the first call builds kernels
            estimate = scale * self._time(batch)
            # A small part has more rim than the whole. Where that matters and there is time, measure a whole batch.
            if 0.1 * total_seconds < estimate < 0.25 * total_seconds * len(loader):
                estimate = len(loader) * self._time(next(iter(loader)))
            self.expected_seconds = all_gather(1.1 * estimate)[0][0]
        return self.expected_seconds

    def _time(self, batch: Any) -> float:
        evaluator, began = self.evaluator, time.monotonic()
        with evaluator.mode(evaluator.network):
            logits = evaluator.inferer(evaluator.prepare_batch(batch, evaluator.state.device)[0], evaluator.network)
            float(logits[0].sum())  # waits for a GPU
        return time.monotonic() - began

    def _note_score(self) -> None:
        self._fresh_score = all_gather(float(self.evaluator.state.metrics[self.name]))[0][0]


def comparison_for(key_metric: Mapping[str, Any]) -> Any:
    """An evaluator's `metric_cmp_fn`: for a distance, a loss or an error, the lowest value is the best."""
    handler = next(iter(key_metric.values()), None)
    metric = getattr(handler, "metric_fn", handler)
    rates = metric.metric_name if isinstance(metric, metrics.ConfusionMatrixMetric) else ()
    is_error_rate = any(check_confusion_matrix_metric_name(rate) in ERROR_RATES for rate in rates[:1])
    return operator.lt if is_error_rate or isinstance(metric, ERROR_METRICS) else default_metric_cmp_fn


class OneHotPaird(MapTransform):
    """Make `pred` (logits) and `label` (class numbers) one-hot, with ignored voxels as background in both."""

    def __init__(self) -> None:
        super().__init__(("pred", "label"))

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        logits, label = (torch.as_tensor(data[key]).as_subclass(torch.Tensor) for key in ("pred", "label"))
        highest, predicted = logits.max(0, keepdim=True)
        if not highest.sum().isfinite():
            raise Refusal("The network's output is not finite in validation; lower --learning_rate")
        return {**data, **one_hot_pair(predicted, label, len(logits))}


def one_hot_pair(predicted: torch.Tensor, label: torch.Tensor, count: int) -> dict[str, torch.Tensor]:
    """From class numbers shaped (1, R, A, S)."""
    is_ignored, numbers = label == IGNORED_CLASS, torch.arange(count, device=label.device).view(-1, 1, 1, 1)
    pair = {"pred": predicted, "label": label}
    return {key: (classes.masked_fill(is_ignored, 0) == numbers).float().contiguous() for key, classes in pair.items()}

"""MONAI's evaluator for a cohort in which one bad case does not stop the others."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from typing import Any

import numpy as np
import torch
from ignite.engine import Engine
from monai.data import Dataset, MetaTensor
from monai.engines import Evaluator
from monai.transforms import apply_transform

from ..data.case import Case
from ..data.errors import Refusal, cause_of
from ..data.items import as_items
from ..data.labels import class_numbers
from ..results.metrics import compare_classes
from ..results.records import Record
from ..results.writer import ResultWriter
from ..training.validation import one_hot_pair
from ..transforms.loading import LoadScand
from ..transforms.preprocessing import CropBraind, ZScored
from .cohort import Cohort
from .segmenter import Segmenter

Result = dict[str, Any]


class ReadAhead:
    """Reads one case ahead. MONAI's `ThreadBuffer` holds two, and a fine head takes a gigabyte."""

    def __init__(self, cases: Sequence[Case], read: Callable[[Case], Result]) -> None:
        self.cases, self.read = cases, read

    def __len__(self) -> int:
        return len(self.cases)

    def __iter__(self) -> Iterator[Result]:
        with ThreadPoolExecutor(1) as pool:
            coming = (pool.submit(self.read, case) for case in self.cases)
            future = next(coming, None)
            while future:
                current, future = future.result(), next(coming, None)
                yield current


class CaseEvaluator(Evaluator):
    """Segments the cases of `dataset` that have no current result, and writes them after its `val_handlers` ran.

    An iteration's batch and output are lists of one dictionary, which has a `pred` unless the case failed. Handlers
    are to see every case, so with any, none is skipped as unchanged. Each metric of `key_metric` sees a labelled
    case's one-hot `pred` and `label`; it gets a column in volumes.csv, and its mean is the evaluator's metric.
    """

    def __init__(
        self,
        device: str,
        cohort: Cohort,
        dataset: Dataset,
        segmenter: Segmenter,
        val_handlers: Sequence[Any] = (),
        key_metric: Mapping[str, Any] | None = None,
        amp: bool = False,
        amp_kwargs: dict[str, Any] | None = None,
    ) -> None:
        self.transform, self.segmenter, self.scheme = dataset.transform, segmenter, cohort.label_scheme
        self.output, cases = cohort.open_output(dataset.data)
        self.writer = ResultWriter(self.output, cases, self.scheme)
        self.key_metric, self.skips_unchanged = key_metric or {}, not val_handlers
        loader, handlers = ReadAhead(cohort.share_of(cases), self._read), [*val_handlers, self.writer]
        super().__init__(device, loader, val_handlers=handlers, amp=amp, amp_kwargs=amp_kwargs, decollate=False)

    def run(self, global_epoch: int = 1) -> None:  # type: ignore[override]
        try:
            if self.state.epoch_length:  # a divided run may have more parts than cases
                super().run(global_epoch)
        finally:
            self.writer.close()

    def _read(self, case: Case) -> Result:
        """A preprocessed case with its `record`; or just those two if it is unchanged, and an `error` if it failed."""
        record = self.output.blank_record(case)
        try:
            record = self.output.new_record(case, self.scheme)
            if self.skips_unchanged and self.output.keeps_result(case, record):
                return {"case": case, "record": record}
            preprocessed: Any = apply_transform(self.transform, self._item(case))
            return {**preprocessed, "record": record}
        except Exception as error:
            return self._failure(case, record, error)

    def _iteration(self, engine: Any, case: Result) -> list[Result]:  # type: ignore[override]
        scores = dict.fromkeys(self.key_metric, math.nan)
        if "image" in case:
            try:
                with torch.autocast("cuda", **self.amp_kwargs) if self.amp else nullcontext():
                    result = self.segmenter(case, self._place_in_split(case["record"], case))
                if scores and "native_label" in result:
                    scores = self._further_scores(result)
                    result["result"]["measures"] |= scores
            except Exception as error:
                result = self._failure(case["case"], case["record"], error)
        else:
            result = case
        self.state.batch = [{"image": MetaTensor([], meta={"filename_or_obj": str(case["case"].path)}), **case}]
        for name, score in scores.items():
            details = torch.cat([self.state.metric_details.get(name, torch.empty(0, 1)), torch.tensor([[score]])])
            self.state.metric_details[name], self.state.metrics[name] = details, float(details.nanmean())
        return [result]

    def _item(self, case: Case) -> Result:
        return {**as_items([case])[0], "label_scheme": self.scheme}

    def _place_in_split(self, record: Record, case: Result) -> Any:
        folds, record.split = self.segmenter.folds_for(case)
        record.fold = folds[0].metadata.fold if record.split == "val" and len(folds) == 1 else None
        return folds

    def _failure(self, case: Case, record: Record, error: Exception) -> Result:
        """A case that can be read scores as an empty mask whatever refused it, or the means would flatter the model."""
        model = self.segmenter.model
        with suppress(Refusal, MemoryError):
            if self.scheme and record.inputs:
                loaded = LoadScand(model.channels, any_grids=True)(self._item(case))
                label, spacing = loaded["label"].as_tensor()[0].numpy(), loaded["grid"].spacing_mm.tolist()
                record.metrics = compare_classes(np.zeros_like(label), label, list(model.metadata.classes), spacing)
                record.split = "test"
                z_scored = ZScored(model.metadata.clip_outliers)(CropBraind()(loaded))
                self._place_in_split(record, {**z_scored, "native_image": z_scored["image"]})
        return {"case": case, "record": record, "error": cause_of(error, case.path)}

    def _further_scores(self, result: Result) -> dict[str, float]:
        values = [[value] for value in self.segmenter.model.metadata.classes.values()]
        predicted = class_numbers(result["grid"].to_ras(result["pred"].as_tensor()[0].numpy()), values)
        pair = one_hot_pair(torch.from_numpy(predicted)[None], result["native_label"].as_tensor(), len(values) + 1)
        scorer = Engine(lambda _, batch: [batch])
        for name, metric in self.key_metric.items():
            metric.attach(scorer, name)
        metrics = scorer.run([pair]).metrics
        return {name: round(float(metrics[name]), 5) for name in self.key_metric}

"""MONAI's evaluator for a batch of cases in which one bad case does not stop the others."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np
from monai.data import Dataset
from monai.engines import Evaluator
from monai.inferers import Inferer
from torch import nn

from ..data.errors import Refusal, cause_of
from ..model.building import Ensemble, description_of, members_for
from ..results.metrics import compare_classes
from .batch import Batch


class ReadAhead:
    """Yields each case prepared, with its `record`, while the next is being read.

    A case that cannot be read has an `error` instead of a `brain`; one whose result is current has neither.
    """

    def __init__(self, dataset: Dataset, batch: Batch) -> None:
        self.dataset, self.batch = dataset, batch

    def __len__(self) -> int:
        return len(self.dataset)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        with ThreadPoolExecutor(1) as pool:
            coming = pool.submit(self._read, 0)
            for index in range(1, len(self) + 1):
                case = coming.result()
                if index < len(self):
                    coming = pool.submit(self._read, index)
                yield case

    def _read(self, index: int) -> dict[str, Any]:
        case, output = self.dataset.data[index]["case"], self.batch.output
        try:
            record = output.new_record(case, self.batch.is_scored)
            return {**({} if output.has_result(record) else self.dataset[index]), "record": record}
        except (Refusal, Exception) as error:
            return {"case": case, "record": output.blank_record(case), "error": cause_of(error, case.path)}


class CaseEvaluator(Evaluator):
    def __init__(
        self,
        device: str,
        batch: Batch,
        dataset: Dataset,
        network: nn.Module,
        inferer: Inferer,
        postprocessing: Callable[[dict[str, Any]], dict[str, Any]],
        val_handlers: Sequence[Any],
    ) -> None:
        super().__init__(device, ReadAhead(dataset, batch), val_handlers=val_handlers, decollate=False)
        self.batch, self.network, self.inferer, self.postprocessing = batch, network, inferer, postprocessing

    def _iteration(self, engine: Any, case: dict[str, Any]) -> dict[str, Any]:
        if "brain" not in case:
            return case
        members, split = members_for(self.network, case["brain"].digest)
        fold = description_of(members[0]).fold if split == "val" and len(members) == 1 else None
        record = replace(case["record"], split=split, fold=fold)
        try:
            probabilities = self.inferer(case.pop("image")[None].to(self.state.device), Ensemble(members))[0]
            return self.postprocessing({**case, "pred": probabilities, "record": record})
        except (Refusal, Exception) as error:
            if "truth" in case:  # it counts as an empty mask, or the means would flatter the model
                names, spacing = list(description_of(members[0]).classes), case["brain"].grid.spacing_mm.tolist()
                record.metrics = compare_classes(np.zeros_like(case["truth"]), case["truth"], names, spacing)
            return {"case": case["case"], "record": record, "error": cause_of(error, case["case"].path)}

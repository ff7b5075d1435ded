"""Prepared cases, read once and kept in memory."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any

from monai.data import Dataset
from torch import Tensor

from .data_check import READERS


class PreparedCases(Dataset):
    """Like MONAI's `CacheDataset`, but reads at first use, so a finished run reads nothing, and keeps only tensors."""

    def __getitem__(self, index: Any) -> dict[str, Tensor]:
        return self._cache[index]  # type: ignore[no-any-return]

    @cached_property
    def _cache(self) -> list[dict[str, Tensor]]:
        with ThreadPoolExecutor(READERS) as pool:
            return list(pool.map(self._prepared, range(len(self))))

    def _prepared(self, index: int) -> dict[str, Tensor]:
        case = self._transform(index)
        return {"image": case["image"].as_tensor(), "label": case["label"]}


class WholeVolumes:
    """Each prepared case as a batch of one, to validate on."""

    def __init__(self, dataset: PreparedCases) -> None:
        self.dataset = dataset

    def __len__(self) -> int:
        return len(self.dataset)

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        return ((case["image"][None], case["label"]) for case in map(self.dataset.__getitem__, range(len(self))))

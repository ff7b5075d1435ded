"""Prepared cases, read once and kept in memory."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any

from monai.data import Dataset, MetaTensor
from torch import Tensor

from .data_check import READERS


class PreparedCases(Dataset):
    """Like MONAI's `CacheDataset`, but reads at first use, so a finished run reads nothing, and keeps only `keys`."""

    def __init__(self, data: Sequence[Any], transform: Any, keys: Sequence[str] = ("image", "label")) -> None:
        super().__init__(data, transform)
        self.keys = keys

    def __getitem__(self, index: Any) -> dict[str, Any]:
        return self._cache[index]

    @cached_property
    def _cache(self) -> list[dict[str, Any]]:
        with ThreadPoolExecutor(READERS) as pool:
            return list(pool.map(self._prepared, range(len(self))))

    def _prepared(self, index: int) -> dict[str, Any]:
        case = self._transform(index)
        return {key: case[key].as_tensor() if isinstance(case[key], MetaTensor) else case[key] for key in self.keys}


class WholeVolumes:
    """Each prepared case as a batch of one, to validate on."""

    def __init__(self, dataset: PreparedCases) -> None:
        self.dataset = dataset

    def __len__(self) -> int:
        return len(self.dataset)

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        return ((case["image"][None], case["label"]) for case in map(self.dataset.__getitem__, range(len(self))))

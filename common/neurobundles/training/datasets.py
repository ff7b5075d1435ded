"""Preprocessed cases, kept in memory."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any

from monai.data import Dataset, list_data_collate
from monai.transforms import Compose, RandomizableTrait, apply_transform
from torch.utils.data import Subset

from ..data.errors import Refusal
from ..data.scan import Scan
from ..progress import with_progress
from ..sampling.batches import Batch, Cases
from ..sampling.random_transforms import steps_of
from ..transforms.grids import cropped_to
from ..transforms.preprocessing import MASK_META
from .data_check import READERS

STAND_INS = 10  # training cases that stand in for missing validation cases
PROBE_SIDE = 48


class PreprocessedCases(Dataset):
    """Like MONAI's `CacheDataset`, but it works at first use, so a finished run does nothing, and keeps only `keys`.

    It takes over those of `scans` that belong to its items, instead of reading them again.
    """

    def __init__(
        self,
        data: Sequence[Any],
        transform: Any,
        scans: dict[int, Scan] | None = None,
        keys: Sequence[str] = ("image", "label", "mask"),
    ) -> None:
        super().__init__(data, transform)
        self.scans, self.keys = {} if scans is None else scans, keys
        for step in steps_of(transform):
            if isinstance(step, RandomizableTrait) and type(step) is not Compose:
                raise Refusal(
                    f"{type(step).__name__} is random, and would run only once here; move it to train#random_transforms"
                )

    def __getitem__(self, index: Any) -> dict[str, Any]:
        return self._cache[index]

    def first_few(self) -> Subset[Any]:
        return Subset(self, range(min(len(self), STAND_INS)))

    @cached_property
    def _cache(self) -> list[dict[str, Any]]:
        with ThreadPoolExecutor(READERS) as pool:
            return list(with_progress(pool.map(self._preprocessed, self.data), "preprocessing", len(self)))

    def _preprocessed(self, item: Any) -> dict[str, Any]:
        scans = [self.scans.pop(id(item))] if id(item) in self.scans else []
        case: Any = apply_transform(self.transform, {**item, "scans": scans})
        return {key: case[key] for key in self.keys if key in case}


class WholeVolumes:
    """Each preprocessed case as a batch of one, to validate on."""

    def __init__(self, dataset: Cases) -> None:
        self.dataset = dataset

    def __len__(self) -> int:
        return len(self.dataset)

    def __iter__(self) -> Iterator[Batch]:
        return (as_batch(self.dataset[index]) for index in with_progress(range(len(self)), "validating"))

    def probe(self) -> tuple[Batch, float]:
        """A small batch to time, and how many times more work a whole pass is."""
        middle = middle_of(self.dataset[0], PROBE_SIDE)
        voxels = sum(self.dataset[index]["label"].numel() for index in range(len(self)))
        return as_batch(middle), voxels / middle["label"].numel()


def as_batch(case: Any) -> Batch:
    return dict(list_data_collate([{key: case[key] for key in ("image", "label")}]))


def middle_of(case: Any, longest_side: int) -> dict[str, Any]:
    sides = case["label"].shape[1:]
    box = tuple(slice(max(side - longest_side, 0) // 2, (side + longest_side) // 2) for side in sides)
    middle = {key: cropped_to(case[key], box) for key in ("image", "label", "mask")}
    middle["image"].meta[MASK_META] = middle["mask"].as_tensor()
    return middle

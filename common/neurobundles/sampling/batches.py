"""Streams of batches. Each follows from the seed and its step alone, so a resumed run repeats an unbroken one."""

import os
from collections.abc import Iterator, Mapping
from typing import Any, Protocol

import numpy as np
import torch

IGNORED = -1  # the target of a voxel that the loss leaves out
Batch = dict[str, Any]  # `image` and `label`


class Cases(Protocol):
    """A list or a data set of dictionaries."""

    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> Mapping[str, Any]: ...


class SeededBatches:
    """An endless stream of batches, from `step` on. With `period`, they repeat after that many."""

    def __init__(self, dataset: Cases, device: str = "cpu", seed: int = 0, period: int | None = None) -> None:
        self.dataset, self.device, self.seed, self.period = dataset, torch.device(device), seed, period
        self.step = 0

    def batch(self, step: int) -> Batch:
        raise NotImplementedError

    def generator(self, step: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, int(os.environ.get("RANK", 0)), step])

    def __iter__(self) -> Iterator[Batch]:
        while True:
            self.step += 1
            yield self.batch((self.step - 1) % self.period if self.period else self.step - 1)


class FixedBatches:
    """The first `count` batches of a sampler, the same at every pass, to validate on."""

    def __init__(self, sampler: SeededBatches, count: int) -> None:
        self.sampler, self.count = sampler, count

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[Batch]:
        return (self.sampler.batch(step) for step in range(self.count))

    def probe(self) -> tuple[Batch, float]:
        """A batch to time, and how many times more work a whole pass is."""
        return self.sampler.batch(0), self.count

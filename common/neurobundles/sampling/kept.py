"""Batches from examples that cost more to make than to learn from."""

from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor

from ..model.storage import load_tensors, save_tensors
from ..progress import with_progress
from .batches import Batch, SeededBatches

BATCHES_IN_A_FILE = 20


class KeptExamples(SeededBatches):
    """Draws from the first `count` batches of `source`, mirrored at random.

    They are made once and kept in `folder`, so a stopped run goes on where it was.
    """

    def __init__(self, source: SeededBatches, count: int, folder: Path, batch_size: int, seed: int = 0) -> None:
        super().__init__([], seed=seed)
        self.source, self.count, self.folder, self.batch_size = source, count, folder, batch_size

    @cached_property
    def examples(self) -> list[tuple[Tensor, Tensor]]:
        self.folder.mkdir(parents=True, exist_ok=True)
        files = [self._file(first) for first in with_progress(range(0, self.count, BATCHES_IN_A_FILE), "making")]
        return [pair for file in files for pair in zip(file["image"], file["label"], strict=True)]

    def _file(self, first: int) -> Batch:
        path = self.folder / f"{first}.pt"
        if not path.exists():
            batches = [self.source.batch(step) for step in range(first, min(first + BATCHES_IN_A_FILE, self.count))]
            save_tensors(path, {key: torch.cat([batch[key] for batch in batches]).half() for key in batches[0]})
        return load_tensors(path, mapped=True)

    def batch(self, step: int) -> Batch:
        rng = self.generator(step)
        drawn = [self.examples[index] for index in rng.integers(len(self.examples), size=self.batch_size)]
        parts = (torch.stack(part).float() for part in zip(*drawn, strict=True))
        images, labels = (part.flip(2) if step % 2 else part for part in parts)
        return {"image": images, "label": labels}

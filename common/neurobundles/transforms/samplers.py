"""Training batches. Each follows from the seed and its step alone, so a resumed run repeats an unbroken one."""

import os
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from ignite.utils import apply_to_tensor
from monai.data import Dataset
from torch import Tensor, nn

from ..data.errors import Refusal
from ..model.building import description_of
from .gathering import Patches, VolumeBank

IGNORED = -1
Batch = tuple[Tensor | Patches, Any]  # inputs and targets


class SeededBatches:
    """An endless stream of batches, from `step` on. With `period`, they repeat after that many."""

    def __init__(self, dataset: Dataset, device: str, seed: int, period: int | None = None) -> None:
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


class Sampler(SeededBatches):
    """Draws a case, one of its strata by `shares`, and a voxel there; a sample is the cube of side `tile` around it.

    The strata are the classes within the brain, drawn alike. A network with `views` gets those, and is not
    taught outside the brain; any other gets the cube itself.
    """

    def __init__(
        self,
        dataset: Dataset,
        network: nn.Module,
        device: str,
        seed: int,
        batch_size: int,
        tile: int = 1,
        balanced: bool = True,
        period: int | None = None,
    ) -> None:
        if tile % (multiple := getattr(network, "side_multiple", 1)):
            raise Refusal(f"The side of a training crop is {tile}, but must be a multiple of {multiple}")
        super().__init__(dataset, device, seed, period)
        self.network, self.batch_size, self.tile, self.balanced = network, batch_size, tile, balanced

    def strata(self, classes: np.ndarray, mask: np.ndarray) -> list[tuple[float, np.ndarray]]:
        """Each stratum's share of the samples, and its voxels as a mask."""
        if not self.balanced:
            return [(1.0, mask)]
        description = description_of(self.network)
        numbers = range(0 if description.scores_background else 1, len(description.classes) + 1)
        return [(1.0, mask & (classes == number)) for number in numbers]

    def steps_for(self, samples_per_class: int | None) -> int | None:
        """The steps that draw, on average, this many samples of each class from each case."""
        outputs: int = description_of(self.network).network_arguments["out_channels"]
        return samples_per_class and -(-samples_per_class * outputs * len(self.dataset) // self.batch_size)

    def batch(self, step: int) -> Batch:
        images, targets = self.banks
        drawn = torch.from_numpy(self.draw(self.generator(step), self.batch_size)).to(images.rows.device)
        cases, corners = drawn[:, 0], drawn[:, 1:] - self.tile // 2
        classes = targets.boxes(cases, corners, [self.tile] * 3)[:, 0].to(self.device).long()
        if (views := getattr(self.network, "views", None)) is None:
            return images.boxes(cases, corners, [self.tile] * 3).to(self.device), classes
        patches = images.patches(cases, corners, views, self.tile)
        return Patches(*apply_to_tensor(tuple(patches), lambda tensor: tensor.to(self.device))), classes

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Rows of (case, x, y, z)."""
        drawn = np.empty((count, 4), np.int64)
        for row, case, chance, pick in zip(
            drawn, rng.integers(len(self.pools), size=count), *rng.random((2, count)), strict=True
        ):
            shape, limits, pools = self.pools[case]
            pool = pools[np.searchsorted(limits, chance * limits[-1], side="right")]
            row[:] = case, *np.unravel_index(pool[int(pick * len(pool))], shape)
        return drawn

    @cached_property
    def pools(self) -> list[tuple[Sequence[int], np.ndarray, list[np.ndarray]]]:
        """Per case: its shape, the running sum of its strata's shares, and their voxels' flat indices."""
        pools = []
        for case in self.cases:
            classes, mask = case["label"][0].numpy(), case["image"][-1].numpy() > 0
            strata = [(share, np.flatnonzero(voxels).astype(np.int32)) for share, voxels in self.strata(classes, mask)]
            shares, voxels = zip(*((share, voxels) for share, voxels in strata if voxels.size), strict=True)
            pools.append((classes.shape, np.cumsum(shares), list(voxels)))
        return pools

    @cached_property
    def banks(self) -> tuple[VolumeBank, VolumeBank]:
        targets = [self._targets(case) for case in self.cases]
        images = [case["image"][:-1] for case in self.cases]
        home = self.device if fits_on(self.device, sum(volume.nbytes for volume in images + targets)) else "cpu"
        return VolumeBank(images, home), VolumeBank(targets, home)

    @property
    def cases(self) -> list[dict[str, Any]]:
        return [self.dataset[index] for index in range(len(self.dataset))]

    def _targets(self, case: dict[str, Any]) -> Tensor:
        targets: Tensor = case["label"].to(torch.int16) - int(not description_of(self.network).scores_background)
        return targets.masked_fill(case["image"][-1:] == 0, IGNORED) if hasattr(self.network, "views") else targets


def fits_on(device: torch.device, size_bytes: int) -> bool:
    """Half of a GPU's free memory is left to the network."""
    return device.type != "cuda" or size_bytes < torch.cuda.mem_get_info(device)[0] / 2


class FixedBatches:
    """The first `count` batches of a sampler, the same at every pass, to validate on."""

    def __init__(self, sampler: SeededBatches, count: int) -> None:
        self.sampler, self.count = sampler, count

    def __len__(self) -> int:
        return self.count if len(self.sampler.dataset) else 0

    def __iter__(self) -> Iterator[Batch]:
        return (self.sampler.batch(step) for step in range(len(self)))

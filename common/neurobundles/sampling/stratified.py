"""Samples around voxels that are drawn stratum by stratum."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from monai.utils import convert_to_tensor
from torch import Tensor

from ..data.labels import IGNORED_CLASS
from ..networks.views import crop_view
from ..transforms.grids import fractions
from .bank import Patches, VolumeBank
from .batches import IGNORED, Batch, Cases, SeededBatches
from .random_transforms import RandomTransforms


class Strata(NamedTuple):
    """Of one case."""

    shape: Sequence[int]
    limits: np.ndarray  # the running sum of the strata's shares
    voxels: list[np.ndarray]  # flat indices


class StratifiedSampler(SeededBatches):
    """Draws a case, one of its strata, and a voxel there; a sample labels the cube of side `crop_size` around it.

    `dataset` holds channel-first `image`, `label` and perhaps a brain `mask`; beyond its edge, a volume repeats its
    outermost voxels. With `balanced`, the strata are the classes within the brain, drawn alike.
    With `views` (see `networks/views.py`), a sample is those boxes, and voxels outside the brain are `IGNORED`.
    Without `scores_background`, the background is `IGNORED` too, and the targets count the other classes from 0.
    `random_transforms` are MONAI's dictionary transforms, which see each sample on a grid of `spacing_mm`.
    """

    def __init__(
        self,
        dataset: Cases,
        batch_size: int,
        crop_size: int = 1,
        balanced: bool = True,
        views: Sequence[Sequence[int]] | None = None,
        scores_background: bool = True,
        random_transforms: Sequence[Callable[..., Any]] = (),
        spacing_mm: Sequence[float] = (1.0, 1.0, 1.0),
        **arguments: Any,
    ) -> None:
        super().__init__(dataset, **arguments)
        self.batch_size, self.crop_size, self.balanced, self.views = batch_size, crop_size, balanced, views
        self.first_class, self.spacing_mm = int(not scores_background), spacing_mm
        self.context = max(map(max, views)) // 2 if views else 0
        self.random_transforms = RandomTransforms(random_transforms)

    def strata(self, classes: np.ndarray, mask: np.ndarray) -> list[tuple[float, np.ndarray]]:
        """Each stratum's share of the samples, and its voxels as a mask."""
        if not self.balanced:
            return [(1.0, mask)]
        return [(1.0, mask & (classes == number)) for number in range(self.first_class, self.class_count)]

    def steps_for(self, samples_per_class: int | None) -> int | None:
        """The steps that draw, on average, this many samples of each class from each case."""
        if not samples_per_class:
            return None
        return -(-samples_per_class * (self.class_count - self.first_class) * len(self.dataset) // self.batch_size)

    def batch(self, step: int) -> Batch:
        rng, (images, targets) = self.generator(step), self.banks
        drawn = torch.from_numpy(self.draw(rng, self.batch_size)).to(images.rows.device)
        cases, corners, side = drawn[:, 0], drawn[:, 1:] - self.crop_size // 2, self.crop_size
        if self.random_transforms:
            with_context = [side + 2 * self.context] * 3
            block, label = (bank.boxes(cases, corners - self.context, with_context) for bank in self.banks)
            block, label = self.transformed(block.to(self.device), label.to(self.device), rng)
            views = [crop_view(block, list(view), 2 * self.context + 1) for view in self.views or ()]
            position = fractions(corners, images.shapes[cases]).to(self.device)
            return {"image": Patches(views, position) if views else block, "label": label}
        label = targets.boxes(cases, corners, [side] * 3).to(self.device).long()
        if not self.views:
            return {"image": images.boxes(cases, corners, [side] * 3).to(self.device), "label": label}
        return {"image": images.patches(cases, corners, self.views, side).to(self.device), "label": label}

    def transformed(self, images: Any, targets: Any, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        """After `random_transforms`. Both come with the views' context, which the targets then lose."""
        affine = torch.diag(torch.tensor([*self.spacing_mm, 1.0], dtype=torch.float64))
        # What a transform pads with is 0, which must be the background.
        images, classes = self.random_transforms(images, [label + self.first_class for label in targets], affine, rng)
        x, y, z = [slice(self.context, side - self.context) for side in classes.shape[2:]]
        return images, (classes[..., x, y, z] - self.first_class).contiguous()

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Rows of (case, x, y, z)."""
        drawn = np.empty((count, 4), np.int64)
        cases, (chances, picks) = rng.integers(len(self.pools), size=count), rng.random((2, count))
        for row, case, chance, pick in zip(drawn, cases, chances, picks, strict=True):
            shape, limits, pools = self.pools[case]
            pool = pools[np.searchsorted(limits, chance * limits[-1], side="right")]
            row[:] = case, *np.unravel_index(pool[int(pick * len(pool))], shape)
        return drawn

    @cached_property
    def cases(self) -> list[dict[str, Tensor]]:
        return [_plain_tensors(self.dataset[index]) for index in range(len(self.dataset))]

    @cached_property
    def class_count(self) -> int:
        """With the background."""
        return 1 + max(int(case["label"].masked_fill(case["label"] == IGNORED_CLASS, 0).max()) for case in self.cases)

    @cached_property
    def pools(self) -> list[Strata]:
        pools = []
        for case in self.cases:
            classes = case["label"][0].numpy()
            mask = case["mask"][0].numpy() & (classes != IGNORED_CLASS)
            strata = [(share, np.flatnonzero(voxels).astype(np.int32)) for share, voxels in self.strata(classes, mask)]
            shares, voxels = zip(*((share, voxels) for share, voxels in strata if voxels.size), strict=True)
            pools.append(Strata(classes.shape, np.cumsum(shares), list(voxels)))
        return pools

    @cached_property
    def banks(self) -> tuple[VolumeBank, VolumeBank]:
        images, targets = [case["image"] for case in self.cases], [self.targets_of(case) for case in self.cases]
        home = self.device if fits_on(self.device, sum(volume.nbytes for volume in images + targets)) else "cpu"
        return VolumeBank(images, home), VolumeBank(targets, home)

    def targets_of(self, case: Mapping[str, Tensor]) -> Tensor:
        is_ignored = case["label"] == IGNORED_CLASS
        if self.views:
            is_ignored |= ~case["mask"]
        return (case["label"].to(torch.int16) - self.first_class).masked_fill(is_ignored, IGNORED)


def _plain_tensors(case: Mapping[str, Any]) -> dict[str, Tensor]:
    label = convert_to_tensor(case["label"], torch.uint8, track_meta=False)
    mask = convert_to_tensor(case.get("mask", torch.ones_like(label)), torch.bool, track_meta=False)
    return {"image": convert_to_tensor(case["image"], torch.float32, track_meta=False), "label": label, "mask": mask}


def fits_on(device: torch.device, size_bytes: int) -> bool:
    """Half of a GPU's free memory is left to the network."""
    return device.type != "cuda" or size_bytes < torch.cuda.mem_get_info(device)[0] / 2

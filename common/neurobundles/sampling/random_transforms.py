"""MONAI's random transforms on the samples of a batch."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor
from monai.transforms import Compose, Cropd, MultiSampleTrait
from torch import Tensor

from ..data.errors import Refusal


def steps_of(transform: Any) -> Iterator[Any]:
    """`transform` and all that it holds, at any depth."""
    yield transform
    held = getattr(transform, "transforms", ())
    for step in [held] if isinstance(held, Compose) else held:
        yield from steps_of(step)


class RandomTransforms:
    """Applies dictionary transforms to each sample's `image` and `label`, with all their chance drawn from `rng`."""

    def __init__(self, transforms: Sequence[Callable[..., Any]]) -> None:
        self.compose = Compose(transforms)
        self.crops = any(isinstance(step, Cropd | MultiSampleTrait) for step in steps_of(self.compose))

    def __bool__(self) -> bool:
        return len(self.compose) > 0

    def __call__(
        self, images: Sequence[Tensor], labels: Sequence[Tensor], affine: Tensor, rng: np.random.Generator
    ) -> tuple[Tensor, Tensor]:
        """Batches of images and of class numbers. Transforms that crop may give several samples for each."""
        self.compose.set_random_state(seed=int(rng.integers(2**32)))
        samples: list[Mapping[str, MetaTensor]] = []
        for image, label in zip(images, labels, strict=True):
            sample = {"image": image.clone(), "label": label.float()}
            result = self.compose({key: MetaTensor(volume, affine=affine.clone()) for key, volume in sample.items()})
            samples += result if isinstance(result, list) else [result]
        if len({tuple(sample[key].shape[1:]) for sample in samples for key in ("image", "label")}) > 1:
            raise Refusal("train#random_transforms must give every image and label one size")
        stacked, values = (torch.stack([sample[key].as_tensor() for sample in samples]) for key in ("image", "label"))
        classes = values.round().long()
        if not torch.allclose(classes.float(), values.float(), atol=1e-3):
            raise Refusal("train#random_transforms interpolated the label; give it the mode nearest")
        return stacked.float(), classes

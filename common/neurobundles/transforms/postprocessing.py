"""Postprocessing: from probabilities on the model's grid to a mask on the input's, with the user's label values."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor
from monai.transforms import Compose, MapTransform
from torch import Tensor

from ..data.errors import Refusal
from ..data.labels import value_table
from .grids import (
    WITHIN_BORDER,
    affine_of,
    bordered_to_source,
    box_within,
    has_grid,
    placed_like,
    resample,
    resampled_like,
)
from .preprocessing import source_of

RESTORED_META = "has_label_values"


class ComposeThen(Compose):
    """A `Compose` whose `last` steps stay last, whatever an overlay appends to `transforms`."""

    def __init__(self, transforms: Sequence[Callable[..., Any]], last: Sequence[Callable[..., Any]]) -> None:
        super().__init__([*transforms, *last])


def channels_on(pred: MetaTensor, native: MetaTensor) -> Iterator[Tensor]:
    """Each channel of `pred` on the grid of `native`, one at a time to bound memory."""
    shape, inner = native.shape[1:], [side - 2 for side in pred.shape[1:]]
    if min(inner) > 0 and has_grid(pred, pred.shape[1:], affine_of(native) @ bordered_to_source(inner, shape)):
        return (resample(channel[None], shape)[0] for channel in pred.as_tensor()[WITHIN_BORDER])
    return (resampled_like(placed_like(channel[None], pred), native, "bilinear")[0] for channel in pred.as_tensor())


class NativeArgmaxd(MapTransform):
    """Replace the probabilities in `pred` by class numbers within `native_mask`, at the scan's own voxel size.

    Resampling comes before the argmax, so outlines stay smooth. With `keep_probabilities`, those stay as
    `probabilities` on the same grid.
    """

    def __init__(self, keep_probabilities: bool = False) -> None:
        super().__init__("pred")
        self.keep_probabilities = keep_probabilities

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        native, case = data["native_mask"], dict(data)
        mask, maps = native.as_tensor()[0], channels_on(data["pred"], native)
        if self.keep_probabilities:
            kept = torch.stack([channel.cpu() for channel in maps])
            background = (torch.arange(len(kept)) == 0).view(-1, 1, 1, 1)
            case["probabilities"], maps = placed_like(kept.where(mask, background), native), iter(kept)
        highest = next(maps)
        classes = torch.zeros(highest.shape, dtype=torch.uint8, device=highest.device)
        for number, probability in enumerate(maps, start=1):
            classes.masked_fill_(probability > highest, number)
            highest = torch.maximum(highest, probability)
        if not torch.isfinite(highest.sum()):
            raise Refusal(f"{source_of(data)}: the network's output is not finite; try --precision fp32")
        return case | {"pred": placed_like((classes.cpu() * mask)[None], native)}


class ToInputGridd(MapTransform):
    """Replace the class numbers in `pred` by the label values of `classes`, on the input file's own grid.

    It also finishes what other postprocessing has left on the model's grid: class numbers, one-hot or scores.
    """

    def __init__(self, classes: Mapping[str, int]) -> None:
        super().__init__("pred")
        self.values = value_table(classes)

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        pred, native, grid = data["pred"], data["native_mask"], data["grid"]
        if pred.meta.get(RESTORED_META):
            return dict(data)
        if len(pred) > 1:
            pred = NativeArgmaxd()({**data, "pred": pred.float()})["pred"]
        classes = resampled_like(pred, native, "nearest")[0].cpu().numpy()
        if classes.max() >= len(self.values) or (classes.dtype.kind == "f" and np.any(classes % 1)):
            raise Refusal(f"{source_of(data)}: postprocessing must leave class numbers below {len(self.values)}")
        if not has_grid(pred, native.shape[1:], affine_of(native)):
            classes = classes * native.as_tensor()[0].numpy()
        mask = grid.uncrop(self.values[classes.astype(np.uint8, copy=False)], box_within(native, grid.ras_affine))
        meta = {**native.meta, "affine": torch.from_numpy(np.array(grid.affine, float)), RESTORED_META: True}
        return {**data, "pred": MetaTensor(torch.from_numpy(mask)[None], meta=meta)}

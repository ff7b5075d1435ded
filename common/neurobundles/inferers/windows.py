"""Sliding windows for padded networks, whose answer depends a little on the window's size."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from monai.inferers import sliding_window_inference
from torch import Tensor

from ..data.errors import Refusal, require_choice
from ..runtime import autocast
from ..transforms.grids import crop
from .base import Calibration, VolumeInferer, as_logits

MAX_WINDOW_BYTES = 7_000_000  # of one channel; the activations take about 300 times as much


class WindowInferer(VolumeInferer):
    """Covers a volume with as few windows as memory allows, and skips those that hold no brain.

    `window` limits their side, which is a multiple of `multiple`, and `stride` fixes the step along each axis.
    `combine` is `blend` or `vote`. `calibration` gives a network's own `window`, `stride` and `multiple`.
    """

    def __init__(
        self,
        window: int | None = None,
        stride: Sequence[int] | None = None,
        combine: str = "blend",
        multiple: int = 16,
        calibration: Calibration | None = None,
        **arguments: Any,
    ) -> None:
        super().__init__(**arguments)
        self.window, self.stride = window, [*stride] * 3 if stride and len(stride) == 1 else stride
        self.votes = require_choice("combine", combine, ("blend", "vote")) == "vote"
        self.multiple, self.calibration = multiple, calibration

    def predict(self, image: Tensor, mask: Tensor, network: Any, dtype: torch.dtype) -> Tensor:
        sides = list(mask.shape)
        windows, strides = self.plan(sides, dtype, self.calibration(network) if self.calibration else {})
        fused = self.fused.of(network, dtype)

        def logits_of(window: Tensor) -> Tensor:
            with autocast(image.device, dtype):
                logits: Tensor = fused(window.to(dtype, memory_format=torch.channels_last_3d))
            return logits.to(torch.float32, memory_format=torch.contiguous_format)

        covered = [w + math.ceil(max(side - w, 0) / s) * s for side, w, s in zip(sides, windows, strides, strict=True)]
        margins = [(total - side) // 2 for total, side in zip(covered, sides, strict=True)]
        corner = [-margin for margin in margins]
        if covered == windows and not self.votes:
            return crop(logits_of(crop(image, corner, covered)[None])[0], margins, sides)
        empty: list[Tensor] = []  # the first window always runs, and shows how many outputs the network has

        def shares_of(window: Tensor) -> Tensor:
            if empty and not window[:, -1].any():
                return empty[0].clone()
            logits = logits_of(window[:, :-1])
            if not empty:
                empty.append(torch.zeros_like(logits))
            if self.votes:
                return torch.zeros_like(logits).scatter_(1, logits.argmax(1, keepdim=True), 1)
            return logits.softmax(1)

        # MONAI rounds its step down, so ask for half a voxel more.
        overlap = [max(1 - (stride + 0.5) / window, 0) for stride, window in zip(strides, windows, strict=True)]
        with_mask = crop(torch.cat([image, mask[None]]), corner, covered)[None]
        blended: Any = sliding_window_inference(
            with_mask, windows, 1, shares_of, overlap, mode="constant" if self.votes else "gaussian", sigma_scale=0.2
        )
        return as_logits(crop(blended[0], margins, sides))

    def plan(
        self, sides: Sequence[int], dtype: torch.dtype, calibrated: Mapping[str, Any]
    ) -> tuple[list[int], list[int]]:
        """The window's sides and the steps between windows."""
        multiple = calibrated.get("multiple", self.multiple)
        window, stride = self.window or calibrated.get("window"), self.stride
        if not (self.window or stride) and calibrated.get("stride"):
            stride = [calibrated["stride"]] * 3
        if window and window % multiple:
            raise Refusal(f"--window is {window}, but must be a multiple of {multiple}")
        if stride:
            if not window or len(stride) != 3 or not 0 < min(stride) <= max(stride) <= window:
                raise Refusal(f"--stride is {stride}, but must be one or three steps no longer than a given --window")
            return [window] * 3, list(stride)

        def side_for(length: int, count: int) -> int:
            """The smallest window of which `count` cover `length`, overlapping by `multiple`."""
            return int(math.ceil((length + (count - 1) * multiple) / count / multiple) * multiple)

        largest = max(window, 2 * multiple) if window else math.inf
        counts = [1, 1, 1]
        while True:
            windows = [side_for(side, count) for side, count in zip(sides, counts, strict=True)]
            if max(windows) <= largest and math.prod(windows) * dtype.itemsize <= MAX_WINDOW_BYTES:
                return windows, [
                    math.ceil((side - size) / (count - 1)) if count > 1 else size
                    for side, size, count in zip(sides, windows, counts, strict=True)
                ]
            counts[windows.index(max(windows))] += 1

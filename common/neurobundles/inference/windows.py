"""Sliding windows for padded networks, whose answer depends a little on the window's size."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from monai.inferers import sliding_window_inference
from torch import Tensor

from ..data.errors import Refusal, require_choice
from ..model.building import description_of
from ..transforms.region import cut
from .inferer import VolumeInferer

MAX_WINDOW_BYTES = 7_000_000  # of one channel; the activations take about 300 times as much


class WindowInferer(VolumeInferer):
    """Covers the brain's box with windows and skips those that hold no brain.

    Without `window`, it uses the size that training found to keep the accuracy: mostly the whole brain, divided
    only as far as memory asks. `stride` fixes the step along each axis. `combine` is `blend` or `vote`.
    """

    def __init__(
        self,
        precision: str = "auto",
        mirror: bool = False,
        window: int | None = None,
        stride: Sequence[int] | None = None,
        combine: str = "blend",
    ) -> None:
        super().__init__(precision, mirror)
        self.window, self.stride = window, [*stride] * 3 if stride and len(stride) == 1 else stride
        self.votes = require_choice("combine", combine, ("blend", "vote")) == "vote"

    def predict(self, volume: Tensor, network: Any, dtype: torch.dtype) -> Tensor:
        sides = list(volume.shape[1:])
        windows, strides = self.plan(sides, network, dtype)
        tuned = self.tuned.of(network, dtype)
        outputs = description_of(network).network_arguments["out_channels"]

        def predict_window(window: Tensor) -> Tensor:
            if not window[:, -1].any():
                return window.new_zeros((1, outputs, *window.shape[2:]))
            scores: Tensor = tuned(window[:, :-1].to(dtype, memory_format=torch.channels_last_3d))
            scores = scores.to(torch.float32, memory_format=torch.contiguous_format)
            if self.votes:
                return torch.zeros_like(scores).scatter_(1, scores.argmax(1, keepdim=True), 1)
            return scores.softmax(1)

        covered = [w + math.ceil(max(side - w, 0) / s) * s for side, w, s in zip(sides, windows, strides, strict=True)]
        margins = [(total - side) // 2 for total, side in zip(covered, sides, strict=True)]
        padded = cut(volume, [-margin for margin in margins], covered)[None]
        if covered == windows:
            return cut(predict_window(padded)[0], margins, sides)
        # MONAI rounds its step down, so ask for half a voxel more.
        overlap = [max(1 - (stride + 0.5) / window, 0) for stride, window in zip(strides, windows, strict=True)]
        blended: Any = sliding_window_inference(
            padded, windows, 1, predict_window, overlap, mode="constant" if self.votes else "gaussian", sigma_scale=0.2
        )
        return cut(blended[0], margins, sides)

    def plan(self, sides: Sequence[int], network: Any, dtype: torch.dtype) -> tuple[list[int], list[int]]:
        """The window's sides and the steps between windows."""
        multiple = network.side_multiple
        measured = description_of(network).inference
        window = self.window or measured.get("window")
        stride = self.stride or ([measured["stride"]] * 3 if measured.get("stride") and not self.window else None)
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

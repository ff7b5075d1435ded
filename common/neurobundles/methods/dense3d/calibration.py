"""Choosing the windows of inference."""

import logging
import math
import time
from typing import Any

from torch import nn

from ...data.items import Items
from ...inferers.windows import WindowInferer
from ...model.metadata import ModelMetadata
from ...networks.dense3d import DenseSeg
from ...training.calibration import Calibration
from ...training.datasets import middle_of

log = logging.getLogger(__name__)

DICE_TOLERANCE = 0.002
SIDES = (160, 128, 96, 64)  # of the middles that are scored; a cube of the first holds more than the largest window
WINDOWS = (128, 96, 64)


class ChooseWindow(Calibration):
    """Finds the largest windows that score as well as half-overlapping ones of the training crop's size."""

    def __init__(self, network: nn.Module, crop_size: int, precision: str = "auto", **arguments: Any) -> None:
        super().__init__(**arguments)
        self.crop_size, self.precision = crop_size, precision
        self.is_dense_seg = isinstance(network, DenseSeg)
        # All that is known of another network is that it takes the crop.
        self.multiple = DenseSeg.side_multiple if self.is_dense_seg else math.gcd(crop_size, 64)

    def while_training(self, network: nn.Module | None = None) -> dict[str, Any]:
        """Another network may normalise by the window's own statistics, so it validates in windows like its crops."""
        if self.is_dense_seg:
            return {}
        return {"window": self.crop_size, "stride": self.crop_size * 3 // 4, "multiple": self.multiple}

    def prepare(self, metadata: ModelMetadata) -> ModelMetadata:
        return metadata.with_calibration(**self.while_training())

    def __call__(self, network: nn.Module, metadata: ModelMetadata, deadline: float) -> ModelMetadata:
        metadata = metadata.with_calibration(multiple=self.multiple)
        small = {"window": self.crop_size, "stride": self.crop_size // 2}
        cases, seconds_per_pass = self._affordable_cases(network, deadline)
        if not cases:
            log.info("Inference will take small windows, which are slower, as no time is left to try larger ones")
            return metadata.with_calibration(**small)
        log.info("Choosing the windows of inference")
        reference = self._dice(network, cases, **small)
        for window in (None, *(side for side in WINDOWS if side > self.crop_size and side % self.multiple == 0)):
            if window and time.monotonic() + 2 * seconds_per_pass > deadline:
                break
            try:
                dice = self._dice(network, cases, window)
            except (RuntimeError, ValueError):  # as from a transformer, which takes one size only
                continue
            if dice >= reference - DICE_TOLERANCE:
                chosen = f"windows of side {window}" if window else "whole volumes"
                log.info(
                    "Inference will take %s: their Dice is %.4f, and %.4f in small windows", chosen, dice, reference
                )
                return metadata.with_calibration(window=window, stride=None)
        log.info("Inference will take small windows, which are slower, as no larger ones were found to keep the Dice")
        return metadata.with_calibration(**small)

    def _affordable_cases(self, network: nn.Module, deadline: float) -> tuple[Items, float]:
        """As much of the cases' middles as there is time for, and the seconds that one pass over them takes."""
        seconds_per_window = 0.0
        if math.isfinite(deadline):
            one_window = middle_of(self.cases[0], self.crop_size)["image"][None].to(self.device)
            inferer = self._inferer(self.crop_size, self.crop_size)
            for _ in range(2):  # the first call builds kernels
                began = time.monotonic()
                float(inferer(one_window, network).sum())
                seconds_per_window = time.monotonic() - began
        for count, side in [(len(self.cases), SIDES[0]), *((1, side) for side in SIDES if side > self.crop_size)]:
            cases = [middle_of(case, side) for case in self.cases[:count]]
            shapes = [case["label"].shape[1:] for case in cases]
            windows = sum(math.prod(max(math.ceil(2 * n / self.crop_size) - 1, 1) for n in shape) for shape in shapes)
            seconds_per_pass = seconds_per_window * sum(map(math.prod, shapes)) / self.crop_size**3
            if time.monotonic() + windows * seconds_per_window + seconds_per_pass < deadline:
                return cases, seconds_per_pass
        return [], 0.0

    def _dice(self, network: nn.Module, cases: Items, window: int | None, stride: int | None = None) -> float:
        return self.mean_dice(self._inferer(window, stride), network, cases)

    def _inferer(self, window: int | None, stride: int | None) -> WindowInferer:
        return WindowInferer(window, [stride] if stride else None, multiple=self.multiple, precision=self.precision)

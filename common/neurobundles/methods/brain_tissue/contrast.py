"""How bright tissues are in T1 and T2 as a brain matures. Cortex is 1 in both."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from .structures import CEREBRAL_WHITE, CORTICAL_RIBBON, STRUCTURES

T1_IS_MATURE_AT = 0.7  # white matter then crosses cortex in T1 at a maturity near 0.2, and in T2 near 0.6
WHITENESS = np.array([structure.whiteness for structure in STRUCTURES])
LEAD = np.array([structure.lead for structure in STRUCTURES])


@dataclass(frozen=True)
class Contrast:
    """Each array is for T1 and T2."""

    maturity: float  # of the white matter below the cortex: up to 0 at birth, and from 1 on at about 18 months
    unmyelinated: np.ndarray
    myelinated: np.ndarray
    fluid: np.ndarray

    @classmethod
    def draw(cls, rng: np.random.Generator) -> "Contrast":
        low, high = [(-0.3, 0.0), (0.0, 0.9), (0.9, 1.4)][rng.choice(3, p=(0.42, 0.3, 0.28))]
        maturity = rng.uniform(low, high)
        t1_fluid = rng.uniform(0.2, 0.65) + 0.2 * np.clip(0.6 - maturity, 0, 1)
        return cls(
            maturity,
            rng.uniform((0.7, 1.2), (0.93, 1.75)),
            rng.uniform((1.2, 0.55), (1.65, 0.85)),
            np.array([t1_fluid, np.exp(rng.uniform(np.log(1.3), np.log(3.6)))]),
        )

    @property
    def youth(self) -> float:
        """1 at birth, and 0 once the contrast is an adult's."""
        return float(np.clip(1 - self.maturity, 0, 1))

    def white(self, maturity: Tensor) -> Tensor:
        """(2, ...) for a `maturity` shaped (...)."""
        progress = torch.stack([maturity / T1_IS_MATURE_AT, maturity]).clamp_(0, 1)
        start, end = (
            maturity.new_tensor(ends).view(2, *[1] * maturity.ndim) for ends in (self.unmyelinated, self.myelinated)
        )
        return progress.mul_(end - start).add_(start)

    def of_structures(self, rng: np.random.Generator) -> np.ndarray:
        """(2, structure), each a little off its usual place."""
        count = len(STRUCTURES)
        white = self.white(torch.from_numpy(max(self.maturity, 0) + LEAD * rng.uniform(0.4, 1.2))).numpy()
        strays = np.exp(rng.normal(0, 0.03, (2, count)))
        means = (1 + (white - 1) * (WHITENESS + rng.normal(0, 0.1, count))) * strays
        means[:, CORTICAL_RIBBON] = 1
        means[:, CEREBRAL_WHITE] = self.white(torch.tensor(self.maturity + 0.1)).numpy()
        return np.asarray(means)

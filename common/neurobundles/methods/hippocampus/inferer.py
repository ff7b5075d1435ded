"""The cascade as a MONAI inferer."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor
from monai.inferers import Inferer
from nibabel import affines
from torch import Tensor, nn

from ...networks.ensemble import members_of
from ...networks.fusing import FusedCopies
from ...runtime import compute_type, exact_fp32
from ...transforms.grids import placed_like, spacing_of
from ...transforms.volumes import PlacedVolume
from .cascade import Stage, run_cascade
from .measures import measure_head
from .preprocessing import brain_in

HEAD_META = "head_measures"


class CascadeInferer(Inferer):
    """Takes one head as a MetaTensor in RAS order, and gives the probabilities of background, left and right.

    They cover only a box around the hippocampi, which their affine places. Their metadata has `measure_head`'s values,
    or None if no pair was found. Both stages also run mirrored, so neither side is favoured.
    """

    def __init__(self, precision: str = "fp32") -> None:
        super().__init__()
        self.precision, self.fused = precision, FusedCopies()

    def __call__(self, inputs: Any, network: Any, *args: Any, **kwargs: Any) -> MetaTensor:
        if len(inputs) != 1:
            raise ValueError("CascadeInferer takes one head at a time, as each has a box of its own")
        dtype = compute_type(self.precision, inputs.device)
        members: list[Any] = [self.fused.of(member, dtype) for member in members_of(network)]
        coarse, fine = (_both_ways([getattr(member, name) for member in members], dtype) for name in ("coarse", "fine"))
        head = PlacedVolume(inputs.as_tensor()[0], spacing_of(inputs), np.zeros(3))
        with torch.no_grad(), exact_fp32():
            output = run_cascade(head, coarse, fine, brain_in(inputs))
            measures = None if output.sides is None else measure_head(output)
        sides = head.values.new_zeros((2, 1, 1, 1)) if output.sides is None else output.sides
        sides = sides / sides.sum(0).clamp_min(1)
        shift = affines.from_matvec(np.eye(3), [span.start for span in output.box] or [0, 0, 0])
        probabilities = placed_like(torch.cat([1 - sides.sum(0, keepdim=True), sides])[None], inputs, shift)
        probabilities.meta[HEAD_META] = measures
        return probabilities


def _both_ways(stages: Sequence[nn.Module], dtype: torch.dtype) -> Stage:
    def probabilities(batch: Tensor) -> Tensor:
        """(plain or mirrored, batch, output, R, A, S), averaged over the folds."""
        both = torch.cat([batch, batch.flip(2)]).to(dtype, memory_format=torch.channels_last_3d)
        plain, mirrored = torch.stack([stage(both).float().sigmoid() for stage in stages]).mean(0).chunk(2)
        return torch.stack([plain, mirrored.flip(2)])

    return probabilities

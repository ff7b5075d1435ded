"""What all inferers share: folds, mirroring, and the background outside the brain."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

import torch
from monai.inferers import Inferer
from monai.utils import convert_to_tensor
from torch import Tensor, nn
from torch.nn import functional as F

from ..data.labels import mirrored_order
from ..model.building import description_of, members_of
from .devices import TunedCopies, compute_type, exact_fp32, reuse_freed_memory


class VolumeInferer(Inferer):
    """Takes a batch of prepared volumes (see `transforms.region`) and gives probabilities, the background's first."""

    def __init__(self, precision: str = "auto", mirror: bool = False) -> None:
        super().__init__()
        self.precision, self.mirror = precision, mirror
        self.tuned = TunedCopies()

    @abstractmethod
    def predict(self, volume: Tensor, network: Any, dtype: torch.dtype) -> Tensor:
        """The network's probabilities, (output, R, A, S) in fp32. They count only within the volume's mask."""

    def __call__(self, inputs: Tensor, network: Any, *args: Any, **kwargs: Any) -> Tensor:
        reuse_freed_memory()
        with torch.no_grad(), exact_fp32():
            volumes = convert_to_tensor(inputs, track_meta=False)
            results = [self._averaged(volume, members_of(network)) for volume in volumes]
            return results[0][None] if len(results) == 1 else torch.stack(results)

    def _averaged(self, volume: Tensor, members: Sequence[nn.Module]) -> Tensor:
        passes = (result for member in members for result in self._passes(volume, member))
        total = next(passes)
        for result in passes:
            total += result
        total *= volume[-1] / (len(members) * (1 + self.mirror))
        total[0] += 1 - volume[-1]
        return total

    def _passes(self, volume: Tensor, network: nn.Module) -> Iterator[Tensor]:
        description = description_of(network)
        dtype = compute_type(self.precision, volume.device)
        for is_mirrored in (False, True)[: 1 + self.mirror]:
            result = self.predict(volume.flip(1) if is_mirrored else volume, network, dtype)
            if not description.scores_background:
                result = F.pad(result, (0, 0, 0, 0, 0, 0, 1, 0))
            yield result.flip(1)[mirrored_order(list(description.classes))] if is_mirrored else result


def even_tiles(box: Sequence[slice], largest: Sequence[int]) -> Iterator[tuple[slice, ...]]:
    """Cover `box` with the fewest tiles whose sides are at most `largest`, as equal as they can be."""
    spans = []
    for span, most in zip(box, largest, strict=True):
        length = span.stop - span.start
        count = -(-length // most)
        spans.append(
            [slice(span.start + length * i // count, span.start + length * (i + 1) // count) for i in range(count)]
        )
    return product(*spans)


def host_mask(volume: Tensor) -> Any:
    """The volume's mask as an array, for planning work without waiting for the device at every step."""
    return (volume[-1] > 0).cpu().numpy()

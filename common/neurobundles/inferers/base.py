"""What our inferers share: folds, mirroring, and the background outside the brain."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import product
from typing import Any

import torch
from monai.data import MetaTensor
from monai.inferers import Inferer
from monai.utils import convert_to_tensor
from torch import Tensor, nn
from torch.nn import functional as F

from ..networks.ensemble import members_of
from ..networks.fusing import FusedCopies
from ..runtime import compute_type, exact_fp32
from ..transforms.preprocessing import MASK_META

IMPOSSIBLE = -1e4  # a logit whose probability is exactly 0
Calibration = Callable[[nn.Module], Mapping[str, Any]]  # gives what training measured for a network


class VolumeInferer(Inferer):
    """Takes a batch of whole volumes and gives logits, the background's first.

    With a brain `mask`, given to the call or by our preprocessing, all outside it is background and costs little.
    `mirror` averages with a pass that is mirrored along the first axis; `mirrored_classes` lists what each class
    becomes in it. A network that does not score the background (`scores_background`) gets that channel added.
    """

    def __init__(
        self,
        precision: str = "auto",
        mirror: bool = False,
        mirrored_classes: Sequence[int] | None = None,
        scores_background: bool = True,
    ) -> None:
        super().__init__()
        self.precision, self.mirror = precision, mirror
        self.mirrored_classes, self.scores_background = mirrored_classes, scores_background
        self.fused = FusedCopies()

    @abstractmethod
    def predict(self, image: Tensor, mask: Tensor, network: Any, dtype: torch.dtype) -> Tensor:
        """The network's logits, (output, R, A, S) in fp32. They count only within `mask`, shaped (R, A, S)."""

    def __call__(self, inputs: Tensor, network: Any, *args: Any, mask: Tensor | None = None, **kwargs: Any) -> Tensor:
        images = convert_to_tensor(inputs, track_meta=False)
        if mask is None and isinstance(inputs, MetaTensor):
            mask = inputs.meta.get(MASK_META)
        if mask is None:
            mask = torch.ones_like(images[:, 0], dtype=torch.bool)
        masks = convert_to_tensor(mask, torch.bool, images.device, track_meta=False).reshape(images[:, 0].shape)
        with torch.no_grad(), exact_fp32():
            results = [self._logits(*pair, members_of(network)) for pair in zip(images, masks, strict=True)]
        logits = results[0][None] if len(results) == 1 else torch.stack(results)
        return MetaTensor(logits).copy_meta_from(inputs, copy_attr=False) if isinstance(inputs, MetaTensor) else logits

    def _logits(self, image: Tensor, mask: Tensor, members: Sequence[nn.Module]) -> Tensor:
        passes = (logits for member in members for logits in self._passes(image, mask, member))
        logits, count = next(passes), len(members) * (1 + self.mirror)
        if count > 1:
            total = logits.softmax(0)
            for other in passes:
                total += other.softmax(0)
            logits = as_logits(total.div_(count))
        outside = ~mask
        logits[0].masked_fill_(outside, 0)
        logits[1:].masked_fill_(outside, IMPOSSIBLE)
        return logits

    def _passes(self, image: Tensor, mask: Tensor, network: nn.Module) -> Iterator[Tensor]:
        dtype = compute_type(self.precision, image.device)
        yield self._with_background(self.predict(image, mask, network, dtype))
        if self.mirror:
            logits = self._with_background(self.predict(image.flip(1), mask.flip(0), network, dtype)).flip(1)
            yield logits[list(self.mirrored_classes)] if self.mirrored_classes else logits

    def _with_background(self, logits: Tensor) -> Tensor:
        return logits if self.scores_background else F.pad(logits, (0, 0, 0, 0, 0, 0, 1, 0), value=IMPOSSIBLE)


def as_logits(probabilities: Tensor) -> Tensor:
    """In place."""
    return probabilities.log_().clamp_min_(IMPOSSIBLE)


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

"""The network's side of a training step, which MONAI's `SupervisedTrainer` puts together."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from typing import Any

import torch
from ignite.utils import apply_to_tensor
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from ..networks.fusing import channels_last
from ..runtime import compute_type
from ..sampling.bank import Patches
from ..sampling.batches import Batch

BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm)


class AutocastNetwork(nn.Module):
    """Runs a network on a sampler's batch in mixed precision, and gives fp32 logits.

    MONAI's own `amp` serves CUDA only.
    """

    def __init__(self, network: nn.Module, device: str, precision: str = "auto") -> None:
        super().__init__()
        self.network: Any = channels_last(network)
        self.device_type, self.dtype = torch.device(device).type, compute_type(precision, device)
        self.norm_is_frozen = False
        self._norms = [one for one in network.modules() if isinstance(one, BATCH_NORMS) and one.track_running_stats]
        # Ours either do not pad small maps or see to it themselves.
        self._is_foreign = type(network).__module__.partition(".")[0] != __name__.partition(".")[0]

    @property
    def scales_gradients(self) -> bool:
        """fp16, on GPUs without bf16, needs the trainer's gradient scaler."""
        return self.dtype == torch.float16 and self.device_type == "cuda"

    def follow(self, amp_kwargs: Mapping[str, Any]) -> None:
        """A trainer's arguments for `torch.autocast` take the place of `precision`."""
        self.dtype = amp_kwargs.get("dtype", self.dtype) if amp_kwargs.get("enabled", True) else torch.float32

    def forward(self, inputs: Tensor | Patches) -> Any:
        for norm in self._norms:
            norm.training = self.training and not self.norm_is_frozen
        is_mixed = self.dtype != torch.float32
        padding = _PadSmallMaps() if is_mixed and self._is_foreign and self.device_type == "cpu" else nullcontext()
        with torch.autocast(self.device_type, self.dtype if is_mixed else None, enabled=is_mixed), padding:
            logits = self.network(inputs) if isinstance(inputs, Tensor) else self.network.classify(*inputs)
        return apply_to_tensor(logits, lambda tensor: tensor.to(torch.float32, memory_format=torch.contiguous_format))


class _PadSmallMaps(TorchFunctionMode):
    """oneDNN's bf16 weight gradient reads stray memory when it pads a map that is smaller than the kernel."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.conv3d and len(args) == 7 and isinstance(args[4], tuple) and any(args[4]):
            features, weight, bias, stride, padding, *others = args
            if any(side < kernel for side, kernel in zip(features.shape[-3:], weight.shape[2:], strict=True)):
                both_ends = [amount for amount in reversed(padding) for _ in range(2)]
                args = F.pad(features, both_ends), weight, bias, stride, 0, *others
        return func(*args, **(kwargs or {}))


def unpack(batch: Batch, *_: Any, **__: Any) -> tuple[Any, Any]:
    """The engines' `prepare_batch` for a batch that is on the device already, and whose label is no single tensor."""
    return batch["image"], batch["label"]

"""The parts of one training step, which MONAI's `SupervisedTrainer` puts together."""

from typing import Any

import torch
from ignite.utils import apply_to_tensor
from torch import Tensor, nn
from torch.nn import functional as F

from ..inference.devices import compute_type
from ..transforms.gathering import Patches
from ..transforms.samplers import IGNORED, Batch


class Trainee(nn.Module):
    """Runs a network on a sampler's batch in mixed precision, and gives fp32 scores."""

    def __init__(self, network: nn.Module, device: str, precision: str = "auto") -> None:
        super().__init__()
        self.network: Any = network
        self.device_type, self.dtype = torch.device(device).type, compute_type(precision, device)
        self.norm_is_frozen = False
        self._norms = [module for module in network.modules() if isinstance(module, nn.BatchNorm3d)]

    @property
    def scales_gradients(self) -> bool:
        """fp16, on GPUs without bf16, needs the trainer's gradient scaler."""
        return self.dtype == torch.float16 and self.device_type == "cuda"

    def forward(self, inputs: Tensor | Patches) -> Any:
        for norm in self._norms:
            norm.training = self.training and not self.norm_is_frozen
        with torch.autocast(self.device_type, self.dtype, enabled=self.dtype != torch.float32):
            scores = self.network(inputs) if isinstance(inputs, Tensor) else self.network.classify(*inputs)
        return apply_to_tensor(scores, lambda tensor: tensor.to(torch.float32, memory_format=torch.contiguous_format))


def unpack(batch: Batch, device: torch.device, non_blocking: bool = False) -> Batch:
    """The engines' `prepare_batch`. A sampler's batch is on the device already, and a whole volume is not."""
    inputs, targets = batch
    return (inputs.to(device), targets.to(device)) if isinstance(inputs, Tensor) else batch


class SegmentationLoss(nn.Module):
    """Cross-entropy plus `dice_weight` times the batch's soft Dice loss. MONAI's cannot leave out `IGNORED` voxels."""

    def __init__(self, dice_weight: float = 0.0) -> None:
        super().__init__()
        self.dice_weight = dice_weight

    def forward(self, scores: Tensor, targets: Tensor) -> Tensor:
        log_probabilities = scores.log_softmax(1)
        loss = F.nll_loss(log_probabilities.flatten(2), targets.flatten(1), ignore_index=IGNORED)
        if not self.dice_weight:
            return loss
        probabilities = log_probabilities.exp().flatten(2) * (targets != IGNORED).flatten(1)[:, None]
        truth = targets.flatten(1)[:, None] == torch.arange(scores.shape[1], device=scores.device)[:, None]
        overlap, total = (probabilities * truth).sum((0, 2)), probabilities.sum((0, 2)) + truth.sum((0, 2))
        return loss + self.dice_weight * (1 - ((2 * overlap + 1) / (total + 1)).mean())

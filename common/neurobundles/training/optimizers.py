"""The optimisers that a config can name."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ..data.errors import require_choice

LEAST_MATRIX_SIDE = 16


def orthogonalised(matrix: Tensor) -> Tensor:
    """`matrix` with all singular values near 1, by the Newton-Schulz iteration of Jordan and colleagues (2024)."""
    is_tall = matrix.shape[0] > matrix.shape[1]
    wide = (matrix.T if is_tall else matrix) / matrix.norm().clamp_min(1e-12)
    for _ in range(5):
        gram = wide @ wide.T
        wide = torch.addmm(wide, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), wide, beta=3.4445)
    return wide.T if is_tall else wide


class Muon(torch.optim.AdamW):
    """Orthogonalised momentum for the kernels between hidden layers, and AdamW for all else.

    PyTorch's own takes matrices only, and no other parameters. Updates are scaled to the size of AdamW's.
    """

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is not None and weight.ndim > 1 and min(weight.shape[:2]) >= LEAST_MATRIX_SIDE:
                    self._step_kernel(weight, group)
        return super().step(closure)

    def _step_kernel(self, weight: Any, group: dict[str, Any]) -> None:
        state, decay = self.state[weight], group["betas"][0]
        if not state:
            # AdamW loads no state without `step`.
            state.update(step=torch.tensor(0.0), momentum=torch.zeros_like(weight))
        direction = weight.grad.lerp(state["momentum"].lerp_(weight.grad, 1 - decay), decay).flatten(1)
        weight.mul_(1 - group["lr"] * group["weight_decay"])
        weight.sub_(
            orthogonalised(direction).reshape(weight.shape), alpha=group["lr"] * 0.2 * max(direction.shape) ** 0.5
        )
        weight.grad = None  # which AdamW skips


def make_optimizer(
    network: nn.Module, name: str, learning_rate: float, weight_decay: float = 0.0, momentum: float = 0.0
) -> torch.optim.Optimizer:
    """`momentum` is Adam's β1. A network's `relative_rate` slows some of its parameters."""
    by_rate: dict[float, list[nn.Parameter]] = defaultdict(list)
    for parameter_name, parameter in network.named_parameters():
        by_rate[learning_rate * getattr(network, "relative_rate", lambda _: 1.0)(parameter_name)].append(parameter)
    groups: Sequence[Any] = [
        {"params": parameters, "lr": rate, "weight_decay": weight_decay} for rate, parameters in by_rate.items()
    ]
    fused = next(network.parameters()).device.type in ("cpu", "cuda")
    if require_choice("optimizer_name", name, ("muon", "adamw", "adam", "sgd", "adadelta")) == "adadelta":
        return torch.optim.Adadelta(groups, rho=0.95, eps=1e-6)  # Zeiler's (2012) constants
    if name == "muon":
        return Muon(groups, betas=(momentum, 0.999))
    if name == "sgd":
        return torch.optim.SGD(groups, momentum=momentum, fused=fused)
    return (torch.optim.AdamW if name == "adamw" else torch.optim.Adam)(groups, betas=(momentum, 0.999), fused=fused)

"""The learning rate over a run, and the rule that may end it early."""

import math
from collections.abc import Callable, Sequence

from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR

from ..data.errors import require_choice
from .budget import Budget

WARM_UP = 0.03
GENTLE_STEPS = 50
SHAPES: dict[str, Callable[[float], float]] = {
    "constant": lambda fraction: 1.0,
    "quarters": lambda fraction: 0.1 ** min(int(fraction * 4), 3),
    "linear": lambda fraction: min(0.05 + fraction / WARM_UP, (1 - fraction) / (1 - WARM_UP), 1.0),
}


class BudgetLR(LambdaLR):
    """Follows a run's `Budget`, so it fits a time limit too.

    With `starts_gently` the rate also rises over the first steps, however short the run: a fresh optimiser's first
    steps are as large for trained weights as for random ones.
    """

    def __init__(
        self, optimizer: Optimizer, budget: Budget, shape: str = "linear", starts_gently: bool = False
    ) -> None:
        self.budget, self.starts_gently = budget, starts_gently
        self.shape = SHAPES[require_choice("schedule", shape, SHAPES)]
        super().__init__(optimizer, lambda _: self.factor())

    def factor(self) -> float:
        factor = self.shape(self.budget.fraction)
        return min(factor, (self.budget.step + 1) / GENTLE_STEPS) if self.starts_gently else factor

    def catch_up(self) -> None:
        """Set the rate for a budget that was restored."""
        for group, rate in zip(self.optimizer.param_groups, self.base_lrs, strict=True):
            group["lr"] = rate * self.factor()


def is_out_of_patience(accuracies: Sequence[tuple[int, float]]) -> bool:
    """Lai's (2015) stop, for (step, accuracy): each error that beats the best by over 1% doubles the steps allowed."""
    best, allowed = math.inf, 0
    for step, accuracy in accuracies:
        if 1 - accuracy < 0.99 * best:
            allowed = 2 * step
        best = min(best, 1 - accuracy)
    return bool(accuracies) and accuracies[-1][0] >= allowed

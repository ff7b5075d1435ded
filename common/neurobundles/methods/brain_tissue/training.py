"""What precedes the first step of training a tissue model."""

from collections.abc import Mapping
from dataclasses import asdict, replace

import torch
from monai.networks import eval_mode
from torch import Tensor, nn
from torch.nn import functional as F

from ...data.errors import Refusal
from ...model.metadata import ModelMetadata
from ...sampling.batches import IGNORED, SeededBatches
from ...training.plan import ModelPlan, StartingModel
from ...training.raw_heads import survey
from .inputs import CONTRASTS
from .structures import CLASSES

FITTED_BATCHES, FITTED_VOXELS = 12, 8_000  # the second in each batch


class DescribeTissueModel:
    """Gives the masks `output_labels`, and refuses what the sampler cannot teach.

    If the scans of `plan` lack cerebellum and brain stem, the model is to cut other scans alike.
    """

    def __init__(
        self,
        plan: ModelPlan,
        output_labels: Mapping[str, int] | None = None,
        has_synthetic_scans: bool = False,
        device: str = "cpu",
    ) -> None:
        self.cases, self.device = [one.case for one in (*plan.train, *plan.val)], device
        self.output_labels, self.has_synthetic_scans = output_labels, has_synthetic_scans

    def __call__(self, metadata: ModelMetadata) -> ModelMetadata:
        if metadata.channels != list(CONTRASTS):
            raise Refusal(f"--channels must be {','.join(CONTRASTS)} here; each case may have either or both")
        metadata = metadata.with_output_labels(self.output_labels)
        if list(metadata.classes) == list(CLASSES):
            return replace(metadata, fingerprints=[])  # these are checked by anatomy, which holds at any age
        if self.has_synthetic_scans:
            raise Refusal(
                f"--label_maps_dir gives scans with the classes {', '.join(CLASSES)}; --labels must name those"
            )
        stripping = survey(self.cases, metadata.channels, None, strip=False, device=self.device)
        return replace(metadata, stripping=asdict(stripping) if stripping and not stripping.keeps_hindbrain else {})


class FitOutputLayer:
    """Fits the last layer alone if the classes are not those of `start`, so that training begins at its accuracy.

    From random weights, that layer's first gradients would undo what the others have learned.
    """

    def __init__(self, network: nn.Module, sampler: SeededBatches, start: StartingModel | None) -> None:
        self.network, self.sampler, self.start = network, sampler, start

    def __call__(self, metadata: ModelMetadata) -> ModelMetadata:
        *_, layer = self.network.modules()
        is_new = self.start and _class_names(self.start.metadata) != _class_names(metadata)
        if is_new and isinstance(layer, nn.Conv3d) and layer.kernel_size == (1, 1, 1) and layer.bias is not None:
            fitted = _logistic_regression(*self._features_at(layer), layer.out_channels)
            if torch.distributed.is_available() and torch.distributed.is_initialized():
                torch.distributed.broadcast(fitted, 0)  # each process drew its own batches
            layer.load_state_dict({"weight": fitted[:, :-1, None, None, None], "bias": fitted[:, -1]})
        return metadata

    def _features_at(self, layer: nn.Module) -> tuple[Tensor, Tensor]:
        """What it gets at labelled voxels, and their classes."""
        seen: list[Tensor] = []
        features, classes = [], []
        with layer.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0])), eval_mode(self.network):
            for batch in map(self.sampler.batch, range(FITTED_BATCHES)):
                self.network(batch["image"])
                labels = batch["label"].flatten()
                voxels = (labels != IGNORED).nonzero()[:, 0]
                voxels = voxels[:: len(voxels) // FITTED_VOXELS + 1]
                features.append(seen.pop().movedim(1, -1).flatten(0, -2)[voxels])
                classes.append(labels[voxels])
        return torch.cat(features), torch.cat(classes)


def _class_names(metadata: ModelMetadata) -> list[str]:
    return [name.lower() for name in metadata.classes]


def _logistic_regression(features: Tensor, classes: Tensor, count: int) -> Tensor:
    """A row for each class, with its bias last."""
    features = F.pad(features, (0, 1), value=1)
    weights = features.new_zeros(count, features.shape[1], requires_grad=True)
    optimizer = torch.optim.LBFGS([weights], max_iter=100, line_search_fn="strong_wolfe")

    def closure() -> Tensor:
        optimizer.zero_grad()
        loss = F.cross_entropy(features @ weights.T, classes) + 1e-4 * weights.square().sum()
        loss.backward()
        return loss

    optimizer.step(closure)
    return weights.detach()

"""A config's network, inferer and postprocessing on one preprocessed case."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from monai.data import MetaTensor
from monai.inferers import Inferer
from monai.networks import eval_mode
from monai.transforms import Compose
from torch import nn

from ..data.errors import Refusal
from ..model.folder import Fold, ModelFolder, folds_for, network_of
from ..qc.fingerprint import scan_digest
from ..qc.transforms import MeasureVolumesd
from ..transforms.grids import placed_like
from ..transforms.postprocessing import ToInputGridd
from ..transforms.preprocessing import source_of
from .settings import Settings

Step = Callable[[dict[str, Any]], Any]
SAME_IN_INFERENCE = ("in_channels", "out_channels")  # the weights' shapes tell these


class Segmenter:
    """Puts the model's weights into `network`, after checking that the config is the one that they need."""

    def __init__(
        self, settings: Settings, model: ModelFolder, network: nn.Module, inferer: Inferer, postprocessing: Step | None
    ) -> None:
        self.model, self.device, self.inferer = model, settings.device, inferer
        self.keeps_probabilities = settings.probabilities
        self.folds = model.load_folds(network, settings.device)
        added = settings.wiring.added_transforms("preprocessing")
        _require_wiring_of_training(settings, model, added)
        untrained = [step["name"] for step in added if step not in model.metadata.added_transforms]
        self.warnings = [f"the model was not trained with {', '.join(untrained)}"] if untrained else []
        self.postprocessing: Step = postprocessing or Compose()
        self.finish = Compose([ToInputGridd(model.metadata.classes), MeasureVolumesd(model.current_metadata)])

    def folds_for(self, case: Mapping[str, Any]) -> tuple[list[Fold], str]:
        if "native_image" not in case:
            raise Refusal("preprocessing must keep our steps, which find the way back to the input's grid; add to them")
        return folds_for(self.folds, [case["whole_digest"], scan_digest(case["native_image"])])

    def __call__(self, case: Mapping[str, Any], folds: list[Fold]) -> dict[str, Any]:
        """The case with its mask in `pred`, and its volumes in `result`."""
        network = network_of(folds)
        with eval_mode(network):
            pred = self.inferer(case["image"][None].to(self.device), network)[0]
        pred = pred if isinstance(pred, MetaTensor) else placed_like(pred, case["image"])
        result: dict[str, Any] = self.postprocessing(
            {**case, "pred": pred, "warnings": [*case["warnings"], *self.warnings]}
        )
        if "result" not in result:  # the user's own postprocessing has taken the place of ours
            result = self.finish(result)
        if self.keeps_probabilities and "probabilities" not in result:
            raise Refusal(f"{source_of(case)}: --probabilities needs NativeArgmaxd in postprocessing")
        return result


def _require_wiring_of_training(settings: Settings, model: ModelFolder, added: Sequence[Mapping[str, Any]]) -> None:
    metadata, wiring, source = model.metadata, settings.wiring, model.files[0]
    advice = "give the overlay that it was trained with"
    present = iter(added)
    for transform in metadata.added_transforms:
        if transform not in present:  # which also takes them in their order
            raise Refusal(f"{source}: was trained with {transform['name']} {transform['arguments']}; {advice}")
    if wiring.target_of("network_def"):
        arguments = wiring.arguments_of("network_def")
        written = wiring.config.get("network_def")
        for key in sorted({*arguments, *metadata.options} - {*SAME_IN_INFERENCE}):
            is_computed = key not in arguments and key in written
            if arguments.get(key) != metadata.options.get(key) and not is_computed and "dropout" not in key:
                raise Refusal(f"{source}: was trained with {key}: {metadata.options.get(key)} in network_def; {advice}")
    if settings.get("mirror") and metadata.one_sided:
        raise Refusal(
            f"--mirror true would lower the accuracy: in the training scans of {source}, "
            f"{' and '.join(metadata.one_sided)} lay on one side, so a mirrored scan is unlike all of them"
        )

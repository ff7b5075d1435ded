"""What is written: the model's classes or iSeg's three."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from monai.transforms import MapTransform

from ...data.errors import Refusal, require_choice
from ...data.labels import ISEG_CLASSES
from ...model.folder import ModelFolder
from ...model.metadata import ModelMetadata
from ...transforms.grids import placed_like
from .structures import CLASSES

# iSeg's scans have neither cerebellum nor brain stem.
AS_ISEG = {"csf": "CSF", "ventricles": "CSF", "cortex": "GM", "deep_grey": "GM", "white_matter": "WM"}


class TissueModelFolder(ModelFolder):
    """With `classes` `iseg`, its `metadata` tells of the three merged classes, and `own_metadata` of the network."""

    def __init__(self, classes: str = "all", **arguments: Any) -> None:
        super().__init__(**arguments)
        self.is_iseg = require_choice("classes", classes, ("all", "iseg")) == "iseg"

    @property
    def own_metadata(self) -> ModelMetadata:
        return super().metadata

    @property
    def metadata(self) -> ModelMetadata:
        own = self.own_metadata
        if not self.is_iseg:
            return own
        if list(own.classes) != list(CLASSES):
            raise Refusal(f"--classes iseg needs the seven tissues, but {self.path} has {', '.join(own.classes)}")
        return replace(own, classes=ISEG_CLASSES, merged_values={}, others_are_background=False)

    def current_own_metadata(self) -> ModelMetadata:
        return self.own_metadata


class MergeTissuesd(MapTransform):
    """Merge the seven class numbers in `pred` into iSeg's, if `model` asks."""

    def __init__(self, model: TissueModelFolder) -> None:
        super().__init__("pred")
        self.model = model

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        case, pred = dict(data), data["pred"]
        if not self.model.is_iseg:
            return case
        numbers = torch.tensor([0, *([None, *ISEG_CLASSES].index(AS_ISEG.get(name)) for name in CLASSES)])
        case["pred"] = placed_like(torch.from_numpy(numbers.byte().numpy()[pred.as_tensor().numpy()]), pred)
        if "probabilities" in data:
            own = data["probabilities"].as_tensor()
            merged = own.new_zeros(len(ISEG_CLASSES) + 1, *own.shape[1:]).index_add_(0, numbers, own)
            case["probabilities"] = placed_like(merged, data["probabilities"])
        return case

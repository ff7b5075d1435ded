"""Segmenting from Python: `neurobundles.load("hippocampus").segment("scan.nii.gz")`."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from monai.bundle import ConfigParser
from monai.transforms import apply_transform
from torch import nn

from .bundle.cohort import Cohort
from .bundle.command import as_refusal
from .bundle.invocation import Invocation
from .bundle.segmenter import Segmenter
from .bundle.settings import Settings
from .data.errors import Refusal
from .data.in_memory import scan_of
from .data.labels import value_table
from .data.writing import as_nifti
from .exporting import bundle_folder, config_files
from .model.folder import network_of
from .model.metadata import ModelMetadata

PathLike = str | os.PathLike[str]
OF_COMMANDS_ONLY = ("input", "dataset_dir", "output_dir", "part", "probabilities", "save_stripped", "submission")


@dataclass(frozen=True)
class Segmentation:
    """A case's mask, and what its row in volumes.csv would say."""

    mask: Any  # a nibabel image on the input's grid
    volumes_mm3: dict[str, float]  # by class
    status: str  # ok, or flagged if it should be looked at before its volumes are used
    notes: list[str]
    measures: dict[str, float | str | None]  # the row's other columns, such as `brain_mm3`


class Model:
    """A bundle's inference.yaml, built once. See `load`."""

    def __init__(self, bundle: Path, overlays: Sequence[PathLike], overrides: Mapping[str, Any]) -> None:
        files = config_files(bundle, "inference", overlays)
        parser = ConfigParser()
        parser.read_config([str(file) for file in files])
        parser.update({**overrides, "bundle_root": str(bundle)})
        with _plain_errors(), torch.random.fork_rng([]):  # a network draws weights before it gets the trained ones
            parser.parse()
            settings = Settings(Invocation(parser, tuple(files), dict(overrides)), bundle, "inference.yaml")
            usable = settings.values.keys() - OF_COMMANDS_ONLY
            if unknown := [key for key in overrides if key not in usable and not settings.wiring.is_used(key)]:
                raise Refusal(f"{unknown[0]} is not a setting of this model; they are: {', '.join(sorted(usable))}")
            settings.hand_to_parser()
            self._segmenter: Segmenter = parser.get_parsed_content("segmenter")
            self._cohort: Cohort = parser.get_parsed_content("cohort")
            self._preprocessing = parser.get_parsed_content("preprocessing")
        self.metadata: ModelMetadata = self._segmenter.model.metadata

    @property
    def network(self) -> nn.Module:
        """The trained network in evaluation mode, or an `Ensemble` of the folds'."""
        return network_of(self._segmenter.folds)

    def segment(self, scan: Any) -> Segmentation:
        """`scan` is a path, a nibabel image or a MetaTensor, or a dictionary of them by contrast and `mask`.

        A scan that a command would list as failed raises `Refusal`.
        """
        with _plain_errors():
            case: Any = apply_transform(self._preprocessing, self._item_of(scan))
            result = self._segmenter(case, self._segmenter.folds_for(case)[0])
        voxels = (
            result["pred"].as_tensor()[0].cpu().numpy().astype(value_table(self.metadata.classes).dtype, copy=False)
        )
        mask = as_nifti(voxels, result["grid"])
        return Segmentation(
            type(mask)(mask.dataobj, mask.header.get_best_affine(), mask.header),
            result["result"]["volumes_mm3"],
            "flagged" if result["warnings"] else "ok",
            [*result["warnings"], *result["notes"]],
            result["result"]["measures"],
        )

    def _item_of(self, scan: Any) -> dict[str, Any]:
        if not isinstance(scan, str | os.PathLike):
            case, read = scan_of(scan, self._segmenter.model.channels, self.metadata.any_contrasts)
            return {"case": case, "scans": [read]}
        cases = self._cohort.find(Path(scan).expanduser())
        self._cohort.skipped.clear()
        if len(cases) > 1:
            some = ", ".join(case.id for case in cases[:5])
            raise Refusal(f"{scan}: holds {len(cases)} cases ({some}); segment takes one, and a command takes many")
        return {"case": cases[0]}


def load(
    name: str, ckpt_dir: PathLike | None = None, overlay: PathLike | Sequence[PathLike] = (), **settings: Any
) -> Model:
    """A trained model of the bundle `name`: its ready weights, or those in `ckpt_dir`.

    `overlay` and `settings`, such as `device` or `mirror`, are those of the bundle's inference.yaml.
    """
    overlays = [overlay] if isinstance(overlay, str | os.PathLike) else overlay
    return Model(bundle_folder(name), overlays, settings | ({"ckpt_dir": Path(ckpt_dir)} if ckpt_dir else {}))


@contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if refusal := as_refusal(error):
            raise refusal from refusal.__cause__
        raise

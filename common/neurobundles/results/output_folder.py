"""`output_dir`: each case's mask and record, and the tables and report over all that it holds."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from .. import __version__
from ..data.case import Case
from ..data.errors import Refusal, require_choice
from ..data.files import checksum, write_bytes, write_json
from ..data.names import files_behind
from ..data.writing import files_of, is_analyze, write_volume
from ..model.folder import ModelFolder
from ..settings import Settings
from ..transforms.brain import Brain
from ..transforms.restoring import class_probabilities
from .derivatives import describe_derivatives
from .metrics import compare_classes
from .pictures import three_views
from .provenance import versions
from .records import Record, Records
from .report import write_report
from .tables import summarise, write_metrics, write_summary, write_volumes

NOT_PART_OF_THE_RECIPE = ("input", "dataset_dir", "output_dir", "ckpt_dir", "device", "part", "labels", "channels")


class OutputFolder:
    def __init__(self, settings: Settings, model: ModelFolder) -> None:
        self.settings, self.model = settings, model
        self.records = Records(settings["output_dir"])
        self.submission = settings.get("submission")
        if self.submission:
            require_choice("submission", self.submission, ("iseg",))

    def new_record(self, case: Case, is_scored: bool) -> Record:
        """A record of what `case` would be made from now."""
        scans = [*case.files_for(self.model.channels), *([case.mask] if case.mask else [])]
        truth = _digest(_content_of(list(case.labels.values())), self.settings.get("labels")) if is_scored else ""
        return replace(self.blank_record(case), inputs=_content_of(scans), truth=truth)

    def blank_record(self, case: Case) -> Record:
        return Record(case.id, str(case.path.resolve()), recipe=self._recipe, model=self._model_checksum)

    def has_result(self, wanted: Record) -> bool:
        done = self.records.get(wanted.case)
        if done is None or done.status == "failed" or (done.inputs, done.recipe) != (wanted.inputs, wanted.recipe):
            return False
        return wanted.truth in ("", done.truth) and self.records.is_intact(done)

    def require_own_ids(self, cases: Sequence[Case]) -> None:
        """An id that another scan has used here would lose that scan's results."""
        for case in cases:
            done = self.records.get(case.id)
            is_other_file = done and done.files and Path(done.source).resolve() != case.path.resolve()
            if done and is_other_file and Path(done.source).exists() and case.path.exists():  # noqa: SIM102
                if _content_of([Path(done.source)]) != _content_of([case.path]):
                    raise Refusal(
                        f"{self.records.root}: holds case {case.id} from {done.source}, and {case.path} "
                        "has the same id; name another --output_dir"
                    )

    def save(self, result: Mapping[str, Any], record: Record) -> Record:
        case, brain = result["case"], result["brain"]
        mask_path, probability_path = self._paths(case, brain)
        paths = [*files_of(mask_path), *([probability_path] if self.settings["probabilities"] else [])]
        earlier = self.records.get(case.id)
        self.records.require_ours(paths, earlier)
        names = [self.records.name_of(path) for path in paths]
        is_other_scan = earlier and earlier.source != record.source and earlier.inputs != record.inputs
        for name in (earlier.files if earlier else {}).keys() - ([] if is_other_scan else names):
            self.records.set_aside(name)
        self.records.put(replace(record, files=dict.fromkeys(names)))  # a kill from here on leaves them ours
        write_volume(mask_path, result["pred"][0], brain.grid)
        if self.settings["probabilities"]:
            write_volume(probability_path, _probability_maps(result), brain.grid)
        spacing = brain.grid.spacing_mm.tolist()
        write_bytes(self.records.picture(case.id), three_views(brain.image[0], result["classes"], spacing))
        remarks = [f"from {self.model.channels[0]} alone"] if self.model.is_narrowed else []
        record = replace(
            record,
            status="flagged" if result["result"]["doubts"] else "ok",
            notes=[*result["result"]["doubts"], *remarks],
            files={name: checksum([path]) for name, path in zip(names, paths, strict=True) if path.exists()},
            volumes_mm3=result["result"]["volumes_mm3"],
            measures=result["result"]["measures"],
            metrics=_metrics(result) if "truth" in result else {},
        )
        self.records.put(record)
        return record

    def save_failure(self, record: Record, cause: str) -> Record:
        """An earlier mask of the case no longer matches its row, so it is set aside, unless the user has edited it."""
        earlier = self.records.get(record.case)
        kept = earlier.files if earlier else {}
        if earlier and self.records.is_intact(earlier):
            for name in kept:
                self.records.set_aside(name)
            kept = {}
        record = replace(record, status="failed", notes=[cause], files=kept)
        self.records.put(record)
        return record

    def write_tables(self, cases: Sequence[Case]) -> list[dict[str, Any]]:
        """Rewrite the tables and the report from all records, and return the summary of scores."""
        root, classes, ids = self.records.root, self.model.description.classes, {case.id for case in cases}
        with self.records.rewriting_tables():
            # A failed case leaves the table once its scan has been removed.
            records = [
                r for r in self.records.all() if r.status != "failed" or r.case in ids or Path(r.source).exists()
            ]
            records = [record if record.recipe == self._recipe else _from_another_run(record) for record in records]
            summary = summarise(records)
            write_volumes(root / "volumes.csv", records, list(classes))
            if any(record.metrics or record.truth for record in records):
                write_metrics(root / "metrics.csv", records)
                write_summary(root / "summary.csv", summary)
            else:
                self.records.set_aside("metrics.csv")
                self.records.set_aside("summary.csv")
            if any(case.bids_folder for case in cases):
                describe_derivatives(root, classes)
            write_json(root / "run.json", self._provenance)
            write_report(self.records, records, summary, self._provenance)
        return summary

    def _paths(self, case: Case, brain: Brain) -> tuple[Path, Path]:
        folder = self.records.root
        if self.submission:
            return folder / f"{case.id}-label.hdr", folder / f"{case.id}_prob.nii.gz"
        if case.bids_folder:
            stem = (
                folder
                / case.bids_folder
                / f"{case.id}_desc-{Path(self.model.bundle_root).resolve().name.replace('_', '')}"
            )
            return Path(f"{stem}_dseg.nii.gz"), Path(f"{stem}_probseg.nii.gz")
        ending = ".hdr" if is_analyze(brain.grid) else ".nii.gz"
        return folder / f"{case.id}_seg{ending}", folder / f"{case.id}_prob.nii.gz"

    @cached_property
    def _model_checksum(self) -> str:
        return self.model.checksum

    @cached_property
    def _recipe(self) -> str:
        settings = self.settings.without(*NOT_PART_OF_THE_RECIPE)
        if self.model.is_narrowed:
            settings["channels"] = self.model.channels
        return _digest(
            self._model_checksum, {key: value for key, value in settings.items() if value is not None}, __version__
        )

    @cached_property
    def _provenance(self) -> dict[str, Any]:
        return {
            "bundle": Path(self.model.bundle_root).resolve().name,
            "model_files": [str(file) for file in self.model.files],
            "model_sha256": self._model_checksum,
            "classes": self.model.description.classes,
            "demo": self.model.description.phantom_size is not None,
            "settings": self.settings.without("part"),
            "versions": versions(),
        }


def _content_of(paths: Sequence[Path]) -> str:
    return checksum(file for path in paths if path.exists() for file in files_behind(path))


def _digest(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()


def _from_another_run(record: Record) -> Record:
    if record.status == "failed":
        return record
    note = "made with another model, other settings or another version than the latest run"
    return replace(record, status="flagged", notes=[*record.notes, note], metrics={}, truth="")


def _metrics(result: Mapping[str, Any]) -> dict[str, dict[str, float]]:
    brain, truth = result["brain"], result["truth"]
    predicted = np.zeros_like(truth)
    predicted[brain.box] = result["classes"]
    return compare_classes(predicted, truth, list(result["result"]["volumes_mm3"]), brain.grid.spacing_mm.tolist())


def _probability_maps(result: Mapping[str, Any]) -> np.ndarray:
    """(x, y, z, class) on the input's grid, the background first."""
    brain, probabilities = result["brain"], result["probabilities"]
    maps = np.empty((*brain.grid.shape, len(probabilities)), np.float32, order="F")
    for number, inside in enumerate(class_probabilities(probabilities, brain)):
        outside = np.float32(number == 0)
        maps[..., number] = brain.grid.uncrop(np.where(brain.mask, inside.cpu().numpy(), outside), brain.box, outside)
    return maps

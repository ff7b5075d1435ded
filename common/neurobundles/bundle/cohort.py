"""The cases of an inference or evaluation command, and the folder that gets their results."""

import logging
import os
import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from ..data.case import Case
from ..data.errors import Refusal
from ..data.files import digest_of
from ..data.finding import find_cases, labelled
from ..data.items import Items, as_case, as_items
from ..data.labels import ISEG_CLASSES, LabelScheme
from ..data.names import printable
from ..data.search import Skipped
from ..model.folder import ModelFolder
from ..results.output_folder import OutputFolder, Recipe
from ..results.paths import ShortPaths, as_typed_or_name
from ..results.provenance import code_checksum, package_checksum, versions
from ..runtime import compute_type
from .settings import Settings

log = logging.getLogger(__name__)

# These choose the cases or the model, whose content counts instead, or change nothing but rounding.
NOT_PART_OF_THE_RECIPE = (
    "input",
    "dataset_dir",
    "output_dir",
    "ckpt_dir",
    "series",
    "part",
    "labels",
    "channels",
    "device",
)
PIPELINE = ("network", "preprocessing", "inferer", "postprocessing")
MAX_SKIPPED_LINES = 40


class Cohort:
    """The cases of `input` or `dataset_dir`; in evaluate.yaml, only the labelled ones.

    Without `derived_masks`, no brain mask is taken from a BIDS data set's derivatives.
    """

    def __init__(self, settings: Settings, model: ModelFolder, derived_masks: bool = True) -> None:
        self.settings, self.model, self.derived_masks = settings, model, derived_masks
        self.source: Path | None = settings.get("input") or settings.dataset_dir
        self.is_scored = settings.config == "evaluate.yaml"
        self.skipped: list[Skipped] = []

    def find(self, source: Path) -> list[Case]:
        options = {"with_labels": self.is_scored, "derived_masks": self.derived_masks, "series": self.settings.series}
        return find_cases(source, self.model.channels, skipped=self.skipped, **options)

    def items(self) -> list[dict[str, Any]]:
        """Of all parts of a divided run."""
        assert self.source is not None
        cases = self.find(self.source)
        for entry in self.skipped[:MAX_SKIPPED_LINES]:
            log.warning("Skipped %s (%s): %s", printable(str(entry.path)), entry.what, entry.reason)
        if len(self.skipped) > MAX_SKIPPED_LINES:
            log.warning("Skipped %d more, which run.json lists", len(self.skipped) - MAX_SKIPPED_LINES)
        return as_items(labelled(cases, self.source) if self.is_scored else [case for case in cases if case.images])

    @cached_property
    def label_scheme(self) -> LabelScheme | None:
        metadata, labels = self.model.metadata, self.settings.get("labels")
        if not labels:
            return metadata.label_scheme if self.is_scored else None
        if labels.keys() != metadata.classes.keys():
            raise Refusal(f"--labels must name the model's classes: {', '.join(metadata.classes)}")
        return LabelScheme.of({name: labels[name] for name in metadata.classes}, others_are_background=True)

    def open_output(self, items: Items) -> tuple[OutputFolder, list[Case]]:
        """The output folder, and the cases of `items` with the ids that they have there."""
        channels, any_contrasts = self.model.channels, self.model.metadata.any_contrasts
        cases = [as_case(item, channels, self.derived_masks, any_contrasts) for item in items]
        if len({case.id for case in cases}) < len(cases):
            raise Refusal("Two items of dataset#data have one case id; a case list can give each its own")
        if not any_contrasts:
            self._offer_single_contrasts(cases)
        submission = self.settings.get("submission")
        output = OutputFolder(self.settings.output_dir, self._recipe(), self._input_root, submission)
        if submission:
            self._check_submission(cases)
        return output, output.open(cases)

    def share_of(self, cases: Sequence[Case]) -> Sequence[Case]:
        """This process's."""
        index, count = _part(self.settings.part)
        return cases[index::count]

    @property
    def _input_root(self) -> Path | None:
        if self.source is None or self.source.is_dir():
            return self.source
        return self.source.parent

    def _recipe(self) -> Recipe:
        settings, model, wiring = self.settings, self.model, self.settings.wiring
        values = {key: value for key, value in settings.plain(*NOT_PART_OF_THE_RECIPE).items() if value is not None}
        code = {"neurobundles": package_checksum()}
        code |= {name: code_checksum([file]) for name, file in wiring.user_modules().items()}
        checksum, device = model.checksum, settings.device.partition(":")[0]
        paths = ShortPaths([root for root in (self._input_root, settings.output_dir) if root])
        provenance = {
            "bundle": settings.bundle_root.resolve().name,
            "model_files": [_model_name(file, model) for file in model.files],
            "model_sha256": checksum,
            "classes": model.metadata.classes,
            "demo": model.metadata.phantom_size is not None,
            "settings": as_typed_or_name(settings.plain("part")),
            "wiring": as_typed_or_name(wiring.changes),
            "code_sha256": code,
            "versions": versions(),
            "skipped": [{"path": paths.of(one.path), "what": one.what, "reason": one.reason} for one in self.skipped],
        }
        return Recipe(
            provenance["bundle"],
            model.channels,
            model.metadata.classes,
            checksum,
            digest_of(checksum, model.channels, values, wiring.used_by(*PIPELINE), wiring.changes, code),
            digest_of(versions(), device, compute_type(settings.precision, device)),
            provenance,
        )

    def _check_submission(self, cases: Sequence[Case]) -> None:
        classes = self.model.metadata.classes
        if sorted(classes.values()) != sorted(ISEG_CLASSES.values()):
            raise Refusal(f"--submission iseg needs a model trained on the values {ISEG_CLASSES}, not {classes}")
        if odd := [case.id for case in cases if not re.fullmatch(r"subject-\d+", case.id)]:
            raise Refusal(f"--submission iseg needs case ids such as subject-11, not {odd[0]}")

    def _offer_single_contrasts(self, cases: Sequence[Case]) -> None:
        if self.model.metadata.takes_single_contrasts and not self.model.is_narrowed:
            for name in self.model.channels:
                if any(list(case.images) == [name] for case in cases):
                    log.warning("Some cases have only %s. This model takes those with --channels %s.", name, name)


def _model_name(file: Path, model: ModelFolder) -> str:
    """With its folder's name, and its fold's."""
    return printable(file.relative_to(model.path.parent).as_posix())


def _part(text: str | None) -> tuple[int, int]:
    """(index from 0, count) from `--part 2/8`, `--part slurm`, or the ranks of torchrun."""
    if text is None:
        is_torchrun = "TORCHELASTIC_RUN_ID" in os.environ
        return (int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])) if is_torchrun else (0, 1)
    if text == "slurm" and "SLURM_ARRAY_TASK_ID" in os.environ:
        names = ("ID", "MIN", "MAX", "COUNT")
        task, first, last, count = (int(os.environ[f"SLURM_ARRAY_TASK_{name}"]) for name in names)
        if last - first + 1 == count:
            return task - first, count
    if (found := re.fullmatch(r"(\d+)/(\d+)", text)) and 1 <= int(found[1]) <= int(found[2]):
        return int(found[1]) - 1, int(found[2])
    raise Refusal(f"--part is {text!r}, but must be like 2/8, or slurm within a job array that has no gaps")

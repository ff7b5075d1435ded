"""`output_dir`: each case's mask and record."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..data.case import Case
from ..data.errors import require_choice
from ..data.files import checksum, digest_of, write_bytes
from ..data.items import content_checksum, scan_files
from ..data.labels import LabelScheme, class_numbers, value_table
from ..data.names import STRIPPED_RESULT, UNNAMED, files_behind
from ..data.writing import files_of, is_analyze, write_volume
from ..transforms.grids import box_within
from .derivatives import describe_probabilities, describe_stripped
from .identity import adopt_records, first_file_of
from .metrics import compare_classes
from .paths import ShortPaths
from .pictures import three_views
from .records import Record, Records, stamp_of


@dataclass(frozen=True)
class Recipe:
    """What, beside its scan, makes a result."""

    bundle: str
    channels: Sequence[str]
    classes: Mapping[str, int]
    model: str  # checksum of the model's files
    digest: str  # of the model, the settings, the wiring and the code
    environment: str  # digest of what only rounds differently
    provenance: Mapping[str, Any]  # the same for people, as run.json


class OutputFolder:
    """`input_root` is the folder that the tables' paths are relative to."""

    def __init__(
        self, path: Path, recipe: Recipe, input_root: Path | None = None, submission: str | None = None
    ) -> None:
        self.records, self.recipe = Records(path), recipe
        self.paths = ShortPaths([input_root, path] if input_root else [path])
        self.submission = submission and require_choice("submission", submission, ("iseg",))

    def open(self, cases: Sequence[Case]) -> list[Case]:
        """`cases` with the ids that they have here."""
        self.records.open()
        with self.records.lock():
            return adopt_records(self.records, cases, self.recipe.channels, self._renamed)

    def blank_record(self, case: Case) -> Record:
        recipe, source = self.recipe, first_file_of(case, self.recipe.channels)
        sources = [self.paths.of(path) for path in case.images.values()]
        return Record(
            case.id,
            str(source),
            sources=sources,
            stamp=stamp_of(source),
            recipe=recipe.digest,
            environment=recipe.environment,
            model=recipe.model,
        )

    def new_record(self, case: Case, scheme: LabelScheme | None) -> Record:
        """A record of what `case` would be made from now, and scored against with a `scheme`."""
        scans, labels = scan_files(case, self.recipe.channels), list(case.labels.values()) if scheme else []
        files = {path: files_behind(path) if path.exists() else [] for path in [*scans, *labels]}
        return replace(
            self.blank_record(case),
            sources=[name for path, behind in files.items() for name in self._names_of(path, behind)],
            inputs=checksum(file for path in scans for file in files[path]),
            truth=digest_of(content_checksum(labels), scheme, case.ignore_value) if scheme else "",
            scheme=digest_of(scheme) if scheme else "",
        )

    def _names_of(self, path: Path, files: Sequence[Path]) -> list[str]:
        if path.is_dir() or not files:
            return [self.paths.of(path)]
        if len(files) > 3:
            return [f"{self.paths.of(path)} and the {len(files) - 1} other files of its series"]
        return [self.paths.of(file) for file in files]

    def keeps_result(self, case: Case, wanted: Record) -> bool:
        """Whether the folder has this result already. If its scan has moved, the record follows."""
        with self.records.lock(case.id):
            done = self.records.get(case.id)
            if done is None or done.status == "failed" or wanted.truth not in ("", done.truth):
                return False
            is_same = (done.inputs, done.recipe, done.environment) == (wanted.inputs, wanted.recipe, wanted.environment)
            stem = self.records.name_of(self._stem(case))
            if not (is_same and all(name.startswith(stem) for name in done.files) and self.records.is_intact(done)):
                return False
            sources = wanted.sources if wanted.truth == done.truth or done.source != wanted.source else done.sources
            if (now := replace(done, source=wanted.source, stamp=wanted.stamp, sources=sources)) != done:
                self.records.put(now)
            return True

    def save(self, result: Mapping[str, Any], record: Record) -> Record:
        """`result` is a case after postprocessing."""
        case, grid, measured = result["case"], result["grid"], result["result"]
        mask = result["pred"].as_tensor()[0].cpu().numpy()
        mask = mask.astype(value_table(self.recipe.classes).dtype, copy=False)
        values = [[value] for value in self.recipe.classes.values()]
        box = box_within(result["native_image"], grid.ras_affine)
        image, spacing = result["native_image"].as_tensor()[0].numpy(), grid.spacing_mm.tolist()
        picture = three_views(image, class_numbers(grid.to_ras(mask)[box], values), spacing)
        record = replace(
            record,
            status="flagged" if result["warnings"] else "ok",
            notes=[*result["warnings"], *result["notes"]],
            volumes_mm3=measured["volumes_mm3"],
            measures=measured["measures"],
            voxels=result.get("voxel_digest", ""),
        )
        if "native_label" in result:
            label = result["native_label"].as_tensor()[0].numpy()
            predicted = class_numbers(grid.to_ras(mask), values)
            record.metrics = compare_classes(predicted, label, list(self.recipe.classes), spacing)
        mask_path, probability_path = self._paths(case, is_analyze(grid))
        paths = files_of(mask_path)
        if "probabilities" in result:
            paths += [probability_path, *([sidecar_of(probability_path)] if case.bids_folder else [])]
        stripped = self._stripped_volumes(result)
        for path in (self._stripped_path(case, role) for role in stripped):
            paths += [path, *([sidecar_of(path)] if case.bids_folder else [])]
        with self.records.lock(case.id):
            names = self._claim(paths, record)
            for role, voxels in stripped.items():
                write_volume(path := self._stripped_path(case, role), grid.uncrop(voxels, box), grid)
                if case.bids_folder:
                    describe_stripped(sidecar_of(path), is_mask=role == "mask")
            write_volume(mask_path, mask, grid)
            if "probabilities" in result:
                write_volume(probability_path, _probability_maps(result), grid)
                if case.bids_folder:
                    describe_probabilities(sidecar_of(probability_path), list(self.recipe.classes))
            write_bytes(self.records.picture(case.id), picture)
            record.files = {name: checksum([path]) for name, path in zip(names, paths, strict=True) if path.exists()}
            self.records.put(record)
        return record

    def save_failure(self, case: Case, record: Record, cause: str) -> Record:
        """An earlier mask of the case no longer matches its row, so it is set aside, unless the user has edited it."""
        with self.records.lock(case.id):
            earlier = self.records.get(case.id)
            kept = earlier.files if earlier else {}
            if earlier and not self.records.edited_files(earlier):
                for name in kept:
                    self.records.set_aside(name)
                kept = {}
            record = replace(record, status="failed", notes=[self.paths.within(cause, case.files)], files=kept)
            self.records.put(record)
        return record

    def _claim(self, paths: list[Path], record: Record) -> list[str]:
        """Make room for a case's files, and return their names."""
        earlier = self.records.get(record.case)
        self.records.require_ours(paths, earlier)
        names = [self.records.name_of(path) for path in paths]
        for name in (earlier.files if earlier else {}).keys() - names:
            self.records.set_aside(name)
        unfinished = Record(record.case, record.source, sources=record.sources, inputs=record.inputs)
        self.records.put(replace(unfinished, files=dict.fromkeys(names)))  # a kill from here on leaves them ours
        return names

    def _renamed(self, name: str, case: Case) -> str:
        """What a result's file is called as one of `case`."""
        found = re.search(r"(_d?seg|_prob(seg)?|-label)(\.[a-z.]+)$", name)
        if stripped := STRIPPED_RESULT.search(name):
            return self.records.name_of(self._stripped_path(case, stripped[1])).removesuffix(".nii.gz") + stripped[2]
        if not found:
            return name
        mask, probabilities = self._paths(case, is_from_analyze=False)
        kind = mask if "prob" not in found[1] else probabilities
        return self.records.name_of(kind).removesuffix(".nii.gz").removesuffix(".hdr") + found[3]

    def _stem(self, case: Case) -> Path:
        if case.bids_folder and not self.submission:
            description = re.sub(r"[^A-Za-z0-9]", "", self.recipe.bundle)
            return self.records.root / case.bids_folder / f"{case.bids_stem or case.id}_desc-{description}"
        return self.records.root / case.id

    def _stripped_volumes(self, result: Mapping[str, Any]) -> dict[str, np.ndarray]:
        """By their roles, within the brain's box."""
        if "stripped" not in result:
            return {}
        names = ["T1" if name == UNNAMED else name for name in result.get("contrasts", self.recipe.channels)]
        volumes = dict(zip(names, result["stripped"].as_tensor().numpy(), strict=True))
        return volumes | {"mask": result["native_mask"].as_tensor()[0].numpy().astype(np.uint8)}

    def _stripped_path(self, case: Case, role: str) -> Path:
        role = re.sub(r"[\W_]", "", role)
        if case.bids_folder and not self.submission:
            return Path(f"{self._stem(case)}Stripped_{role}{'w' * (role in ('T1', 'T2', 'PD'))}.nii.gz")
        return Path(f"{self._stem(case)}_stripped_{role}.nii.gz")

    def _paths(self, case: Case, is_from_analyze: bool) -> tuple[Path, Path]:
        if self.submission:
            suffixes = "-label.hdr", "_prob.nii.gz"
        elif case.bids_folder:
            suffixes = "_dseg.nii.gz", "_probseg.nii.gz"
        else:
            suffixes = "_seg.hdr" if is_from_analyze else "_seg.nii.gz", "_prob.nii.gz"
        return Path(f"{self._stem(case)}{suffixes[0]}"), Path(f"{self._stem(case)}{suffixes[1]}")


def sidecar_of(path: Path) -> Path:
    return path.with_name(path.name.removesuffix(".nii.gz") + ".json")


def _probability_maps(result: Mapping[str, Any]) -> np.ndarray:
    """(x, y, z, class) on the input's grid, the background first."""
    grid, probabilities = result["grid"], result["probabilities"]
    box = box_within(probabilities, grid.ras_affine)
    maps = np.empty((*grid.shape, len(probabilities)), np.float32, order="F")
    for number, inside in enumerate(probabilities.as_tensor().numpy()):
        maps[..., number] = grid.uncrop(inside, box, fill=number == 0)
    return maps

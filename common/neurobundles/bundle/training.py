"""A training command: from its settings to the split and the plan, and from the trainer to the finished model."""

import logging
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property
from typing import Any

from ignite import distributed as idist
from monai.engines import IterationEvents

from ..data.case import Case
from ..data.errors import Refusal
from ..data.files import checksum, digest_of
from ..data.finding import find_cases, labelled
from ..data.items import Items, as_items, content_checksum, training_checksum
from ..data.labels import LabelScheme
from ..model.folder import model_folder
from ..model.loading import load_for_fine_tuning
from ..model.metadata import ModelMetadata
from ..model.storage import MODEL_FILE, load_model, read_metadata, save_model
from ..networks.fusing import copy_of
from ..results.provenance import code_checksum, package_checksum, versions
from ..runtime import is_rank_zero
from ..training.calibration import Calibration
from ..training.data_check import channels_in
from ..training.plan import ModelPlan, StartingModel, plan_model
from ..training.run import TrainingRun
from ..training.run_folder import RunFolder
from ..training.split import split_cases
from .settings import Settings

log = logging.getLogger(__name__)

FURTHER_SETS = ("decathlon_dir", "label_maps_dir")
# Data and starting weights count by their content.
NOT_PART_OF_THE_RECIPE = ("dataset_dir", *FURTHER_SETS, "series", "init_from", "ckpt_dir", "device", "force")
NOT_PART_OF_THE_WIRING = ("parallel_network", "run")  # a run may resume on another number of devices
SPLIT_SETTINGS = ("seed", "fold", "val_cases", "test_cases", "val_fraction", "test_fraction")


def run_folder(settings: Settings) -> RunFolder:
    return RunFolder(model_folder(settings.bundle_root, settings.ckpt_dir))


class Split:
    """The cases of `dataset_dir` as data set items. Nothing is listed until a part is asked for."""

    def __init__(self, settings: Settings, derived_masks: bool = True) -> None:
        self.settings, self.derived_masks = settings, derived_masks

    @property
    def train(self) -> list[dict[str, Any]]:
        return as_items(self._parts[0])

    @property
    def val(self) -> list[dict[str, Any]]:
        return as_items(self._parts[1])

    @property
    def test(self) -> list[dict[str, Any]]:
        return as_items(self._parts[2])

    @cached_property
    def _parts(self) -> list[list[Case]]:
        settings, source = self.settings, self.settings.dataset_dir
        if source is None:
            return [[], [], []]
        found = find_cases(source, settings.channels or (), derived_masks=self.derived_masks, series=settings.series)
        cases = labelled(found, source)
        return self._as_recorded(cases) or split_cases(cases, **{key: settings.get(key) for key in SPLIT_SETTINGS})

    def _as_recorded(self, cases: list[Case]) -> list[list[Case]] | None:
        """Another release may have given the cases other ids and subjects, so its split is found by their content."""
        folder = run_folder(self.settings)
        if not folder.earlier_release or any(case.error for case in cases):
            return None
        checksums, sizes = folder.earlier["data"]["cases"], [len(ids) for ids in folder.earlier["split"].values()]
        channels = self.settings.channels or channels_in(cases)
        by_content = {training_checksum(case, channels): case for case in cases}
        if len(by_content) != sum(sizes) or not by_content.keys() >= set(checksums):
            return None
        used = [by_content.pop(checksum) for checksum in checksums]
        return [used[: sizes[0]], used[sizes[0] :], list(by_content.values())]


def plan_training(
    settings: Settings, train_cases: Items, val_cases: Items, background_if_needed: bool = False, **fields: Any
) -> ModelPlan:
    """`plan_model` by the settings. A folder that holds another run is refused before minutes go into reading."""
    if not settings.is_served:
        run_folder(settings).require_free_or_same(_identity(settings))
    wiring = settings.wiring
    for handler in (*wiring.components("train#handlers"), *wiring.components("validate#handlers")):
        if "CheckpointSaver" in str(handler["_target_"]) and MODEL_FILE in handler.values():
            raise Refusal(
                f"A CheckpointSaver must not write {MODEL_FILE}, which the run itself saves with the best weights"
            )
    arguments = wiring.arguments_of("network_def")
    return plan_model(
        train_cases,
        val_cases,
        settings.channels,
        LabelScheme.of(settings.labels, others_are_background=True) if settings.labels else None,
        _starting_model(settings),
        settings.force,
        bool(settings.get("single_contrasts")),
        background_if_needed,
        settings.get("strip"),
        settings.device,
        architecture="",  # the network is built from this plan, and then tells
        options={key: value for key, value in arguments.items() if key not in ("in_channels", "out_channels")},
        added_transforms=wiring.added_transforms("train#preprocessing"),
        clip_outliers=settings.get("clip_outliers") is not False,
        fold=settings.fold if isinstance(settings.fold, int) else None,
        phantom_size=settings.phantom_size if settings.is_demo else None,
        **fields,
    )


def _starting_model(settings: Settings) -> StartingModel | None:
    path = settings.init_from or (settings.bundle_root / "models" if settings.get("fine_tune") else None)
    if path is None:
        return None
    path = path / MODEL_FILE if path.is_dir() else path
    is_from_0_2 = run_folder(settings).earlier_release in ("0.1.0", "0.2.0")  # which went by position
    return StartingModel(path, read_metadata(path), settings.is_served, sets_order=not is_from_0_2)


def _identity(settings: Settings) -> dict[str, Any]:
    """Everything but the data that can change the model."""
    wiring, values = settings.wiring, settings.plain(*NOT_PART_OF_THE_RECIPE)

    def counted(items: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in items.items() if key.partition("#")[0] not in NOT_PART_OF_THE_WIRING}

    return {
        "demo": settings.is_demo,
        "settings": values,
        "changed": sorted(settings.changed & values.keys()),
        "wiring": {
            "changes": counted(wiring.changes),
            "config": digest_of(counted(wiring.used_by("training"))),
            "code": package_checksum(),
            "user_code": code_checksum(wiring.user_modules().values()),
        },
    }


class TrainingCommand:
    """Trains, resumes or does nothing, as the content of `ckpt_dir` asks.

    Each of `preparation` runs before the first step, and each of `calibration` on the best weights. Both add to the
    model's metadata.
    """

    def __init__(
        self,
        settings: Settings,
        split: Split,
        plan: ModelPlan,
        loop: TrainingRun,
        preparation: Sequence[Callable[[ModelMetadata], ModelMetadata]] = (),
        calibration: Sequence[Calibration] = (),
    ) -> None:
        self.settings, self.split, self.plan, self.loop = settings, split, plan, loop
        self.preparation, self.calibration = (
            preparation,
            [step for step in calibration if step.applies_to(plan.metadata)],
        )
        self.folder, self.network = run_folder(settings), loop.network.network

    def run(self) -> None:
        folder, is_served, record = self.folder, self.settings.is_served, self._record()
        if is_served:
            self.loop.trainer.logger.setLevel(logging.INFO)  # the server's log should show that it restored the weights
        else:
            folder.require_free_or_same(record)
        is_same_run = not is_served and not folder.difference_from(record)
        if is_same_run and folder.model.exists() and not self.settings.is_demo:
            log.info("%s is already trained with this data and these settings.", folder.model)
            return
        resumes = is_same_run and folder.state.exists() and not folder.model.exists()
        idist.barrier()  # every rank has looked at the folder before one changes it
        with folder.lock() if is_rank_zero() else nullcontext():
            metadata = self._train(record, resumes)
            if is_rank_zero():
                self._publish(metadata)
            idist.barrier()

    def _train(self, record: dict[str, Any], resumes: bool) -> ModelMetadata:
        loop, start = self.loop, self.plan.start
        metadata = replace(self.plan.metadata, architecture=type(self.network).__name__)
        is_all_pretrained = start and load_for_fine_tuning(self.network, start.path, metadata.out_channels)
        if start and not is_all_pretrained:
            log.info("%s has another number of classes, so the last layer starts anew.", start.path)
        for step in self.preparation:
            metadata = step(metadata)
        if resumes:
            loop.resume()
        else:
            if is_rank_zero():
                self.folder.start_afresh(record, keep_model=self.settings.is_served)
            idist.barrier()
            if is_all_pretrained:
                loop.score_starting_weights(metadata)
        loop.trainer.add_event_handler(IterationEvents.FORWARD_COMPLETED, self._check_outputs)
        loop.train(metadata, lambda: [step.least_seconds(self.network) for step in self.calibration])
        return metadata

    def _check_outputs(self, trainer: Any) -> None:
        pred, needed = trainer.state.output["pred"], self.plan.metadata.out_channels
        if getattr(pred, "ndim", 0) == 5 and pred.shape[1] != needed:
            advice = 'give it out_channels: "@out_channels"'
            raise Refusal(f"network_def has {pred.shape[1]} outputs, but the classes need {needed}; {advice}")

    def _publish(self, metadata: ModelMetadata) -> None:
        self.loop.best.report(self.loop.validation.name)
        weights, _ = load_model(self.folder.best)
        network = copy_of(self.network).eval()
        network.load_state_dict(weights)
        deadline = time.monotonic() + self.loop.budget.seconds_left()
        for step in self.calibration:
            metadata = step(network, metadata, deadline)
        save_model(self.folder.model, weights, metadata)
        self.folder.tidy()
        log.info("The model is %s; its history and curves are in %s", self.folder.model, self.folder.work)

    def _record(self) -> dict[str, Any]:
        plan = self.plan
        # By content, so that a run resumes after its data has moved.
        data = {
            "cases": [case.checksum for case in [*plan.train, *plan.val]],
            "init_from": checksum([plan.start.path]) if plan.start else None,
        }
        if plan.start and not self.settings.init_from and self.folder.earlier_release:
            del data["init_from"]  # that release had other ready weights, and the run's checkpoint has taken over
        for key in self.settings.values.keys() & FURTHER_SETS:
            cases = find_cases(folder) if (folder := self.settings.get(key)) else []
            data[key] = content_checksum(path for case in cases for path in case.files)
        split = {name: [case.case.id for case in cases] for name, cases in (("train", plan.train), ("val", plan.val))}
        split["test"] = [item["case"].id for item in self.split.test]
        return {**_identity(self.settings), "data": data, "versions": versions(), "split": split}

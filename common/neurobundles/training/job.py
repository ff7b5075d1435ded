"""One training run, from its settings to its finished model."""

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from ..data.errors import Refusal
from ..data.files import checksum
from ..data.finding import as_case
from ..inference.devices import channels_last, reuse_freed_memory
from ..model.building import Architecture, build_network, name_of, options_of, require_fit
from ..model.description import Description
from ..model.folder import model_folder
from ..model.storage import MODEL_FILE, load_model, save_model
from ..results.provenance import versions
from ..settings import Settings
from . import ranks
from .checkpoints import resume
from .data_check import Finding, channels_in, check_data
from .progress import Progress
from .run_folder import RunFolder
from .split import Split

log = logging.getLogger(__name__)

DEMO_MINUTES = 1.0
UNLABELLED_BRAIN = 0.005  # of a case's brain; less is a ragged rim, more is a structure such as the cerebellum
NOT_PART_OF_THE_RECIPE = ("dataset_dir", "ckpt_dir", "init_from", "device", "force")
Items = Sequence[Mapping[str, Any]]


class Job:
    """Checks the data, describes the model to be, builds its network, and runs a trainer in `ckpt_dir`.

    With `background_if_needed`, the network scores the background only if labels leave part of the brain at 0.
    """

    def __init__(
        self,
        settings: Settings,
        bundle_root: str,
        architecture: Architecture,
        train_cases: Items,
        val_cases: Items,
        split: Split,
        background_if_needed: bool = False,
        from_shipped_weights: bool = False,
    ) -> None:
        self.started = time.monotonic()
        self.settings, self.architecture, self.background_if_needed = settings, architecture, background_if_needed
        self.train_cases, self.val_cases, self.split = train_cases, val_cases, split
        if not train_cases:
            raise Refusal("There is no labelled case to train on")
        self.is_served = "case" not in train_cases[0]  # MONAI Label supplies bare paths
        self.is_demo = settings["dataset_dir"] is None and not self.is_served
        self.folder = RunFolder(model_folder(bundle_root, settings["ckpt_dir"], self.is_demo))
        self.progress = Progress()
        self.init_from = settings["init_from"] or (Path(bundle_root, "models") if from_shipped_weights else None)

    @property
    def max_minutes(self) -> float | None:
        is_open_ended_demo = self.is_demo and "max_epochs" not in self.settings.changed
        return self.settings["max_minutes"] or (DEMO_MINUTES if is_open_ended_demo else None)

    @property
    def channels(self) -> list[str]:
        return self.description.channels

    @property
    def shows_single_contrasts(self) -> bool:
        """A model that MONAI Label trains on keeps what it could do."""
        is_kept = self.is_served and self._starting_point and self._starting_point[1].takes_single_contrasts
        return bool(self.settings.get("single_contrasts") or is_kept) and len(self._checked[1]) > 1

    @cached_property
    def description(self) -> Description:
        findings, channels, classes = self._checked
        learned = findings[: len(self.train_cases)]
        has_unlabelled_brain = any(finding.unlabelled_share(classes) > UNLABELLED_BRAIN for finding in findings)
        described = Description(
            name_of(self.architecture),
            options_of(self.architecture),
            channels,
            classes,
            # From the validation cases too, so that all folds of a data set share one grid.
            spacing_mm=np.median([finding.profile["spacing_mm"] for finding in findings], axis=0).tolist(),
            scores_background=has_unlabelled_brain or not self.background_if_needed,
            others_are_background=bool(self.settings["labels"]),
        )
        earlier = self._starting_point[1] if self._starting_point else None
        if earlier and self.is_served:
            described = replace(earlier, profiles=[] if earlier.phantom_size else earlier.profiles)
        profiles = [{**finding.profile, "class_mm3": finding.class_mm3(classes)} for finding in learned]
        seen = {
            digest: split
            for split, part in (("val", findings), ("train", learned))
            for finding in part
            for digest in finding.digests
        }
        inference = (earlier.inference if earlier else {}) | {"single_contrasts": self.shows_single_contrasts}
        inherited = {
            digest: split for digest, split in (earlier.seen if earlier else {}).items() if seen.get(digest) != "train"
        }
        return replace(
            described,
            profiles=[*(profile for profile in described.profiles if profile not in profiles), *profiles],
            seen=seen | inherited,
            inference=inference,
            fold=self.settings["fold"] if isinstance(self.settings["fold"], int) else None,
            phantom_size=self.settings["phantom_size"] if self.is_demo else None,
        )

    def network(self) -> nn.Module:
        torch.manual_seed(self.settings["seed"])
        network = build_network(self.architecture, self.description)
        if self._starting_point:
            weights, earlier, path = self._starting_point
            if len(earlier.channels) != len(self.description.channels):
                raise Refusal(
                    f"{path}: takes {', '.join(earlier.channels)}, not {', '.join(self.description.channels)}"
                )
            as_built_now = replace(earlier, options=self.description.options)
            require_fit(build_network(self.architecture, as_built_now, path), weights, f"{path} ({earlier.options})")
            # What differs in shape now depends on the number of classes, and starts anew.
            fresh = network.state_dict()
            network.load_state_dict(fresh | {n: w for n, w in weights.items() if w.shape == fresh[n].shape})
        return channels_last(network)

    def train(self, trainer: Any, last_steps: Sequence[Callable[[nn.Module], Description]] = ()) -> None:
        """Train, resume or do nothing, as the folder's content asks. `last_steps` add to the description."""
        reuse_freed_memory()
        if self.is_served:
            trainer.logger.setLevel(logging.INFO)  # the server's log should show that it restored the weights
        identity = {**self._identity, "data": self._data_identity(), "versions": versions(), "split": self._split()}
        if not self.is_served:
            self.folder.require_free_or_same(identity)
        is_same_run = not self.is_served and not self.folder.difference_from(identity)
        if is_same_run and self.folder.model.exists() and not self.is_demo:
            log.info("%s is already trained with this data and these settings.", self.folder.model)
            return
        resumes = is_same_run and self.folder.state.exists() and not self.folder.model.exists()
        with ranks.leading(self.folder.lock):
            if ranks.is_leader() and not resumes:
                self.folder.start_afresh(identity, keep_model=self.is_served)
            ranks.wait_for_all()
            if resumes:
                resume(trainer, self.progress, self.folder.state)
            if not self.progress.done:
                trainer.run()
            if ranks.is_leader():
                self._publish(last_steps)
            ranks.wait_for_all()

    def _publish(self, last_steps: Sequence[Callable[[nn.Module], Description]]) -> None:
        weights, description = load_model(self.folder.best)
        for step in last_steps:
            network = build_network(self.architecture, description)
            network.load_state_dict(weights)
            description = step(network)
        save_model(self.folder.model, weights, description)
        self.folder.tidy()
        log.info("The model is %s; its history and curves are in %s", self.folder.model, self.folder.work)

    @cached_property
    def _checked(self) -> tuple[list[Finding], list[str], dict[str, int]]:
        channels, classes = self.settings["channels"], self.settings["labels"]
        others_are_background = bool(classes)
        if not self.is_served:
            self.folder.require_free_or_same(self._identity)  # before minutes are spent on reading
        elif self._starting_point:
            earlier = self._starting_point[1]
            channels, classes, others_are_background = earlier.channels, earlier.classes, earlier.others_are_background
        cases = [as_case(item, channels or ()) for item in [*self.train_cases, *self.val_cases]]
        channels = channels or channels_in(cases)
        findings, classes = check_data(cases, channels, classes, others_are_background, self.settings["force"])
        return findings, channels, classes

    @cached_property
    def _starting_point(self) -> tuple[dict[str, torch.Tensor], Description, Path] | None:
        path = self.folder.model if self.is_served and self.folder.model.exists() else self.init_from
        if path is None:
            return None
        path = path / MODEL_FILE if path.is_dir() else path
        return *load_model(path), path

    @property
    def _identity(self) -> dict[str, Any]:
        settings = self.settings.without(*NOT_PART_OF_THE_RECIPE)
        changed = sorted(key for key in settings if key in self.settings.changed or not key.isidentifier())
        return {"demo": self.is_demo, "settings": settings, "changed": changed}

    def _data_identity(self) -> dict[str, Any]:
        """By content, so that a run resumes after its data has moved."""
        start = checksum([self._starting_point[2]]) if self._starting_point else None
        return {"cases": [finding.checksum for finding in self._checked[0]], "init_from": start}

    def _split(self) -> dict[str, list[str]]:
        ids = [finding.case.id for finding in self._checked[0]]
        held_out = [] if self.is_served else [item["case"].id for item in self.split.test]
        return {"train": ids[: len(self.train_cases)], "val": ids[len(self.train_cases) :], "test": held_out}

"""With no data given, a config runs on phantoms. All else takes them for ordinary cases."""

import logging
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

from ..data.errors import Refusal
from ..data.phantoms import Phantom, write_phantoms
from ..model.folder import ModelFolder
from ..results.records import Records
from .settings import Settings

log = logging.getLogger(__name__)

MINUTES = 1.0
TRAINING_SEEDS, UNSEEN_SEEDS = range(1, 11), range(101, 104)
MakePhantom = Callable[[int, int], Phantom]


def train_on_phantoms(settings: Settings, phantom: MakePhantom) -> None:
    log.info("No --dataset_dir was given, so this run trains a demo model on generated phantoms.")
    _use_demo_model(settings)
    folder = TemporaryDirectory(prefix="phantoms-")
    settings.resources.append(folder)
    settings.values["dataset_dir"] = write_phantoms(phantom, Path(folder.name), TRAINING_SEEDS, settings.phantom_size)
    if not settings.max_minutes and "max_epochs" not in settings.changed:
        settings.values["max_minutes"] = MINUTES


def segment_phantoms(settings: Settings, phantom: MakePhantom) -> None:
    _use_demo_model(settings)
    model = ModelFolder(settings.bundle_root, settings.ckpt_dir)
    size = model.metadata.phantom_size
    if size is None:
        raise Refusal(f"{model.path}: is no demo model; name its scans with --input or --dataset_dir")
    log.info("No scans were named, so this run uses the demo model on generated phantoms that it has not seen.")
    records = Records(settings.output_dir)
    records.open()
    settings.values["dataset_dir"] = write_phantoms(phantom, records.folder / "phantoms", UNSEEN_SEEDS, size)


def _use_demo_model(settings: Settings) -> None:
    settings.is_demo = True
    settings.values["ckpt_dir"] = settings.ckpt_dir or settings.bundle_root / "models" / "demo"

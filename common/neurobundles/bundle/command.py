"""The three items that make a config a command: `bundle_root`, `settings`, and the first of `run`."""

import gc
import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from monai.bundle import ConfigParser, ReferenceResolver
from monai.bundle.utils import merge_kv

from ..data.errors import Refusal, causes, refusal_behind
from ..model.folder import model_folder
from ..runtime import reuse_freed_memory
from ..training.checkpoints import Stopped
from ..training.run_folder import BEFORE_THEY_EXISTED, RunFolder
from . import demo, monai_label
from .invocation import Invocation
from .setting_types import TYPES
from .settings import Settings

log = logging.getLogger(__name__)

YAML_WORDS = {"true": True, "false": False, "null": None}


def bundle_root() -> str:
    """The running bundle's folder, which MONAI puts on `sys.path` and does not otherwise tell."""
    for entry in sys.path[1:]:
        if (Path(entry) / "configs" / "metadata.json").is_file():
            return entry
    raise Refusal("The bundle's folder was not found; give it as --bundle_root")


def read_settings(bundle_root: str, config: str, phantom: demo.MakePhantom) -> Settings:
    """Check and type the keys above `bundle_root` in the bundle's `config`, for all that is resolved after this."""
    invocation = Invocation.running()
    settings = Settings(invocation, bundle_root, config)
    # A command's time counts from the start of its process, which has done little but import since.
    settings.started = time.monotonic() - (time.thread_time() if invocation.is_command_line else 0)
    is_training = config == "train.yaml"
    lists_own_cases = isinstance(invocation.parser.get("train#dataset#data" if is_training else "dataset#data"), list)
    if not (lists_own_cases or settings.dataset_dir or settings.get("input")):
        (demo.train_on_phantoms if is_training else demo.segment_phantoms)(settings, phantom)
    elif is_training and lists_own_cases and not settings.ckpt_dir:
        monai_label.continue_own_model(settings)
    elif is_training:
        _keep_earlier_defaults(settings)
    settings.hand_to_parser()
    return settings


def _keep_earlier_defaults(settings: Settings) -> None:
    """A run that another release began keeps that release's defaults, so it still resumes."""
    folder = RunFolder(model_folder(settings.bundle_root, settings.ckpt_dir))
    if not folder.earlier_release:
        return
    log.info("%s was begun by release %s, and keeps its default settings.", folder.path, folder.earlier_release)
    recorded, changed = folder.earlier["settings"], {*folder.earlier["changed"], *settings.changed}
    earlier = {
        key: value for key, value in BEFORE_THEY_EXISTED.items() if key not in recorded
    }  # also against an overlay
    earlier |= {key: value for key, value in recorded.items() if key not in changed}
    settings.values |= {key: value for key, value in earlier.items() if key in settings.values.keys() - settings.given}


def start() -> None:
    """Put the rest of `run` under a `CommandResolver`."""
    invocation = Invocation.running()
    if not isinstance(invocation.parser.ref_resolver, CommandResolver):
        invocation.parser.ref_resolver = CommandResolver(invocation)


class CommandResolver(ReferenceResolver):
    """Resolves `settings` before all else, and frees a refusal from the errors that MONAI wraps it in.

    On the command line a refusal ends the process with its message. From Python it is raised as it is.
    """

    def __init__(self, invocation: Invocation) -> None:
        super().__init__()
        self.invocation, self._is_busy = invocation, False
        earlier = invocation.parser.ref_resolver
        self.items, self.resolved_content = earlier.items, earlier.resolved_content

    def get_resolved_content(self, id: str, **kwargs: Any) -> Any:
        if self._is_busy:
            return super().get_resolved_content(id, **kwargs)
        self._is_busy = True
        try:
            with self._reporting():
                if "settings" not in self.resolved_content:
                    self._prepare()
                with _seeded(super().get_resolved_content("settings")):
                    return super().get_resolved_content(id, **kwargs)
        finally:
            self._is_busy = False

    def _prepare(self) -> None:
        invocation = self.invocation
        if invocation.is_command_line:
            reuse_freed_memory()
            gc.freeze()  # the libraries' objects outlive this command, and searching them at its exit takes a second
        wiring = {key: value for key, value in invocation.overrides.items() if key not in TYPES}
        if invocation.is_command_line:
            wiring = _with_yaml_words(wiring)
        # MONAI lets `+key` extend a list in a file, but lets it replace the list when it is an argument.
        if any(key.startswith("+") or value != invocation.overrides[key] for key, value in wiring.items()):
            files = ConfigParser(ConfigParser.load_config_files([str(file) for file in invocation.config_files]))
            for key, value in wiring.items():
                merge_kv(files, key, value)
                invocation.parser[key.lstrip("+")] = files[key.lstrip("+")]
            invocation.parser.parse()

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except Stopped as stop:
            raise SystemExit(128 + stop.signal_number) from None
        except KeyboardInterrupt:
            if self.invocation.is_command_line:
                raise SystemExit("Stopped. The same command goes on with what is left.") from None
            raise
        except Exception as error:
            refusal = as_refusal(error)
            if refusal is None:
                *_, first = causes(error)
                raise first from None  # the last line should be the cause, not MONAI's wrapper
            raise SystemExit(str(refusal)) if self.invocation.is_command_line else refusal from refusal.__cause__


def _with_yaml_words(value: Any) -> Any:
    """MONAI's command line knows only Python's spellings, and leaves `false` as text, which is true."""
    if isinstance(value, dict):
        return {key: _with_yaml_words(part) for key, part in value.items()}
    if isinstance(value, list):
        return [_with_yaml_words(part) for part in value]
    return YAML_WORDS.get(value, value) if isinstance(value, str) else value


def as_refusal(error: Exception) -> Refusal | None:
    """Also for a part that cannot be built as the config has it, and for what the file system refuses."""
    if refusal := refusal_behind(error):
        return refusal
    *wrappers, first = causes(error)
    if isinstance(first, OSError) and first.filename:
        return Refusal(f"{first.filename}: {first.strerror}")
    if str(error).startswith(("the referring item", "Cannot locate class")):
        return Refusal(str(error))
    built = [str(wrapper).split("'")[1] for wrapper in wrappers if str(wrapper).startswith("Failed to instantiate")]
    if built and isinstance(first, TypeError | ValueError):
        refusal = Refusal(f"{built[-1].rpartition('.')[2]}: {' '.join(str(first).split())}")
        refusal.__cause__ = first
        return refusal
    return None


@contextmanager
def _seeded(settings: Any) -> Iterator[None]:
    """For the initial weights. The caller's random state is put back."""
    device = torch.device(settings.device)
    with torch.random.fork_rng(range(torch.cuda.device_count()) if device.type == "cuda" else []):
        torch.default_generator.manual_seed(settings.get("seed") or 0)
        yield

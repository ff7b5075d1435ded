"""The `neurobundles` command: it finds, exports and starts bundles, and leaves the rest to MONAI's runner."""

import argparse
import gc
import importlib
import runpy
import sys
import warnings
from itertools import pairwise
from pathlib import Path

from . import __version__
from .data.errors import Refusal
from .exporting import (
    CONFIGS,
    bundle_folder,
    bundle_names,
    config_files,
    export_bundle,
    metadata_of,
    overlay_names,
    read_overlay,
)

NAMING_CASES = {"input", "dataset_dir", "dataset#data", "train#dataset#data"}
RUN_USAGE = "neurobundles run NAME [train|inference|evaluate] [--overlay NAME|FILE] [--key value ...]"


def main() -> None:
    try:
        _dispatch(sys.argv[1:])
    except Refusal as refusal:
        sys.exit(str(refusal))


def _dispatch(words: list[str]) -> None:
    if words[:1] == ["run"] and len(words) > 1 and not words[1].startswith("-"):
        return _run(bundle_folder(words[1]), words[2:])
    arguments = _parser().parse_args(words)
    if arguments.command == "list":
        for name in bundle_names():
            folder = bundle_folder(name)
            state = "ready to use" if (folder / "models" / "model.pt").exists() else "train it first"
            print(f"{name:18} {state:15} {metadata_of(folder)['task']}")
    elif arguments.command == "export":
        _find_user_modules(bundle_folder(arguments.name), arguments.overlay)
        print(export_bundle(arguments.name, arguments.folder, arguments.ckpt_dir, arguments.zip, arguments.overlay))
    else:
        raise Refusal(f"usage: {RUN_USAGE}")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="neurobundles", description="MONAI bundles that segment brain MRI.")
    parser.add_argument("--version", action="version", version=f"neurobundles {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("list", help="list the bundles")
    export = commands.add_parser("export", help="write a bundle that runs without this package")
    export.add_argument("name", metavar="NAME", choices=bundle_names())
    export.add_argument("folder", metavar="DIR", type=Path, help="gets the folder NAME")
    export.add_argument("--ckpt_dir", type=Path, help="a trained model to include")
    export.add_argument("--overlay", action="append", default=[], help="an overlay to merge into its configs")
    export.add_argument("--zip", action="store_true", help="also write NAME.zip")
    about = "`neurobundles run NAME [CONFIG] --help` lists the settings."
    run = commands.add_parser("run", help="segment, train or evaluate", usage=RUN_USAGE, description=about)
    run.add_argument("name", metavar="NAME", choices=bundle_names())
    return parser


def _run(bundle: Path, words: list[str]) -> None:
    config = words.pop(0) if words and not words[0].startswith("-") else "inference"
    if config not in CONFIGS:
        raise Refusal(f"{config!r} is not one of {', '.join(CONFIGS)}; usage: {RUN_USAGE}")
    if {"--help", "-h"} & set(words):
        return print(_help(bundle, config))
    parser = argparse.ArgumentParser(usage=RUN_USAGE, allow_abbrev=False)
    parser.add_argument("--overlay", action="append", default=[])
    chosen, words = parser.parse_known_args(words)
    for before, word in pairwise(["", *words]):
        if not word.startswith("--") and (not before.startswith("--") or "=" in before):
            raise Refusal(
                f"{word!r} follows no --key. Each key takes one value: a folder for many scans, a,b for a list"
            )
    files = [str(file) for file in config_files(bundle, config, chosen.overlay)]
    model_option = _model_option(bundle, config, _keys_given(words, files[1:]))
    sys.argv = ["monai.bundle", "run", "--config_file", repr(files), *model_option, *words]
    _import_monai()
    with warnings.catch_warnings():
        if not _find_user_modules(bundle, chosen.overlay):
            warnings.filterwarnings("ignore", "parsing config_file")  # MONAI's advice not to trust a stranger's config
        runpy.run_module("monai.bundle", run_name="__main__")


def _find_user_modules(bundle: Path, overlays: list[str]) -> bool:
    """If there are overlays of the user's, let them name modules beside them or in the working folder."""
    folders = [file.parent for file in config_files(bundle, "train", overlays) if file.parent != bundle / "configs"]
    sys.path += [str(folder.absolute()) for folder in [*folders, Path()] if folders]
    return bool(folders)


def _import_monai() -> None:
    """A quarter of the import's time would go to searching for garbage, of which it leaves next to none."""
    gc.disable()
    importlib.import_module("monai.bundle")
    gc.freeze()
    gc.enable()


def _keys_given(words: list[str], overlays: list[str]) -> set[str]:
    keys = {word.partition("=")[0].replace("-", "_")[2:] for word in words if word.startswith("--")}
    for file in overlays:
        keys |= {key for key, value in read_overlay(Path(file)).items() if value is not None}
    return keys


def _model_option(bundle: Path, config: str, keys: set[str]) -> list[str]:
    """Models go to ./NAME-model, never into the installed package. Ready weights serve until there is one."""
    folder, is_demo = Path(f"{bundle.name}-model"), not keys & NAMING_CASES
    is_ready = (bundle / "models" / "model.pt").exists() and not (folder / "model.pt").exists()
    if "ckpt_dir" in keys or (is_ready and config != "train" and not is_demo):
        return []
    return ["--ckpt_dir", str(folder / "demo" if is_demo else folder)]


def _help(bundle: Path, config: str) -> str:
    top = (bundle / "configs" / f"{config}.yaml").read_text(encoding="utf-8").partition("\nbundle_root:")[0]
    lines = [
        f"usage: {RUN_USAGE}",
        "",
        metadata_of(bundle)["description"],
        "",
        f"Settings for {config}, with defaults:",
    ]
    for line in top.splitlines():
        if not line.startswith("#") and line:
            setting, _, comment = line.partition("  # ")
            key, _, default = setting.partition(": ")
            comment = f"the model's folder; unset, ./{bundle.name}-model" if key == "ckpt_dir" else comment
            lines.append(f"  {f'--{key} ' + default.replace('null', ''):32} {comment}")
    return "\n".join(
        [*lines, f"  {'--overlay':32} a YAML file of your own, or one of: {', '.join(overlay_names(bundle))}"]
    )

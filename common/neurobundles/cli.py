"""The `neurobundles` command: it finds, exports and starts bundles, and leaves the rest to MONAI's runner."""

import argparse
import gc
import importlib
import runpy
import sys
from itertools import pairwise
from pathlib import Path

from .data.errors import Refusal
from .exporting import bundle_folder, bundle_names, export_bundle, metadata_of

CONFIGS = ("train", "inference", "evaluate")
RUN_USAGE = "neurobundles run NAME [train|inference|evaluate] [--overlay NAME] [--key value ...]"


def main() -> None:
    words = sys.argv[1:]
    if words[:1] == ["run"] and len(words) > 1 and not words[1].startswith("-"):
        return _run(bundle_folder(words[1]), words[2:])
    arguments = _parser().parse_args(words)
    if arguments.command == "list":
        for name in bundle_names():
            folder = bundle_folder(name)
            state = "ready to use" if (folder / "models" / "model.pt").exists() else "train it first"
            print(f"{name:18} {state:15} {metadata_of(folder)['task']}")
    elif arguments.command == "export":
        print(export_bundle(arguments.name, arguments.folder, arguments.ckpt_dir, arguments.zip))
    else:
        raise Refusal(f"usage: {RUN_USAGE}")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="neurobundles", description="MONAI bundles that segment brain MRI.")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("list", help="list the bundles")
    export = commands.add_parser("export", help="write a bundle that runs without this package")
    export.add_argument("name", metavar="NAME", choices=bundle_names())
    export.add_argument("folder", metavar="DIR", type=Path, help="gets the folder NAME")
    export.add_argument("--ckpt_dir", type=Path, help="a trained model to include")
    export.add_argument("--zip", action="store_true", help="also write NAME.zip")
    about = "`neurobundles run NAME [CONFIG] --help` lists the settings."
    run = commands.add_parser("run", help="segment, train or evaluate", usage=RUN_USAGE, description=about)
    run.add_argument("name", metavar="NAME", choices=bundle_names())
    return parser


def _run(bundle: Path, words: list[str]) -> None:
    config = words.pop(0) if words and not words[0].startswith("-") else "inference"
    if config not in CONFIGS:
        raise Refusal(f"{config!r} is not one of {', '.join(CONFIGS)}; usage: {RUN_USAGE}")
    overlays = [path.stem for path in sorted((bundle / "configs").glob("*.yaml")) if path.stem not in CONFIGS]
    if {"--help", "-h"} & set(words):
        return print(_help(bundle, config, overlays))
    parser = argparse.ArgumentParser(usage=RUN_USAGE, allow_abbrev=False)
    parser.add_argument("--overlay", action="append", choices=overlays, default=[])
    chosen, words = parser.parse_known_args(words)
    for before, word in pairwise(["", *words]):
        if not word.startswith("--") and (not before.startswith("--") or "=" in before):
            raise Refusal(
                f"{word!r} follows no --key. Each key takes one value: a folder for many scans, a,b for a list"
            )
    files = [str(bundle / "configs" / f"{name}.yaml") for name in (config, *chosen.overlay)]
    sys.argv = ["monai.bundle", "run", "--config_file", repr(files), *_model_option(bundle, config, words), *words]
    _import_monai()
    runpy.run_module("monai.bundle", run_name="__main__")


def _import_monai() -> None:
    """A quarter of the import's time would go to searching for garbage, of which it leaves next to none."""
    gc.disable()
    importlib.import_module("monai.bundle")
    gc.freeze()
    gc.enable()


def _model_option(bundle: Path, config: str, words: list[str]) -> list[str]:
    """Models go to ./NAME-model, never into the installed package. Ready weights serve until there is one."""
    keys = {word.partition("=")[0].replace("-", "_")[2:] for word in words if word.startswith("--")}
    folder, is_demo = Path(f"{bundle.name}-model"), not keys & {"input", "dataset_dir"}
    is_ready = (bundle / "models" / "model.pt").exists() and not (folder / "model.pt").exists()
    if "ckpt_dir" in keys or (is_ready and config != "train" and not is_demo):
        return []
    return ["--ckpt_dir", str(folder / "demo" if is_demo else folder)]


def _help(bundle: Path, config: str, overlays: list[str]) -> str:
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
    return "\n".join([*lines, f"  {'--overlay':32} one of {', '.join(overlays)}"])

"""Finding the bundles, and copying one so that it runs without this package. Imports nothing heavy unless it must."""

import json
import re
import shutil
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import yaml

from .data.errors import Refusal

PACKAGE = Path(__file__).parent
# A wheel carries the bundles inside the package; a checkout has them two folders up.
BUNDLES = PACKAGE / "bundles" if (PACKAGE / "bundles").is_dir() else PACKAGE.parents[1] / "bundles"
COMMANDS = ("api.py", "cli.py", "exporting.py", "experiments")  # no bundle imports them
CONFIGS = ("train", "inference", "evaluate")
Overlays = Sequence[str | PathLike[str]]


def bundle_names() -> list[str]:
    return sorted(path.parents[1].name for path in BUNDLES.glob("*/configs/metadata.json"))


def bundle_folder(name: str) -> Path:
    if name not in bundle_names():
        raise Refusal(f"There is no bundle {name!r}; they are: {', '.join(bundle_names())}")
    return BUNDLES / name


def metadata_of(folder: Path) -> dict[str, Any]:
    return dict(json.loads((folder / "configs" / "metadata.json").read_bytes()))


def overlay_names(bundle: Path) -> list[str]:
    return [path.stem for path in sorted((bundle / "configs").glob("*.yaml")) if path.stem not in CONFIGS]


def config_files(bundle: Path, config: str, overlays: Overlays = ()) -> list[Path]:
    """An overlay is one of the bundle's own by name, or else a file."""
    own = (config, *overlay_names(bundle))
    files = [
        bundle / "configs" / f"{name}.yaml" if name in own else Path(name).expanduser() for name in (config, *overlays)
    ]
    for file in files:
        if not file.is_file() or file.suffix.lower() not in (".yaml", ".yml", ".json"):
            raise Refusal(f"{file}: an overlay must be a YAML or JSON file, or one of: {', '.join(own[1:])}")
    for file in files[1:]:
        read_overlay(file)
    return files


def read_overlay(file: Path) -> dict[str, Any]:
    try:
        content = (json.loads if file.suffix.lower() == ".json" else yaml.safe_load)(file.read_bytes())
    except (OSError, ValueError, yaml.YAMLError) as error:
        raise Refusal(f"{file}: cannot be read: {' '.join(str(error).split())}") from error
    if not isinstance(content, dict):
        raise Refusal(f"{file}: holds no keys, as an overlay must")
    return content


def export_bundle(
    name: str, parent: Path, model: Path | None = None, as_zip: bool = False, overlays: Overlays = ()
) -> Path:
    """Write `parent/name`, with `model` (a file or a `ckpt_dir`) or else the bundle's own, if it has one.

    `overlays` become part of its configs, and the user's modules that they name are copied with them.
    """
    source, target = bundle_folder(name), parent / name
    for path in (target, *([target.with_suffix(".zip")] if as_zip else [])):
        if path.exists():
            raise Refusal(f"{path}: exists, and may hold a trained model; remove it or name another folder")
    if parent.is_file():
        raise Refusal(f"{parent}: is a file, not a folder")
    weights = model / "model.pt" if model and model.is_dir() else model or source / "models" / "model.pt"
    if model and not weights.exists() and (folds := sorted(model.glob("*/model.pt"))):
        raise Refusal(f"{model}: holds folds, and an export takes one model, such as --ckpt_dir {folds[0].parent}")
    metadata = metadata_of(source)
    if model or weights.exists():
        _describe_model(metadata, name, weights, overlays)
    merged = {config: _merged(source, config, overlays) for config in CONFIGS if overlays}
    shutil.copytree(source, target, ignore=lambda folder, _: ["models"] if Path(folder) == source else [])
    # MONAI Label reloads only a package called `scripts` between bundles.
    leave_out = shutil.ignore_patterns("__pycache__", "bundles", *COMMANDS)
    shutil.copytree(PACKAGE, target / "scripts", ignore=leave_out)
    for config, (text, modules) in merged.items():
        (target / "configs" / f"{config}.yaml").write_text(text, encoding="utf-8")
        for module, file in modules.items():
            parts = [*module.split("."), *([file.stem] if file.stem == "__init__" else [])]
            (copy := target.joinpath(*parts).with_suffix(file.suffix)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)
    for file in (target / "configs").iterdir():
        file.write_bytes(re.sub(rb"\bneurobundles\b", b"scripts", file.read_bytes().replace(b"\r\n", b"\n")))
    (target / "configs" / "metadata.json").write_text(json.dumps(metadata, indent=2) + "\n", encoding="utf-8")
    (target / "models").mkdir()
    if weights.exists():
        shutil.copyfile(weights, target / "models" / "model.pt")
    if as_zip:
        shutil.make_archive(str(target), "zip", parent, name)
    return target


def _merged(bundle: Path, config: str, overlays: Overlays) -> tuple[str, dict[str, Path]]:
    """The config's text with the overlays applied, as MONAI Label reads no other file, and the user's modules."""
    from monai.bundle import ConfigParser

    from .bundle.wiring import Wiring

    content = ConfigParser.load_config_files([str(file) for file in config_files(bundle, config, overlays)])
    if config != "train" and isinstance(content["network_def"], dict):  # the model zoo's tools use this key alone
        content |= {"own_network_def": content["network_def"], "network_def": "$@model.fill(@own_network_def)"}
    return yaml.safe_dump(content, sort_keys=False, allow_unicode=True), Wiring(content, {}, {}).user_modules()


def _describe_model(metadata: dict[str, Any], name: str, weights: Path, overlays: Overlays) -> None:
    """MONAI Label takes label names and values from the metadata, and the zoo's checks take shapes from it."""
    from . import load

    model = load(name, weights, overlays, device="cpu")
    network, formats = model.network, metadata["network_data_format"]
    image, pred = formats["inputs"]["image"], formats["outputs"]["pred"]
    channels = [*model.metadata.channels, *model.metadata.extra_channels, *getattr(network, "extra_channels", [])]
    image |= {"num_channels": len(channels), "channel_def": dict(enumerate(channels))}
    if hasattr(network, "field"):
        image["spatial_shape"] = [network.field] * 3
    elif (multiple := model.metadata.calibration.get("multiple")) is not None:
        image["spatial_shape"] = pred["spatial_shape"] = [f"{multiple}*n"] * 3
    pred["channel_def"] = {0: "background"} | {value: name for name, value in model.metadata.classes.items()}
    pred["num_channels"] = model.metadata.out_channels

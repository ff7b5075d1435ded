"""Finding the bundles, and copying one so that it runs without this package. Imports nothing heavy unless it must."""

import json
import re
import shutil
from pathlib import Path
from typing import Any

from .data.errors import Refusal

PACKAGE = Path(__file__).parent
# A wheel carries the bundles inside the package; a checkout has them two folders up.
BUNDLES = PACKAGE / "bundles" if (PACKAGE / "bundles").is_dir() else PACKAGE.parents[1] / "bundles"
COMMANDS = ("cli.py", "exporting.py", "paper_tables.py", "reproduce.py", "workflows.py")  # no bundle imports them


def bundle_names() -> list[str]:
    return sorted(path.parents[1].name for path in BUNDLES.glob("*/configs/metadata.json"))


def bundle_folder(name: str) -> Path:
    if name not in bundle_names():
        raise Refusal(f"There is no bundle {name!r}; they are: {', '.join(bundle_names())}")
    return BUNDLES / name


def metadata_of(folder: Path) -> dict[str, Any]:
    return dict(json.loads((folder / "configs" / "metadata.json").read_bytes()))


def export_bundle(name: str, parent: Path, model: Path | None = None, as_zip: bool = False) -> Path:
    """Write `parent/name`, with `model` (a file or a `ckpt_dir`) or else the bundle's own, if it has one."""
    source, target = bundle_folder(name), parent / name
    for path in (target, *([target.with_suffix(".zip")] if as_zip else [])):
        if path.exists():
            raise Refusal(f"{path}: exists, and may hold a trained model; remove it or name another folder")
    if parent.is_file():
        raise Refusal(f"{parent}: is a file, not a folder")
    weights = model / "model.pt" if model and model.is_dir() else model or source / "models" / "model.pt"
    metadata = metadata_of(source)
    if model or weights.exists():
        _describe_model(metadata, weights, source)
    shutil.copytree(source, target, ignore=lambda folder, _: ["models"] if Path(folder) == source else [])
    # MONAI Label reloads only a package called `scripts` between bundles.
    leave_out = shutil.ignore_patterns("__pycache__", "bundles", *COMMANDS)
    shutil.copytree(PACKAGE, target / "scripts", ignore=leave_out)
    for config in (target / "configs").iterdir():
        config.write_bytes(re.sub(rb"\bneurobundles\b", b"scripts", config.read_bytes().replace(b"\r\n", b"\n")))
    (target / "configs" / "metadata.json").write_text(json.dumps(metadata, indent=2) + "\n", encoding="utf-8")
    (target / "models").mkdir()
    if weights.exists():
        shutil.copyfile(weights, target / "models" / "model.pt")
    if as_zip:
        shutil.make_archive(str(target), "zip", parent, name)
    return target


def _describe_model(metadata: dict[str, Any], weights: Path, source: Path) -> None:
    """MONAI Label takes label names and values from the metadata, and the zoo's checks take shapes from it."""
    from monai.bundle import ConfigParser

    from .model.building import description_of, load_network

    parser = ConfigParser()
    parser.read_config(source / "configs" / "inference.yaml")
    network = load_network(parser.get_parsed_content("architecture"), weights)
    description, formats = description_of(network), metadata["network_data_format"]
    image, pred = formats["inputs"]["image"], formats["outputs"]["pred"]
    channels = [*description.channels, *getattr(network, "extra_channels", [])]
    image |= {"num_channels": len(channels), "channel_def": dict(enumerate(channels))}
    image["spatial_shape"] = [network.field] * 3 if hasattr(network, "field") else image["spatial_shape"]
    pred["channel_def"] = {0: "background"} | {value: name for name, value in description.classes.items()}
    if pred["num_channels"] > 1:  # one logit stays one, whatever the classes are called
        pred["num_channels"] = description.network_arguments["out_channels"]

"""The model zoo's checks, on every bundle."""

import json
import shutil

import monai.bundle
import numpy as np
import onnxruntime
import pytest
import torch
from monai.bundle import ConfigWorkflow

from neurobundles.exporting import export_bundle
from tests.helpers import BUNDLES, READY, ROOT, TINY, run

REQUIRED = "schema version changelog name task description authors copyright required_packages_version"
REQUIRED += " monai_version pytorch_version numpy_version"
FORMAT = "type format modality num_channels spatial_shape dtype value_range is_patch_data channel_def"


@pytest.fixture(scope="module", params=BUNDLES)
def bundle(request, tmp_path_factory, data_for):
    """A copy with a model and its export's metadata. The tests of the installed wheel run the exports themselves."""
    name, parent = request.param, tmp_path_factory.mktemp("zoo")
    folder = shutil.copytree(ROOT / "bundles" / name, parent / name, ignore=shutil.ignore_patterns("demo", "training"))
    data = data_for[name]
    if name not in READY:
        (folder / "models" / "model.pt").unlink(missing_ok=True)
        run(folder, "train", dataset_dir=data, **TINY[name])
    shutil.copy(
        export_bundle(name, parent / "export", folder / "models") / "configs" / "metadata.json", folder / "configs"
    )
    return folder, data


@pytest.mark.parametrize("name", BUNDLES)
def test_layout_and_metadata(name):
    folder = ROOT / "bundles" / name
    for path in (
        "LICENSE",
        "docs/README.md",
        "configs/logging.conf",
        "configs/inference.yaml",
        "configs/multi_gpu_train.yaml",
    ):
        assert (folder / path).stat().st_size > 0
    assert not list(folder.rglob("*.py"))
    metadata = json.loads((folder / "configs" / "metadata.json").read_text())
    assert all(metadata[key] for key in REQUIRED.split())
    assert metadata["version"] in metadata["changelog"]
    for part in (
        metadata["network_data_format"]["inputs"]["image"],
        metadata["network_data_format"]["outputs"]["pred"],
    ):
        assert part.keys() == set(FORMAT.split())
    if name != "dilated":  # which scores no background, though MONAI Label needs it listed
        assert len(part["channel_def"]) == part["num_channels"]
    monai.bundle.verify_net_in_out("network_def", **files_of(folder))


def files_of(folder):
    configs = folder / "configs"
    return {
        "config_file": str(configs / "inference.yaml"),
        "meta_file": str(configs / "metadata.json"),
        "bundle_root": str(folder),
    }


@pytest.mark.parametrize(("config", "kind"), [("train", "train"), ("inference", "infer")])
def test_properties(bundle, tmp_path, config, kind):
    folder, data = bundle
    places = {"ckpt_dir": tmp_path} if kind == "train" else {"output_dir": tmp_path}
    workflow = ConfigWorkflow(
        str(folder / "configs" / f"{config}.yaml"),
        workflow_type=kind,
        bundle_root=str(folder),
        dataset_dir=data,
        **places,
    )
    workflow.initialize()
    assert workflow.check_properties() == []


def test_shapes_and_exports_match_pytorch(bundle, tmp_path):
    folder, _ = bundle
    monai.bundle.verify_net_in_out("network_def", **files_of(folder))
    parser = monai.bundle.ConfigParser()
    parser.read_config(files_of(folder)["config_file"])
    parser["bundle_root"] = str(folder)
    image = json.loads((folder / "configs" / "metadata.json").read_text())["network_data_format"]["inputs"]["image"]
    shape = (1, image["num_channels"], *(32 if isinstance(side, str) else side for side in image["spatial_shape"]))
    inputs = torch.randn(shape)
    for key in [key for key in ("network_def", "coarse_def", "fine_def") if key in parser]:
        shared = {
            "net_id": key,
            "ckpt_file": str(folder / "models" / "model.pt"),
            "input_shape": shape,
            **files_of(folder),
        }
        monai.bundle.ckpt_export(filepath=str(tmp_path / "model.ts"), **shared)
        monai.bundle.onnx_export(filepath=str(tmp_path / "model.onnx"), **shared)
        expected = parser.get_parsed_content(key)(inputs).detach().numpy()
        session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
        for found in (
            torch.jit.load(tmp_path / "model.ts")(inputs).detach(),
            session.run(None, {session.get_inputs()[0].name: inputs.numpy()})[0],
        ):
            np.testing.assert_allclose(found, expected, atol=1e-3 * np.abs(expected).max())

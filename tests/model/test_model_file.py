from dataclasses import replace

import numpy as np
import pytest
import torch

from neurobundles.data.errors import Refusal
from neurobundles.model.folder import ModelFolder
from neurobundles.model.loading import load_network
from neurobundles.model.metadata import ModelMetadata
from neurobundles.model.storage import save_model
from neurobundles.networks.dense3d import DenseSeg
from neurobundles.networks.dilated import DilatedTriplanar
from tests.helpers import untrained


def saved(path, variant="shared", **changes):
    metadata = ModelMetadata("DilatedTriplanar", {"variant": variant}, ["T1"], {"left": 1, "right": 2}, [1.0] * 3)
    save_model(path, untrained(DilatedTriplanar, variant=variant).state_dict(), replace(metadata, **changes))
    return path


@pytest.mark.parametrize(
    "change", [{"variant": "separate"}, {"spacing_mm": [2.0] * 3}, {"classes": {"right": 2, "left": 1}}]
)
def test_a_new_file_is_followed_only_if_the_built_pipeline_suits_it(tmp_path, change):
    """As in MONAI Label, which builds all once and then loads each new file into the network, not strictly."""
    folder = ModelFolder("", saved(tmp_path / "model.pt").parent)
    network = folder.build(DilatedTriplanar)
    saved(tmp_path / "model.pt", calibration={"window": 64})
    assert folder.calibration_of(network)["window"] == 64
    saved(tmp_path / "model.pt", **change)
    with pytest.raises(Refusal, match="restart"):
        folder.current_metadata()


def test_files_from_elsewhere_are_refused(tmp_path):
    path = tmp_path / "model.pt"
    for content, cause in (({"w": torch.ones(1)}, "not a neurobundles model"), ({"w": np.float32(1)}, "plain values")):
        torch.save(content, path)
        with pytest.raises(Refusal, match=cause):
            load_network(DenseSeg, path)
    with pytest.raises(Refusal, match="is a DilatedTriplanar, but this config runs a DenseSeg"):
        load_network(DenseSeg, saved(path))
    with pytest.raises(Refusal, match="upgrade"):
        load_network(DilatedTriplanar, saved(path, format_version=99))


def test_only_matching_folds_are_averaged(tmp_path):
    saved(tmp_path / "a" / "model.pt", fold=0), saved(tmp_path / "b" / "model.pt")
    with pytest.raises(Refusal, match="is no fold"):
        _ = ModelFolder("", tmp_path).metadata
    saved(tmp_path / "b" / "model.pt", fold=1, classes={"right": 2, "left": 1})
    with pytest.raises(Refusal, match="cannot be averaged"):
        _ = ModelFolder("", tmp_path).metadata

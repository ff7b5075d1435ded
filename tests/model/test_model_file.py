from dataclasses import replace

import numpy as np
import pytest
import torch

from neurobundles.data.errors import Refusal
from neurobundles.model.building import load_network
from neurobundles.model.folder import ModelFolder
from neurobundles.model.storage import save_model
from neurobundles.networks.dense3d import DenseSeg
from neurobundles.networks.dilated import DilatedTriplanar
from tests.helpers import described


def saved(path, variant="shared", **changes):
    network = described(DilatedTriplanar, variant=variant)
    save_model(path, network.state_dict(), replace(network.description, **changes))
    return path


def test_a_new_file_changes_the_description_or_is_refused(tmp_path):
    """As in MONAI Label, which builds the network once and then loads each new file into it, not strictly."""
    folder = ModelFolder(DilatedTriplanar, "", saved(tmp_path / "model.pt").parent)
    network, _ = folder.network(), folder.description
    network.load_state_dict(
        torch.load(saved(tmp_path / "model.pt", spacing_mm=[2.0] * 3), weights_only=True), strict=False
    )
    assert network.description.spacing_mm == folder.description.spacing_mm == [2.0] * 3
    with pytest.raises(Refusal, match="restart"):
        network.load_state_dict(torch.load(saved(tmp_path / "model.pt", "separate"), weights_only=True), strict=False)
    with pytest.raises(Refusal, match="do not fit"):
        network.load_state_dict({"other.weight": torch.ones(1)}, strict=False)


def test_files_from_elsewhere_are_refused(tmp_path):
    path = tmp_path / "model.pt"
    for content, cause in (({"w": torch.ones(1)}, "not a neurobundles model"), ({"w": np.float32(1)}, "plain values")):
        torch.save(content, path)
        with pytest.raises(Refusal, match=cause):
            load_network(DenseSeg, path)
    with pytest.raises(Refusal, match="is a DilatedTriplanar, but this bundle runs a DenseSeg"):
        load_network(DenseSeg, saved(path))
    with pytest.raises(Refusal, match="upgrade"):
        load_network(DilatedTriplanar, saved(path, format_version=99))


def test_only_matching_folds_are_averaged(tmp_path):
    saved(tmp_path / "a" / "model.pt", fold=0), saved(tmp_path / "b" / "model.pt")
    with pytest.raises(Refusal, match="is no fold"):
        _ = ModelFolder(DilatedTriplanar, "", tmp_path).description
    saved(tmp_path / "b" / "model.pt", fold=1, classes={"right": 2, "left": 1})
    with pytest.raises(Refusal, match="cannot be averaged"):
        _ = ModelFolder(DilatedTriplanar, "", tmp_path).description

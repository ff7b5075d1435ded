"""The recipes of the extractor and the inspectors, for a step or two on phantoms."""

import numpy as np
import pytest
import torch
from monai.bundle import run

from neurobundles.extraction.transform import ExtractBraind
from neurobundles.model.loading import load_fused
from neurobundles.model.storage import read_metadata
from neurobundles.qc.inspector import Inspector
from tests.anatomy import phantom_label_map
from tests.helpers import ROOT, save, table

PACKAGE = ROOT / "common" / "neurobundles"


@pytest.fixture
def train(tmp_path):
    for number in range(3):
        values, affine = phantom_label_map(number, 32)
        dlmuse = np.select([values == 24, (values > 0) & (values < 500)], [1, 100]).astype(np.uint8)
        dlmuse[12:15, 16:24, 16:19], dlmuse[25:28, 16:24, 16:19] = 48, 47
        save(tmp_path / "ixi" / f"{number}_T1.nii", (values % 7 * 50 + dlmuse).astype(np.int16), affine)
        save(tmp_path / "ixi" / f"{number}_label.nii", dlmuse, affine)
    save(tmp_path / "maps" / "a.nii", *phantom_label_map(3))

    def trained(*overlays, **settings):
        configs = [str(PACKAGE / config) for config in ("training/helper_network.yaml", *overlays)]
        brief = {"max_epochs": 1, "steps_per_epoch": 2, "val_batches": 1}
        run(config_file=configs, dataset_dir=tmp_path / "ixi", ckpt_dir=tmp_path / "m", **brief, **settings)
        return tmp_path / "m" / "training" / "model.pt"

    return trained


def test_the_extractors_recipe_runs_and_resumes(train, tmp_path):
    for _ in range(2):
        weights = train("extraction/train.yaml", label_maps_dir=tmp_path / "maps")
    assert len(table(weights.with_name("history.csv"))) == 1
    assert read_metadata(weights) == read_metadata(PACKAGE / "extraction" / "extractor.pt")
    assert ExtractBraind(weights=weights).network(torch.ones(1, 1, 8, 8, 8)).isfinite().all()


@pytest.mark.parametrize(("method", "settings"), [("hippocampus", {}), ("brain_tissue", {"crop_size": 16})])
def test_an_inspectors_recipe_gives_a_network_that_loads(train, method, settings):
    model = ROOT / "bundles" / method / "models" / "model.pt"
    weights = train("qc/train.yaml", f"methods/{method}/inspector.yaml", model=model, crops=1, val_crops=1, **settings)
    metadata = read_metadata(weights)
    logits = load_fused(Inspector, weights)(torch.ones(1, metadata.in_channels, 5, 6, 7))
    assert logits.shape == (1, metadata.out_channels, 5, 6, 7)

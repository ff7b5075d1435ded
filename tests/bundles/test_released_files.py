"""Models, checkpoints and output folders that release 0.2.0 writes here, from the repository's history."""

import io
import json
import os
import subprocess
import sys
import tarfile

import numpy as np
import pytest
import torch

from neurobundles.data.errors import Refusal
from tests.anatomy import template_head
from tests.helpers import ROOT, TINY, run, save, succeed, table, voxels_of, weights_of

RELEASE = "77cbf1a"
TRAINING = {
    "dense3d": TINY["dense3d"] | {"steps_per_epoch": 12},
    "dilated": TINY["dilated"] | {"steps_per_epoch": 8, "variant": "shared", "crop_size": 8},
    "hippocampus_patch": TINY["hippocampus_patch"] | {"steps_per_epoch": 20},
    "hippocampus": TINY["hippocampus"],
}
OLD_PROGRAM = """
import json, shutil, signal, sys
from pathlib import Path
from unittest.mock import Mock
sys.modules["bs4"] = Mock()  # it read case lists with this
import monai.bundle, neurobundles
from neurobundles.training.checkpoints import Checkpoints
assert neurobundles.__version__ == "0.2.0"
def run(bundle, config, **settings):
    monai.bundle.run(config_file=f"bundles/{bundle}/configs/{config}.yaml", precision="fp32", **settings)
seed = Checkpoints._seed_dropout
def stop(self, engine):
    if engine.state.iteration == engine.state.epoch_length + 1:
        signal.raise_signal(signal.SIGTERM)
    seed(self, engine)
for bundle, settings in json.loads(sys.argv[1]).items():
    run(bundle, "train", ckpt_dir=f"{bundle}-whole", **settings)
    Checkpoints._seed_dropout = stop
    try:
        run(bundle, "train", ckpt_dir=f"{bundle}-broken", **settings)
    except SystemExit:
        Checkpoints._seed_dropout = seed
    scans = "head.nii.gz" if bundle == "hippocampus" else settings["dataset_dir"]
    run(bundle, "inference", input=scans, ckpt_dir=f"{bundle}-whole", output_dir=f"{bundle}-masks", force=True)
data = Path(json.loads(sys.argv[1])["dense3d"]["dataset_dir"])
for number, folder in ((6, "first/P001"), (5, "later/P002")):
    Path("study", folder).mkdir(parents=True)
    for role in ("T1", "T2"):
        shutil.copy(data / f"phantom-{number}-{role}.nii.gz", f"study/{folder}/scan_{role}.nii.gz")
    run("dense3d", "inference", input="study", ckpt_dir="dense3d-whole", output_dir="grown")
"""


@pytest.fixture(scope="module")
def settings(tissue_data, hippocampus_data):
    data = {name: str(hippocampus_data if "hippocampus" in name else tissue_data) for name in TRAINING}
    return {name: TRAINING[name] | {"dataset_dir": data[name]} for name in TRAINING}


@pytest.fixture(scope="module")
def old(tmp_path_factory, settings):
    archive = subprocess.run(["git", "archive", RELEASE, "common", "bundles"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"needs a clone with commit {RELEASE}")
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    save(folder / "head.nii.gz", *template_head(mm=2))
    environment = os.environ | {"PYTHONPATH": str(folder / "common")}
    succeed([sys.executable, "-c", OLD_PROGRAM, json.dumps(settings)], cwd=folder, env=environment)
    return folder


@pytest.mark.parametrize("bundle", TRAINING)
def test_its_models_give_the_same_masks_and_its_output_folders_carry_on(old, settings, bundle):
    out = old / f"{bundle}-masks"
    masks, rows = {path: voxels_of(path) for path in out.glob("*_seg.nii.gz")}, table(out / "volumes.csv")
    scans = old / "head.nii.gz" if bundle == "hippocampus" else settings[bundle]["dataset_dir"]
    run(
        bundle, "inference", input=scans, ckpt_dir=old / f"{bundle}-whole", output_dir=out, force=True, precision="fp32"
    )
    assert len(masks) == len(rows) > 0
    for path, mask in masks.items():
        np.testing.assert_array_equal(voxels_of(path), mask)
    anew = ("notes", "brain_mm3") if bundle == "hippocampus" else ("notes",)  # the extractor now measures its brain
    for before, now in zip(rows, table(out / "volumes.csv"), strict=True):
        assert all(now[column] == value for column, value in before.items() if column not in anew)
    assert not (out / "outdated").exists()


@pytest.mark.parametrize("bundle", TRAINING)
def test_its_broken_off_runs_resume_and_its_finished_ones_are_left(old, settings, capsys, bundle):
    model = old / f"{bundle}-whole" / "model.pt"
    before = model.read_bytes()
    for kind in ("broken", "whole"):
        run(bundle, "train", ckpt_dir=old / f"{bundle}-{kind}", precision="fp32", **settings[bundle])
    printed = capsys.readouterr().out
    assert ("Resuming at step" in printed, "already trained" in printed, model.read_bytes() == before) == (True,) * 3
    histories = [table(old / f"{bundle}-{kind}" / "training" / "history.csv") for kind in ("broken", "whole")]
    assert [row["step"] for row in histories[0]] == [row["step"] for row in histories[1]]
    if bundle != "hippocampus":  # whose fine-tuning now goes on more gently
        torch.testing.assert_close(weights_of(old / f"{bundle}-broken/model.pt"), weights_of(model), atol=1e-3, rtol=0)


def test_a_scan_that_it_listed_twice_gets_one_row_which_keeps_the_edited_mask(old):
    out = old / "grown"
    assert len(table(out / "volumes.csv")) == 3
    (out / "scan_seg.nii.gz").write_bytes(b"corrected by hand")
    with pytest.raises(Refusal, match=r"grown/scan_seg\.nii\.gz: was edited"):
        run("dense3d", "inference", input=old / "study", ckpt_dir=old / "dense3d-whole", output_dir=out)
    rows = table(out / "volumes.csv")
    assert sorted(row["sources"].partition("/")[0] for row in rows) == ["first", "later"]
    assert (out / "scan_seg.nii.gz").read_bytes() == b"corrected by hand"

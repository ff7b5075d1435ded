"""A model that takes T1 and T2, or either alone."""

import re
import shutil

import nibabel as nib
import numpy as np
import pytest

from neurobundles.data.errors import Refusal
from tests.helpers import TINY, run, save, table, voxels_of


@pytest.fixture(scope="module")
def model(tmp_path_factory, tissue_data):
    folder = tmp_path_factory.mktemp("single")
    longer = TINY["dense3d"] | {"max_epochs": 1, "steps_per_epoch": 100, "batch_size": 4}
    run("dense3d", "train", dataset_dir=tissue_data, ckpt_dir=folder, test_cases=6, single_contrasts=True, **longer)
    return folder


@pytest.mark.parametrize("contrast", ["T1", "T2"])
def test_one_contrast_is_enough_only_if_channels_says_so(tmp_path, tissue_data, model, contrast):
    data = tmp_path / "data"
    data.mkdir()
    for role in (contrast, "label"):
        for path in tissue_data.glob(f"phantom-*-{role}.nii.gz"):
            shutil.copy(path, data)
    with pytest.raises(Refusal, match="has no T"):
        run("dense3d", "evaluate", dataset_dir=data, ckpt_dir=model, output_dir=tmp_path / "refused")
    assert {row["status"] for row in table(tmp_path / "refused" / "volumes.csv")} == {"failed"}
    run("dense3d", "evaluate", dataset_dir=data, ckpt_dir=model, output_dir=tmp_path / "out", channels=contrast)
    assert all(f"from {contrast} alone" in row["notes"] for row in table(tmp_path / "out" / "volumes.csv"))
    rows = table(tmp_path / "out" / "metrics.csv")
    assert sorted(row["split"] for row in rows[::3]) == ["test", *["train"] * 4, "val"]
    assert np.mean([float(row["dice"]) for row in rows[-3:]]) > 0.6


@pytest.mark.parametrize("bundle", ["dense3d", "dilated"])
def test_training_tells_what_evaluation_finds_for_a_contrast_alone(tmp_path, tissue_data, capsys, bundle):
    shared = {"dataset_dir": tissue_data, "ckpt_dir": tmp_path / "m", "precision": "fp32"}
    run(bundle, "train", val_cases=5, single_contrasts=True, **shared | TINY[bundle])
    told = re.search(r"With T2 alone, Dice is (\S+)", capsys.readouterr().out)[1]
    run(bundle, "evaluate", output_dir=tmp_path / "out", channels="T2", force=True, **shared)
    assert float(table(tmp_path / "out" / "summary.csv")[-1]["dice"]) == pytest.approx(float(told), abs=0.002)


def test_masks_are_made_again_when_the_contrasts_change(tmp_path, tissue_data, model):
    masks = []
    scans = shutil.copytree(tissue_data, tmp_path / "in", ignore=shutil.ignore_patterns("phantom-[1-5]*"))
    for channels in ("T1,T2", "T1", "T2", "T2,T1"):
        run("dense3d", "inference", input=scans, ckpt_dir=model, output_dir=tmp_path, channels=channels)
        masks.append(voxels_of(tmp_path / "phantom-6_seg.nii.gz").tobytes())
    assert (len(set(masks)), masks[0] == masks[3]) == (3, True)


def test_t2_alone_is_never_taken_from_the_front_of_a_4d_file(tmp_path, tissue_data, model):
    t1, t2 = (nib.load(tissue_data / f"phantom-6-{name}.nii.gz") for name in ("T1", "T2"))
    scan = save(tmp_path / "both.nii", np.stack([t1.get_fdata(), t2.get_fdata()], 3), t1.affine)
    with pytest.raises(Refusal):
        run("dense3d", "inference", input=scan, ckpt_dir=model, output_dir=tmp_path / "out", channels="T2", force=True)
    assert "both.nii" in table(tmp_path / "out" / "volumes.csv")[0]["notes"]


def test_a_model_that_has_not_learned_it_refuses(tmp_path, tissue_data):
    shared = {"dataset_dir": tissue_data, "ckpt_dir": tmp_path / "m"}
    run("dense3d", "train", single_contrasts=False, **shared | TINY["dense3d"])
    with pytest.raises(Refusal, match=r"takes T1,T2; .*--single_contrasts true"):
        run("dense3d", "inference", output_dir=tmp_path / "out", channels="T1", **shared)

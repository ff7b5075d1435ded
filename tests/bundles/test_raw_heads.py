"""The papers' bundles on raw heads whose T2 has moved, made from the MNI152 template."""

import json
import shutil

import numpy as np
import pytest
from scipy import ndimage

import neurobundles
from neurobundles.data.errors import Refusal
from neurobundles.model.storage import read_metadata
from tests.anatomy import moved, template_head, template_t2, template_tissues, with_skull
from tests.helpers import TINY, dice, run, save, table, voxels_of

MM = 3
NO_CALIBRATION = {"max_epochs": 1, "fold": "all", "training#calibration": []}


def write_subjects(folder):
    """Two subjects, each raw and stripped."""
    grey, white = template_tissues(MM)
    for subject in (1, 2):
        rng = np.random.default_rng(subject)
        t1, affine, inside = with_skull(*template_head(MM, seed=subject), rng)
        t2 = with_skull(template_t2(MM), affine, rng)[0]
        label = np.pad(np.select([grey > 0.5, white > 0.5], [1, 2]), (len(t1) - len(grey)) // 2).astype(np.uint8)
        volumes = {
            "raw": {"T1": (t1, affine), "T2": moved(t2, affine, 8, 6, rng, (2, 2, 2))[:2], "label": (label, affine)},
            "stripped": {"T1": (t1 * inside, affine), "T2": (t2 * inside, affine), "label": (label, affine)},
        }
        for kind, by_role in volumes.items():
            for role, volume in by_role.items():
                save(folder / kind / f"s{subject}_{role}.nii", *volume)
    return folder


def train_on_stripped(data, folder):
    short = NO_CALIBRATION | {"steps_per_epoch": 30, "crop_size": 32, "batch_size": 1}
    run("dense3d", "train", dataset_dir=data / "stripped", ckpt_dir=folder, **short)
    return folder


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_subjects(tmp_path_factory.mktemp("heads"))


@pytest.fixture(scope="module")
def model(tmp_path_factory, data):
    return train_on_stripped(data, tmp_path_factory.mktemp("stripped-model"))


def test_a_model_of_stripped_brains_takes_raw_heads_and_saves_what_it_saw(tmp_path, data, model):
    scans = tmp_path / "scans"
    for role in ("T1", "T2"):
        scans.mkdir(exist_ok=True)
        shutil.copy(data / "raw" / f"s1_{role}.nii", scans)
    shared = {"input": scans, "ckpt_dir": model, "output_dir": scans / "out", "save_stripped": True, "window": 80}
    run("dense3d", "inference", **shared)
    (row,) = table(scans / "out" / "volumes.csv")
    assert row["status"] == "ok"
    assert "its skull was removed" in row["notes"]
    assert "its T2 was moved by" in row["notes"]
    segment, mask = neurobundles.load("dense3d", model, window=80).segment, voxels_of(scans / "out" / "s1_seg.nii.gz")
    plain = segment(data / "stripped" / "s1_T1.nii")
    assert plain.notes == []
    assert dice(mask == 2, plain.mask.get_fdata() == 2) > 0.9
    saved = {role: scans / "out" / f"s1_stripped_{role}.nii.gz" for role in ("T1", "T2", "mask")}
    np.testing.assert_array_equal(voxels_of(saved["T1"]), voxels_of(scans / "s1_T1.nii") * voxels_of(saved["mask"]))
    assert dice(segment(saved).mask.get_fdata() == 2, mask == 2) > 0.99

    for role in ("T1", "T2"):
        (scans / f"s1_{role}.nii").rename(scans / f"anna_{role}.nii")
    save(scans / "out" / "s1_seg.nii.gz", ndimage.binary_erosion(mask).astype(np.uint8))
    with pytest.raises(Refusal, match="was edited"):
        run("dense3d", "inference", **shared)
    assert [row["case"] for row in table(scans / "out" / "volumes.csv")] == ["anna"]
    assert sorted(path.name for path in scans.glob("out/*_stripped_*")) == [f"anna_stripped_{r}.nii.gz" for r in saved]


def test_stripped_scans_of_a_bids_data_set_get_its_names_and_are_no_input(tmp_path, data, model):
    (tmp_path / "sub-1" / "anat").mkdir(parents=True)
    (tmp_path / "dataset_description.json").write_text("{}")
    for role in ("T1", "T2"):
        shutil.copy(data / "raw" / f"s1_{role}.nii", tmp_path / "sub-1" / "anat" / f"sub-1_{role}w.nii")
    out = tmp_path / "derivatives" / "ours"
    run("dense3d", "inference", input=tmp_path, ckpt_dir=model, output_dir=out, save_stripped=True, window=80)
    sidecars = {path.name: json.loads(path.read_text()) for path in out.glob("sub-1/anat/*.json")}
    assert sidecars == {
        "sub-1_desc-dense3dStripped_T1w.json": {"SkullStripped": True},
        "sub-1_desc-dense3dStripped_T2w.json": {"SkullStripped": True},
        "sub-1_desc-dense3dStripped_mask.json": {"Type": "Brain"},
    }
    assert "its skull was removed" in neurobundles.load("dense3d", model, window=80).segment(tmp_path).notes


@pytest.mark.parametrize(("bundle", "strip"), [("dense3d", True), ("hippocampus_patch", True), ("dense3d", False)])
def test_training_strips_and_aligns_and_the_model_remembers(tmp_path, data, bundle, strip):
    shared = {"dataset_dir": data / "raw", "ckpt_dir": tmp_path, "channels": "T1,T2" if strip else "T1"}
    run(bundle, "train", **shared, strip=strip, **TINY[bundle] | NO_CALIBRATION)
    metadata = read_metadata(tmp_path / "model.pt")
    case = neurobundles.load(bundle, tmp_path)._preprocessing({"image": data / "raw" / "s1_T1.nii"})
    assert (len(case["image"]), case["warnings"]) == (1 + strip, [])
    assert (metadata.fingerprints[0]["brain_mm3"] < 2.3e6) == ("its skull was removed" in case["notes"]) == strip
    assert metadata.seen.get(case["whole_digest"]) == ("train" if strip else None)

"""Every config of every bundle, on tiny phantoms."""

import shutil

import pytest
import torch
import yaml

from neurobundles.data.errors import Refusal
from neurobundles.data.phantoms import tissue_phantom
from neurobundles.experiments.paper_tables import experiments, run_tables
from neurobundles.model.storage import load_model, save_model
from tests.helpers import BUNDLES, READY, ROOT, TINY, run, save, table, voxels_of

PAPER_BUNDLES = [name for name in BUNDLES if (ROOT / "bundles" / name / "configs" / "paper.yaml").exists()]
LEARNS = {
    "brain_tissue": {"steps_per_epoch": 25, "phantom_size": 32, "learning_rate": 0.005},
    "dense3d": {"steps_per_epoch": 25, "learning_rate": 0.01, "phantom_size": 24},
    "dilated": {"steps_per_epoch": 10, "crop_size": 12, "variant": "shared", "learning_rate": 0.01, "phantom_size": 24},
    "hippocampus_patch": {"steps_per_epoch": 60, "phantom_size": 32},
    "hippocampus": {"steps_per_epoch": 25, "phantom_size": 48},
}
PAPERS = {
    "dense3d": {
        "optimizer_name": "adam",
        "learning_rate": 2e-4,
        "momentum": 0.97,
        "weight_decay": 5e-4,
        "schedule": "quarters",
        "max_epochs": 200,
        "steps_per_epoch": 1000,
        "batch_size": 4,
        "crop_size": 64,
        "balanced": False,
        "augment": False,
        "single_contrasts": False,
        "dice_weight": 0,
        "dropout": 0.2,
        "freeze_norm_at": 1,
        "window": 64,
        "stride": [8, 16, 16],
        "combine": "vote",
    },
    "dilated": {
        "variant": "combined",
        "optimizer_name": "adam",
        "learning_rate": 1e-3,
        "weight_decay": 0,
        "schedule": "constant",
        "max_epochs": 10,
        "voxels_per_class": 50_000,
        "batch_size": 200,
        "augment": False,
        "single_contrasts": False,
        "crop_size": 1,
        "dice_weight": 0,
        "dropout": 0.5,
        "freeze_norm_at": 1,
        "identity_start": False,
        "slices_until": 0,
    },
    "hippocampus_patch": {
        "optimizer_name": "sgd",
        "learning_rate": 0.01,
        "momentum": 0,
        "schedule": "constant",
        "batch_size": 50,
        "steps_per_epoch": 24_000 // 50,
        "patience": True,
        "reuse_patches": True,
        "val_fraction": 0.2,
        "test_fraction": 0.2,
        "coordinates": False,
        "scales": [1],
        "prior_correction": False,
        "sample_seed": 0,
        "raw_centroids": True,
        "dense": False,
        "min_blob_mm3": 500,
    },
}


def config(bundle, name):
    return yaml.safe_load((ROOT / "bundles" / bundle / "configs" / f"{name}.yaml").read_bytes())


@pytest.mark.parametrize("bundle", PAPER_BUNDLES)
def test_paper_yaml_holds_the_papers_numbers(bundle):
    stock = config(bundle, "train") | config(bundle, "inference")
    assert config(bundle, "paper").keys() <= stock.keys()
    assert {key: (stock | config(bundle, "paper"))[key] for key in PAPERS[bundle]} == PAPERS[bundle]
    assert config(bundle, "paper")["clip_outliers"] is False


@pytest.mark.parametrize("bundle", BUNDLES)
def test_evaluation_segments_as_inference_does(bundle):
    inference, evaluation = config(bundle, "inference"), config(bundle, "evaluate")
    del evaluation["evaluator"]["key_metric"]
    differing = {key for key in inference.keys() & evaluation.keys() if inference[key] != evaluation[key]}
    assert differing == {"output_dir", "settings"}
    assert inference["architecture"]["_target_"] == config(bundle, "train")["network_def"]["_target_"]


@pytest.mark.parametrize("bundle", BUNDLES)
def test_with_no_data_a_demo_model_learns_and_stays_apart(tmp_path, tissue_data, bundle):
    folder = shutil.copytree(
        ROOT / "bundles" / bundle, tmp_path / bundle, ignore=shutil.ignore_patterns("demo", "training")
    )
    if bundle not in READY:
        (folder / "models" / "model.pt").unlink(missing_ok=True)
    before = {path: path.read_bytes() for path in folder.glob("models/*.pt")}
    with pytest.raises(Refusal, match=r"there is no model.*train\.yaml"):
        run(folder, "inference", output_dir=tmp_path / "none")
    run(folder, "train", **TINY[bundle] | LEARNS[bundle])
    run(folder, "inference", output_dir=tmp_path / "masks", force=True)
    run(folder, "evaluate", output_dir=tmp_path / "scores", force=True)
    assert len(list(tmp_path.glob("masks/phantom-*_seg.nii.gz"))) == 3
    assert float(table(tmp_path / "scores" / "summary.csv")[-1]["dice"]) > 0.5
    assert {"history.csv", "curves.png", "run.json"} <= {path.name for path in folder.glob("models/demo/training/*")}
    assert {path: path.read_bytes() for path in folder.glob("models/*.pt")} == before
    if not before:
        with pytest.raises(Refusal, match="there is no model"):
            run(folder, "inference", input=tissue_data, output_dir=tmp_path / "real")


@pytest.mark.parametrize("bundle", PAPER_BUNDLES)
def test_the_paper_overlay_trains_and_segments(tmp_path, bundle):
    short = {"dense3d": {}, "dilated": {"voxels_per_class": 1, "crop_size": 1, "batch_size": 6}}.get(
        bundle, {"steps_per_epoch": 30}
    )
    run(bundle, "train+paper", ckpt_dir=tmp_path, phantom_size=16, **TINY[bundle] | short)
    weights, metadata = load_model(tmp_path / "model.pt")
    if bundle == "dense3d":
        weights["classifier.2.bias"][0] = -1e3  # six steps do not teach it to leave the background
    save_model(tmp_path / "model.pt", weights, metadata)
    run(bundle, "inference+paper", ckpt_dir=tmp_path, output_dir=tmp_path / "out", force=True)
    assert [float(row["total_mm3"]) > 0 for row in table(tmp_path / "out" / "volumes.csv")] == [True] * 3


@pytest.mark.parametrize(("leaves_brain_unlabelled", "outputs"), [(False, 3), (True, 4)])
def test_dilated_adds_a_background_class_only_for_unlabelled_brain(tmp_path, leaves_brain_unlabelled, outputs):
    phantom = tissue_phantom(1, 16)
    phantom.label[:, :, : 5 * leaves_brain_unlabelled] = 0
    for role, voxels in {**phantom.images, "Seg": phantom.label}.items():
        save(tmp_path / "data" / f"a-{role}.nii", voxels)
    run(
        "dilated",
        "train",
        dataset_dir=tmp_path / "data",
        ckpt_dir=tmp_path / "m",
        **TINY["dilated"] | {"max_epochs": 1},
    )
    assert len(load_model(tmp_path / "m" / "model.pt")[0]["classifier.bias"]) == outputs


def test_a_patch_cnn_learns_from_side_files_and_whole_heads_with_masks(tmp_path, hippocampus_data):
    for number in (1, 2, 3):
        image, label = (voxels_of(hippocampus_data / f"phantom-{number}-{role}.nii.gz") for role in ("T1", "label"))
        files = {"T1": image + 300 * (image == 0), "mask": image > 0, "L": label == 1, "R": label == 2}
        for role, voxels in files.items():
            save(tmp_path / "data" / f"s{number}_{role}.nii", voxels.astype("int16"))
    future_work = {"coordinates": True, "scales": [1, 2]}
    shared = {"dataset_dir": tmp_path / "data", "ckpt_dir": tmp_path / "m"}
    run("hippocampus_patch", "train", **shared, **TINY["hippocampus_patch"] | future_work | {"steps_per_epoch": 40})
    run("hippocampus_patch", "evaluate", **shared, output_dir=tmp_path / "out", min_blob_mm3=8)
    weights, metadata = load_model(tmp_path / "m" / "model.pt")
    assert metadata.classes == {"left": 1, "right": 2}
    assert torch.all((weights["region"] > 0) & (weights["region"] < 1))
    assert float(table(tmp_path / "out" / "summary.csv")[-1]["dice"]) > 0.5


def test_paper_tables_run_and_resume(tmp_path, hippocampus_data):
    rows = list(experiments())
    assert [sum(table == number for table, _ in rows) for number in range(1, 6)] == [9, 5, 5, 3, 15]
    small = [row for row in rows if row[1]["patch_size"] == 12]
    settings = {
        "dataset_dir": hippocampus_data,
        "max_epochs": 1,
        "steps_per_epoch": 25,
        "val_batches": 2,
        "force": True,
    }
    run_tables(tmp_path, settings, small[:1])
    (first,) = tmp_path.glob("*/model.pt")
    written = first.stat().st_mtime_ns
    results = table(run_tables(tmp_path, settings, small))
    assert [(row["table"], row["variant"]) for row in results] == [("2", "stacked"), ("3", "triplanar"), ("4", "3d")]
    assert all(0 <= float(row["test_error"]) < 0.6 and float(row["false_positives"]) >= 0 for row in results)
    assert first.stat().st_mtime_ns == written
    with pytest.raises(Refusal, match="other data or settings"):
        run_tables(tmp_path, settings | {"max_epochs": 2}, small)

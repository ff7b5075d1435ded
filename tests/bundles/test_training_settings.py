"""Settings that once gave a wrong model without a word."""

import json
import re
import shutil

import nibabel as nib
import numpy as np
import pytest

from neurobundles.bundle import setting_types
from neurobundles.data.errors import Refusal
from neurobundles.experiments.workflows import workflow
from neurobundles.model.storage import read_metadata
from neurobundles.sampling.batches import IGNORED
from neurobundles.training import budget
from neurobundles.training.schedule import GENTLE_STEPS
from neurobundles.training.validation import Validation
from tests.bundles.test_training import signal_at
from tests.helpers import TINY, run, same_weights, save, table, voxels_of, write_overlay


def relabelled(source, target, change):
    shutil.copytree(source, target, ignore=shutil.ignore_patterns("*.json"))
    for path in target.glob("*label*"):
        label = voxels_of(path).astype(np.int16)
        is_right = np.indices(label.shape)[0] >= len(label) // 2
        save(path, change(label, is_right).astype(np.int16), nib.load(path).affine)
    return target


def train(data, folder, bundle="dense3d", config="train", **settings):
    run(bundle, config, dataset_dir=data, ckpt_dir=folder, **TINY[bundle] | settings)
    return folder / "model.pt"


@pytest.mark.parametrize(
    "typed",
    [
        "{GM: [42, 3-5], WM: 2}",
        "GM=[42,3..5],WM=2",
        "{GM: [42,\n 3-5],\n\tWM: 2}\n",
        "{'GM': ['42', '3-5'], 'WM': [2], 'background': 0}",
        {"GM": (42, "3-5"), "WM": "2"},
    ],
)
def test_labels_merge_lists_and_ranges(typed):
    assert setting_types.labels(typed) == {"GM": [42, 3, 4, 5], "WM": 2}


@pytest.mark.parametrize(
    "typed", ["{A: [1, 2], B: 2}", "{A: 5-3}", "{A: []}", "{A: [1, 0]}", "{A: 1.5}", "{A: 1, A: 2}"]
)
def test_unclear_labels_are_refused(typed):
    with pytest.raises(ValueError, match=r"own values|repeated name"):
        setting_types.labels(typed)


def test_a_name_that_an_overlay_repeats_is_refused(tmp_path, tissue_data):
    overlay = write_overlay(tmp_path / "o.yaml", "labels: {GM: 3, GM: 42}")
    with pytest.raises(Refusal, match="labels repeats a name"), pytest.warns(UserWarning, match="Duplicate"):
        run("dense3d", "train", overlay, dataset_dir=tissue_data, ckpt_dir=tmp_path / "m")


def test_merged_hemispheres_train_and_score_as_whole_classes(tmp_path, tissue_data, tissue_model):
    sided = relabelled(tissue_data, tmp_path / "sided", lambda label, is_right: label + (label > 10) * is_right)
    labels = "{CSF: 10, GM: [151, 150], WM: 250-251}"
    merged = train(sided, tmp_path / "merged", labels=labels)
    assert same_weights(merged, train(tissue_data, tmp_path / "whole"))
    assert read_metadata(merged).classes == {"CSF": 10, "GM": 151, "WM": 250}
    runs = {
        "plain": {"dataset_dir": tissue_data, "ckpt_dir": tissue_model},
        "given": {"dataset_dir": sided, "ckpt_dir": tissue_model, "labels": labels},
        "whole": {"dataset_dir": tissue_data, "ckpt_dir": tmp_path / "whole"},
        "remembered": {"dataset_dir": sided, "ckpt_dir": merged.parent},
    }
    for name, settings in runs.items():
        run("dense3d", "evaluate", output_dir=tmp_path / f"out-{name}", **settings)
    scores = [table(tmp_path / f"out-{name}" / "metrics.csv") for name in runs]
    assert scores[0] == scores[1] != scores[2] == scores[3]


def test_ignored_voxels_count_in_neither_loss_nor_scores(tmp_path, tissue_data, tissue_model):
    data = relabelled(tissue_data, tmp_path / "data", lambda label, is_right: np.where(is_right, 251, label))
    labels = {"background": 0, "CSF": 10, "GM": 150, "WM": 250, "ignore": 251}
    (data / "dataset.json").write_text(json.dumps({"labels": labels}))
    flow = workflow("dense3d", ["train"], {"dataset_dir": data, "ckpt_dir": tmp_path / "m", "augment": False})
    assert flow.parser.get_parsed_content("train#sampler").batch(0)["label"].unique().tolist() == [IGNORED, 0, 1, 2, 3]
    assert list(read_metadata(train(data, tmp_path / "m")).classes) == ["CSF", "GM", "WM"]
    run("dense3d", "evaluate", dataset_dir=data, ckpt_dir=tissue_model, output_dir=tmp_path / "out")
    mask, label = (
        voxels_of(path)[:12] == 250 for path in (tmp_path / "out/phantom-6_seg.nii.gz", *data.glob("*6-label*"))
    )
    dice = 2 * (mask & label).sum() / (mask.sum() + label.sum())
    assert float(table(tmp_path / "out" / "metrics.csv")[-1]["dice"]) == pytest.approx(dice, abs=1e-5)


class TestTimeBudget:
    """On a clock that the test sets."""

    @pytest.fixture
    def now(self, monkeypatch):
        now = [0.0]
        monkeypatch.setattr(budget, "time", type("Clock", (), {"monotonic": lambda: now[0]}))
        return now

    def test_it_leaves_what_the_start_took_and_the_end_needs(self, now, caplog):
        planned, now[0] = budget.Budget(0.5), 6
        planned.plan(validation_seconds=5, calibration_seconds=[0])
        planned.start_clock()
        now[0] += planned.budget_seconds + 5
        assert 0 < planned.seconds_left() == pytest.approx(30 - now[0] - budget.SAVING_SECONDS)
        assert not caplog.text

    def test_it_says_at_once_if_it_cannot_hold(self, now, monkeypatch):
        said = []
        monkeypatch.setattr(budget.log, "warning", lambda text, *values: said.append(text % values))
        budget.Budget(0.5).plan(validation_seconds=40)
        assert re.match(r"--max_minutes 0.5 cannot be kept.* will take up to 49 s", said[0])


def test_training_the_cascade_from_sides_alone_is_refused(tmp_path, hippocampus_data):
    with pytest.raises(Refusal, match=r"--fine_tune false needs .* --white_matter"):
        train(hippocampus_data, tmp_path, "hippocampus", fine_tune=False)
    assert not list(tmp_path.iterdir())


def test_the_best_model_so_far_of_a_run_from_scratch_is_complete(tmp_path, hippocampus_data, monkeypatch):
    data = relabelled(hippocampus_data, tmp_path / "data", lambda label, _: np.where(label, label + 10, 3))
    settings = {"labels": "{left: 11, right: 12}", "output_labels": "{left: 1, right: 2}", "white_matter": 3}
    with pytest.raises(SystemExit):
        signal_at(monkeypatch, 4)
        train(data, tmp_path / "m", "hippocampus", fine_tune=False, force=True, **settings)
    metadata = read_metadata(tmp_path / "m" / "training" / "model.pt")
    assert (metadata.classes, len(metadata.calibration["brain_mm3"])) == ({"left": 1, "right": 2}, 2)


@pytest.mark.parametrize("split", [{"val_cases": 5}, {"fold": "all"}])
def test_fine_tuning_never_publishes_worse_weights(tmp_path, tissue_data, tissue_model, capsys, split):
    model = train(tissue_data, tmp_path, init_from=tissue_model, learning_rate=20, **split)
    assert same_weights(model, tissue_model / "model.pt")
    assert "did not improve on the starting weights" in capsys.readouterr().out


def test_fine_tuning_matches_contrasts_and_classes_by_name(tmp_path, tissue_data, tissue_model):
    model = train(tissue_data, tmp_path, init_from=tissue_model, channels="T2,T1", labels="{WM: 250, csf: 10, GM: 150}")
    assert (read_metadata(model).channels, list(read_metadata(model).classes)) == (["T1", "T2"], ["csf", "GM", "WM"])


def test_fine_tuning_starts_gently(tmp_path, tissue_data, tissue_model):
    train(tissue_data, tmp_path, init_from=tissue_model, schedule="constant")
    rates = [float(row["learning_rate"]) for row in table(tmp_path / "training" / "history.csv")]
    assert rates == pytest.approx([0.01 * step / GENTLE_STEPS for step in (3, 6)])


def test_a_model_of_one_sided_classes_is_never_mirrored(tmp_path, hippocampus_data):
    model = train(hippocampus_data, tmp_path / "m", labels="{body: 1}", channels="T1")
    assert not read_metadata(model).is_symmetric
    with pytest.raises(Refusal, match=r"--mirror true would lower the accuracy.* body lay on one side"):
        run("dense3d", "inference", input=hippocampus_data, ckpt_dir=model, output_dir=tmp_path / "out", mirror=True)
    both = read_metadata(train(hippocampus_data, tmp_path / "both", labels="{body: [1, 2]}", channels="T1"))
    assert both.is_symmetric


def test_the_papers_seed_changes_the_initial_weights_and_not_the_patches(tmp_path, hippocampus_data):
    drawn = []
    for seed in (0, 1):
        settings = {"dataset_dir": hippocampus_data, "ckpt_dir": tmp_path, "val_cases": 1, "test_cases": 2}
        flow = workflow("hippocampus_patch", ["train", "paper"], settings | {"seed": seed, "patch_size": 10})
        get = flow.parser.get_parsed_content
        drawn.append((get("network").hidden.weight, get("train#sampler").batch(0)["image"].views[0]))
    assert [first.equal(second) for first, second in zip(*drawn, strict=True)] == [False, True]
    assert not get("metadata").clip_outliers


def test_patience_stops_a_run(tmp_path, hippocampus_data, monkeypatch):
    monkeypatch.setattr(Validation, "score", lambda _, epoch, if_needed: min(0.5 + 0.1 * epoch, 0.8))
    train(hippocampus_data, tmp_path, "hippocampus_patch", patience=True, max_epochs=50)
    assert [row["epoch"] for row in table(tmp_path / "training" / "history.csv")][-1] == "6"

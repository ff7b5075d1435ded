"""Runs that are checked, stopped, killed, resumed, repeated and divided."""

import errno
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import nibabel as nib
import pytest
import torch

from neurobundles.data.errors import Refusal
from neurobundles.training.budget import Budget
from neurobundles.training.run import TrainingRun
from neurobundles.training.validation import Validation
from tests.helpers import BUNDLES, TINY, command_line, run, same_weights, save, succeed, table, voxels_of, weights_of

QUICK = TINY["dense3d"] | {"dropout": 0.2}


def train(data, folder, **settings):
    run("dense3d", "train", dataset_dir=data, ckpt_dir=folder, **QUICK | settings)
    return folder / "model.pt"


def signal_at(monkeypatch, step, number=signal.SIGTERM):
    before_step = TrainingRun._before_step

    def with_signal(self):
        if self.trainer.state.iteration == step:
            signal.raise_signal(number)
        before_step(self)

    monkeypatch.setattr(TrainingRun, "_before_step", with_signal)


def test_the_data_check_lists_every_error_at_once(tmp_path, tissue_data):
    data = shutil.copytree(tissue_data, tmp_path / "data", ignore=shutil.ignore_patterns("*.json"))
    affine, label = nib.load(data / "phantom-2-label.nii.gz").affine, voxels_of(data / "phantom-2-label.nii.gz")
    (data / "phantom-1-T2.nii.gz").unlink()
    save(data / "phantom-3-label.nii.gz", label, 2 * affine)
    label[12, 12, 12] = 200
    save(data / "phantom-2-label.nii.gz", label, affine)
    for old, new in (("T1", "x"), ("T2", "T1"), ("x", "T2")):
        (data / f"phantom-4-{old}.nii.gz").rename(data / f"phantom-4-{new}.nii.gz")
    with pytest.raises(Refusal, match="4 errors") as refusal:
        train(data, tmp_path / "m")
    for cause in ("phantom-1 has no T2", "10, 150, 200, 250; expected 10, 150, 250", "not on the grid", "look swapped"):
        assert cause in str(refusal.value)
    assert not (tmp_path / "m").exists()


def test_a_used_folder(tmp_path, tissue_data, caplog):
    run("dense3d", "train", ckpt_dir=tmp_path / "m", phantom_size=16, **QUICK)
    model = train(tissue_data, tmp_path / "m", test_cases="2")  # a demo model gives way
    content = model.read_bytes()
    assert json.loads((tmp_path / "m/training/run.json").read_text())["split"]["test"] == ["phantom-2"]
    moved = shutil.copytree(tissue_data, tmp_path / "moved")
    assert train(moved, tmp_path / "m", test_cases="2").read_bytes() == content
    with pytest.raises(Refusal, match=r"learning_rate was 0\.01.*--ckpt_dir.*--init_from"):
        train(moved, tmp_path / "m", test_cases="2", learning_rate=0.1)
    path = moved / "phantom-1-T1.nii.gz"
    save(path, voxels_of(path) * 2, nib.load(path).affine)
    for data in (moved, None):
        with pytest.raises(Refusal, match="other data"):
            train(data, tmp_path / "m", test_cases="2")
    shutil.rmtree(tmp_path / "m" / "training")
    with pytest.raises(Refusal, match="from elsewhere"):
        train(tissue_data, tmp_path / "m", test_cases="2")
    assert model.read_bytes() == content


@pytest.mark.parametrize("bundle", BUNDLES)
def test_a_stopped_run_resumes_to_the_same_weights(tmp_path, tissue_data, data_for, monkeypatch, bundle):
    settings = {"dataset_dir": data_for[bundle], **TINY[bundle]}
    run(bundle, "train", ckpt_dir=tmp_path / "whole", **settings)
    for step, number in ((2, signal.SIGINT), (3, signal.SIGTERM), (6, signal.SIGTERM)):
        with monkeypatch.context() as patch, pytest.raises(SystemExit) as stop:
            signal_at(patch, step, number)
            run(bundle, "train", ckpt_dir=tmp_path / "broken", **settings)
        assert stop.value.code == 128 + number
    with pytest.raises(Refusal, match="training has not finished"):
        run(bundle, "inference", input=tissue_data, ckpt_dir=tmp_path / "broken", output_dir=tmp_path / "out")
    with pytest.raises(Refusal, match="unfinished run with other settings"):
        run(bundle, "train", ckpt_dir=tmp_path / "broken", seed=1, **settings)
    run(bundle, "train", ckpt_dir=tmp_path / "broken", **settings)
    assert same_weights(tmp_path / "whole" / "model.pt", tmp_path / "broken" / "model.pt")


def test_a_run_begun_by_the_first_release_resumes_with_its_recipe(tmp_path, tissue_data, monkeypatch):
    """That release had other defaults, and no settings for augmentation."""
    defaults = {"optimizer_name": "adamw", "learning_rate": 0.003, "freeze_norm_at": 0.7, "batch_size": 2}
    recipe = defaults | {"augment": False, "single_contrasts": False}
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        signal_at(patch, 4)
        train(tissue_data, tmp_path / "old", **recipe)
    path = tmp_path / "old" / "training" / "run.json"
    record = json.loads(path.read_text())
    del record["settings"]["augment"], record["settings"]["single_contrasts"]
    record["changed"] = [key for key in record["changed"] if key not in recipe]
    path.write_text(json.dumps(record | {"versions": record["versions"] | {"neurobundles": "0.1.0"}}))
    with pytest.raises(Refusal, match="seed was 0"):
        train(tissue_data, tmp_path / "old", seed=1)
    for _ in ("resumes", "is finished"):
        assert same_weights(train(tissue_data, tmp_path / "old"), train(tissue_data, tmp_path / "new", **recipe))


KILLER = """
import os, random, signal, sys, threading
from pathlib import Path
import monai.bundle, neurobundles.bundle.command, neurobundles.bundle.training
from neurobundles.training import checkpoints
from tests.bundles.test_training import train
data, folder, seconds = Path(sys.argv[1]), Path(sys.argv[2]), float(sys.argv[3])
checkpoints.MAX_SHARE_OF_TIME = 1e9  # save after every epoch, so that kills often strike a save
random.seed(0)
def attempt(name, kill_after):
    if not (child := os.fork()):
        if kill_after is not None:
            start = checkpoints.StopSignals.caught
            timer = threading.Timer(kill_after, os.kill, (os.getpid(), signal.SIGKILL))
            checkpoints.StopSignals.caught = lambda self: (timer.start(), start(self))[1]
        train(data, folder / name, max_epochs=40, steps_per_epoch=2, val_interval=2)
        os._exit(0)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
attempts = [("whole", None), *(("broken", random.uniform(0, seconds)) for _ in range(20)), ("broken", None)]
print("STATUS", [attempt(*arguments) for arguments in attempts])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="forks, to spare twenty start-ups")
def test_twenty_kills_at_random_moments_change_nothing(tmp_path, tissue_data):
    one_thread = os.environ | {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}  # thread pools survive no fork
    output = succeed([sys.executable, "-c", KILLER, tissue_data, tmp_path, 0.6], env=one_thread).stdout
    first, *killed, last = json.loads(output.rpartition("STATUS")[2])
    assert (first, last) == (0, 0)
    assert {-signal.SIGKILL} <= set(killed) <= {0, -signal.SIGKILL}
    assert same_weights(tmp_path / "whole" / "model.pt", tmp_path / "broken" / "model.pt")
    assert [row["step"] for row in table(tmp_path / "broken/training/history.csv")] == [
        str(2 * n) for n in range(1, 41)
    ]


def test_a_full_disk_loses_no_earlier_model(tmp_path, tissue_data, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        signal_at(patch, 4)
        train(tissue_data, tmp_path, fold="all")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.pt")}

    def write_half(path, content):
        with path.open("wb") as file:
            file.write(content[: len(content) // 2])
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(Refusal, match="No space left"):
        patch.setattr(Path, "write_bytes", write_half)
        train(tissue_data, tmp_path, fold="all")
    assert len(before) == 2
    assert {path: path.read_bytes() for path in tmp_path.rglob("*.pt")} == before
    assert train(tissue_data, tmp_path, fold="all").is_file()


def test_the_best_model_is_kept_across_a_resume(tmp_path, tissue_data, monkeypatch):
    monkeypatch.setattr(Validation, "score", lambda _, epoch, if_needed: 1 / epoch)
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        signal_at(patch, 4)
        train(tissue_data, tmp_path / "m")
    shutil.copy(tmp_path / "m/training/model.pt", tmp_path / "first.pt")
    assert same_weights(train(tissue_data, tmp_path / "m"), tmp_path / "first.pt")


def test_a_diverging_run_stops_and_leaves_no_model(tmp_path, tissue_data):
    with pytest.raises(Refusal, match=r"(loss is nan|NaN|not finite) at step \d"):
        train(tissue_data, tmp_path, learning_rate=1e30, weight_decay=1e30)
    assert not (tmp_path / "model.pt").exists()


def test_a_time_budget_runs_the_schedule_to_its_end(tmp_path, tissue_data, monkeypatch):
    """On a clock by which a step takes a hundredth of the time for training."""
    monkeypatch.setattr(Budget, "clock", lambda budget: (budget.step + 1) * budget.budget_seconds / 99.5)
    train(tissue_data, tmp_path, max_minutes=30, max_epochs=10**6, steps_per_epoch=25, val_interval=10**6)
    rows = table(tmp_path / "training" / "history.csv")
    assert [(row["step"], bool(row["val_dice"])) for row in rows][2:] == [("75", False), ("100", True)]
    rates = [float(row["learning_rate"]) for row in rows]
    assert rates == pytest.approx([0.01 * (1 - step / 99.5) / 0.97 for step in (24, 49, 74, 99)])


def test_fine_tuning_for_other_classes_keeps_all_but_the_last_layer(tmp_path, tissue_data, tissue_model):
    model = train(tissue_data, tmp_path, init_from=tissue_model, labels="{WM: 250}", learning_rate=0, test_cases=1)
    old, new = weights_of(tissue_model / "model.pt"), weights_of(model)
    assert (len(new["classifier.2.bias"]), torch.equal(old["stem.3.weight"], new["stem.3.weight"])) == (2, True)
    assert json.loads((tmp_path / "training" / "run.json").read_text())["split"]["test"] == ["phantom-1"]
    run("dense3d", "evaluate", dataset_dir=tissue_data, ckpt_dir=tmp_path, output_dir=tmp_path / "out")
    assert table(tmp_path / "out" / "metrics.csv")[0]["split"] == "train"  # the first model trained on phantom 1


def test_folds_score_their_own_cases_and_average_on_new_ones(tmp_path, tissue_data, tissue_model):
    for fold in range(5):
        train(
            tissue_data,
            tmp_path / "cv" / f"fold{fold}",
            fold=fold,
            test_cases=6,
            max_epochs=1,
            init_from=None,
            steps_per_epoch=12,
        )
    run(
        "dense3d",
        "evaluate",
        dataset_dir=tissue_data,
        ckpt_dir=tmp_path / "cv",
        output_dir=tmp_path / "all",
        probabilities=True,
    )
    means = {row["group"]: row["cases"] for row in table(tmp_path / "all" / "summary.csv") if row["class"] == "mean"}
    assert means == {f"fold {fold}": "1" for fold in range(5)} | {"test": "1", "val": "5"}
    maps = []
    for fold in range(5):
        scan, out = tissue_data / "phantom-6-T1.nii.gz", tmp_path / str(fold)
        run(
            "dense3d",
            "inference",
            input=scan,
            ckpt_dir=tmp_path / "cv" / f"fold{fold}",
            output_dir=out,
            probabilities=True,
        )
        maps.append(voxels_of(out / "phantom-6_prob.nii.gz"))
    assert abs(sum(maps) / 5 - voxels_of(tmp_path / "all" / "phantom-6_prob.nii.gz")).max() < 1e-5


def under_torchrun(words):
    launcher = [words[0], "-m", "torch.distributed.run", "--nproc_per_node=2", "--rdzv_backend=c10d"]
    return [*launcher, "--rdzv_endpoint=127.0.0.1:0", "--local_addr=127.0.0.1", *words[1:]]


LOOPBACK = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}
SPY = """
+run:
  - $torch.save([@network.state_dict(), @train#sampler.batch(0)["image"], @state.iteration], '{}' + str(@state.rank))
state: $@train#trainer.state
"""


def train_on_two(tmp_path, bundle, data, **settings):
    (tmp_path / "spy.yaml").write_text(SPY.format(tmp_path / "rank"))
    config = f"train+multi_gpu_train+{tmp_path / 'spy'}"
    return under_torchrun(
        command_line(bundle, config, dataset_dir=data, ckpt_dir=tmp_path / "m", **TINY[bundle] | settings)
    )


def assert_ranks_agree(tmp_path):
    (weights, batch, step), (other_weights, other_batch, other_step) = (
        torch.load(tmp_path / f"rank{n}", weights_only=False) for n in (0, 1)
    )
    learned = [name for name in weights if "running_" not in name]  # DDP copies rank zero's statistics before each step
    assert all(torch.equal(weights[name], other_weights[name]) for name in learned)
    assert step == other_step
    assert str(batch) != str(other_batch)
    assert [path.name for path in (tmp_path / "m").glob("*.pt")] == ["model.pt"]


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
class TestTwoProcesses:
    @pytest.mark.parametrize("bundle", [name for name in BUNDLES if name != "dense3d"])
    def test_they_draw_apart_and_end_alike(self, tmp_path, data_for, bundle):
        succeed(train_on_two(tmp_path, bundle, data_for[bundle]), env=LOOPBACK)
        assert_ranks_agree(tmp_path)

    def test_they_stop_together_and_resume(self, tmp_path, tissue_data):
        words = train_on_two(tmp_path, "dense3d", tissue_data, max_minutes=0.15, max_epochs=10**6)
        with subprocess.Popen(words, env=LOOPBACK, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as first:
            while first.poll() is None and not (tmp_path / "m/training/state.pt").exists():
                time.sleep(0.05)
            first.terminate()
        assert succeed(words, env=LOOPBACK).stdout.count("Resuming at step") == 2
        assert_ranks_agree(tmp_path)
        steps = [int(row["step"]) for row in table(tmp_path / "m/training/history.csv")]
        assert steps == sorted(set(steps))

    def test_they_divide_a_batch(self, tmp_path, tissue_data, tissue_model):
        shared = {"dataset_dir": tissue_data, "ckpt_dir": tissue_model, "precision": "fp32"}
        succeed(
            under_torchrun(command_line("dense3d", "evaluate", output_dir=tmp_path / "two", **shared)), env=LOOPBACK
        )
        run("dense3d", "evaluate", output_dir=tmp_path / "one", device="cpu", **shared)
        assert table(tmp_path / "two" / "metrics.csv") == table(tmp_path / "one" / "metrics.csv")

"""The commands that repeat published experiments, and the race against the baseline."""

import json
import sys

import pytest
from scipy.spatial import distance

from neurobundles.data.errors import Refusal
from neurobundles.data.phantoms import tissue_phantom, write_phantoms
from neurobundles.experiments import reproduce
from tests.benchmarks import race
from tests.helpers import table, voxels_of


def test_reproduce_prints_ours_beside_the_papers_and_resumes(tmp_path, monkeypatch, capsys):
    data, out = write_phantoms(tissue_phantom, tmp_path / "iseg", range(1, 11), 16), tmp_path / "out"
    words = "--recipe default --methods dense3d dilated-shared --max_epochs 1 --steps_per_epoch 12 --force true"
    monkeypatch.setattr(sys, "argv", ["", "--dataset_dir", str(data), "--output_dir", str(out), *words.split()])
    reproduce.main()
    ours, paper, dilated, _ = table(out / "default.csv")
    assert (ours["scored_on"], ours["steps"], len(dilated["scored_on"].split())) == ("phantom-9", "12", 3)
    scored = table(out / "dense3d-default" / "scores" / "metrics.csv")
    assert [(row["split"], ours[row["class"]]) for row in scored] == [
        ("test", f"{float(r['dice']):.3f}") for r in scored
    ]
    assert (len(scored), paper["WM"]) == (3, "0.913")
    assert "not as long as the papers'" in capsys.readouterr().out
    written = (out / "dense3d-default" / "model.pt").stat().st_mtime_ns
    reproduce.main()
    assert (out / "dense3d-default" / "model.pt").stat().st_mtime_ns == written


def test_reproduce_refuses_other_data(tmp_path, tissue_data):
    with pytest.raises(Refusal, match="holds 6 labelled cases"):
        reproduce.reproduce(tmp_path, "paper", {"dataset_dir": tissue_data})


def test_the_race_scores_the_peer_and_a_bundle_on_one_split(tmp_path, tissue_data, monkeypatch):
    entrants = ["peer:0.02", "dense3d:10:max_epochs=1:steps_per_epoch=25"]
    monkeypatch.setattr(sys, "argv", ["", str(tissue_data), str(tmp_path), *entrants, "--val", "4", "--test", "5-6"])
    race.main()
    ours, peer = (json.loads(path.read_text()) for path in sorted(tmp_path.glob("*/result.json")))
    assert ours["dice"] == pytest.approx(ours["curve"][-1][1], abs=0.1)
    masks = {number: next(tmp_path.glob(f"peer*/phantom-{number}.nii.gz")) for number in (5, 6)}
    scores = []
    for number, path in masks.items():
        mask, label = voxels_of(path), voxels_of(tissue_data / f"phantom-{number}-label.nii.gz")
        scores += [1 - distance.dice((mask == value).ravel(), (label == value).ravel()) for value in (10, 150, 250)]
    assert peer["dice"] == pytest.approx(sum(scores) / 6)
    assert peer["curve"][-1][0] >= 0.02
    assert sorted(path.name for path in tmp_path.glob("peer*/phantom*")) == ["phantom-5.nii.gz", "phantom-6.nii.gz"]
    assert (tmp_path / "race.png").stat().st_size > 0

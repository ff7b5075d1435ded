"""The shipped hippocampus weights on real anatomy."""

import nibabel as nib
import numpy as np
import pytest

from neurobundles.data.errors import Refusal
from neurobundles.model.storage import read_metadata
from neurobundles.training.validation import Validation
from tests.anatomy import template_head
from tests.helpers import ROOT, TINY, in_ras, run, save, table, turned, voxels_of, weights_of

# The template's hippocampi are centred near these MNI coordinates.
CENTRES = {1: (-26, -21, -14), 2: (26, -21, -14)}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder, (head, affine) = tmp_path_factory.mktemp("heads"), template_head()
    lopsided = np.concatenate([head[:98], np.repeat(head[98:], [2 if x % 6 == 0 else 1 for x in range(99)], axis=0)])
    scans = {
        "plain": (head, affine),
        "reordered": turned(head * 1000, affine, "PIL"),
        "z-scored": (np.where(head > 0, (head - head[head > 0].mean()) / head[head > 0].std(), 0), affine),
        "tilted": template_head(degrees=(25, 0, 12)),
        "coarse": template_head(mm=2),
        "wide-right": (lopsided, affine),
        "wide-left": (lopsided[::-1], affine),
        "inverted": ((1.3 * head.max() - head) * (head > 0), affine),
        "half": (head[:98], affine),
        "front": (head[:, 90:], affine),
        "upside-down": (head[:, :, ::-1], affine),
        "noise": (np.random.default_rng(0).rayleigh(50, (96, 96, 96)).astype(np.float32), np.diag([2, 2, 2, 1])),
    }
    for name, scan in scans.items():
        save(folder / "in" / f"{name}.nii", *scan)
    save(folder / "in" / "analyze.hdr", *template_head(mm=2), nib.AnalyzeImage)
    with pytest.raises(Refusal, match="cases failed"):
        run("hippocampus", "inference", input=folder / "in", output_dir=folder / "out")
    return folder / "out", {row["case"]: row for row in table(folder / "out" / "volumes.csv")}


def volumes(row):
    return [float(row[f"{name}_mm3"]) for name in ("left", "right", "brain")]


def test_sides_positions_and_sizes(results):
    out, rows = results
    mask, (left, right, brain) = nib.load(out / "plain_seg.nii.gz"), volumes(rows["plain"])
    for value, centre in CENTRES.items():
        found = nib.affines.apply_affine(mask.affine, np.argwhere(np.asarray(mask.dataobj) == value).mean(axis=0))
        assert np.linalg.norm(found - centre) < 4
    assert 3500 < left < 6000  # the template is larger than most brains
    assert right == pytest.approx(left, rel=0.02)  # and symmetric
    assert 1.4e6 < brain < 1.95e6
    assert (rows["plain"]["status"], rows["plain"]["intracranial_mm3"]) == ("ok", "")


def test_axis_order_scale_tilt_and_voxel_size_change_little(results):
    out, rows = results
    assert (in_ras(out / "reordered_seg.nii.gz") != in_ras(out / "plain_seg.nii.gz")).sum() < 40
    for name in ("tilted", "coarse", "z-scored"):
        assert volumes(rows[name]) == pytest.approx(volumes(rows["plain"]), rel=0.06)


def test_a_mirrored_head_swaps_the_sides(results):
    (left, right, _), mirrored = volumes(results[1]["wide-right"]), volumes(results[1]["wide-left"])
    assert right > 1.05 * left
    assert float(results[1]["wide-right"]["asymmetry"]) == pytest.approx(2 * (left - right) / (left + right), abs=1e-4)
    assert mirrored[:2] == pytest.approx([right, left], rel=0.005)


@pytest.mark.parametrize("name", ["inverted", "half", "front", "upside-down", "noise"])
def test_what_is_not_a_whole_t1_brain_does_not_pass(results, name):
    assert results[1][name]["status"] in ("failed", "flagged")


def test_a_guess_at_left_and_right_is_flagged(results):
    assert results[1]["analyze"]["status"] == "flagged"
    assert "left and right are a guess" in results[1]["analyze"]["notes"]


def test_fine_tuning_needs_only_sides_and_leaves_the_coarse_stage_and_the_shipped_file(results, tmp_path, monkeypatch):
    monkeypatch.setattr(Validation, "is_better", lambda *_: False)  # its own masks teach it nothing
    head, affine = template_head()
    save(tmp_path / "data" / "a_T1.nii", head, affine)
    save(
        tmp_path / "data" / "a_label.nii",
        np.array([0, 17, 53], np.uint8)[voxels_of(results[0] / "plain_seg.nii.gz")],
        affine,
    )
    settings = {"dataset_dir": tmp_path / "data", "labels": "{right: 53, left: 17}", **TINY["hippocampus"]}
    with pytest.raises(Refusal, match="--ckpt_dir"):
        run("hippocampus", "train", **settings)
    run("hippocampus", "train", ckpt_dir=tmp_path / "m", **settings)
    shipped, tuned = weights_of(ROOT / "bundles/hippocampus/models/model.pt"), weights_of(tmp_path / "m" / "model.pt")
    assert {name.split(".")[0] for name in shipped if not shipped[name].equal(tuned[name])} == {"fine"}
    run("hippocampus", "evaluate", dataset_dir=tmp_path / "data", ckpt_dir=tmp_path / "m", output_dir=tmp_path / "out")
    assert all(float(row["dice"]) > 0.9 for row in table(tmp_path / "out" / "metrics.csv"))


def test_the_recipe_of_the_shipped_weights_runs(results, tmp_path):
    head, affine = template_head()
    sides, white = voxels_of(results[0] / "plain_seg.nii.gz"), head > 0.8 * head.max()
    for number in range(2):
        save(tmp_path / "ixi" / f"{number}_T1.nii", template_head(seed=number)[0], affine)
        save(
            tmp_path / "ixi" / f"{number}_label.nii",
            np.select([sides == 1, sides == 2, white, head > 0], [48, 47, 81, 100]).astype("u1"),
            affine,
        )
        save(
            tmp_path / "maps" / f"{number}.nii",
            np.select([sides == 1, sides == 2, white, head > 0], [17, 53, 2, 3]).astype("u1"),
            affine,
        )
        for role, voxels in (("images", head), ("labels", sides)):
            save(tmp_path / "msd" / role / f"{number}.nii", voxels[55:90, 88:138, 40:80])
    folders = {"dataset_dir": tmp_path / "ixi", "decathlon_dir": tmp_path / "msd", "label_maps_dir": tmp_path / "maps"}
    run(
        "hippocampus",
        "train+from_scratch",
        ckpt_dir=tmp_path / "m",
        **folders,
        **TINY["hippocampus"] | {"batch_size": 4},
    )
    metadata = read_metadata(tmp_path / "m" / "model.pt")
    assert metadata.classes == {"left": 1, "right": 2}
    assert metadata.calibration["brain_mm3"] == pytest.approx([(head > 0).sum()] * 2, rel=0.02)

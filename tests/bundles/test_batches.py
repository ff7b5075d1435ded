"""What a run of inference or evaluation leaves in its output folder."""

import json
import os
import re
import shutil

import itk
import nibabel as nib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from neurobundles.data.errors import Refusal
from neurobundles.data.files import checksum
from neurobundles.data.reading import read_volume
from neurobundles.model.storage import load_model, save_model
from neurobundles.results.derivatives import describe_derivatives
from tests.helpers import in_ras, run, save, succeed, table, turned, voxels_of

AXES = st.tuples(st.sampled_from("RL"), st.sampled_from("AP"), st.sampled_from("SI")).flatmap(st.permutations)


@pytest.fixture
def scans(tmp_path, tissue_data):
    (tmp_path / "in").mkdir()
    for path in tissue_data.glob("phantom-[456]-*"):
        shutil.copy(path, tmp_path / "in")
    return tmp_path / "in"


@pytest.fixture
def segment(tmp_path, tissue_model):
    def segment(source, out="out", config="inference", **settings):
        run("dense3d", config, dataset_dir=source, output_dir=tmp_path / out, **{"ckpt_dir": tissue_model} | settings)
        return tmp_path / out

    return segment


def statuses(out):
    return {row["case"]: row["status"] for row in table(out / "volumes.csv")}


def test_masks_volumes_scores_and_record(segment, scans, tissue_model):
    out = segment(scans, config="evaluate", probabilities="true")
    mask, truth = voxels_of(out / "phantom-6_seg.nii.gz"), voxels_of(scans / "phantom-6-label.nii.gz")
    assert (mask.dtype, np.unique(mask).tolist()) == (np.uint8, [0, 10, 150, 250])
    assert float(table(out / "volumes.csv")[2]["GM_mm3"]) == pytest.approx(
        (mask == 150).sum() * (128 / 24) ** 3, rel=1e-5
    )
    rows = table(out / "metrics.csv")
    assert list(rows[0]) == ["case", "split", "class", "dice", "asd_mm", "hd95_mm", "hd_mm"]
    assert [row["split"] for row in rows[::3]] == ["train", "val", "test"]
    dice = 2 * ((mask == 250) & (truth == 250)).sum() / ((mask == 250).sum() + (truth == 250).sum())
    assert 0.6 < dice == pytest.approx(float(rows[-1]["dice"]), abs=1e-5)
    np.testing.assert_array_equal(np.array([0, 10, 150, 250])[voxels_of(out / "phantom-6_prob.nii.gz").argmax(3)], mask)
    record = json.loads((out / "run.json").read_text())
    assert (record["model_sha256"], record["settings"]["probabilities"]) == (
        checksum([tissue_model / "model.pt"]),
        True,
    )


@pytest.fixture(scope="module")
def uneven(tmp_path_factory, tissue_data, tissue_model):
    """A scan whose voxels are unequal and not the model's, and its mask."""
    folder, affine = tmp_path_factory.mktemp("uneven"), np.diag([128 / 36, 128 / 24, 128 / 20, 1])
    images = [voxels_of(tissue_data / f"phantom-6-{name}.nii.gz") for name in ("T1", "T2")]
    images = [ndimage.zoom(image, (1.5, 1, 20 / 24), order=0, grid_mode=True, mode="nearest") for image in images]
    run(
        "dense3d",
        "inference",
        input=save(folder / "a.nii", np.stack(images, 3), affine),
        ckpt_dir=tissue_model,
        output_dir=folder / "out",
    )
    return images, affine, voxels_of(folder / "out" / "a_seg.nii.gz")


def test_resampling_keeps_the_mask_in_place(uneven, tissue_data):
    truth = ndimage.zoom(
        voxels_of(tissue_data / "phantom-6-label.nii.gz"), (1.5, 1, 20 / 24), order=0, grid_mode=True, mode="nearest"
    )
    assert (uneven[2] == truth)[truth > 0].mean() > 0.65


@given(st.tuples(AXES, AXES), st.sampled_from([".nii.gz", ".mgz", ".hdr", ".nrrd", ".mha"]))
def test_any_axis_order_and_format_gives_the_same_mask_on_the_inputs_grid(
    tmp_path_factory, tissue_model, uneven, axes, suffix
):
    folder, (images, affine, expected) = tmp_path_factory.mktemp("form"), uneven
    for name, image, order in zip(("T1", "T2"), images, axes, strict=True):
        path, stored = folder / f"a_{name}{suffix}", turned(image, affine, order)
        if suffix in (".nrrd", ".mha"):
            itk.imwrite(itk.imread(save(folder / ".source.nii", *stored)), path)
        else:
            save(path, *stored, {".mgz": nib.MGHImage, ".hdr": nib.Spm2AnalyzeImage}.get(suffix, nib.Nifti1Image))
    run("dense3d", "inference", input=folder, ckpt_dir=tissue_model, output_dir=folder / "out")
    path, grid = (
        folder / "out" / ("a_seg.hdr" if suffix == ".hdr" else "a_seg.nii.gz"),
        read_volume(folder / f"a_T1{suffix}").grid,
    )
    assert nib.load(path).shape == grid.shape
    np.testing.assert_allclose(nib.load(path).affine, grid.affine, atol=1e-3)
    np.testing.assert_array_equal(in_ras(path), expected)


def test_bad_cases_fail_by_name_and_the_others_finish(segment, scans, tmp_path):
    (scans / "phantom-4-T2.nii.gz").unlink()
    shutil.copy(scans / "phantom-6-T1.nii.gz", scans / "swapped-T2.nii.gz")
    shutil.copy(scans / "phantom-6-T2.nii.gz", scans / "swapped-T1.nii.gz")
    with pytest.raises(
        Refusal, match=r"(?s)2 cases failed.*phantom-4 has no T2.*swapped-T1.nii.gz: T1 and T2 look swapped"
    ):
        segment(scans)
    assert statuses(tmp_path / "out") == {
        "phantom-4": "failed",
        "phantom-5": "ok",
        "phantom-6": "ok",
        "swapped": "failed",
    }
    assert len(list(tmp_path.glob("out/*_seg.nii.gz"))) == 2
    assert statuses(segment(scans / "swapped-T1.nii.gz", "forced", force=True)) == {"swapped": "flagged"}


def test_an_empty_mask_fails_and_counts_against_the_mean(segment, scans, tmp_path, tissue_model):
    weights, metadata = load_model(tissue_model / "model.pt")
    weights["classifier.2.bias"][0] = 1e4
    save_model(tmp_path / "blind" / "model.pt", weights, metadata)
    with pytest.raises(Refusal, match="found nothing to label"):
        segment(scans, config="evaluate", ckpt_dir=tmp_path / "blind")
    assert not list(tmp_path.glob("out/*_seg*"))
    assert [(row["dice"], row["empty"]) for row in table(tmp_path / "out" / "summary.csv")][:3] == [("0.0", "1")] * 3


def test_a_class_that_no_label_file_has_is_named(segment, scans, capsys):
    segment(scans, config="evaluate", labels="{CSF: [7, 8], GM: 150, WM: 250}")
    assert "No label file has CSF (value 7, 8)." in "".join(capsys.readouterr())


def test_a_rerun_redoes_only_what_changed(segment, scans):
    def stamps(**settings):
        return [path.stat().st_mtime_ns for path in sorted(segment(scans, **settings).glob("*_seg.nii.gz"))]

    first, path = stamps(), scans / "phantom-5-T1.nii.gz"
    assert stamps() == first
    save(path, voxels_of(path) * 2, nib.load(path).affine)
    second = stamps()
    assert np.equal(first, second).tolist() == [True, False, True]
    assert not set(stamps(mirror=True)) & set(second)


def test_a_later_run_adds_rows_and_marks_those_of_other_settings(segment, scans):
    segment(scans / "phantom-4-T1.nii.gz")
    assert statuses(segment(scans / "phantom-5-T2.nii.gz")) == {"phantom-4": "ok", "phantom-5": "ok"}
    assert statuses(segment(scans / "phantom-5-T1.nii.gz", mirror=True)) == {"phantom-4": "flagged", "phantom-5": "ok"}


def test_a_case_that_now_fails_keeps_its_old_mask_aside(segment, scans):
    out = segment(scans)
    (scans / "phantom-5-T1.nii.gz").write_bytes(b"")
    with pytest.raises(Refusal, match="0 bytes"):
        segment(scans)
    assert [path.parent.name for path in out.rglob("phantom-5_seg.nii.gz")] == ["outdated"]


def test_nothing_of_the_users_is_overwritten(segment, scans, tmp_path):
    edited = segment(scans) / "phantom-5_seg.nii.gz"
    edited.write_bytes(b"corrected by hand")
    label = (scans / "phantom-6-label.nii.gz").rename(scans / "phantom-6_seg.nii.gz")
    for out, path, cause in (("out", edited, "was edited"), ("in", label, "is not from this program")):
        before = path.read_bytes()
        for _ in range(2):
            with pytest.raises(Refusal, match=cause):
                segment(scans, out)
        assert path.read_bytes() == before
    (tmp_path / "other").mkdir()
    for name in ("T1", "T2"):
        shutil.copy(scans / f"phantom-6-{name}.nii.gz", tmp_path / "other" / f"phantom-4-{name}.nii.gz")
    with pytest.raises(Refusal, match="has the same id"):
        segment(tmp_path / "other")


def test_results_beside_their_scans_hide_no_scan_and_are_no_labels(segment, scans, tmp_path):
    for path in scans.glob("*label*"):
        path.unlink()
    segment(scans, "in")
    assert len(statuses(segment(tmp_path))) == 3
    with pytest.raises(Refusal, match="holds no labels"):
        segment(scans, "scores", "evaluate")


def test_an_edited_table_and_another_scans_mask_are_set_aside_and_failures_stay(segment, scans):
    (scans / "phantom-5-T2.nii.gz").unlink()
    with pytest.raises(Refusal, match="no T2"):
        segment(scans)
    out = segment(scans / "phantom-4-T1.nii.gz")
    first = (out / "phantom-4_seg.nii.gz").read_bytes()
    (out / "volumes.csv").write_text("my notes")
    (scans / "later").mkdir()
    for name in ("T1", "T2"):
        (scans / f"phantom-4-{name}.nii.gz").unlink()
        shutil.copy(scans / f"phantom-6-{name}.nii.gz", scans / "later" / f"phantom-4-{name}.nii.gz")
    assert statuses(segment(scans / "later"))["phantom-5"] == "failed"
    assert (out / "outdated" / "volumes.csv").read_text() == "my notes"
    assert (out / "outdated" / "phantom-4_seg.nii.gz").read_bytes() == first


def test_bids_in_gives_derivatives_out(segment, scans, tmp_path):
    (anat := tmp_path / "bids" / "sub-01" / "ses-1" / "anat").mkdir(parents=True)
    for name in ("T1", "T2"):
        shutil.copy(scans / f"phantom-6-{name}.nii.gz", anat / f"sub-01_ses-1_{name}w.nii.gz")
    out = segment(tmp_path / "bids", "bids/derivatives/tissue")
    assert (out / "sub-01/ses-1/anat/sub-01_ses-1_desc-dense3d_dseg.nii.gz").is_file()
    assert json.loads((out / "dataset_description.json").read_text())["DatasetType"] == "derivative"
    assert "150\tGM" in (out / "dseg.tsv").read_text()
    describe_derivatives(out, {"cortex": 2, "fluid": 10})
    assert (out / "dseg.tsv").read_text() == "index\tname\n10\tfluid\n150\tGM\n250\tWM\n2\tcortex\n"


def test_an_iseg_submission(segment, scans, tmp_path):
    for name in ("T1", "T2"):
        image = nib.load(scans / f"phantom-6-{name}.nii.gz")
        save(
            tmp_path / "iseg" / f"subject-11-{name}.hdr",
            np.asarray(image.dataobj)[::-1, ..., None],
            image.affine,
            nib.AnalyzeImage,
        )
    mask = nib.load(segment(tmp_path / "iseg", submission="iseg") / "subject-11-label.hdr")
    assert not isinstance(mask, nib.Nifti1Pair)
    np.testing.assert_array_equal(
        mask.dataobj, voxels_of(segment(scans, "plain") / "phantom-6_seg.nii.gz")[::-1, ..., None]
    )


def test_parts_give_the_tables_of_one_process(segment, scans, monkeypatch):
    whole = segment(scans, "whole", "evaluate")
    assert list(statuses(segment(scans, config="evaluate", part="2/2"))) == ["phantom-5"]
    for name, value in {"ID": 3, "MIN": 3, "MAX": 4, "COUNT": 2}.items():
        monkeypatch.setenv(f"SLURM_ARRAY_TASK_{name}", str(value))
    parts = segment(scans, config="evaluate", part="slurm")
    for name in ("volumes.csv", "metrics.csv", "summary.csv"):
        assert (parts / name).read_text() == (whole / name).read_text()


@pytest.fixture
def odd_names(segment, scans, tmp_path):
    rows = [f"{case},phantom-6-T1.nii.gz,phantom-6-T2.nii.gz" for case in ("<b>", "=1+1")]
    (scans / "cases.csv").write_text("\n".join(["case,t1,t2", *rows, "zz<i>,gone.nii,gone2.nii"]))
    with pytest.raises(Refusal, match="no such file"):
        segment(scans / "cases.csv")
    return tmp_path / "out"


def test_case_names_stay_text_in_the_table(odd_names):
    assert list(statuses(odd_names)) == ["<b>", "'=1+1", "zz<i>"]


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_the_report_in_a_browser_is_offline_text_with_doubtful_cases_first(odd_names, tmp_path):
    quiet = [
        "--disable-gpu",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--no-first-run",
    ]
    quiet += ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    page = succeed(
        [
            "chromium",
            "--headless",
            *quiet,
            f"--user-data-dir={tmp_path / 'b'}",
            "--dump-dom",
            (odd_names / "report.html").as_uri(),
        ]
    ).stdout
    assert re.findall(r"<h3>(\S+)", page) == ["zz&lt;i&gt;", "&lt;b&gt;", "=1+1"]
    assert re.findall(r'(?:src|href)="(\w+)', page) == ["data", "data"]

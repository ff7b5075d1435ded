"""An output folder over time: growing studies, renamed scans, other runs beside it, and disks that fail."""

import errno
import fcntl
import json
import shutil
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor

import nibabel as nib
import numpy as np
import pytest

from neurobundles.bundle import cohort
from neurobundles.data.errors import Refusal
from neurobundles.data.files import replacing
from neurobundles.results import overview
from neurobundles.transforms.preprocessing import ZScored
from tests.dicom import write_dicom
from tests.helpers import run, save, table, voxels_of, write_overlay


@pytest.fixture
def study(tmp_path, tissue_data):
    def add(prefix, number, roles=("T1", "T2", "label")):
        for role in roles:
            target = tmp_path / "study" / f"{prefix}{role}.nii.gz"
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(tissue_data / f"phantom-{number}-{role}.nii.gz", target)
        return tmp_path / "study"

    return add


@pytest.fixture
def segment(tmp_path, tissue_model):
    def segment(source, config="inference", overlay=None, **settings):
        run(
            "dense3d",
            config,
            overlay,
            dataset_dir=source,
            output_dir=tmp_path / "out",
            ckpt_dir=tissue_model,
            **settings,
        )
        return {row["case"]: row for row in table(tmp_path / "out" / "volumes.csv")}

    return segment


def rename(folder, old, new):
    for path in list(folder.glob(f"{old}*")):
        path.rename(path.with_name(path.name.replace(old, new, 1)))


def test_changed_wiring_or_code_makes_a_new_result(segment, study, tmp_path, capsys, monkeypatch):
    first = segment(study("a_", 6))["a"]
    step = {"_target_": "LabelFilterd", "keys": "pred", "applied_labels": [150, 250]}
    overlay = write_overlay(tmp_path / "o.yaml", {"+postprocessing#transforms": [step]})
    assert segment(tmp_path / "study", overlay=overlay)["a"]["CSF_mm3"] == "0.0" != first["CSF_mm3"]
    assert json.loads((tmp_path / "out/run.json").read_text())["wiring"]["postprocessing#transforms"][-1] == step
    assert segment(tmp_path / "study")["a"] == first
    capsys.readouterr()
    segment(tmp_path / "study")
    monkeypatch.setattr(cohort, "package_checksum", lambda: "edited")
    segment(tmp_path / "study")
    assert [line.split(".")[0] for line in capsys.readouterr().out.splitlines() if "Cases:" in line] == [
        "Cases: 1 unchanged",
        "Cases: 1 ok",
    ]


def test_a_scan_keeps_its_row_as_its_study_grows_and_from_any_root(segment, study):
    root = study("first/P001/anat/", 6)
    (first,) = segment(root / "first")
    study("later/P002/anat/", 5)
    rows = segment(root)
    assert (len(rows), first in rows, "P001" in first) == (2, True, True)
    assert segment(root / "later" / "P002" / "anat").keys() == rows.keys()


@pytest.mark.parametrize("is_edited", [False, True])
def test_a_renamed_scan_takes_its_row_and_its_mask_along(segment, study, tmp_path, is_edited):
    segment(root := study("a_", 6))
    if is_edited:
        (tmp_path / "out" / "a_seg.nii.gz").write_bytes(b"corrected by hand")
    mask = (tmp_path / "out" / "a_seg.nii.gz").read_bytes()
    rename(root, "a_", "b_")
    if is_edited:
        with pytest.raises(Refusal, match=r"b_seg\.nii\.gz: was edited"):
            segment(root)
    else:
        assert segment(root)["b"]["sources"] == "b_T1.nii.gz; b_T2.nii.gz"
    assert [row["case"] for row in table(tmp_path / "out" / "volumes.csv")] == ["b"]
    assert {path.name: path.read_bytes() for path in tmp_path.glob("out/**/*_seg*")} == {"b_seg.nii.gz": mask}


@pytest.mark.parametrize("renames", [["ac", "ba", "cb"], ["bc", "ab"]], ids=["swapped", "renumbered"])
def test_an_edited_mask_follows_its_scan_also_to_an_id_that_was_taken(segment, study, tmp_path, renames):
    study("a_", 6)
    before = segment(root := study("b_", 5))
    (tmp_path / "out" / "a_seg.nii.gz").write_bytes(b"corrected by hand")
    for old, new in renames:
        rename(root, f"{old}_", f"{new}_")
    with pytest.raises(Refusal, match=r"out/b_seg\.nii\.gz: was edited"):
        segment(root)
    (other,) = (row for row in table(tmp_path / "out" / "volumes.csv") if row["case"] != "b")
    assert (other["status"], other["GM_mm3"]) == ("ok", before["b"]["GM_mm3"])
    assert (tmp_path / "out" / "b_seg.nii.gz").read_bytes() == b"corrected by hand"


def test_a_renamed_bids_subject_and_a_renamed_link_take_their_masks_along(segment, study, tmp_path):
    store = study("a_", 6)
    for subject in ("sub-01", "sub-07"):
        shutil.rmtree(tmp_path / "bids", ignore_errors=True)
        (anat := tmp_path / "bids" / subject / "anat").mkdir(parents=True)
        for role in ("T1", "T2"):
            (anat / f"{subject}_{role}w.nii.gz").symlink_to(store / f"a_{role}.nii.gz")
        assert list(segment(tmp_path / "bids")) == [subject]
    assert [path.name for path in tmp_path.glob("out/**/*.nii.gz")] == ["sub-07_desc-dense3d_dseg.nii.gz"]


def test_a_study_that_moved_keeps_its_ids_site_by_site(segment, study, tmp_path):
    study("site1/a_", 6)
    before = segment(root := study("site2/a_", 5))
    for site in sorted(root.rename(tmp_path / "moved").iterdir()):
        assert segment(site).keys() == before.keys()


def test_a_scan_that_is_renamed_and_converted_has_one_row(segment, study):
    segment(root := study("a_", 6, ("T1", "T2")))
    for path in list(root.iterdir()):
        nib.save(nib.load(path), root / path.name.replace("a_", "b_").removesuffix(".gz"))
        path.unlink()
    assert list(segment(root)) == ["b"]


def test_a_new_scan_under_the_id_of_a_removed_one_leaves_its_row(segment, study):
    first = segment(study("one/a_", 6) / "one")["a"]
    shutil.rmtree((root := study("two/a_", 5)) / "one")
    rows = segment(root / "two")
    assert [(case, row["status"]) for case, row in rows.items()] == [("a", "ok"), ("a~earlier", "flagged")]
    assert rows["a~earlier"]["GM_mm3"] == first["GM_mm3"] != rows["a"]["GM_mm3"]


def test_rows_beyond_the_command_tell_of_a_changed_scan_an_edited_mask_and_a_copy(segment, study, tmp_path):
    study("a_", 4), study("b_", 5), study("c_", 6)
    root = study("d_", 6)
    assert segment(root)["d"]["notes"] == "the same scan as case c"
    study("a_", 3)
    (tmp_path / "out" / "b_seg.nii.gz").write_bytes(b"corrected by hand")
    rows = segment(root / "d_T1.nii.gz")
    assert [row["status"] for row in rows.values()] == ["flagged", "flagged", "flagged", "ok"]
    for case, words in (("a", "has changed"), ("b", "was edited"), ("c", "same scan as case d")):
        assert words in rows[case]["notes"]


def test_a_clash_that_arrives_later_fails_only_its_own_case(segment, study):
    segment(root := study("a_", 6))
    nib.save(nib.load(root / "a_T1.nii.gz"), root / "a_T1.nii")
    with pytest.raises(Refusal, match="keep one"):
        segment(study("b_", 5))
    assert [row["status"] for row in table(root.parent / "out" / "volumes.csv")] == ["failed", "ok"]


def test_a_part_takes_no_scores_by_other_labels_into_its_means(segment, study, tmp_path):
    study("a_", 5)
    segment(root := study("b_", 6), "evaluate")
    segment(root, "evaluate", labels="{CSF: 10, GM: 250, WM: 150}", part="1/2")
    assert {(row["group"], row["unscored"]) for row in table(tmp_path / "out" / "summary.csv")} == {("val", "1")}


def test_means_cover_the_commands_cases_and_a_row_tells_that_its_scan_is_gone(segment, study, tmp_path, tissue_data):
    def means():
        return [(row["group"], row["cases"]) for row in table(tmp_path / "out/summary.csv") if row["class"] == "mean"]

    study("one/a_", 5)
    root = study("one/b_", 6)
    segment(root / "one", "evaluate")
    assert means() == [("test", "1"), ("val", "1")]
    for role in ("T1", "T2", "label"):
        image = nib.load(tissue_data / f"phantom-6-{role}.nii.gz")
        save(root / "two" / f"c_{role}.nii", np.asarray(image.dataobj)[::-1], image.affine)
    assert list(segment(root / "two", "evaluate")) == ["a", "b", "c"]
    assert means() == [("test", "1")]
    for path in root.glob("one/b_*"):
        path.unlink()
    row = segment(root / "one", "evaluate")["b"]
    assert (row["status"], "no longer" in row["notes"], means()) == ("flagged", True, [("val", "1")])


def test_a_refused_case_scores_as_empty_and_is_counted_and_so_is_an_unreadable_one(segment, study, tmp_path):
    study("a_", 6), study("c_", 4, ("T1", "label"))
    root = study("b_", 6)
    rename(root, "b_T1", "x"), rename(root, "b_T2", "b_T1"), rename(root, "x", "b_T2")
    with pytest.raises(Refusal, match="look swapped"):
        segment(root, "evaluate")
    mean = table(tmp_path / "out" / "summary.csv")[-1]
    good = np.mean([float(row["dice"]) for row in table(tmp_path / "out" / "metrics.csv")[:3]])
    assert (mean["cases"], mean["failed"], mean["unscored"]) == ("2", "1", "1")
    assert float(mean["dice"]) == pytest.approx(good / 2, abs=1e-4)


def test_arguments_from_python_are_final(segment, study, monkeypatch):
    study("b/b_", 5)
    root = study("a/a_", 6)
    monkeypatch.setattr(sys, "argv", ["mine", "--config_file", "x", "--dataset_dir", str(root / "b"), "--gpu", "0"])
    assert list(segment(root / "a")) == ["a"]


def test_two_writers_of_one_file_have_a_draft_each(tmp_path):
    with replacing(tmp_path / "a.nii") as first, replacing(tmp_path / "a.nii") as second:
        first.write_text("first"), second.write_text("second")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["first"]


def test_two_identical_runs_in_one_folder_both_succeed(segment, study, monkeypatch):
    """They are held in step, so each saves every case while the other does."""
    study("a_", 5)
    root, together, z_score = study("b_", 6), threading.Barrier(2), ZScored.__call__
    monkeypatch.setattr(ZScored, "__call__", lambda *arguments: (together.wait(60), z_score(*arguments))[1])
    monkeypatch.setattr("neurobundles.results.output_folder.OutputFolder.keeps_result", lambda *_: False)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda _: segment(root), range(2)))
    assert [row["status"] for row in table(root.parent / "out" / "volumes.csv")] == ["ok", "ok"]


def test_a_folder_that_became_read_only_is_refused_before_any_work(segment, study, monkeypatch):
    segment(root := study("a_", 6))

    def refuse(*_, **__):
        raise PermissionError(errno.EACCES, "Permission denied")

    monkeypatch.setattr(tempfile, "TemporaryFile", refuse)
    monkeypatch.setattr(ZScored, "__call__", lambda *_: pytest.fail("it began to work"))
    with pytest.raises(Refusal, match=r"^\S+out: cannot be written: Permission denied"):
        segment(root, mirror=True)


@pytest.mark.parametrize("code", [errno.ENOLCK, errno.ENOSYS])
def test_a_run_works_where_there_are_no_locks(segment, study, monkeypatch, code):
    def refuse(*_):
        raise OSError(code, "No locks available")

    monkeypatch.setattr(fcntl, "flock", refuse)
    assert segment(study("a_", 6))["a"]["status"] == "ok"


def test_after_a_full_disk_the_tables_are_just_rebuilt(segment, study, tmp_path, monkeypatch):
    segment(study("a_", 6))

    def fill(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(Refusal, match=r"report\.html: cannot be written: No space"):
        patch.setattr(overview, "write_report", fill)
        segment(study("b_", 5))
    assert list(segment(tmp_path / "study")) == ["a", "b"]
    assert not (tmp_path / "out" / "outdated").exists()


def test_what_is_shared_holds_no_absolute_path(segment, study, tmp_path, tissue_model):
    study("site/a_", 6), study("site/b_", 5, ("T1",)), study("site/c_", 4)
    (tmp_path / "study/site/c_T2.nii.gz").write_bytes(b"damaged")
    (tmp_path / "study/site/a_FLAIR.nii.gz").write_bytes(b"skipped")
    step = {"_target_": "SaveImaged", "keys": "pred", "output_dir": str(tmp_path / "copies")}
    with pytest.raises(Refusal, match=str(tmp_path)):
        segment(tmp_path / "study", overlay=write_overlay(tmp_path / "o.yaml", {"+postprocessing#transforms": [step]}))
    for name in ("volumes.csv", "run.json", "report.html"):
        text = (tmp_path / "out" / name).read_text()
        assert not [folder for folder in (tmp_path, tissue_model) if folder.parent.name in text], name
    assert table(tmp_path / "out" / "volumes.csv")[2]["notes"].startswith("site/c_T2.nii.gz: ")


def test_a_warning_of_the_reader_reaches_the_row(segment, tmp_path, tissue_data):
    for role in ("T1", "T2"):
        image = nib.load(tissue_data / f"phantom-6-{role}.nii.gz")
        header = image.header.copy()
        header.set_sform(image.affine @ np.diag([0.9, 0.9, 0.9, 1]), 1), header.set_qform(None)
        nib.save(nib.Nifti1Image(np.asarray(image.dataobj), None, header), tmp_path / f"a_{role}.nii")
    row = segment(tmp_path / "a_T1.nii")["a"]
    assert (row["status"], "4.8" in row["notes"], "5.33" in row["notes"]) == ("flagged", True, True)


def test_excel_gets_a_byte_order_mark_only_for_accents(segment, study, tmp_path):
    segment(study("Muller_", 6), min_blob_mm3=1e9)
    assert (tmp_path / "out" / "volumes.csv").read_bytes().startswith(b"case,")
    assert "Möller" in segment(study("Möller_", 5))
    assert (tmp_path / "out" / "volumes.csv").read_bytes().startswith(b"\xef\xbb\xbfcase,")


def test_too_little_memory_is_named_as_the_cause(segment, study, monkeypatch):
    monkeypatch.setattr(ZScored, "__call__", lambda *_: np.empty(1 << 60, np.uint8))
    with pytest.raises(Refusal, match=r"a_T1\.nii\.gz: memory ran out"):
        segment(study("a_", 6))


def test_bids_results_keep_their_entities_and_probabilities_have_a_sidecar(segment, study, tmp_path):
    root = study("sub-x/anat/sub-x_acq-fast_", 6, ("T1", "T2"))
    for role in ("T1", "T2"):
        rename(root / "sub-x" / "anat", f"sub-x_acq-fast_{role}", f"sub-x_acq-fast_{role}w")
    segment(root, probabilities=True)
    stem = tmp_path / "out/sub-x/anat/sub-x_acq-fast_desc-dense3d"
    names = json.loads(stem.with_name(f"{stem.name}_probseg.json").read_text())["LabelMap"]
    assert (names, nib.load(f"{stem}_probseg.nii.gz").shape[3]) == (["background", "CSF", "GM", "WM"], 4)
    assert voxels_of(f"{stem}_dseg.nii.gz").any()


def test_a_dicom_session_gives_the_nifti_volumes_and_lists_its_other_series(segment, study, tmp_path, tissue_data):
    folder = tmp_path / "scanner" / "P007"
    for number, (role, description) in enumerate([("T1", "t1_mprage"), ("T2", "t2_space"), ("T1", "localizer")], 1):
        image = nib.load(tissue_data / f"phantom-6-{role}.nii.gz")
        write_dicom(folder, np.asarray(image.dataobj), image.affine, number=number, description=description)
    (row,) = segment(folder.parent).values()
    (skipped,) = json.loads((tmp_path / "out/run.json").read_text())["skipped"]
    assert "localizer" in skipped["what"]
    assert (row["case"], row["status"]) == ("P007_series-1", "ok")
    assert float(row["GM_mm3"]) == pytest.approx(float(segment(study("a_", 6))["a"]["GM_mm3"]), rel=1e-3)


def test_rows_that_other_settings_made_are_flagged_and_counted_on_the_console(segment, study, capsys):
    study("a_", 4)
    root = study("b_", 5)
    segment(root)
    assert "earlier rows" not in capsys.readouterr().out
    rows = segment(root / "b_T1.nii.gz", mirror=True)
    assert [row["status"] for row in rows.values()] == ["flagged", "ok"]
    assert "1 of the earlier rows" in capsys.readouterr().out

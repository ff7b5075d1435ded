import os
import random
import sys

import pytest

from neurobundles.data import names
from neurobundles.data.finding import find_cases
from tests.data.layouts import faults_in, found, touch


@pytest.mark.parametrize(
    ("file", "source", "expected"),
    [
        ("scan.nii.gz", "", "scan"),
        ("data/scan.nii.gz", "data", "scan"),
        ("P001/MPRAGE/scan.nii", "", "P001_MPRAGE_scan"),
        ("P001/MPRAGE/scan.nii", "P001", "P001_MPRAGE_scan"),
        ("P001/MPRAGE/scan.nii", "P001/MPRAGE", "P001_MPRAGE_scan"),
        ("P001/MPRAGE/scan.nii", "P001/MPRAGE/scan.nii", "P001_MPRAGE_scan"),
        ("P001/MPRAGE.nii", "P001", "P001_MPRAGE"),
        ("P001/visit1/anat/T1.nii", "P001/visit1/anat", "P001_visit1_anat"),
        ("P001/5_t1_mprage_sag_p2/T1.nii", "P001", "P001_5_t1_mprage_sag_p2"),
        ("P001/T1.nii", "P001/T1.nii", "P001"),
        ("P001/P001_T1.nii", "", "P001"),
        ("P001/P001_mprage.nii", "", "P001_mprage"),
        ("P001/visit1/P001_T1.nii", "", "P001_visit1"),
        ("001_MPRAGE.nii", "", "001_MPRAGE"),
        ("images/a_T1.nii", "", "a"),
        ("imagesTr/hippocampus_001.nii", "", "hippocampus_001"),
        ("a_0000.nii", "", "a"),
    ],
)
def test_an_id_names_the_subject(tmp_path, file, source, expected):
    assert list(found(tmp_path, file, source=source)) == [expected]


def test_an_id_does_not_give_away_the_users_name(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert list(found(tmp_path, "data/anat/T1.nii", source="data/anat")) == ["data_anat"]


FOLDERS = [
    *("{s}.nii", "{s}/scan.nii", "{s}/MPRAGE/scan.nii", "{s}/visit1/T1.nii", "{s}/visit2/T1.nii", "{s}/visit2/T2.nii"),
    *("site1/{s}_T1.nii", "site2/{s}_T1.nii", "site2/{s}_seg.nii", "x{s}_0000.nii", "y{s}/scan_0000.nii"),
    *("y{s}/scan_0001.nii", "{s}/anat/MPRAGE.nii"),
]
BIDS = [
    f"sub-{{s}}/{session}anat/sub-{{s}}_{session.replace('/', '_')}{suffix}.nii"
    for session in ("", "ses-a/", "ses-b/")
    for suffix in ("T1w", "run-1_T1w", "run-2_T1w", "acq-x_T1w", "T2w", "desc-brain_mask")
]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("patterns", [FOLDERS, BIDS], ids=["folders", "bids"])
def test_no_id_changes_as_a_study_grows(tmp_path, patterns, seed):
    files = [pattern.format(s=subject) for pattern in patterns for subject in ("P1", "P2")]
    random.Random(seed).shuffle(files)
    touch(tmp_path, patterns[0].format(s="P0"))
    known = {}
    for file in files:
        touch(tmp_path, file)
        cases = find_cases(tmp_path, ["T1"], with_labels=False)
        ids = {case.path: case.id for case in cases}
        assert known.items() <= ids.items()
        assert not any(case.error for case in cases)
        known = ids


def test_the_first_of_a_counted_series_keeps_its_id_and_label(tmp_path):
    assert list(found(tmp_path, "ixi_0000.nii")) == ["ixi"]
    cases = found(tmp_path, "ixi_0001.nii", "ixi_0002.nii", "labels/ixi_0000.nii")
    assert {case: len(files) for case, files in cases.items()} == {"ixi": 2, "ixi_0001": 1, "ixi_0002": 1}


def test_two_files_for_one_scan_fail_only_their_case(tmp_path):
    assert list(found(tmp_path, "a.nii", "a.nii.gz", "b.nii")) == ["a", "b"]
    assert list(faults_in(tmp_path)) == ["a"]


def test_ids_that_differ_in_letter_case_fail_and_stay_apart(tmp_path):
    assert list(found(tmp_path, "A.nii", "a.mgz", "b.nii")) == ["A", "a~2", "b"]
    assert list(faults_in(tmp_path)) == ["A", "a~2"]


def test_a_name_too_long_for_results_fails_but_deep_folders_do_not(tmp_path):
    deep = "/".join(letter * 90 for letter in "xyz")
    ids = list(found(tmp_path, "a" * 230 + ".nii", f"{deep}/1/T1.nii", f"{deep}/2/T1.nii"))
    assert len(ids) == 3 and max(map(len, ids)) <= 200
    assert list(faults_in(tmp_path)) == ids[:1]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse names that are not Unicode")
def test_names_that_are_not_utf8_give_distinct_printable_ids(tmp_path):
    files = [os.fsdecode(name + b".nii") for name in (b"M\xfcller", b"M\xf6ller", b"M\x81", b"M\x8d")]
    assert set(found(tmp_path, *files)) == {"Müller", "Möller", "M%81", "M%8D"}


def test_printable_leaves_ordinary_text_and_escapes_control_characters():
    assert names.printable("Zoë/张\u00a0三") == "Zoë/张\u00a0三"
    assert names.printable("a\tb\udce9") == "a%09bé"


@pytest.mark.parametrize(
    ("subject", "ids"),
    [
        ("sub-01", ["sub-01", "sub-01_ses-a_acq-x_run-2", "site_sub-01_series-5"]),
        ("002_S_0295", ["ADNI_002_S_0295_MR_I45108"]),
        ("P001", ["P001", "P001_MPRAGE_scan", "P001_visit2_anat", "visit1_P001", "P001_series-6_echo-2"]),
        ("P001", ["P001_dicoms_series-5", "P001_5_anat-T1w_acq-tfl_series-5", "P001_ST000001_SE000005_series-5"]),
        ("site_P2", ["site_dicoms_P2_series-5"]),
        ("ADHD_005", ["ADHD_005_series-5", "ADHD_005_dicoms_series-5", "ADHD_005_series-6"]),
        *((name, [name]) for name in ("scan", "scan_001", "subject-1", "hippocampus_001", "site_raw_P1")),
    ],
)
def test_one_persons_scans_have_one_subject(subject, ids):
    assert {names.subject_of(case) for case in ids} == {subject}

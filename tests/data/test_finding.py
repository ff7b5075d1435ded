import json

import pytest

from neurobundles.data.errors import Refusal
from neurobundles.data.finding import as_case, find_cases
from tests.data.test_reading import write_dicom


def found(root, *names, source="", channels=()):
    """Each case's files by role, after creating empty files with these names."""
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return {case.id: roles(case, root) for case in find_cases(root / source, channels)}


def roles(case, root):
    paths = {**case.images, **case.labels, **({"mask": case.mask} if case.mask else {})}
    return {role: path.relative_to(root).as_posix() for role, path in paths.items()}


def test_iseg_with_both_halves_of_each_pair_and_macos_litter(tmp_path):
    names = [f"subject-{n}-{role}.{end}" for n in (10, 2) for role in ("T1", "T2", "label") for end in ("hdr", "img")]
    cases = found(tmp_path, *names, "._subject-2-T1.hdr", "__MACOSX/subject-2-T1.hdr")
    assert list(cases) == ["subject-2", "subject-10"]
    assert cases["subject-2"] == {role: f"subject-2-{role}.hdr" for role in ("T1", "T2", "label")}


def test_endings_in_any_case_and_awkward_names(tmp_path):
    cases = found(
        tmp_path / "f[1]", "é v1.2_t1.NII.GZ", "é v1.2-SEG.nii", "é v1.2_Mask.mgz", "b.nrrd", "b_L.nii", "b_r.nii"
    )
    assert {case: set(files) for case, files in cases.items()} == {
        "b": {"image", "left", "right"},
        "é v1.2": {"T1", "label", "mask"},
    }


def test_labels_folder_pairs_by_the_longest_id(tmp_path):
    cases = found(
        tmp_path, "images/a_1_T1.nii", "images/a_10_T1.nii", "labels/a_10_T1_x.nii", "labels/a_1.nii", "masks/a_1_b.nii"
    )
    assert cases["a_1"] == {"T1": "images/a_1_T1.nii", "label": "labels/a_1.nii", "mask": "masks/a_1_b.nii"}
    assert cases["a_10"]["label"] == "labels/a_10_T1_x.nii"


def test_nested_folders_keep_equal_names_apart(tmp_path):
    cases = found(tmp_path, "a/T1.nii", "a/T2.nii", "b/T1.nii", "x/scan.nii", "y/scan.nii")
    assert cases == {"a": {"T1": "a/T1.nii", "T2": "a/T2.nii"}, "b": {"T1": "b/T1.nii"}} | {
        f"{folder}_scan": {"image": f"{folder}/scan.nii"} for folder in "xy"
    }


def test_no_scan_hides_behind_another_and_only_a_brain_mask_counts(tmp_path):
    cases = found(tmp_path, "v1/s_T1.nii", "v2/s.nii", "a.nii", "a_lesion_mask.nii", "b.nii", "b_T1_brain_mask.nii")
    assert {case: set(files) for case, files in cases.items()} == {
        "a": {"image"},
        "a_lesion": {"mask"},
        "b": {"image", "mask"},
        "v1_s": {"T1"},
        "v2_s": {"image"},
    }


def test_a_bids_subject_without_a_usable_scan_is_named(tmp_path, caplog):
    assert list(found(tmp_path, "sub-1/anat/T1w.nii", "sub-2/anat/sub-2_MPRAGE.nii", "sub-3/sub-3_T1w.nii")) == [
        "sub-1"
    ]
    assert "sub-2: is left out" in caplog.text
    assert "sub-3: is left out" in caplog.text


def test_dicom_folders_are_scans(tmp_path):
    (tmp_path / "p1").mkdir()
    write_dicom(tmp_path / "p1" / "T1"), write_dicom(tmp_path / "p2")
    assert found(tmp_path) == {"p1": {"T1": "p1/T1"}, "p2": {"image": "p2"}}
    assert list(found(tmp_path, source="p2")) == list(found(tmp_path, source="p2/t10")) == ["p2"]


def test_bids(tmp_path):
    first = "sub-01/ses-a/anat/sub-01_ses-a"
    names = [f"{first}_acq-x_T1w.nii.gz", f"{first}_T2w.nii.gz", f"derivatives/manual/{first}_dseg.nii.gz"]
    others = [f"sub-02/anat/sub-02_run-{run}_T1w.nii" for run in (1, 2)] + ["sub-02/func/sub-02_task-x_bold.nii"]
    cases = found(tmp_path, *names, *others)
    assert list(cases) == ["sub-01_ses-a", "sub-02_run-1", "sub-02_run-2"]
    assert cases["sub-01_ses-a"] == dict(zip(("T1", "T2", "label"), names, strict=True))


def test_nnunet_channels_and_class_names(tmp_path):
    (tmp_path / "dataset.json").write_text(json.dumps({"channel_names": {"0": "t2", "1": "T1w"}, "labels": {"GM": 2}}))
    cases = found(tmp_path, "imagesTr/c_1_0000.nii", "imagesTr/c_1_0001.nii", "labelsTr/c_1.nii")
    assert cases == {"c_1": {"T2": "imagesTr/c_1_0000.nii", "T1": "imagesTr/c_1_0001.nii", "label": "labelsTr/c_1.nii"}}
    assert find_cases(tmp_path)[0].class_names == {2: "GM"}


def test_decathlon_names_the_volumes_of_a_4d_file(tmp_path):
    (tmp_path / "dataset.json").write_text(json.dumps({"modality": {"0": "FLAIR", "1": "T1w"}, "labels": {"1": "x"}}))
    assert list(found(tmp_path, "imagesTr/b_001.nii", "labelsTr/b_001.nii")) == ["b_001"]
    assert (find_cases(tmp_path)[0].stacked, find_cases(tmp_path)[0].class_names) == (("FLAIR", "T1"), {1: "x"})


def test_four_digit_case_numbers_are_not_channels(tmp_path):
    assert len(found(tmp_path, "scan_0000.nii", "scan_0001.nii", "scan_0002.nii")) == 3


@pytest.mark.parametrize("t2", ["a_T2.nii", "t2/a.nii", "T2/a_T2.nii"])
@pytest.mark.parametrize("t1", ["a.nii", "a_T1.nii"])
def test_one_scan_finds_its_partner(tmp_path, t1, t2):
    found(tmp_path, t1, t2, "ab_T2.nii")
    case = as_case({"image": str(tmp_path / t1)}, ["T1", "T2"])
    assert case.files_for(["T1", "T2"]) == [tmp_path / t1, tmp_path / t2]


def test_a_missing_partner_is_named_and_shifts_no_other_pair(tmp_path):
    found(tmp_path, "a_T1.nii", "b_T1.nii", "b_T2.nii")
    first, second = find_cases(tmp_path)
    assert [path.name for path in second.files_for(["T1", "T2"])] == ["b_T1.nii", "b_T2.nii"]
    with pytest.raises(Refusal, match="case a has no T2"):
        first.files_for(["T1", "T2"])


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (["notes.txt"], "holds no scans; looked for"),
        (["a.nii", "a.nii.gz"], "both case a"),
        (["x/A.nii", "y/a.nii"], "own id"),
    ],
)
def test_empty_folders_and_clashes_are_refused(tmp_path, names, cause):
    with pytest.raises(Refusal, match=cause):
        found(tmp_path, *names)


@pytest.mark.parametrize(
    "text",
    [
        "case,t1,label\n007,s/é 1.nii,l.nii\n",
        "Case ; T1 ; Label;age\r\n\r\n;;;\r\n007 ; s\\é 1.nii ; l.nii;3,5\r\n",
        'sep=,\nMy study, 2024\n\n"label","CASE","T1w"\n"l.nii", "007","s/é 1.nii"',
        "case\tt1\tt2\tlabel\t\r007\ts/é 1.nii\t\tl.nii\t\r",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_case_lists_as_people_save_them(tmp_path, text, encoding):
    (tmp_path / "cases.csv").write_bytes(text.encode(encoding))
    assert found(tmp_path, source="cases.csv") == {"007": {"T1": "s/é 1.nii", "label": "l.nii"}}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"case,t1\n1,a,b.nii", "line 2: has more cells"),
        (b"case,t1\n1,a.nii\n2,", "line 3: names no scan"),
        (b"case,t1\n1,a.nii\n1,b.nii", "both case 1"),
        (b"case,t1\n../x,a.nii", "cannot be the start of a file name"),
        (b'case,t1\n1,"a.nii\n2,b.nii\n', "not closed"),
        (b"case,t1,T1\n1,a.nii,b.nii", "twice"),
        (b"id,file\n1,a.nii", "no header row"),
    ],
)
def test_ambiguous_case_lists_are_refused(tmp_path, content, cause):
    (tmp_path / "cases.csv").write_bytes(content)
    with pytest.raises(Refusal, match=cause):
        find_cases(tmp_path / "cases.csv")

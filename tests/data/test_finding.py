import json
from contextlib import suppress

import pytest

from neurobundles.data.errors import Refusal
from neurobundles.data.finding import case_around, find_cases
from tests.data.layouts import found, roles, skipped_in, touch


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
        "b": {"image", "mask"},
        "v1_s": {"T1"},
        "v2_s": {"image"},
    }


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
    case = case_around(tmp_path / t1, ["T1", "T2"])
    assert case.files_for(["T1", "T2"]) == [tmp_path / t1, tmp_path / t2]


def test_a_missing_partner_is_named_and_shifts_no_other_pair(tmp_path):
    found(tmp_path, "a_T1.nii", "b_T1.nii", "b_T2.nii")
    first, second = find_cases(tmp_path)
    assert [path.name for path in second.files_for(["T1", "T2"])] == ["b_T1.nii", "b_T2.nii"]
    with pytest.raises(Refusal, match="case a has no T2"):
        first.files_for(["T1", "T2"])


def test_a_folder_without_scans_is_refused(tmp_path):
    with pytest.raises(Refusal, match="holds no scans; looked for"):
        found(tmp_path, "notes.txt")


def test_aseg_names_a_label_file(tmp_path):
    assert found(tmp_path, "a.nii", "a_aseg.mgz") == {"a": {"image": "a.nii", "label": "a_aseg.mgz"}}


def test_contrasts_that_the_model_does_not_use_make_no_case_and_no_clash(tmp_path):
    names = ["a_T1.nii", "a_PD.nii", "a_PD.nii.gz", "b_T2.nii"]
    assert found(tmp_path, *names, channels=["T1"]) == {"a": {"T1": "a_T1.nii"}}
    assert not find_cases(tmp_path, ["T1"])[0].error
    assert skipped_in(tmp_path, ["T1"]) == {"b_T2.nii": "it is T2, and the model takes T1"}


def test_a_folder_of_only_other_contrasts_is_refused_with_them(tmp_path):
    with pytest.raises(Refusal, match=r"b_T2\.nii \(a scan\): it is T2, and the model takes T1"):
        found(tmp_path, "b_T2.nii", channels=["T1"])


def test_a_labelled_case_that_lacks_the_contrast_stays_for_training_to_refuse(tmp_path):
    assert list(found(tmp_path, "a_T1.nii", "b_T2.nii", "b_seg.nii", channels=["T1"])) == ["a", "b"]


def test_labels_cannot_clash_where_none_are_needed(tmp_path):
    touch(tmp_path, "a.nii", "a_seg.nii", "a_label.nii", "a_L.nii", "a_R.nii", "patient_R.nii")
    [case] = find_cases(tmp_path, ["T1"], with_labels=False)
    assert (case.labels, case.error) == ({}, "")
    assert list(skipped_in(tmp_path, ["T1"], with_labels=False)) == ["patient_R.nii"]
    assert "play the same part" in find_cases(tmp_path)[0].error


@pytest.mark.parametrize("mask", ["masks/a_lesion.nii", "masks/a_lesion_mask.nii", "masks/a_MNI_mask.nii"])
def test_a_folder_of_masks_may_hold_others_than_the_brains(tmp_path, mask):
    assert found(tmp_path, "a.nii", mask) == {"a": {"image": "a.nii"}}
    assert list(skipped_in(tmp_path)) == [mask]


def test_a_model_for_raw_heads_takes_no_mask_from_derivatives(tmp_path):
    assert "mask" in found(tmp_path, "a.nii", "derivatives/bet/a_mask.nii")["a"]
    assert "mask" not in found(tmp_path, derived_masks=False)["a"]


def test_files_of_one_subject_pair_across_folders(tmp_path):
    names = ["t1_scans/a_T1.nii", "t2_scans/a_T2.nii", "traced/a_seg.nii"]
    assert found(tmp_path, *names) == {"t1_scans_a": dict(zip(("T1", "T2", "label"), names, strict=True))}


def test_files_of_two_subjects_never_pair(tmp_path):
    names = ["P1/scan_T1.nii", "P2/scan_T2.nii", "P2/scan_mask.nii"]
    cases = found(tmp_path, *names, "001_mprage/T1.nii", "002_mprage/T2.nii")
    assert sorted(map(sorted, cases.values())) == [["T1"], ["T1"], ["T2"], ["T2", "mask"]]


def test_only_the_magnitude_is_a_case_outside_bids_too(tmp_path):
    assert list(found(tmp_path, "sub-1_part-mag_T1w.nii", "sub-1_part-phase_T1w.nii")) == ["sub-1_part-mag"]


@pytest.mark.parametrize("top", ["", "sub-1/anat/"])
def test_our_own_results_are_no_input(tmp_path, top):
    scan, result = f"{top}sub-1_T1w.nii", f"{top}sub-1_dseg.nii"
    touch(tmp_path, scan, result, "outdated/old.nii", ".neurobundles/sub-1.json")
    (tmp_path / ".neurobundles/sub-1.json").write_text(json.dumps({"files": {result: None}}))
    assert found(tmp_path) == {"sub-1": {"T1": scan}}


@pytest.mark.parametrize(
    ("named", "neighbour"),
    [("a_PD.nii", "a_T1.nii"), ("t2/a.nii", "a_T1.nii"), ("sub-1/anat/sub-1_T2w.nii", "sub-1/anat/sub-1_T1w.nii")],
)
def test_a_named_scan_of_another_contrast_is_refused_and_not_replaced(tmp_path, named, neighbour):
    touch(tmp_path, named, neighbour)
    for case in (case_around(tmp_path / named, ["T1"]), *find_cases(tmp_path / named, ["T1"])):
        assert case.files == [tmp_path / named]
        with pytest.raises(Refusal, match="and the model takes T1"):
            case.files_for(["T1"])


@pytest.mark.parametrize("channels", [["image"], ["T1"], ["T2"], ["T1", "T2"], ["T2", "T1"], ["FLAIR", "T2"]])
@pytest.mark.parametrize("prefix", ["a", "sub-1/anat/sub-1"])
def test_whichever_scan_is_named_is_used_or_refused(tmp_path, prefix, channels):
    names = [prefix + end for end in (".nii", "_T1.nii", "_T1.nii.gz", "_T2.nii", "_PD.nii", "_FLAIR.nii", "_mask.nii")]
    touch(tmp_path, *names)
    for name in names:
        case = case_around(tmp_path / name, channels)
        with suppress(Refusal):
            assert tmp_path / name in case.files_for(channels)


def test_a_model_with_an_unnamed_channel_takes_the_named_contrast(tmp_path):
    touch(tmp_path, "a_T1.nii", "a_T2.nii", "a_brain_mask.nii")
    case = case_around(tmp_path / "a_T2.nii", ["image"])
    assert roles(case, tmp_path) == {"T2": "a_T2.nii", "mask": "a_brain_mask.nii"}
    assert case.files_for(["image"]) == [tmp_path / "a_T2.nii"]


def test_naming_the_second_contrast_gives_the_same_case(tmp_path):
    touch(tmp_path, "a_T1.nii", "a_T2.nii")
    assert case_around(tmp_path / "a_T2.nii", ["T1", "T2"]) == case_around(tmp_path / "a_T1.nii", ["T1", "T2"])


@pytest.mark.parametrize("names", [("zscore", "zscore"), ("T1", "T1"), ("zscore", "noNorm")])
def test_nnunet_channels_that_name_no_contrast_go_by_number(tmp_path, names):
    (tmp_path / "dataset.json").write_text(json.dumps({"channel_names": dict(enumerate(names))}))
    files = ["imagesTr/c_0000.nii", "imagesTr/c_0001.nii"]
    assert found(tmp_path, *files) == {"c": {"0000": files[0], "0001": files[1]}}
    assert find_cases(tmp_path, ["T1", "T2"])[0].files_for(["T1", "T2"]) == [tmp_path / file for file in files]


def test_nnunet_ignore_label_is_no_class(tmp_path):
    (tmp_path / "dataset.json").write_text(json.dumps({"labels": {"background": 0, "GM": 1, "ignore": 2}}))
    touch(tmp_path, "imagesTr/c_0000.nii", "labelsTr/c.nii")
    [case] = find_cases(tmp_path)
    assert (case.class_names, case.ignore_value) == ({0: "background", 1: "GM"}, 2)


def test_nnunet_test_images_keep_their_channels_names(tmp_path):
    (tmp_path / "dataset.json").write_text(json.dumps({"channel_names": {"0": "T2", "1": "T1"}}))
    cases = found(tmp_path, "imagesTs/c_0000.nii", "imagesTs/c_0001.nii", source="imagesTs", channels=["T1", "T2"])
    assert cases == {"c": {"T1": "imagesTs/c_0001.nii", "T2": "imagesTs/c_0000.nii"}}

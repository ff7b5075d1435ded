import json

import pytest

from neurobundles.data.errors import Refusal
from neurobundles.data.finding import case_around, find_cases
from tests.data.layouts import faults_in, found, touch

BOTH = ["T1", "T2"]


def raw(*suffixes, top=""):
    return [f"{top}sub-01/anat/sub-01_{suffix}.nii.gz" for suffix in suffixes]


def derived(*suffixes, pipeline="prep"):
    return raw(*suffixes, top=f"derivatives/{pipeline}/")


def suffixes(root, *names, **options):
    """Each case's files by role, without what all names share."""
    cases = found(root, *names, **options)
    return {
        case: {role: path.split("/sub-01_")[-1].removesuffix(".nii.gz") for role, path in files.items()}
        for case, files in cases.items()
    }


def test_sessions_runs_and_labels_among_the_derivatives(tmp_path):
    first = "sub-01/ses-a/anat/sub-01_ses-a"
    names = [f"{first}_acq-x_T1w.nii.gz", f"{first}_T2w.nii.gz", f"derivatives/manual/{first}_dseg.nii.gz"]
    others = [f"sub-02/anat/sub-02_run-{run}_T1w.nii" for run in (1, 2)] + ["sub-02/func/sub-02_task-x_bold.nii"]
    cases = found(tmp_path, *names, *others)
    assert list(cases) == ["sub-01_ses-a_acq-x", "sub-02_run-1", "sub-02_run-2"]
    assert cases["sub-01_ses-a_acq-x"] == dict(zip(("T1", "T2", "label"), names, strict=True))


def test_a_bids_subject_without_a_usable_scan_is_named(tmp_path, caplog):
    assert list(found(tmp_path, "sub-1/anat/T1w.nii", "sub-2/anat/sub-2_MPRAGE.nii", "sub-3/sub-3_T1w.nii")) == [
        "sub-1"
    ]
    assert "sub-2: is left out" in caplog.text
    assert "sub-3: is left out" in caplog.text


def test_a_data_set_that_fmriprep_has_touched(tmp_path):
    outputs = ["dseg", "desc-aseg_dseg", "desc-brain_mask", "space-MNI_desc-brain_mask", "desc-ribbon_mask"]
    touch(tmp_path, *raw("T1w"), *derived(*outputs, "desc-preproc_T1w", "space-MNI_dseg"))
    assert suffixes(tmp_path) == {"sub-01": {"T1": "T1w", "label": "dseg", "mask": "desc-brain_mask"}}
    assert suffixes(tmp_path, with_labels=False) == {"sub-01": {"T1": "T1w", "mask": "desc-brain_mask"}}
    assert suffixes(tmp_path, with_labels=False, derived_masks=False) == {"sub-01": {"T1": "T1w"}}
    assert not faults_in(tmp_path)


@pytest.mark.parametrize(
    "mask",
    [
        *derived("desc-lesion_mask", "label-L_mask", "lesion_mask", "desc-brainstem_mask", "run-2_desc-brain_mask"),
        *derived("space-MNI_desc-brain_mask", "res-2_desc-brain_mask", "T1w_space-MNI_brainmask"),
        *derived("mask", pipeline="lesion_masks"),
        *raw("desc-tumor_mask"),
    ],
)
def test_other_masks_are_not_taken_for_the_brain(tmp_path, mask):
    assert suffixes(tmp_path, *raw("T1w"), mask) == {"sub-01": {"T1": "T1w"}}


@pytest.mark.parametrize("mask", ["mask", "label-brain_mask", "space-orig_desc-brain_mask", "T1w_brainmask"])
def test_brain_masks_in_the_scans_own_space(tmp_path, mask):
    assert suffixes(tmp_path, *raw("acq-x_T1w"), *derived(mask))["sub-01_acq-x"]["mask"] == mask


@pytest.mark.parametrize(("name", "kind", "counts"), [("mask", "Lesion", False), ("desc-hdbet_mask", "Brain", True)])
def test_a_masks_sidecar_says_what_it_is(tmp_path, name, kind, counts):
    touch(tmp_path, *raw("T1w"), *derived(name))
    (tmp_path / derived(name)[0].replace(".nii.gz", ".json")).write_text(json.dumps({"Type": kind}))
    assert (find_cases(tmp_path)[0].mask is not None) == counts


def test_a_mask_goes_only_with_its_own_run(tmp_path):
    cases = suffixes(tmp_path, *raw("run-01_T1w", "run-02_T1w"), *derived("run-1_desc-brain_mask", "desc-brain_mask"))
    assert [files.get("mask") for files in cases.values()] == ["run-1_desc-brain_mask", None]


def test_labels_of_two_pipelines_clash_only_where_labels_are_needed(tmp_path):
    touch(tmp_path, *raw("T1w"), *derived("dseg"), *derived("desc-traced_dseg", pipeline="manual"))
    assert "play the same part" in faults_in(tmp_path)["sub-01"]
    assert not faults_in(tmp_path, with_labels=False)


def test_a_derivative_data_set_gives_a_case_for_each_space(tmp_path):
    names = [space + end for space in ("", "space-MNI_") for end in ("desc-preproc_T1w", "desc-brain_mask")]
    cases = suffixes(tmp_path, *derived(*names), source="derivatives/prep")
    assert {case: files["mask"] for case, files in cases.items()} == {
        "sub-01_desc-preproc": "desc-brain_mask",
        "sub-01_space-MNI_desc-preproc": "space-MNI_desc-brain_mask",
    }
    assert not any(case.mask for case in find_cases(tmp_path / "derivatives/prep", derived_masks=False))


def test_each_t1_run_is_a_case_with_the_only_t2(tmp_path):
    touch(tmp_path, *raw("run-1_T1w", "run-2_T1w", "acq-space_T2w", "FLAIR"))
    runs = ("run-1", "run-2")
    assert suffixes(tmp_path, channels=["T1"]) == {f"sub-01_{run}": {"T1": f"{run}_T1w"} for run in runs}
    assert suffixes(tmp_path, channels=BOTH) == {
        f"sub-01_{run}": {"T1": f"{run}_T1w", "T2": "acq-space_T2w"} for run in runs
    }


def test_runs_pair_whatever_their_acquisitions_are_called(tmp_path):
    names = raw(*(f"acq-{name}_run-{run}_{end}" for run in (1, 2) for name, end in (("a", "T1w"), ("b", "T2w"))))
    cases = suffixes(tmp_path, *names, channels=BOTH)
    assert [files["T2"] for files in cases.values()] == ["acq-b_run-1_T2w", "acq-b_run-2_T2w"]
    assert not faults_in(tmp_path, BOTH)


def test_two_equally_good_partners_fail_only_a_model_that_needs_one(tmp_path):
    touch(tmp_path, *raw("T1w", "run-1_T2w", "run-2_T2w"))
    assert "match it equally well" in faults_in(tmp_path, BOTH)["sub-01"]
    assert not faults_in(tmp_path, ["T1"])
    assert list(found(tmp_path, channels=["T2"])) == ["sub-01_run-1", "sub-01_run-2"]


def test_only_the_magnitude_counts(tmp_path):
    names = raw(*(f"part-{part}_T1w" for part in ("mag", "real", "imag", "phase")))
    assert suffixes(tmp_path, *names) == {"sub-01_part-mag": {"T1": "part-mag_T1w"}}
    assert "not the magnitude" in case_around(tmp_path / names[3], ["T1"]).error


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("sub-02/anat/sub-02_T1w.nii.gz", "are both case sub-02"),
        ("sub-02/anat/sub-02_desc-brain_T1w.nii", "results of one name"),
        ("sub-03/anat/sub-02_T1w.nii", "lies in the folder sub-03"),
    ],
)
def test_a_clash_fails_only_its_own_case(tmp_path, name, cause):
    touch(tmp_path, *raw("T1w"), "sub-02/anat/sub-02_T1w.nii", name)
    [error] = faults_in(tmp_path).values()
    assert cause in error


def test_a_derivatives_stem_has_the_scans_entities_in_order_without_desc(tmp_path):
    touch(tmp_path, "bids/sub-01/ses-a/anat/sub-01_run-1_desc-x_acq-mprage_T1w.nii", "flat/sub-01_T1w.nii")
    assert find_cases(tmp_path / "bids")[0].bids_stem == "sub-01_ses-a_acq-mprage_run-1"
    assert find_cases(tmp_path / "flat")[0].bids_stem == ""


@pytest.mark.parametrize("part", ["sub-01", "sub-01/anat", *raw("acq-a_T1w", "acq-b_T2w")])
def test_a_part_of_a_data_set_gives_the_same_case_as_the_whole(tmp_path, part):
    touch(tmp_path, *raw("acq-a_T1w", "acq-b_T2w"), *derived("desc-brain_mask"), "sub-01/func/sub-01_task-x_bold.nii")
    assert find_cases(tmp_path / part, BOTH) == find_cases(tmp_path, BOTH)
    assert find_cases(tmp_path / part, BOTH, derived_masks=False)[0].mask is None


def test_a_data_set_below_the_named_folder_is_still_bids(tmp_path):
    names = [*raw("T1w"), *derived("desc-preproc_T1w"), "sub-01/dwi/sub-01_dwi.nii", "dataset_description.json"]
    touch(tmp_path / "bids", *names)
    assert suffixes(tmp_path) == {"bids_sub-01": {"T1": "T1w"}}


def test_a_data_set_without_anatomy_has_no_cases(tmp_path):
    with pytest.raises(Refusal, match="no anatomical scan"):
        found(tmp_path, "dataset_description.json", "sub-01/func/sub-01_task-x_bold.nii")

import pytest

from neurobundles.data.errors import Refusal
from neurobundles.data.finding import case_around, find_cases
from neurobundles.data.names import files_behind, subject_of
from tests.data.layouts import faults_in, found, skipped_in, touch
from tests.dicom import write_dicom

BOTH = ["T1", "T2"]
SESSION = {1: "localizer", 5: "t1_mprage", 6: "t1_mprage_ND", 7: "t2_space", 9: "research"}
FOLDERS = ["", "{number}_{description}", "scans/{number}/DICOM", "x{number}"]


def write_session(folder, pattern="", series=SESSION, study="1.2.3"):
    for number, description in series.items():
        place = folder / pattern.format(number=number, description=description)
        write_dicom(place, number=number, description=description, StudyInstanceUID=study)


def numbers(source, channels, **options):
    """The series number of each case's channels."""
    return [
        [int(files_behind(path)[0].name[len("series")]) for path in case.files_for(channels)]
        for case in find_cases(source, channels, **options)
    ]


@pytest.mark.parametrize("pattern", FOLDERS)
def test_the_series_that_fit_are_cases_and_the_others_are_listed(tmp_path, pattern):
    write_session(tmp_path / "P1", pattern)
    assert numbers(tmp_path, ["T1"]) == [[5], [6]]
    assert len(skipped_in(tmp_path, ["T1"])) == 3
    assert numbers(tmp_path, BOTH) == [[5, 7], [6, 7]]
    assert len(skipped_in(tmp_path, BOTH)) == 2


@pytest.mark.parametrize("pattern", FOLDERS[:3])
def test_a_sessions_series_are_one_subject(tmp_path, pattern):
    write_session(tmp_path / "P1", pattern)
    assert {subject_of(case.id) for case in find_cases(tmp_path, ["T1"])} == {"P1"}


@pytest.mark.parametrize(
    ("picks", "expected"), [(["6"], [6]), (["T1_MPRAGE"], [5]), (["mprage"], [5, 6]), (["research", "5"], [5, 9])]
)
def test_series_are_picked_by_number_or_description(tmp_path, picks, expected):
    write_session(tmp_path)
    assert numbers(tmp_path, ["T1"], series=picks) == [[number] for number in expected]


def test_a_pick_that_fits_nothing_is_refused_with_what_there_is(tmp_path):
    write_session(tmp_path)
    with pytest.raises(Refusal, match="5 t1_mprage"):
        find_cases(tmp_path, ["T1"], series=["55"])


def test_two_t2_series_fail_the_case_until_one_is_picked(tmp_path):
    write_session(tmp_path / "P1", series={5: "t1", 7: "t2", 8: "t2"})
    assert "choose with --series" in faults_in(tmp_path, BOTH)["P1_series-5"]
    assert numbers(tmp_path, BOTH, series=["5", "8"]) == [[5, 8]]


@pytest.mark.parametrize("study", [None, "1.2.3"])
def test_no_t2_comes_from_another_subject_even_under_one_uid(tmp_path, study):
    write_session(tmp_path / "P1", FOLDERS[1], {5: "t1"}, study)
    write_session(tmp_path / "P2", FOLDERS[1], {5: "t1", 7: "t2"}, study)
    assert [list(case.images) for case in find_cases(tmp_path, BOTH)] == [["T1"], BOTH]


def test_no_t2_comes_from_another_study_in_the_same_folder(tmp_path):
    write_session(tmp_path, series={5: "t1"})
    write_session(tmp_path, series={7: "t2"}, study="1.2.4")
    assert [list(case.images) for case in find_cases(tmp_path, BOTH)] == [["T1"], ["T2"]]


@pytest.mark.parametrize("source", ["", "P1", "P1/dicoms", "P1/dicoms/series5_3.dcm"])
def test_an_id_names_the_subject_and_outlasts_a_second_series(tmp_path, source):
    write_session(tmp_path / "P1/dicoms", series={5: "t1"})
    assert list(found(tmp_path, source=source)) == ["P1_dicoms_series-5"]
    write_session(tmp_path / "P1/dicoms", series={2: "t1"})
    assert "P1_dicoms_series-5" in found(tmp_path, source=source)


def test_lone_series_of_unknown_contrast_are_cases(tmp_path):
    for subject in ("P1", "P2"):
        write_session(tmp_path / subject, series={9: "research"})
    assert found(tmp_path, channels=["T1"]) == {"P1_series-9": {"image": "P1"}, "P2_series-9": {"image": "P2"}}


def test_a_subject_whose_only_series_is_unusable_fails(tmp_path):
    write_dicom(tmp_path / "P1", slices=[0])
    assert "a single slice" in faults_in(tmp_path, ["T1"])["P1_series-1"]


def test_folders_named_by_contrast_pair_with_files(tmp_path):
    touch(tmp_path, "anna/T1.nii", "bob/label.nii")
    for folder in ("anna/T2", "bob/T1", "bob/T2"):
        write_dicom(tmp_path / folder, description="research")
    assert found(tmp_path) == {
        "anna": {"T1": "anna/T1.nii", "T2": "anna/T2"},
        "bob_series-1": {"T1": "bob/T1", "T2": "bob/T2", "label": "bob/label.nii"},
    }
    assert case_around(tmp_path / "anna/T1.nii", BOTH).images["T2"] == tmp_path / "anna/T2"


def test_a_mask_that_could_be_of_either_series_goes_with_neither(tmp_path):
    write_session(tmp_path / "P1", series={5: "t1", 6: "t1"})
    touch(tmp_path, "P1_mask.nii", "P1_series-6_mask.nii")
    assert [files.get("mask") for files in found(tmp_path).values()] == [None, "P1_series-6_mask.nii"]


@pytest.mark.parametrize("pattern", FOLDERS[:2])
def test_a_named_file_means_its_series(tmp_path, pattern):
    write_session(tmp_path, pattern)
    file_of = {number: next(tmp_path.rglob(f"series{number}_3.dcm")) for number in SESSION}
    assert numbers(file_of[6], ["T1"]) == [[6]]
    assert numbers(file_of[6], BOTH) == [[6, 7]]
    assert numbers(file_of[9], ["T1"]) == [[9]]
    for number, cause in ((7, "it is T2"), (1, "localiser")):
        with pytest.raises(Refusal, match=cause):
            numbers(file_of[number], ["T1"])


def test_only_a_series_own_files_are_behind_it(tmp_path):
    write_session(tmp_path)
    assert files_behind(tmp_path / "series5_3.dcm") == sorted(tmp_path.glob("series5_*"))


def test_a_folder_that_repeats_the_description_does_not_overrule_it(tmp_path):
    write_session(tmp_path / "P1", FOLDERS[1], {5: "Ax_T1_FLAIR", 7: "t2_flair"})
    assert numbers(tmp_path, ["T1"]) == [[5]]

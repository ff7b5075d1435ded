import pydicom
import pytest

from neurobundles.data.dicom_series import is_dicom, series_in, series_of
from neurobundles.data.reading import read_volume
from tests.dicom import AFFINE, VOXELS, write_dicom
from tests.helpers import turned

both_kinds = pytest.mark.parametrize("enhanced", [False, True], ids=["classic", "enhanced"])


def timing(sequence, repetition, echo, **others):
    return {"ScanningSequence": sequence, "RepetitionTime": repetition, "EchoTime": echo, **others}


def test_a_lone_series_goes_by_its_folder(tmp_path):
    write_dicom(tmp_path, number=5, description="MPRAGE")
    (tmp_path / "notes.txt").write_text("no scan")
    for name in ("DICOMDIR", "._series5_0.dcm"):
        (tmp_path / name).write_bytes((tmp_path / "series5_0.dcm").read_bytes())
    (series,) = series_in(tmp_path)
    assert (series.path, series.number, series.description, series.contrast) == (tmp_path, 5, "MPRAGE", "T1")
    assert (
        series.files == tuple(sorted(tmp_path.glob("series*"))) == tuple(sorted(filter(is_dicom, tmp_path.iterdir())))
    )
    assert series_of(tmp_path) == series_of(tmp_path / "series5_3.dcm") == series


def test_a_session_is_listed_by_number(tmp_path):
    for axes in ("RAS", "ASR", "RSA"):
        write_dicom(tmp_path, *turned(VOXELS, AFFINE, axes), number=1, description="localizer", name=axes)
    write_dicom(tmp_path, number=10, description="t2_tse", enhanced=True)
    write_dicom(tmp_path, number=2, description="t1_mprage")
    for volume in range(3):
        write_dicom(tmp_path, number=3, description="rest", enhanced=True, name=f"rest{volume}", ScanningSequence="EP")
    report = pydicom.dcmread(write_dicom(tmp_path, number=99, slices=[0]) / "series99_0.dcm")
    report.SOPClassUID = pydicom.uid.EnhancedSRStorage
    del report.Rows, report.Columns, report.PixelData
    report.save_as(report.filename)
    assert [(one.number, one.path.name, len(one.files), one.contrast, one.unusable) for one in series_in(tmp_path)] == [
        (1, "ASR_0.dcm", 18, "", "a localiser"),
        (2, "series2_0.dcm", 7, "T1", ""),
        (3, "rest0.dcm", 3, "", "echo-planar"),
        (10, "series10.dcm", 1, "T2", ""),
        (99, "series99_0.dcm", 1, "", "a report or other data, not an image"),
    ]
    assert series_of(tmp_path / "rest1.dcm").files == (tmp_path / "rest1.dcm",)


@both_kinds
def test_echoes_under_one_number_are_a_series_each(tmp_path, enhanced):
    write_dicom(tmp_path, VOXELS, description="pd+t2", name="b", enhanced=enhanced, **timing("SE", 3000, 10))
    write_dicom(tmp_path, VOXELS + 1, description="pd+t2", name="a", enhanced=enhanced, **timing("SE", 3000, 90))
    found = series_in(tmp_path)
    assert [(one.description, one.contrast) for one in found] == [("pd+t2 echo 1", "PD"), ("pd+t2 echo 2", "T2")]
    assert [read_volume(one.path).voxels.min() for one in found] == [1, 2]


@both_kinds
def test_the_phase_is_set_apart_from_the_magnitude(tmp_path, enhanced):
    write_dicom(tmp_path, VOXELS + 1, name="a", enhanced=enhanced, ImageType=["ORIGINAL", "PRIMARY", "P"])
    write_dicom(tmp_path, VOXELS, name="b", enhanced=enhanced)
    phase, magnitude = series_in(tmp_path)
    assert "phase" in phase.unusable
    assert (magnitude.description, magnitude.unusable, read_volume(magnitude.path).voxels.min()) == ("t1", "", 1)


def test_a_reference_slice_in_another_plane_is_set_apart(tmp_path):
    write_dicom(tmp_path, name="a")
    write_dicom(tmp_path, *turned(VOXELS, AFFINE, "ASR"), slices=[0], name="b")
    assert [(len(one.files), one.unusable) for one in series_in(tmp_path)] == [(7, ""), (1, "a single slice")]


@both_kinds
def test_a_faulty_scan_is_left_to_fail_and_not_skipped(tmp_path, enhanced):
    write_dicom(tmp_path, number=1, slices=[0, 1, 3], enhanced=enhanced)
    write_dicom(tmp_path, number=2, enhanced=enhanced)
    for path in tmp_path.glob("series2*"):
        content = path.read_bytes()
        path.write_bytes(content[: content.index(b"\x28\x00\x10\x00US") - 5])  # before the number of rows
    assert [(one.number, one.contrast, one.unusable) for one in series_in(tmp_path)] == [(1, "T1", ""), (2, "T1", "")]


@both_kinds
@pytest.mark.parametrize(
    ("description", "tags", "contrast"),
    [
        ("sT1W_3D_TFE", {}, "T1"),
        ("Sag 3DT1", {}, "T1"),
        ("Ax FSPGR BRAVO", {}, "T1"),
        ("Ax T1 FLAIR", {}, "T1"),
        ("fMRI study T1", {}, "T1"),
        ("MP2RAGE_UNI_Images", {"ImageType": ["DERIVED", "PRIMARY", "M", "UNI"]}, "T1"),
        ("t2_spc_da-fl_sag", {}, "FLAIR"),
        ("t2_tirm", timing(["SE", "IR"], 9000, 90, InversionTime=2500), "FLAIR"),
        ("Cube T2", {}, "T2"),
        ("PDW_TSE", {}, "PD"),
        ("", {"AcquisitionContrast": "PROTON_DENSITY"}, "PD"),
        ("", timing(["GR", "IR"], 2300, 3, InversionTime=900), "T1"),
        ("", timing("GR", 20, 4, FlipAngle=25), "T1"),
        ("", timing("SE", 500, 12), "T1"),
        ("", timing("SE", 3200, 400), "T2"),
        ("", timing(["SE", "IR"], 4000, 70, InversionTime=180), ""),
        ("test1 update", {}, ""),
    ],
)
def test_contrasts(tmp_path, enhanced, description, tags, contrast):
    series = series_of(write_dicom(tmp_path, description=description, enhanced=enhanced, slices=[0, 1], **tags))
    assert (series.contrast, series.unusable) == (contrast, "")


@both_kinds
@pytest.mark.parametrize(
    ("description", "tags", "reason"),
    [
        ("AAHead_Scout", {}, "localiser"),
        ("t1", {"ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"]}, "localiser"),
        ("t1_MPR_cor", {"ImageType": ["DERIVED", "PRIMARY", "MPR"]}, "reformat"),
        ("t1", {"ImageType": ["DERIVED", "SECONDARY", "SCREEN SAVE"]}, "screenshot"),
        ("t1", {"Modality": "CT"}, "not MR"),
        ("T1 map", {}, "parameter map"),
        ("t1_mp2rage_INV2", {}, "inversion"),
        ("t2_fl2d_hemo", timing("GR", 800, 20), "T2*"),
        ("gre_field_mapping", {}, "field map"),
        ("Ax DTI 30", {}, "diffusion"),
        ("", {"DiffusionBValue": 1000}, "diffusion"),
        ("T1w_setter", {"EchoPlanarPulseSequence": "YES"}, "echo-planar"),
        ("", {"slices": [0, 1, 0, 1]}, "time points"),
        ("", {"ImagePositionPatient": None}, "no position"),
    ],
)
def test_what_is_no_anatomical_scan_says_why(tmp_path, enhanced, description, tags, reason):
    series = series_of(write_dicom(tmp_path, description=description, enhanced=enhanced, **tags))
    assert reason in series.unusable
    assert not series.contrast

import shutil
import subprocess
import sys

import nibabel as nib
import numpy as np
import pydicom
import pytest
from pydicom import uid
from scipy.spatial.transform import Rotation

from neurobundles.data.errors import Refusal
from neurobundles.data.reading import read_volume
from tests.dicom import AFFINE, VOXELS, write_dicom
from tests.helpers import turned

both_kinds = pytest.mark.parametrize("enhanced", [False, True], ids=["classic", "enhanced"])
SHUFFLED = [3, 0, 6, 1, 5, 2, 4]
TWICE = [*range(7), *range(7)]
MAGNITUDE, PHASE = ["ORIGINAL", "PRIMARY", "M", "NONE"], ["ORIGINAL", "PRIMARY", "P", "NONE"]


def assert_is_the_volume(path, voxels=VOXELS, affine=AFFINE):
    volume = read_volume(path)
    np.testing.assert_allclose(volume.single(), voxels, rtol=1e-6)
    np.testing.assert_allclose(volume.grid.ras_affine, affine, atol=1e-4)
    return volume


@both_kinds
@pytest.mark.parametrize("axes", ["RAS", "LPS", "PIL", "LIP"])
def test_an_oblique_series_in_any_axis_order(tmp_path, enhanced, axes):
    tilted = nib.affines.from_matvec(Rotation.from_euler("xz", [12, 7], degrees=True).as_matrix()) @ AFFINE
    write_dicom(tmp_path, *turned(VOXELS - 50, tilted, axes), enhanced=enhanced)
    volume = assert_is_the_volume(tmp_path, VOXELS - 50, tilted)
    assert (volume.warnings, volume.notes, volume.grid.is_guessed) == ((), (), False)


@both_kinds
@pytest.mark.parametrize(
    "syntax",
    [uid.ImplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian, uid.RLELossless, uid.JPEG2000Lossless],
    ids=lambda syntax: syntax.keyword,
)
def test_transfer_syntaxes(tmp_path, enhanced, syntax):
    write_dicom(tmp_path, enhanced=enhanced, syntax=syntax, RescaleSlope=2.5, RescaleIntercept=-1)
    assert_is_the_volume(tmp_path, VOXELS * 2.5 - 1)


@both_kinds
def test_slices_are_sorted_by_position(tmp_path, enhanced):
    assert_is_the_volume(write_dicom(tmp_path, enhanced=enhanced, slices=SHUFFLED))


def test_a_file_whose_frames_run_backwards_keeps_their_order(tmp_path):
    volume = assert_is_the_volume(write_dicom(tmp_path, enhanced=True, slices=range(6, -1, -1)))
    assert nib.aff2axcodes(volume.grid.affine) == ("R", "A", "I")


@both_kinds
@pytest.mark.parametrize("slopes", [[1, 1, 450, 1, 2, 1, 1], [0.37, 1, 450, 1e-3, 2, 5, 0.1]])
def test_each_slice_has_its_own_slope_and_intercept(tmp_path, enhanced, slopes):
    slopes, intercepts = np.array(slopes), np.arange(7) * -3
    scales = {"RescaleSlope": slopes[SHUFFLED].tolist(), "RescaleIntercept": intercepts[SHUFFLED].tolist()}
    write_dicom(tmp_path, enhanced=enhanced, slices=SHUFFLED, per_slice=scales)
    assert_is_the_volume(tmp_path, VOXELS * slopes + intercepts)


@both_kinds
@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"slices": [0, 1, 2, 4, 5, 6]}, "slices are missing.*3 to 6 mm"),
        ({"slices": [0, 1, 2, 2, 4, 5, 6]}, "slices are repeated"),
        ({"slices": TWICE}, "slices are repeated"),
        ({"slices": [3]}, "5×6×1"),
        ({"per_slice": {"EchoTime": [2, 2, 2, 2, 9, 9, 9]}}, "2 echoes"),
        ({"per_slice": {"ImagePositionPatient": [[z / 2, 0, 3 * z] for z in range(7)]}}, "sheared"),
        ({"per_slice": {"ImagePositionPatient": [[4 * (z == 3), 0, 3 * z] for z in range(7)]}}, "shifted"),
        ({"per_slice": {"PixelSpacing": [[2, 1]] * 6 + [[2, 2]]}}, "differ in pixel size"),
        ({"PixelSpacing": None}, "no voxel size"),
        ({"ImageOrientationPatient": None}, "position and orientation"),
        ({"ImageOrientationPatient": [1, 0, 0, 0.5, 0.5, 0]}, "no usable orientation"),
        ({"PhotometricInterpretation": "MONOCHROME1"}, "a negative"),
    ],
)
def test_what_is_not_one_even_stack_is_refused_by_cause(tmp_path, enhanced, settings, cause):
    with pytest.raises(Refusal, match=f"scan.*: .*{cause}"):
        read_volume(write_dicom(tmp_path / "scan", enhanced=enhanced, **settings))


def test_two_echoes_in_one_file_are_refused(tmp_path):
    write_dicom(tmp_path, enhanced=True, slices=TWICE, per_slice={"EchoTime": [2.5] * 7 + [5] * 7})
    with pytest.raises(Refusal, match=r"2 echoes \(2.5, 5 ms\)"):
        read_volume(tmp_path)


def test_phase_frames_beside_the_magnitude_are_left_out(tmp_path):
    kinds = {
        "ImageType": [PHASE] * 7 + [MAGNITUDE] * 7,
        "RescaleSlope": [9] * 7 + [1] * 7,
        "RescaleIntercept": [0] * 14,
    }
    volume = assert_is_the_volume(write_dicom(tmp_path, enhanced=True, slices=TWICE, per_slice=kinds))
    assert "7 DICOM frames are not of the magnitude" in volume.notes[0]


@pytest.mark.parametrize("lacking", ["pixels", "headers"])
def test_a_file_with_fewer_frames_than_it_counts_is_refused(tmp_path, lacking):
    path = write_dicom(tmp_path, enhanced=True) / "series1.dcm"
    dataset = pydicom.dcmread(path)
    if lacking == "pixels":
        dataset.PixelData = dataset.PixelData[:-120]
    else:
        del dataset.PerFrameFunctionalGroupsSequence[-1]
    dataset.save_as(path)
    with pytest.raises(Refusal, match=r"series1\.dcm: .*frames missing"):
        read_volume(tmp_path)


@both_kinds
@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.JPEG2000Lossless], ids=["plain", "compressed"])
@pytest.mark.parametrize("share", [0.2, 0.5, 0.7, 0.99])
def test_a_last_file_that_is_cut_short_is_named(tmp_path, enhanced, syntax, share):
    path = max(write_dicom(tmp_path, enhanced=enhanced, syntax=syntax).iterdir())
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(Refusal, match=f"{path.name}: .*cut short"):
        read_volume(tmp_path)


@both_kinds
@pytest.mark.parametrize(
    ("settings", "warning"),
    [
        ({"slices": [0, 2, 4, 6], "SpacingBetweenSlices": 3}, "6 mm apart by their positions and 3 mm"),
        ({"slices": [2, 3, 4], "per_slice": {"InStackPositionNumber": [3, 4, 5]}}, "3 of a stack of at least 5"),
        ({"slices": range(5), "ImagesInAcquisition": 7}, "there are 5, and the header counts 7"),
        ({"ImageType": PHASE}, "the phase image"),
    ],
)
def test_doubts_are_warnings(tmp_path, enhanced, settings, warning):
    (found,) = read_volume(write_dicom(tmp_path, enhanced=enhanced, **settings)).warnings
    assert warning in found


def test_a_named_file_means_its_own_series(tmp_path):
    write_dicom(tmp_path, VOXELS + 1, number=1, description="t1")
    write_dicom(tmp_path, VOXELS + 2, number=2, description="t2")
    write_dicom(tmp_path, VOXELS + 3, number=3, enhanced=True, name="first")
    write_dicom(tmp_path, VOXELS + 4, number=3, enhanced=True, name="again")
    for added, name in enumerate(["series1_4.dcm", "series2_0.dcm", "first.dcm", "again.dcm"], start=1):
        assert_is_the_volume(tmp_path / name, VOXELS + added)
    with pytest.raises(Refusal, match=r"4 DICOM series.*1 t1 \(series1_0.dcm\); 2 t2"):
        read_volume(tmp_path)


def test_a_scan_divided_over_two_multi_frame_files_is_read_whole(tmp_path):
    write_dicom(tmp_path, enhanced=True, slices=range(4), name="a", InConcatenationTotalNumber=2)
    assert "1 of the scan's 2 files" in read_volume(tmp_path).warnings[0]
    write_dicom(tmp_path, enhanced=True, slices=range(4, 7), name="b", InConcatenationTotalNumber=2)
    assert not assert_is_the_volume(tmp_path / "b.dcm").warnings


@both_kinds
def test_a_copied_file_counts_once(tmp_path, enhanced):
    shutil.copy(min(write_dicom(tmp_path, enhanced=enhanced).iterdir()), tmp_path / "copy")
    assert "copies" in assert_is_the_volume(tmp_path).notes[0]


def test_files_without_a_preamble(tmp_path):
    for path in write_dicom(tmp_path, syntax=uid.ImplicitVRLittleEndian).iterdir():
        dataset = pydicom.dcmread(path)
        dataset.preamble, dataset.file_meta = None, pydicom.dataset.FileMetaDataset()
        dataset.save_as(path, implicit_vr=True)
    assert_is_the_volume(tmp_path)


def test_values_that_bend_the_standard_are_read_in_silence(tmp_path, caplog, recwarn):
    with pydicom.config.disable_value_validation():
        write_dicom(tmp_path, SeriesInstanceUID="anonymous.01", description="t1" + "_" * 80)
    caplog.clear(), recwarn.clear()
    assert_is_the_volume(tmp_path)
    assert not caplog.text
    assert not [warning for warning in recwarn if "pydicom" in warning.filename]


def test_little_of_itk_is_loaded_and_the_rest_still_works(tmp_path):
    nib.save(nib.Nifti1Image(VOXELS, AFFINE), tmp_path / "a.nii")
    write_dicom(tmp_path / "scan")
    program = """if True:
        import sys
        from pathlib import Path
        from neurobundles.data.reading import read_volume
        read_volume(Path(sys.argv[1], "a.nii"))
        assert "itk" not in sys.modules
        read_volume(Path(sys.argv[1], "scan"))
        assert "itk._ITKIOGDCMPython" in sys.modules and "itk._ITKIONIFTIPython" not in sys.modules
        import itk
        assert itk.imread(Path(sys.argv[1], "a.nii")).shape == (7, 6, 5)
    """
    subprocess.run([sys.executable, "-c", program, tmp_path], check=True)

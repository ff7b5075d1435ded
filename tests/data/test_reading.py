import gzip
import struct

import nibabel as nib
import numpy as np
import pytest
import SimpleITK
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.uid import ExplicitVRLittleEndian, MRImageStorage, generate_uid
from scipy.io import savemat
from scipy.spatial.transform import Rotation

from neurobundles.data.errors import Refusal
from neurobundles.data.reading import read_volume
from neurobundles.data.writing import write_volume
from tests.helpers import save, turned

VOXELS = np.arange(1, 211, dtype=np.int16).reshape(5, 6, 7)
AFFINE = nib.affines.from_matvec(np.diag([1.0, 2.0, 3.0]), [-4, 5, 6])
SHEARED = AFFINE + np.outer([1, 0, 0, 0], [0, 0.3, 0, 0])


def with_forms(path, sform, qform, sform_code=1, qform_code=1):
    image = nib.Nifti1Image(VOXELS, None)
    image.header.set_qform(qform, qform_code)
    image.header.set_sform(sform, sform_code)
    image.to_filename(path)
    return path


def write_dicom(folder, slices=range(7), series="1.2.3", name="t1", drift=0.0):
    folder.mkdir(exist_ok=True)
    for index in slices:
        file = Dataset()
        file.file_meta = FileMetaDataset()
        file.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        file.SOPClassUID, file.SOPInstanceUID, file.Modality = MRImageStorage, generate_uid(), "MR"
        file.SeriesInstanceUID, file.SeriesDescription = series, name
        file.ImageOrientationPatient, file.PixelSpacing = [-1, 0, 0, 0, -1, 0], [2, 1]
        file.ImagePositionPatient = [4 + drift * index, -5, 6 + 3 * index]
        file.set_pixel_data(np.ascontiguousarray(VOXELS[..., index].T), "MONOCHROME2", 16)
        file.save_as(folder / f"{name}{(index * 3) % 7}", enforce_file_format=True)  # names out of order
    return folder


def assert_is_the_volume(path, affine=AFFINE):
    volume = read_volume(path)
    np.testing.assert_array_equal(volume.single(), VOXELS)
    np.testing.assert_allclose(volume.grid.ras_affine, affine, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("a.nii", nib.Nifti1Image),
        ("UPPER [1].NII.GZ", nib.Nifti1Image),
        ("a.nii", nib.Nifti2Image),
        ("a.hdr", nib.Nifti1Pair),
        ("a.mgz", nib.MGHImage),
        ("a.hdr", nib.Spm2AnalyzeImage),
    ],
)
def test_nibabel_formats_in_another_axis_order(tmp_path, name, kind):
    assert_is_the_volume(save(tmp_path / name, *turned(VOXELS, AFFINE, "PIL"), kind))


@pytest.mark.parametrize("ending", ["nrrd", "nhdr", "mha", "mhd"])
def test_itk_formats(tmp_path, ending):
    source = save(tmp_path / "a.nii", *turned(VOXELS, AFFINE, "SLA"))
    SimpleITK.WriteImage(SimpleITK.ReadImage(source), tmp_path / f"a.{ending}")
    assert_is_the_volume(tmp_path / f"a.{ending}")


def test_dicom_series(tmp_path):
    assert_is_the_volume(write_dicom(tmp_path / "series"))


def test_dicom_with_a_missing_slice_shear_or_two_series_is_refused(tmp_path):
    with pytest.raises(Refusal, match="slices are missing"):
        read_volume(write_dicom(tmp_path / "gap", [0, 1, 2, 4, 5, 6]))
    with pytest.raises(Refusal, match="sheared"):
        read_volume(write_dicom(tmp_path / "tilt", drift=0.5))
    with pytest.raises(Refusal, match=r"2 DICOM series.*t1.*scout"):
        read_volume(write_dicom(write_dicom(tmp_path / "two"), series="1.2.4", name="scout"))


@pytest.mark.parametrize("codes_are_zero", [False, True])
def test_no_orientation_means_las_with_a_warning(tmp_path, caplog, codes_are_zero):
    if codes_are_zero:
        path = with_forms(tmp_path / "a.nii", AFFINE, AFFINE, 0, 0)
    else:
        path = save(tmp_path / "a.hdr", VOXELS[..., None], AFFINE, nib.AnalyzeImage)
    np.testing.assert_array_equal(read_volume(path).single(), VOXELS[::-1])
    assert "left and right are a guess" in caplog.text


def test_an_unreadable_mat_is_named(tmp_path):
    path = save(tmp_path / "a.hdr", VOXELS, AFFINE, nib.AnalyzeImage)
    (tmp_path / "a.mat").write_text("1 0 0 0\n0 1 0 0\n0 0 1 0\n0 0 0 1\n")
    with pytest.raises(Refusal, match=r"a\.mat"):
        read_volume(path)


MOVED = nib.affines.from_matvec(Rotation.from_euler("z", 10, degrees=True).as_matrix(), [3, 0, 0]) @ AFFINE
SCALED = np.diag([1.2, 1.2, 1.2, 1]) @ AFFINE


@pytest.mark.parametrize(
    ("sform", "sform_code", "qform_code", "expected"),
    [
        (MOVED, 4, 1, MOVED),
        (MOVED, 0, 1, AFFINE),
        (SCALED, 2, 1, AFFINE),
        (SCALED, 2, 0, SCALED),
        (SHEARED, 2, 1, AFFINE),
    ],
)
def test_which_matrix_wins(tmp_path, sform, sform_code, qform_code, expected):
    assert_is_the_volume(with_forms(tmp_path / "a.nii", sform, AFFINE, sform_code, qform_code), expected)


def test_mirrored_forms_and_lone_shear_are_refused(tmp_path):
    with pytest.raises(Refusal, match="mirror images"):
        read_volume(with_forms(tmp_path / "a.nii", np.diag([-1, 1, 1, 1]) @ AFFINE, AFFINE))
    with pytest.raises(Refusal, match="sheared"):
        read_volume(with_forms(tmp_path / "b.nii", SHEARED, AFFINE, qform_code=0))


@pytest.mark.parametrize(("unit", "per_mm"), [("meter", 1e-3), ("micron", 1e3), ("unknown", 1)])
def test_units_become_millimetres(tmp_path, unit, per_mm):
    image = nib.Nifti1Image(VOXELS, np.diag([per_mm] * 3 + [1]) @ AFFINE)
    image.header.set_xyzt_units(unit, "sec")
    image.to_filename(tmp_path / "a.nii")
    assert_is_the_volume(tmp_path / "a.nii")


def test_slope_byte_order_and_a_twin_beside_it(tmp_path):
    image = nib.Nifti1Image(VOXELS * 2 - 6, AFFINE, nib.Nifti1Header(endianness=">"), dtype=np.int16)
    image.header.set_slope_inter(0.5, 3)
    image.to_filename(tmp_path / "a.nii.gz")
    save(tmp_path / "a.nii", VOXELS[::-1], AFFINE)
    assert_is_the_volume(tmp_path / "a.nii.gz")


def test_nan_counts_as_zero(tmp_path, caplog):
    voxels = VOXELS.astype(np.float32)
    voxels[0, 0, :2] = np.nan, np.inf
    assert read_volume(save(tmp_path / "a.nii", voxels)).single()[0, 0, :3].tolist() == [0, 0, 3]
    assert "2 voxels are NaN" in caplog.text


NOISY = nib.Nifti1Image(np.random.default_rng(0).random((20, 20, 20), np.float32), AFFINE).to_bytes()
STORED = gzip.compress(NOISY, compresslevel=0)


def patched(offset, replacement):
    return NOISY[:offset] + replacement + NOISY[offset + len(replacement) :]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.nii", NOISY[:20000], "cut short"),
        ("a.nii.gz", STORED[:20000], "cut short"),
        ("a.nii.gz", STORED[:9000] + b"flip" + STORED[9004:], "damaged"),
        ("a.nii", STORED, "does not match its ending"),
        ("a.nii.gz", NOISY, "does not match its ending"),
        ("a.nii", b"", "0 bytes"),
        ("a.nii", b"a note\n" * 99, "not a scan"),
        ("a.nrrd", NOISY, "not a scan"),
        ("a.hdr", NOISY[:348], r"\.img file is missing"),
        ("a.nii", patched(42, struct.pack("<3h", 30000, 30000, 30000)), "more than the limit"),
        ("a.nii.gz", gzip.compress(patched(42, struct.pack("<3h", 1000, 1000, 1000))), "cut short"),
        (
            "a.mha",
            b"NDims = 3\nDimSize = 9000 9000 9000\nElementType = MET_FLOAT\nElementDataFile = LOCAL\n",
            "limit",
        ),
    ],
    ids=range(12),
)
def test_damaged_files_are_refused_by_name(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(Refusal, match=f"{name}: .*{cause}"):
        read_volume(tmp_path / name)


@pytest.mark.parametrize("ending", ["nrrd", "mha"])
def test_short_itk_files_are_refused(tmp_path, ending):
    path = tmp_path / f"a.{ending}"
    SimpleITK.WriteImage(SimpleITK.GetImageFromArray(VOXELS), path)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(Refusal, match="damaged"):
        read_volume(path)


@pytest.mark.parametrize(
    ("voxels", "cause"),
    [
        (VOXELS[0], "6×7"),
        (VOXELS[..., :1], "5×6×1"),
        (np.stack([VOXELS] * 3, -1), "5×6×7×3"),
        (np.full((3, 3, 3), np.nan), "every voxel is NaN"),
        (VOXELS.astype(np.complex64), "complex"),
    ],
)
def test_what_is_not_one_volume_is_refused(tmp_path, voxels, cause):
    with pytest.raises(Refusal, match=cause):
        read_volume(save(tmp_path / "a.nii", voxels)).single()


def test_a_voxel_size_of_zero_is_not_taken_for_one(tmp_path):
    path = save(tmp_path / "a.hdr", VOXELS, AFFINE, nib.AnalyzeImage)
    path.write_bytes(path.read_bytes()[:80] + bytes(4) + path.read_bytes()[84:])
    with pytest.raises(Refusal, match="voxel size of 0×2×3"):
        read_volume(path)


def test_a_partner_may_differ_in_axis_order_and_rounding_only(tmp_path):
    first = read_volume(save(tmp_path / "t1.nii", VOXELS, AFFINE))

    def shifted(mm):
        return save(
            tmp_path / "t2.nii", *turned(VOXELS, nib.affines.from_matvec(np.eye(3), [mm, 0, 0]) @ AFFINE, "LPI")
        )

    np.testing.assert_array_equal(read_volume(shifted(0.01), like=first).single(), VOXELS)
    with pytest.raises(Refusal, match=r"t2\.nii.*not on the grid of.*t1\.nii"):
        read_volume(shifted(0.5), like=first)


def test_a_nifti_mask_keeps_forms_codes_and_units_and_has_no_slope(tmp_path):
    source = nib.load(with_forms(tmp_path / "a.nii", MOVED, AFFINE, 4, 2))
    source.header.set_xyzt_units("micron")
    source.to_filename(tmp_path / "b.nii")
    write_volume(tmp_path / "seg.nii.gz", VOXELS.astype(np.uint8), read_volume(tmp_path / "b.nii").grid)
    mask = nib.load(tmp_path / "seg.nii.gz")
    np.testing.assert_allclose(mask.get_sform(), MOVED, atol=1e-5)
    np.testing.assert_allclose(mask.get_qform(), AFFINE, atol=1e-5)
    assert (mask.header["sform_code"], mask.header["qform_code"], mask.header.get_xyzt_units()[0]) == (4, 2, "micron")
    assert np.asarray(mask.dataobj).dtype == np.uint8
    np.testing.assert_array_equal(mask.dataobj, VOXELS)


@pytest.mark.parametrize("has_mat", [False, True])
def test_an_analyze_mask_is_true_analyze_in_the_same_place(tmp_path, has_mat):
    path = save(tmp_path / "a.hdr", VOXELS[..., None], AFFINE, nib.AnalyzeImage)
    if has_mat:
        savemat(tmp_path / "a.mat", {"mat": MOVED})
    write_volume(tmp_path / "seg.hdr", VOXELS.astype(np.uint8), read_volume(path).grid)
    mask = nib.load(tmp_path / "seg.hdr")
    assert not isinstance(mask, nib.Nifti1Pair)
    assert (tmp_path / "seg.mat").exists() == has_mat
    np.testing.assert_array_equal(mask.dataobj, VOXELS[..., None])
    np.testing.assert_allclose(mask.affine, nib.load(path).affine, atol=1e-4)

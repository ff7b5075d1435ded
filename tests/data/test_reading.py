import gzip
import struct
import tracemalloc

import itk
import nibabel as nib
import numpy as np
import pytest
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


def assert_is_the_volume(path, affine=AFFINE):
    volume = read_volume(path)
    np.testing.assert_array_equal(volume.single(), VOXELS)
    np.testing.assert_allclose(volume.grid.ras_affine, affine, atol=1e-4)
    assert not volume.grid.is_guessed
    return volume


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


@pytest.mark.parametrize("suffix", ["nrrd", "nhdr", "mha", "mhd"])
def test_itk_formats(tmp_path, suffix):
    source = save(tmp_path / "a.nii", *turned(VOXELS, AFFINE, "SLA"))
    itk.imwrite(itk.imread(source), tmp_path / f"a.{suffix}")
    assert_is_the_volume(tmp_path / f"a.{suffix}")


def nrrd(folder, *fields, voxels=VOXELS):
    sizes = " ".join(map(str, voxels.shape))
    header = ["NRRD0005", "type: short", f"dimension: {voxels.ndim}", f"sizes: {sizes}", "endian: little", *fields]
    (folder / "a.nrrd").write_bytes("\n".join([*header, "encoding: raw\n\n"]).encode() + voxels.tobytes("F"))
    return folder / "a.nrrd"


def mha(folder, *fields):
    header = ["NDims = 3", "DimSize = 5 6 7", "ElementType = MET_SHORT", *fields, "ElementDataFile = LOCAL\n"]
    (folder / "a.mha").write_bytes("\n".join(header).encode() + VOXELS.tobytes("F"))
    return folder / "a.mha"


DIRECTIONS = "space directions: (1,0,0) (0,2,0) (0,0,3)"
IDENTITY = "TransformMatrix = 1 0 0 0 1 0 0 0 1"


@pytest.mark.parametrize(
    ("write", "fields"),
    [
        (nrrd, ["spacings: 1 2 3"]),
        (nrrd, ["space dimension: 3", DIRECTIONS]),
        (nrrd, ["space: 3D-right-handed", DIRECTIONS]),
        (mha, ["ElementSpacing = 1 2 3"]),
        (mha, ["ElementSize = 1 2 3"]),
        (mha, ["ElementSpacing = 1 2 3", "AnatomicalOrientation = LPI"]),
        (mha, ["ElementSpacing = 1 2 3", IDENTITY, "AnatomicalOrientation = ???"]),
    ],
)
def test_sides_are_a_guess_in_nrrd_and_mha_without_orientation(tmp_path, write, fields):
    volume = read_volume(write(tmp_path, *fields))
    assert volume.grid.is_guessed
    assert volume.grid.spacing_mm.tolist() == [1, 2, 3]
    np.testing.assert_array_equal(volume.single(), VOXELS[::-1, ::-1])


@pytest.mark.parametrize(
    ("write", "fields"),
    [
        (nrrd, []),
        (nrrd, ["space: LPS"]),
        (nrrd, ["spacings: 1 2 nan"]),
        (nrrd, ["# spacings: 1 2 3", "spacings:=1 2 3"]),
        (mha, [IDENTITY]),
        (mha, ["ElementSpacing = 1 2 0"]),
    ],
)
def test_nrrd_and_mha_without_a_voxel_size_are_refused(tmp_path, write, fields):
    with pytest.raises(Refusal, match=r"a\.\w+: .*no voxel size"):
        read_volume(write(tmp_path, *fields))


@pytest.mark.parametrize(
    ("write", "fields"),
    [
        (nrrd, ["space: RAS", DIRECTIONS, 'space units: "cm" "cm" "cm"']),
        (nrrd, ["spacings: 0.01 0.02 0.03", 'units: "m" "m" "m"']),
        (mha, ["ElementSpacing = 10000 20000 30000", "DistanceUnits = um"]),
    ],
)
def test_nrrd_and_mha_units_become_millimetres(tmp_path, write, fields):
    assert read_volume(write(tmp_path, *fields)).grid.spacing_mm.tolist() == [10, 20, 30]


def test_an_unknown_unit_is_refused(tmp_path):
    with pytest.raises(Refusal, match="voxel size in px"):
        read_volume(nrrd(tmp_path, "spacings: 1 2 3", 'units: "px" "px" "px"'))


@pytest.mark.parametrize(
    "fields",
    [
        ["space: RAS", f"{DIRECTIONS} none", "kinds: domain domain domain list"],
        ["space: right-anterior-superior-time", "space directions: (1,0,0,0) (0,2,0,0) (0,0,3,0) (0,0,0,1)"],
    ],
)
def test_nrrd_with_two_volumes(tmp_path, fields):
    both = np.stack([VOXELS, -VOXELS], axis=-1)
    np.testing.assert_array_equal(read_volume(nrrd(tmp_path, *fields, voxels=both)).voxels, both)


@pytest.mark.parametrize("codes_are_zero", [False, True])
def test_no_orientation_is_guessed_to_be_las(tmp_path, caplog, codes_are_zero):
    if codes_are_zero:
        path = with_forms(tmp_path / "a.nii", AFFINE, AFFINE, 0, 0)
    else:
        path = save(tmp_path / "a.hdr", VOXELS[..., None], AFFINE, nib.AnalyzeImage)
    np.testing.assert_array_equal(read_volume(path).single(), VOXELS[::-1])
    assert read_volume(path).grid.is_guessed
    assert not caplog.text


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


@pytest.mark.parametrize(("qform_code", "used"), [(0, "the sform"), (1, "pixdim")])
def test_two_voxel_sizes_are_a_warning_that_gives_both(tmp_path, caplog, qform_code, used):
    volume = read_volume(with_forms(tmp_path / "a.nii", SCALED, AFFINE, 1, qform_code))
    assert volume.warnings == (f"voxels are 1.2×2.4×3.6 mm by the sform and 1×2×3 mm by pixdim; volumes follow {used}",)
    assert not caplog.text


def test_the_scale_of_a_template_is_only_a_note(tmp_path):
    volume = read_volume(with_forms(tmp_path / "a.nii", SCALED, AFFINE, sform_code=4))
    assert not volume.warnings
    assert "1.2×2.4×3.6" in volume.notes[0]


def test_a_mat_with_another_voxel_size_is_a_warning(tmp_path):
    path = save(tmp_path / "a.hdr", VOXELS, AFFINE, nib.AnalyzeImage)
    savemat(tmp_path / "a.mat", {"mat": SCALED})
    assert "1.2×2.4×3.6 mm by the matrix and 1×2×3 mm" in read_volume(path).warnings[0]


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
    volume = read_volume(save(tmp_path / "a.nii", voxels))
    assert volume.single()[0, 0, :3].tolist() == [0, 0, 3]
    assert (volume.warnings, volume.notes) == ((), ("2 voxels are NaN or infinite and count as 0",))
    assert not caplog.text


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
        ("a.nii", STORED, "does not match its suffix"),
        ("a.nii.gz", NOISY, "does not match its suffix"),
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


@pytest.mark.parametrize("is_compressed", [False, True])
@pytest.mark.parametrize("suffix", ["nrrd", "mha"])
def test_short_itk_files_are_refused(tmp_path, suffix, is_compressed):
    path = tmp_path / f"a.{suffix}"
    itk.imwrite(itk.image_from_array(VOXELS), path, compression=is_compressed)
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


def test_an_sform_outranks_a_voxel_size_that_nibabel_made_up(tmp_path, caplog):
    path = with_forms(tmp_path / "a.nii", AFFINE, AFFINE)
    path.write_bytes(path.read_bytes()[:80] + bytes(12) + path.read_bytes()[92:])
    volume = assert_is_the_volume(path)
    assert not volume.warnings
    assert "pixdim" in volume.notes[0]
    assert not caplog.text


def test_mgh_without_geometry_is_not_taken_for_one_millimetre(tmp_path):
    path = save(tmp_path / "a.mgh", VOXELS, AFFINE, nib.MGHImage)
    path.write_bytes(path.read_bytes()[:28] + bytes(2) + path.read_bytes()[30:])
    with pytest.raises(Refusal, match="voxel size of 0×0×0"):
        read_volume(path)


@pytest.mark.parametrize(
    "error",
    [MemoryError(), OSError(12, "No room"), RuntimeError("itkImage.hxx:1:\nFailed to allocate memory for image.")],
)
@pytest.mark.parametrize("name", ["a.nii.gz", "a.hdr"])
def test_running_out_of_memory_is_not_called_damage(tmp_path, monkeypatch, name, error):
    def fail(*_):
        raise error

    path = save(tmp_path / name, VOXELS, AFFINE, nib.Nifti1Image if "nii" in name else nib.Spm2AnalyzeImage)
    monkeypatch.setattr(nib, "load", fail)
    with pytest.raises(Refusal, match=f"{name}: memory ran out"):
        read_volume(path)


def test_unzipping_and_scaling_hold_the_voxels_once(tmp_path):
    stored = np.resize(VOXELS, (256, 256, 200))
    image = nib.Nifti1Image(stored, AFFINE)
    image.header.set_slope_inter(0.5, 3)
    image.to_filename(tmp_path / "a.nii.gz")
    tracemalloc.start()
    try:
        voxels = read_volume(tmp_path / "a.nii.gz").single()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 1.3 * voxels.nbytes
    np.testing.assert_array_equal(voxels, stored * np.float32(0.5) + 3)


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

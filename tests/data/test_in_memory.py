import nibabel as nib
import numpy as np
import pytest

from neurobundles.data.errors import Refusal
from neurobundles.data.reading import read_volume, volume_from_array, volume_from_image
from tests.data.test_reading import AFFINE, SCALED, SHEARED, VOXELS, with_forms
from tests.helpers import save, turned


def from_image(voxels, affine, name="scan", like=None):
    return volume_from_image(nib.Nifti1Image(voxels, affine), name, like)


both_ways = pytest.mark.parametrize("take", [from_image, volume_from_array])


@both_ways
def test_the_callers_voxels_are_turned_and_cleaned_in_a_copy(take):
    voxels, affine = turned(VOXELS.astype(np.float32), AFFINE, "PIL")
    voxels[voxels == 1] = np.nan
    volume = take(voxels, affine, "scan")
    np.testing.assert_array_equal(volume.single(), np.where(VOXELS == 1, 0, VOXELS))
    np.testing.assert_allclose(volume.grid.ras_affine, AFFINE)
    assert "NaN" in volume.notes[0]
    assert np.isnan(voxels).sum() == 1
    assert not np.shares_memory(volume.voxels, voxels)


@both_ways
@pytest.mark.parametrize(
    ("voxels", "affine", "cause"),
    [
        (VOXELS[0], AFFINE, "6×7"),
        (VOXELS, SHEARED, "sheared"),
        (VOXELS, None, "affine"),
        (VOXELS.astype(np.complex64), AFFINE, "complex"),
        (VOXELS, SCALED, "not on the grid of first"),
    ],
)
def test_the_checks_of_files_apply(take, voxels, affine, cause):
    first = take(VOXELS, AFFINE, "first")
    with pytest.raises(Refusal, match=f"^second.*{cause}"):
        take(voxels, affine, "second", first)


def test_a_boolean_mask_becomes_bytes():
    assert volume_from_array(VOXELS > 9, AFFINE, "mask").voxels.dtype == np.uint8


@pytest.mark.parametrize(
    "write",
    [
        lambda folder: with_forms(folder / "a.nii.gz", SCALED, AFFINE),
        lambda folder: with_forms(folder / "a.nii", AFFINE, AFFINE, 0, 0),
        lambda folder: save(folder / "a.hdr", VOXELS, AFFINE, nib.AnalyzeImage),
        lambda folder: save(folder / "a.hdr", VOXELS, AFFINE, nib.Spm2AnalyzeImage),
        lambda folder: save(folder / "a.mgz", VOXELS, AFFINE, nib.MGHImage),
    ],
)
def test_a_loaded_image_is_its_file(tmp_path, write):
    path = write(tmp_path)
    image = nib.load(path)
    header = image.header.binaryblock
    taken, read = volume_from_image(image, "scan"), read_volume(path)
    np.testing.assert_array_equal(taken.voxels, read.voxels)
    np.testing.assert_array_equal(taken.grid.affine, read.grid.affine)
    assert (taken.warnings, taken.grid.is_guessed) == (read.warnings, read.grid.is_guessed)
    assert image.header.binaryblock == header
    assert taken.grid.header is not image.header


def test_an_affine_changed_in_place_counts_as_it_would_on_saving():
    image = nib.Nifti1Image(VOXELS, AFFINE)
    image.affine[:] = SCALED
    np.testing.assert_allclose(volume_from_image(image, "scan").grid.affine, SCALED, atol=1e-5)
    np.testing.assert_array_equal(image.header.get_sform(), AFFINE)

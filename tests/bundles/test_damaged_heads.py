"""The ready models on damaged and diseased copies of the MNI152 template, in a drawn skull."""

import nibabel as nib
import numpy as np
import pytest
from scipy import ndimage

import neurobundles
from tests import damage
from tests.anatomy import template_head, with_skull

MM = 1.5
HEAD, AFFINE, INSIDE = with_skull(*template_head(MM), np.random.default_rng(0))
SPACING = np.full(3, MM)


@pytest.fixture(scope="module")
def segment():
    models = {name: neurobundles.load(name) for name in ("hippocampus", "brain_tissue")}

    def segmented(voxels, affine=AFFINE, bundle="hippocampus", mask=None):
        images = {"T1": voxels} | ({} if mask is None else {"mask": mask})
        return models[bundle].segment({key: nib.Nifti1Image(np.float32(one), affine) for key, one in images.items()})

    return segmented


@pytest.fixture(scope="module")
def sound(segment):
    return segment(HEAD)


@pytest.fixture(scope="module")
def left(sound):
    return sound.mask.get_fdata() == 1


def volumes(result):
    return [*result.volumes_mm3.values(), result.measures["brain_mm3"], result.measures["intracranial_mm3"]]


def test_both_models_give_one_brain_and_intracranial_volume(segment, sound):
    tissue = segment(HEAD, bundle="brain_tissue")
    assert (sound.status, sound.notes, tissue.status) == ("ok", [], "ok")
    assert volumes(tissue)[-2:] == volumes(sound)[-2:]
    assert sound.measures["intracranial_mm3"] == pytest.approx(INSIDE.sum() * MM**3, rel=0.08)


def test_skull_and_mask_change_no_volume_that_can_be_known(segment, sound):
    stripped, masked = segment(HEAD * INSIDE), segment(HEAD, mask=INSIDE)
    assert (stripped.status, masked.status) == ("ok", "ok")
    assert volumes(masked)[-2:] == volumes(sound)[-2:]
    assert volumes(stripped)[:3] == pytest.approx(volumes(sound)[:3], rel=0.05)
    assert stripped.measures["intracranial_mm3"] is None
    assert stripped.notes == ["it has no skull, so intracranial_mm3 cannot be known"]


def test_the_noisy_air_of_mp2rage_is_no_damage(segment, sound, left):
    grey = np.median(HEAD[left])
    air = np.random.default_rng(0).normal(grey, 0.5 * grey, HEAD.shape).clip(0, 2 * grey)
    result = segment(np.where(0.2 * grey > HEAD, air, HEAD))
    assert result.status == "ok"
    assert volumes(result)[:2] == pytest.approx(volumes(sound)[:2], rel=0.05)
    assert volumes(result)[2:] == pytest.approx(volumes(sound)[2:], rel=0.08)  # here the noise touches the brain


def test_a_mask_that_misses_part_of_a_hippocampus_is_flagged(segment, left):
    is_in_front = np.arange(HEAD.shape[1])[:, None] > ndimage.center_of_mass(left)[1] + 4
    result = segment(HEAD, mask=INSIDE & ~(ndimage.binary_dilation(left, iterations=4) & is_in_front))
    assert result.status == "flagged"
    assert "left hippocampus" in result.notes[0]
    assert "cut away" in result.notes[0]


def test_defacing_that_cuts_the_brain_is_flagged(segment, left):
    result = segment(damage.deep_defacing(damage.Head(HEAD, SPACING, left), 0.7, None))
    assert (result.status, result.notes[0]) == ("flagged", "part of its brain is cut off or blank, at the front")


@pytest.mark.parametrize("fault", damage.WRONG_AXES)
def test_wrong_axes_are_named(segment, fault):
    try:
        said = segment(HEAD, damage.WRONG_AXES[fault] @ AFFINE).notes[0]
    except neurobundles.Refusal as refusal:
        said = str(refusal)
    assert "does not lie as its header says" in said

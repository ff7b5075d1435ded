"""Stripping and alignment for the papers' bundles, on the MNI152 template."""

from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest
from scipy import ndimage

from neurobundles.data.errors import Refusal
from neurobundles.data.finding import find_cases
from neurobundles.data.in_memory import scan_of
from neurobundles.data.labels import ISEG_CLASSES
from neurobundles.extraction.all_contrasts import AlignAllContrastsd
from neurobundles.extraction.stripping import StripHeadd, Stripping
from neurobundles.model.metadata import ModelMetadata
from neurobundles.training.raw_heads import survey
from neurobundles.transforms.loading import LoadScand
from neurobundles.transforms.registration import is_in_register
from tests.anatomy import moved
from tests.helpers import dice, save

MM = 2  # of the fixtures
CEREBELLUM, PONS, OCCIPITAL, TEMPORAL, THALAMUS = (
    (25, -60, -35),
    (0, -24, -32),
    (20, -85, 5),
    (45, 0, -30),
    (12, -18, 8),
)


def loaded(**scans):
    images = {name: nib.Nifti1Image(voxels.astype(np.float32), affine) for name, (voxels, affine) in scans.items()}
    channels = [name for name in scans if name != "mask"]
    case, scan = scan_of(images, channels)
    return LoadScand(channels, any_grids=True)({"case": case, "scans": [scan]})


def surveyed(folder, affine, strip=True, **volumes):
    for role, voxels in volumes.items():
        save(folder / f"a_{role}.nii", voxels.astype(np.float32), affine)
    return survey(find_cases(folder), ["T1"], None, strip, "cpu")


@pytest.mark.parametrize("as_mask", [False, True])
@pytest.mark.parametrize("margin_mm", [0, 3])
def test_a_head_is_stripped_as_tightly_as_the_training_scans(tmp_path, head, margin_mm, as_mask):
    voxels, affine, inside = head
    kept = ndimage.distance_transform_edt(~inside, MM) <= margin_mm
    volumes = {"T1": voxels, "mask": kept} if as_mask else {"T1": voxels * kept}
    case = StripHeadd(surveyed(tmp_path, affine, **volumes, label=kept))(loaded(T1=(voxels, affine)))
    assert dice(case["mask"][0].numpy(), kept) > 0.96
    assert int(case["mask"].sum()) == pytest.approx(kept.sum(), rel=0.05)
    assert case["notes"] == ["its skull was removed"]


def test_the_hindbrain_is_removed_where_the_training_scans_lack_it(tmp_path, head):
    voxels, affine, _ = head
    case = StripHeadd(Stripping(1.15, keeps_hindbrain=False))(loaded(T1=(voxels, affine)))
    mask = case["mask"][0].numpy()
    places = nib.affines.apply_affine(np.linalg.inv(affine), [CEREBELLUM, PONS, OCCIPITAL, TEMPORAL, THALAMUS])
    assert mask[tuple(places.round().astype(int).T)].tolist() == [False, False, True, True, True]
    assert "cerebellum and brain stem were removed" in case["notes"][0]
    assert surveyed(tmp_path, affine, T1=voxels * mask, label=mask) == Stripping(pytest.approx(1.15, abs=0.06), False)


def test_a_stripped_brain_loses_its_hindbrain_too_but_not_for_a_model_of_format_1(head):
    voxels, affine, inside = head
    strip, brain = StripHeadd(Stripping(1.15, keeps_hindbrain=False)), loaded(T1=(voxels * inside, affine))
    case = strip(brain)
    mask = case["mask"][0].numpy()
    places = nib.affines.apply_affine(np.linalg.inv(affine), [CEREBELLUM, PONS, OCCIPITAL, TEMPORAL, THALAMUS])
    assert mask[tuple(places.round().astype(int).T)].tolist() == [False, False, True, True, True]
    assert not (mask & ~inside).any()
    assert case["notes"] == ["its cerebellum and brain stem were removed"]
    assert "mask" not in strip(loaded(T1=(voxels * mask, affine)))
    assert "mask" not in StripHeadd(Stripping(1.15, keeps_hindbrain=False, least_head_mm3=1e6))(brain)


def test_training_strips_raw_heads_unless_told_not_to_or_labels_would_be_lost(tmp_path, head):
    voxels, affine, inside = head
    core = ndimage.binary_erosion(inside, iterations=3)
    assert surveyed(tmp_path, affine, T1=voxels, label=core) == Stripping()
    assert surveyed(tmp_path, affine, strip=False) is None
    scalp = ndimage.binary_dilation(inside, iterations=6) & ~ndimage.binary_dilation(inside, iterations=5)
    assert surveyed(tmp_path, affine, label=core + 2 * scalp) is None


def test_crops_noise_and_masks_of_a_part_teach_no_stripping(tmp_path, head):
    voxels, affine, inside = head
    crop, noise = voxels[40:58, 50:75, 30:48], np.random.default_rng(0).rayleigh(9, (60, 60, 60))
    part = np.zeros_like(inside)
    part[40:58, 50:75, 30:48] = True
    for name, volumes in {"crop": {"T1": crop}, "noise": {"T1": noise}, "part": {"T1": voxels, "mask": part}}.items():
        assert surveyed(tmp_path / name, affine, **volumes, label=volumes["T1"] > 0) is None, name


def test_a_brain_a_loosely_stripped_one_noise_and_a_users_mask_are_left_alone(head):
    voxels, affine, inside = head
    for scan in (
        {"T1": (voxels * inside, affine)},
        {"T1": (voxels * ndimage.binary_dilation(inside, iterations=3), affine)},
        {"T1": (np.random.default_rng(0).rayleigh(9, (60, 60, 60)), affine)},
        {"T1": (voxels, affine), "mask": (inside, affine)},
    ):
        before = loaded(**scan)
        after = StripHeadd()(before)
        assert (after.get("mask") is before.get("mask"), after["notes"]) == (True, [])


def test_a_model_that_records_no_stripping_is_judged_by_its_training_scans(head):
    def model(ml, labelled=1.0):
        fingerprint = {"brain_mm3": 1e3 * ml, "class_mm3": {"GM": 1e3 * ml * labelled}}
        return ModelMetadata("", {}, ["T1"], ISEG_CLASSES, [1, 1, 1], fingerprints=[fingerprint])

    assert [Stripping.of(model(ml)) for ml in (60, 4000)] == [None, None]
    assert Stripping.of(replace(model(900), stripping={})) is None
    assert [Stripping.of(model(900, labelled)).keeps_hindbrain for labelled in (1, 0.88)] == [False, True]
    voxels, affine, inside = head
    no_air = voxels * ndimage.binary_dilation(inside, iterations=7), affine @ np.diag([0.7] * 3 + [1])
    strips = [StripHeadd(lambda ml=ml: model(ml))(loaded(T1=no_air)) for ml in (400, 1000)]
    assert ["mask" in case for case in strips] == [True, False]  # the second may have been trained on such heads


def test_the_quick_test_of_register_notices_two_millimetres_and_three_degrees(pair):
    t1, t2, _ = pair
    spacing = np.full(3, MM)
    assert is_in_register(t1, t2, spacing)
    for other in (*(np.roll(t2, 1, axis) for axis in range(3)), ndimage.rotate(t2, 3, reshape=False, order=1)):
        assert not is_in_register(t1, other * (t1 > 0), spacing)
    assert not any(is_in_register(t1[box], t2[box], spacing) for box in (np.s_[:2], np.s_[40:49, 40:49, 40:49]))


def test_contrasts_in_register_and_unrelated_ones_on_one_grid_stay_untouched(pair):
    t1, t2, affine = pair
    for other in (t2, np.random.default_rng(0).random(t1.shape, np.float32)):
        case = AlignAllContrastsd(["T1", "T2"])(loaded(T1=(t1, affine), T2=(other, affine)))
        np.testing.assert_array_equal(case["image"], [t1, other])
        assert (case["notes"], case["warnings"]) == ([], [])


@pytest.mark.parametrize("has_own_grid", [False, True])
def test_a_moved_contrast_is_put_back(pair, has_own_grid):
    t1, t2, affine = pair
    rng = np.random.default_rng(0)
    partner = moved(t2, affine, 12, 9, rng, (1.5, 1.5, 2))[:2] if has_own_grid else (np.roll(t2, 2, 1), affine)
    case = AlignAllContrastsd(["T1", "T2"])(loaded(T1=(t1, affine), T2=partner))
    inside = ndimage.binary_erosion(t1 > 0, iterations=2)
    assert np.corrcoef(case["image"][1].numpy()[inside], t2[inside])[0, 1] > 0.97
    assert "its T2 was moved by" in case["notes"][0]
    assert "partners" not in case


def test_a_slab_or_noise_on_another_grid_is_refused_or_flagged(pair):
    t1, t2, affine = pair
    for other, cause in (
        (t2[:, :, :50], "covers only"),
        (np.random.default_rng(0).random((90, 99, 90)), "another head"),
    ):
        case = loaded(T1=(t1, affine), T2=(other, affine))
        with pytest.raises(Refusal, match=f"<T1>: its T2 .*{cause}"):
            AlignAllContrastsd(["T1", "T2"])(case)
    assert "another head" in AlignAllContrastsd(["T1", "T2"], force=True)(case)["warnings"][0]


def test_crops_on_different_grids_go_by_their_headers_and_need_the_step(pair):
    t1, t2, affine = pair
    shifted = affine @ nib.affines.from_matvec(np.eye(3), (2, 0, 0))
    scans = {"T1": (t1[42:58, 50:70, 30:48], shifted), "T2": (t2[40:60, 50:70, 30:48], affine)}
    case = loaded(**scans)
    np.testing.assert_allclose(AlignAllContrastsd(["T1", "T2"])(case)["image"][1], t2[42:58, 50:70, 30:48], atol=0.01)
    with pytest.raises(Refusal, match="covers only"):
        AlignAllContrastsd(["T1", "T2"])(loaded(T1=scans["T1"], T2=(t2[40:50, 50:70, 30:48], affine)))
    images = {name: nib.Nifti1Image(*scan) for name, scan in scans.items()}
    with pytest.raises(Refusal, match="is not on the grid of"):
        LoadScand(["T1", "T2"])({"case": case["case"], "scans": [scan_of(images, ["T1", "T2"])[1]]})

"""Brain extraction and alignment, on the MNI152 template."""

import nibabel as nib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from monai.transforms import Compose
from scipy import ndimage

from neurobundles.data.in_memory import scan_of
from neurobundles.extraction.alignment import AlignContrastsd
from neurobundles.extraction.network import BRAIN, VAULT
from neurobundles.extraction.transform import ExtractBraind
from neurobundles.transforms.components import without_holes
from neurobundles.transforms.grids import spacing_of
from neurobundles.transforms.loading import LoadScand
from neurobundles.transforms.volumes import Pose
from tests.anatomy import moved
from tests.helpers import dice, turned
from tests.itk_registration import itk_movement, mean_gap_mm

MM = 2  # of the fixtures


@pytest.fixture(scope="module")
def prepare():
    steps = Compose([LoadScand(["T1", "T2"], any_contrasts=True), ExtractBraind(), AlignContrastsd()])

    def prepared(**scans):
        images = {name: nib.Nifti1Image(voxels.astype(np.float32), affine) for name, (voxels, affine) in scans.items()}
        case, scan = scan_of(images, ["T1", "T2"], any_contrasts=True)
        return steps({"case": case, "scans": [scan]})

    return prepared


@pytest.mark.parametrize("size", [1, 0.55])
def test_the_head_of_an_adult_or_a_newborn_is_stripped_and_measured(prepare, head, size):
    voxels, affine, inside = head
    case = prepare(T1=(voxels, affine @ np.diag([size] * 3 + [1])))
    assert dice(case["mask"][0].numpy(), inside) > 0.95
    found, voxel_mm3 = case["brains"][0], (MM * size) ** 3
    assert found.has_skull
    assert found.intracranial_mm3 == pytest.approx(inside.sum() * voxel_mm3, rel=0.08)
    assert found.intracranial_mm3 == pytest.approx(case["mask"].numpy().sum() * voxel_mm3, rel=0.005)


def test_scale_offset_axis_order_and_a_hot_voxel_change_next_to_nothing(prepare, head):
    voxels, affine, _ = head
    plain, hot = prepare(T1=(voxels, affine))["mask"].numpy(), voxels.copy()
    hot[50, 60, 50] = 1e9
    for scan in (
        turned(voxels * 1e-4, affine, "PIL"),
        ((voxels - voxels.mean()) / voxels.std(), affine),
        (hot, affine),
    ):
        assert dice(prepare(T1=scan)["mask"].numpy(), plain) > 0.997


def test_a_stripped_brain_noise_and_a_users_mask_are_left_alone(prepare, head, pair):
    stripped = prepare(T1=(pair[0], pair[2]))
    noise = prepare(T1=(np.random.default_rng(0).rayleigh(9, (80, 80, 80)), pair[2]))
    assert ["mask" in stripped, "mask" in noise, stripped["brains"][0].has_skull] == [False] * 3
    assert [case["brains"][0].is_plausible for case in (stripped, noise)] == [True, False]
    own = ndimage.binary_erosion(head[2], iterations=5)
    np.testing.assert_array_equal(prepare(T1=head[:2], mask=(own, head[1]))["mask"][0], own)


def test_the_mask_is_the_plainly_interpolated_one(prepare, head):
    case = prepare(T1=(head[0], head[1] @ np.diag([0.9, 1, 1.1, 1])))
    image, shares = case["image"], case["brains"][0].shares
    points = Pose(spacing_of(image) * image.shape[1:] / 2, np.diag(spacing_of(image))).points(image.shape[1:], 1)
    coarse = shares.values[VAULT].maximum(2.5 * shares.values[BRAIN]).clamp_max(1)
    assert (case["mask"].as_tensor() != (shares.with_values(coarse[None]).sample(points) > 0.5)).sum() < 5


@given(arrays(bool, st.tuples(*[st.integers(1, 6)] * 3), elements=st.sampled_from([True, True, True, False])))
def test_holes_are_filled_as_by_scipy(mask):
    np.testing.assert_array_equal(without_holes(mask), ndimage.binary_fill_holes(mask))


def test_an_aligned_pair_keeps_its_voxels(prepare, pair):
    t1, t2, affine = pair
    case = prepare(T1=(t1, affine), T2=turned(t2, affine, "LSA"))
    np.testing.assert_array_equal(case["image"], [t1, t2])
    assert (case["contrasts"], case["notes"], case["warnings"]) == (["T1", "T2"], [], [])


@pytest.mark.parametrize("seed", [0, 1])
def test_a_moved_t2_is_put_back_where_itk_puts_it(prepare, pair, seed):
    t1, t2, affine = pair
    voxels, grid, movement = moved(t2, affine, 20, 15, np.random.default_rng(seed), spacing=(1.7, 1.9, 2.4))
    case, brain = prepare(T1=(t1, affine), T2=(voxels, grid)), t1 > 0
    assert mean_gap_mm(case["movements"]["T2"], movement, brain, affine) < 0.5
    assert mean_gap_mm(case["movements"]["T2"], itk_movement(t1, affine, voxels, grid), brain, affine) < 0.5
    plain = ndimage.affine_transform(
        voxels, np.linalg.inv(grid) @ case["movements"]["T2"] @ affine, output_shape=t1.shape, order=1
    )
    np.testing.assert_allclose(case["image"][1].numpy()[brain], plain[brain], atol=1e-3 * t2.max())
    assert "its T2 was moved by" in case["notes"][0]


def test_a_moved_slab_is_put_back(prepare, pair):
    t1, t2, affine = pair
    voxels, grid, movement = moved(t2, affine, 6, 5, np.random.default_rng(2))
    first = voxels.shape[2] // 2 - 10
    slab = voxels[:, :, first : first + 25], grid @ nib.affines.from_matvec(np.eye(3), (0, 0, first))
    case = prepare(T1=(t1, affine), T2=slab)
    assert mean_gap_mm(case["movements"]["T2"], movement, t1 > 0, affine) < 0.7
    assert 0.3 < (case["image"][1].numpy()[t1 > 0] > 0).mean() < 0.7


def test_another_brain_is_not_used(prepare, pair):
    t1, t2, affine = pair
    warp = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(3, *t2.shape)), (0, 5, 5, 5))
    other = ndimage.map_coordinates(t2, np.indices(t2.shape) + 2 * warp / warp.std(), order=1)
    case = prepare(T1=(t1, affine), T2=(other, affine))
    assert (case["contrasts"], len(case["image"])) == (["T1"], 1)
    assert "its T2 cannot be aligned" in case["warnings"][0]

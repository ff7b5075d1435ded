import numpy as np
import pytest

from neurobundles.data.case import Case
from neurobundles.data.errors import Refusal
from neurobundles.data.labels import ISEG_CLASSES, LabelScheme, mirrored_order, read_label, to_classes, value_table
from neurobundles.data.phantoms import hippocampus_phantom, tissue_phantom
from neurobundles.data.reading import read_volume
from neurobundles.data.scan import read_scan
from tests.helpers import save, turned


def along_x(*values):
    return np.tile(np.array(values, np.float32)[:, None, None], (1, 2, 2))


def classes_of(folder, classes, ignore_others=False, **files):
    """The files are stored right to left, so that only world coordinates can tell the sides."""
    paths = {role: save(folder / f"{role}.nii", *turned(voxels, np.eye(4), "LAS")) for role, voxels in files.items()}
    case = Case("a", {}, paths)
    scheme = LabelScheme.of(classes, ignore_others)
    return to_classes(case, read_label(case, read_volume(case.path), scheme.mask_values), scheme)[:, 0, 0].tolist()


def test_values_become_class_numbers_and_back(tmp_path):
    numbers = classes_of(tmp_path, ISEG_CLASSES, label=along_x(0, 250, 149.99, 10))
    assert numbers == [0, 3, 2, 1]
    assert value_table(ISEG_CLASSES)[numbers].tolist() == [0, 250, 150, 10]
    assert [value_table({"a": value}).dtype for value in (255, 256, 40000)] == [np.uint8, np.int16, np.int32]


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ((1, 10, 200), "values 1, 10, 200; expected 10, 150, 250"),
        ((10, 80.5), "interpolated"),
        ((0, 0), "empty"),
        ((-1, 10), "outside"),
    ],
)
def test_faulty_label_maps_are_refused(tmp_path, values, cause):
    with pytest.raises(Refusal, match=f"label.nii: .*{cause}"):
        classes_of(tmp_path, ISEG_CLASSES, label=along_x(*values))


def test_named_labels_make_other_values_background(tmp_path):
    assert classes_of(tmp_path, {"left": 48, "right": 47}, True, label=along_x(48, 3, 47)) == [1, 0, 2]


def test_several_values_make_one_class(tmp_path):
    assert classes_of(tmp_path, {"GM": [3, 42], "WM": [2, 41]}, True, label=along_x(3, 2, 4, 41, 42)) == [1, 2, 0, 2, 1]


def test_a_file_per_side(tmp_path):
    sides = {"left": 1, "right": 2}
    assert classes_of(tmp_path, sides, left=along_x(255, 0, 0), right=along_x(0, 0, 1)) == [1, 0, 2]
    with pytest.raises(Refusal, match="same voxels"):
        classes_of(tmp_path, sides, left=along_x(1, 1), right=along_x(0, 1))
    with pytest.raises(Refusal, match="no label file for the right"):
        classes_of(tmp_path, sides, left=along_x(1, 0))


def test_left_on_the_right_is_refused(tmp_path):
    with pytest.raises(Refusal, match="'left' lies on the subject's right"):
        classes_of(tmp_path, {"left": 48, "right": 47}, label=along_x(47, 0, 48))


def test_a_mirror_swaps_sided_classes_only():
    assert mirrored_order(["Right-Amygdala", "CSF", "Left-Amygdala"]) == [0, 3, 2, 1]


def test_an_empty_or_repeated_contrast_is_refused(tmp_path):
    first, empty = save(tmp_path / "a.nii", along_x(1, 2, 3)), save(tmp_path / "b.nii", along_x(0, 0, 0))
    with pytest.raises(Refusal, match=r"b\.nii: every voxel is 0"):
        read_scan(Case("a", {"T1": first, "T2": empty}), ["T1", "T2"])
    with pytest.raises(Refusal, match="the same image"):
        read_scan(Case("a", {"T1": first, "T2": save(tmp_path / "c.nii", along_x(1, 2, 3))}), ["T1", "T2"])


@pytest.mark.parametrize("make", [tissue_phantom, hippocampus_phantom])
def test_phantoms_follow_their_seed_and_have_every_class(make):
    first, again, other = make(1, 24), make(1, 24), make(2, 24)
    np.testing.assert_array_equal(first.images["T1"], again.images["T1"])
    assert (first.label != other.label).any()
    assert np.unique(first.label).tolist() == [0, *first.classes.values()]

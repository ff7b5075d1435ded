"""The damage benchmark's own code."""

import nibabel as nib
import numpy as np
import pytest
from scipy import ndimage

from neurobundles.api import Segmentation
from neurobundles.data.errors import Refusal
from tests.anatomy import template_head
from tests.benchmarks.damaged_scans import outcome, report
from tests.damage import KINDS, Head, thick_slices


@pytest.fixture(scope="module")
def head():
    voxels, affine = template_head(3)
    labelled = np.zeros(voxels.shape, bool)
    labelled[22:28, 32:42, 17:23] = True
    return Head(voxels, nib.affines.voxel_sizes(affine), labelled)


@pytest.mark.parametrize("kind", KINDS)
def test_stronger_damage_changes_more_and_leaves_the_sound_scan(head, kind):
    sound = head.voxels.copy()
    weak, strong = (np.abs(kind(head, strength, np.random.default_rng(0)) - sound).mean() for strength in (0.3, 1))
    assert weak < strong < np.inf
    np.testing.assert_array_equal(head.voxels, sound)


@pytest.mark.parametrize("strength", [0.5, 1])
def test_thick_slices_do_not_move_the_head(head, strength):
    thick = thick_slices(head, strength, np.random.default_rng(0))
    assert ndimage.center_of_mass(thick) == pytest.approx(ndimage.center_of_mass(head.voxels), abs=0.1)


def test_the_report_counts_wrong_volumes_that_are_ok(capsys):
    class Model:
        def segment(self, case):
            if not case:
                raise Refusal("no brain")
            left, status = case
            return Segmentation(None, {"left": left}, status, [], {"brain_mm3": 1e6, "intracranial_mm3": None})

    sound, cases = Model().segment((100, "ok")), [(95, "ok"), (80, "ok"), (120, "flagged"), (101, "flagged"), None]
    report([{"kind": "blur", **outcome(Model(), case, sound)} for case in cases])
    assert capsys.readouterr().out.split()[-4:] == ["5", "3", "1", "1"]

"""Real anatomy for tests and pictures: the MNI152 template (Fonov and colleagues 2011) that nilearn ships."""

from functools import cache
from importlib.resources import files

import nibabel as nib
import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation


@cache
def _template():
    image = nib.load(files("nilearn") / "datasets/data/mni_icbm152_t1_tal_nlin_sym_09a_converted.nii.gz")
    return np.asarray(image.dataobj, np.float32), image.affine


def resampled(voxels, affine, mm, degrees=(0, 0, 0), margin_mm=0, order=1):
    """The volume turned about its middle, on an upright RAS grid of `mm`. Also gives that grid's affine."""
    extent = np.abs(affine[:3, :3]) @ voxels.shape + 2 * margin_mm
    shape, middle = (
        np.round(extent / mm).astype(int),
        nib.affines.apply_affine(affine, (np.array(voxels.shape) - 1) / 2),
    )
    centred = nib.affines.from_matvec(np.eye(3) * mm, -mm * (shape - 1) / 2)
    turn = nib.affines.from_matvec(Rotation.from_euler("xyz", degrees, degrees=True).as_matrix(), middle)
    result = ndimage.affine_transform(
        voxels, np.linalg.inv(affine) @ turn @ centred, output_shape=tuple(shape), order=order
    )
    return result, nib.affines.from_matvec(np.eye(3), middle) @ centred


def template_head(mm=1.0, degrees=(0, 0, 0), seed=None):
    """The stripped template and its affine. A `seed` adds a little noise, to make cases that differ."""
    voxels, affine = resampled(*_template(), mm, degrees)
    if seed is not None:
        voxels *= np.random.default_rng(seed).normal(1, 0.02, voxels.shape).astype(np.float32)
    return voxels, affine

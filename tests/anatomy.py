"""Real anatomy for tests and pictures: the MNI152 template (Fonov and colleagues 2011) that nilearn ships."""

from functools import cache
from importlib.resources import files

import nibabel as nib
import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from neurobundles.data.phantoms import seven_tissue_phantom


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


def template_tissues(mm=1.0):
    """The template's own shares of grey and of white matter."""
    folder = files("nilearn") / "datasets/data"
    maps = [nib.load(folder / f"mni_icbm152_{name}_tal_nlin_sym_09a_converted.nii.gz") for name in ("gm", "wm")]
    return [resampled(np.asarray(one.dataobj, np.float32) / one.dataobj[...].max(), one.affine, mm)[0] for one in maps]


def template_t2(mm=1.0):
    """Painted from the template's tissues, on the grid of `template_head`."""
    (grey, white), brain = template_tissues(mm), template_head(mm)[0] > 0
    return (brain * (250 - 150 * grey - 180 * white)).astype(np.float32)


def with_skull(brain, affine, rng):
    """A stripped T1 within shells of bone and scalp, in noisy air. Also gives the new affine and the brain's place."""
    mm = float(nib.affines.voxel_sizes(affine).mean())
    margin = round(16 / mm)
    head = np.pad(brain, margin)
    inside = ndimage.binary_fill_holes(head > 0)
    depth = ndimage.distance_transform_edt(~inside, mm)
    shells = np.interp(depth, (1, 3, 6, 9, 12, 14), (0.25, 0.1, 0.15, 1.2, 0.8, 0)) * np.median(head[inside])
    noise = rng.rayleigh(0.01 * head.max(), head.shape)
    shift = nib.affines.from_matvec(np.eye(3), [-margin] * 3)
    return (np.where(inside, head, shells) + noise).astype(np.float32), affine @ shift, inside


def phantom_label_map(seed, size=64):
    """A phantom with FreeSurfer's numbers, within a skull. Also gives its affine."""
    phantom = seven_tissue_phantom(seed, size)
    values = np.pad(np.array([0, 24, 3, 2, 4, 8, 10, 16], np.int16)[phantom.label], 4)
    depth = ndimage.distance_transform_edt(values == 0)
    return np.select([depth == 0, depth < 2, depth < 4], [values, 515, 511]).astype(np.int16), phantom.grid.affine


def moved(voxels, affine, mm, degrees, rng, spacing=None):
    """The head shifted and turned about its middle in random directions, on a new grid that holds all of it.

    Also gives that grid's affine, and the movement in the world.
    """
    shift, axis = (direction / np.linalg.norm(direction) for direction in rng.normal(size=(2, 3)))
    middle = nib.affines.apply_affine(affine, (np.array(voxels.shape) - 1) / 2)
    turn = Rotation.from_rotvec(degrees * axis, degrees=True).as_matrix()
    movement = nib.affines.from_matvec(turn, middle + mm * shift - turn @ middle)
    spacing = nib.affines.voxel_sizes(affine) if spacing is None else np.array(spacing)
    shape = np.ceil((np.abs(affine[:3, :3]) @ voxels.shape + 2 * mm + degrees) / spacing).astype(int)
    grid = nib.affines.from_matvec(np.diag(spacing), middle - spacing * (shape - 1) / 2)
    to_source = np.linalg.inv(movement @ affine) @ grid
    return (
        ndimage.affine_transform(voxels.astype(np.float32), to_source, output_shape=tuple(shape), order=1),
        grid,
        movement,
    )

"""Distances in millimetres to the faces of a mask's voxels. Signed ones are negative inside."""

import numpy as np
from scipy import ndimage

HULL_MM = 6


def distance_to(mask: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    return np.asarray(ndimage.distance_transform_edt(~mask, spacing) - spacing.mean() / 2, np.float32)


def signed_distance(inside: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    return np.where(inside, -distance_to(~inside, spacing), distance_to(inside, spacing))


def hull_distance(brain: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """To a skin that spans the sulci."""
    return signed_distance(distance_to(brain, spacing) < HULL_MM, spacing) + HULL_MM

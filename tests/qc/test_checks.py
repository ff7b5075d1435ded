import numpy as np
import pytest
from scipy import ndimage

from neurobundles.data.phantoms import tissue_phantom
from neurobundles.qc.checks import check_scan, check_volumes
from neurobundles.qc.fingerprint import fingerprint_of
from tests.transforms.test_brain import NOISE, SIZE, T1, T2, brain_of


@pytest.fixture(scope="module")
def training():
    return [fingerprint_of(brain_of(*tissue_phantom(seed, SIZE).images.values())) for seed in range(5)]


SCALP = ndimage.binary_dilation(np.pad(T1, 12) > 0, iterations=10) * (np.pad(T1, 12) == 0) * np.float32(400)


@pytest.mark.parametrize(
    ("brain", "kind", "cause"),
    [
        (lambda: brain_of(T2, T1), "errors", "T1 and T2 look swapped"),
        (lambda: brain_of(T1, T2[::-1, ::-1]), "errors", "T2 is not aligned"),
        (lambda: brain_of(np.pad(T1, 12) + SCALP, np.pad(T2, 12) + SCALP), "errors", "whole head"),
        (lambda: brain_of((500 + 90 * NOISE) * (T1 > 0), T2), "errors", "is noise"),
        (lambda: brain_of(T1, T2, mm=[0.003] * 3), "errors", "its voxels are 0.003"),
        (lambda: brain_of(T1[:24], T2[:24]), "warnings", "it fills"),
        (lambda: brain_of(T1[..., ::3], T2[..., ::3], mm=[2.67, 2.67, 8]), "warnings", "its voxels are"),
    ],
)
def test_wrong_content_is_noticed(training, brain, kind, cause):
    assert cause in " ".join(getattr(check_scan(fingerprint_of(brain()), training, ["T1", "T2"]), kind))


def test_a_usual_scan_passes_and_a_tilted_one_is_flagged(training):
    fingerprint = fingerprint_of(brain_of(T1, T2))
    assert vars(check_scan(fingerprint, training, ["T1", "T2"])) == {"errors": [], "warnings": []}
    assert "tilted by 35°" in check_scan(fingerprint | {"tilt_degrees": 35}, training, ["T1", "T2"]).warnings[0]


def test_impossible_results_are_noticed():
    training = [{"class_mm3": {"left": 3000, "right": 3200}}]
    assert check_volumes({"left": 0, "right": 0}, training).errors
    assert check_volumes({"left": 0, "right": 3000}, training).warnings == [
        "left is 0 mm³; in training it was 3,000 to 3,000"
    ]

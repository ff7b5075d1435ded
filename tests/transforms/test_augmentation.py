import numpy as np
import pytest
import torch
from scipy import ndimage

from neurobundles.transforms.augmentation import ScannerEffects, along_axes, resolution_matrix

SHAPE = (6, 2, 12, 14, 16)
MEAN = torch.full((6, 2, 1, 1, 1), 4.0)


def noise():
    return torch.randn(SHAPE, generator=torch.Generator().manual_seed(0))


def matrix(side, blur=0.0, thickness=1.0, phase=0.0):
    return resolution_matrix(side, *(np.full(SHAPE[:2], value) for value in (blur, thickness, phase)))


def test_blur_is_scipys_away_from_the_edge():
    blurred = along_axes(noise(), [matrix(side, blur=0.8) for side in SHAPE[2:]])
    inner = (..., *[slice(3, -3)] * 3)
    np.testing.assert_allclose(blurred[inner], ndimage.gaussian_filter(noise(), 0.8, axes=(2, 3, 4))[inner], atol=1e-4)


def test_thick_slices_are_means_with_lines_between_them():
    values = np.random.default_rng(0).normal(size=15)
    expected = np.interp(np.arange(15), np.arange(3, 12, 3), values[2:11].reshape(3, 3).mean(1))
    np.testing.assert_allclose((matrix(15, thickness=3)[0, 0] @ values)[3:10], expected[3:10])


def test_another_contrast_keeps_the_order_of_intensities_and_the_mean():
    ramp = torch.linspace(-3, 3, 7).repeat(6, 2, 1, 1, 1)
    curved = ScannerEffects([1] * 3).other_contrast(ramp.clone(), MEAN, np.random.default_rng(0))
    assert (curved.diff() > 0).all()
    assert curved[..., 3].abs().max() < 1e-5 < 0.3 < (curved - ramp).abs().max()


def test_a_bias_field_is_smooth_in_millimetres():
    fine, coarse = (
        ScannerEffects([mm] * 3).biased(torch.zeros(SHAPE), MEAN, np.random.default_rng(0)).diff().abs().mean()
        for mm in (1, 4)
    )
    assert 0 < fine < 0.02
    assert coarse / fine == pytest.approx(4, rel=0.4)


def test_empty_space_stays_even_and_the_brain_changes_by_the_generator_alone():
    def changed(seed, chance=1.0):
        images = noise()
        images[:, :, :4] = -4
        return ScannerEffects([1] * 3, chance)(images, -MEAN[..., 0, 0, 0], np.random.default_rng(seed))

    result = changed(0)
    assert torch.equal(result, changed(0))
    assert not torch.equal(result, changed(1))
    assert result[:, :, :4].flatten(2).std(2).max() < 1e-5
    assert (result - noise())[:, :, 4:].flatten(2).std(2).min() > 0.05
    assert torch.equal(changed(0, chance=0)[:, :, 4:], noise()[:, :, 4:])

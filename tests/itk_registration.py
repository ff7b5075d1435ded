"""ITK's rigid registration by its usual recipe, to compare ours with."""

import nibabel as nib
import numpy as np
import SimpleITK as sitk


def itk_movement(fixed, fixed_affine, moving, moving_affine):
    """The 4×4 matrix from the fixed scan's world to the moving one's. Both stay in RAS, which ITK takes as it comes."""
    images = [_as_itk(fixed, fixed_affine), _as_itk(moving, moving_affine)]
    start = sitk.CenteredTransformInitializer(
        *images, sitk.Euler3DTransform(), sitk.CenteredTransformInitializerFilter.MOMENTS
    )
    method = sitk.ImageRegistrationMethod()
    method.SetMetricAsMattesMutualInformation(32)
    method.SetMetricSamplingStrategy(method.RANDOM)
    method.SetMetricSamplingPercentagePerLevel([0.25, 0.1, 0.03], seed=1)
    method.SetInterpolator(sitk.sitkLinear)
    method.SetOptimizerAsRegularStepGradientDescent(1.0, 0.01, 100, gradientMagnitudeTolerance=1e-8)
    method.SetOptimizerScalesFromPhysicalShift()
    method.SetShrinkFactorsPerLevel([4, 2, 1])
    method.SetSmoothingSigmasPerLevel([2, 1, 0])
    method.SetInitialTransform(start)
    method.Execute(*images)
    origin, *axes = np.array([start.TransformPoint(point) for point in [(0, 0, 0), *np.eye(3).tolist()]])
    return nib.affines.from_matvec((axes - origin).T, origin)


def _as_itk(voxels, affine):
    image, spacing = sitk.GetImageFromArray(voxels.T.astype(np.float32)), nib.affines.voxel_sizes(affine)
    image.SetSpacing(spacing.tolist())
    image.SetOrigin(affine[:3, 3].tolist())
    image.SetDirection((affine[:3, :3] / spacing).ravel().tolist())
    return image


def mean_gap_mm(first, second, brain, affine):
    """Between two movements, over the voxels of `brain`."""
    places = nib.affines.apply_affine(affine, np.argwhere(brain)[::17])
    return float(np.linalg.norm(nib.affines.apply_affine(first - second, places), axis=1).mean())

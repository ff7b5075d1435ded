"""Reading and writing with nibabel and MONAI's usual transforms, for the stock way and the peer."""

import monai.transforms as T
import nibabel as nib
import numpy as np
import torch
from monai.data import MetaTensor


class StockScan:
    """The box of a scan's non-empty voxels in RAS order, z-scored within them."""

    def __init__(self, paths):
        loaded = [nib.squeeze_image(nib.load(path)) for path in paths]
        self.crop = T.CropForeground(lambda x: x[:1] != 0, allow_smaller=True)
        self.steps = T.Compose([T.Orientation("RAS", labels=None), self.crop])
        self.box = self.steps(
            MetaTensor(np.stack([one.get_fdata(dtype=np.float32) for one in loaded]), affine=loaded[0].affine)
        )
        values = self.box.as_tensor()
        self.brain = values[0] != 0
        mean, deviation = (
            statistic(values[:, self.brain], 1).view(-1, 1, 1, 1) for statistic in (torch.mean, torch.std)
        )
        self.z_scored, self.empty = (values - mean) / deviation, -mean / deviation

    def write(self, classes, values, path):
        whole = self.steps.inverse(MetaTensor(classes.cpu() * self.brain).copy_meta_from(self.box))
        nib.save(nib.Nifti1Image(np.array(values, np.int16)[whole[0].numpy().astype(int)], whole.affine), path)
        return path

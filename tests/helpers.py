import csv
import subprocess
import sys
from pathlib import Path

import monai.bundle
import nibabel as nib
import numpy as np
import torch
import yaml
from monai.data import MetaTensor
from nibabel import orientations

from neurobundles.transforms.grids import padded
from neurobundles.transforms.preprocessing import MASK_META

ROOT = Path(__file__).parents[1]
BUNDLES = sorted(path.name for path in (ROOT / "bundles").iterdir())
FEW_STEPS = {"max_epochs": 2, "steps_per_epoch": 3, "val_interval": 1}
READY = ("brain_tissue", "hippocampus")  # they ship weights
TINY = {
    "brain_tissue": FEW_STEPS | {"crop_size": 16, "batch_size": 2, "voxel_mm": 5},
    "dense3d": FEW_STEPS | {"crop_size": 16},
    "dilated": FEW_STEPS | {"crop_size": 4, "batch_size": 1},
    "hippocampus_patch": FEW_STEPS | {"patch_size": 10, "val_batches": 2},
    "hippocampus": FEW_STEPS | {"batch_size": 2, "val_batches": 1},
}


def config_files(bundle, config):
    """`train+paper` is train.yaml with the overlay paper.yaml. `bundle` is a name or a folder."""
    return [str(ROOT / "bundles" / bundle / "configs" / f"{name}.yaml") for name in config.split("+")]


def run(bundle, config, overlay=None, **settings):
    monai.bundle.run(config_file=config_files(bundle, config) + ([str(overlay)] if overlay else []), **settings)


def write_overlay(path, content):
    path.write_text(content if isinstance(content, str) else yaml.safe_dump(content, sort_keys=False))
    return path


def command_line(bundle, config, *words, python=sys.executable, **settings):
    options = [word for key, value in settings.items() for word in (f"--{key}", str(value))]
    return [
        str(python),
        "-m",
        "monai.bundle",
        "run",
        "--config_file",
        repr(config_files(bundle, config)),
        *words,
        *options,
    ]


def execute(words, timeout=900, **options):
    return subprocess.run([str(word) for word in words], capture_output=True, text=True, timeout=timeout, **options)


def succeed(words, **options):
    result = execute(words, **options)
    assert result.returncode == 0, result.stdout[-2000:] + result.stderr[-4000:]
    return result


def table(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def save(path, voxels, affine=None, kind=nib.Nifti1Image):
    affine = np.eye(4) if affine is None else affine
    image = kind(voxels, affine, dtype=voxels.dtype) if kind is not nib.MGHImage else kind(voxels, affine)
    if isinstance(image, nib.Nifti1Pair):
        image.set_qform(affine, 1)
        image.set_sform(affine, 1)
    path.parent.mkdir(parents=True, exist_ok=True)
    image.to_filename(path)
    return path


def turned(voxels, affine, axes):
    """The same anatomy, stored with its voxel axes pointing along `axes`."""
    change = orientations.ornt_transform(orientations.io_orientation(affine), orientations.axcodes2ornt(tuple(axes)))
    return orientations.apply_orientation(voxels, change), affine @ orientations.inv_ornt_aff(change, voxels.shape)


def voxels_of(path):
    return np.asarray(nib.load(path).dataobj)


def in_ras(path):
    return np.asarray(nib.as_closest_canonical(nib.squeeze_image(nib.load(path))).dataobj)


def untrained(architecture, channels=1, outputs=3, **options):
    """A network with random weights and batch-norm statistics."""
    torch.manual_seed(0)
    network = architecture(channels, outputs, **options)
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm3d):
            module.running_mean.normal_(0, 0.2), module.running_var.uniform_(0.7, 1.4), module.bias.data.normal_(0, 0.2)
    return network.eval()


def preprocessed(shape, channels=1, brain_share=1.0, seed=0):
    """A batch of one volume of noise with an empty border, in which `brain_share` of the voxels count as brain."""
    generator = torch.Generator().manual_seed(seed)
    image = padded(torch.randn(channels, *shape, generator=generator), [-1.5] * channels)
    mask = padded(torch.rand(1, *shape, generator=generator) < brain_share, [0])
    return MetaTensor(image[None], meta={MASK_META: mask})


def weights_of(path):
    return {name: value for name, value in torch.load(path, weights_only=True).items() if name != "description"}


def same_weights(first, second):
    first, second = weights_of(first), weights_of(second)
    return first.keys() == second.keys() and all(torch.equal(first[name], second[name]) for name in first)


def dice(first, second):
    return 2 * (first & second).sum() / (first.sum() + second.sum())

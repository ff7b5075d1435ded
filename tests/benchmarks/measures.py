"""Single measurements. `python -m tests.benchmarks.measures NAME JSON` makes one and prints its result last."""

import json
import sys
import time
from pathlib import Path

import monai.transforms as T
import nibabel as nib
import numpy as np
import torch
from monai.data import MetaTensor
from monai.inferers import sliding_window_inference

from neurobundles.data.labels import value_table
from neurobundles.inference.devices import channels_last, exact_fp32, reuse_freed_memory
from neurobundles.inference.patch_cnn import PatchInferer
from neurobundles.inference.voxelwise import voxel_scores
from neurobundles.model.building import load_network
from neurobundles.networks.dense3d import DenseSeg
from neurobundles.networks.dilated import DilatedTriplanar
from neurobundles.networks.patch_cnn import PatchCNN
from neurobundles.results.output_folder import OutputFolder
from neurobundles.training.optimizers import make_optimizer
from neurobundles.training.stepping import SegmentationLoss, Trainee
from tests.helpers import described, prepared, run


def clock():
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def timed(action, repeats=1):
    began = clock()
    for _ in range(repeats):
        action()
    return (clock() - began) / repeats


def batch(bundle, **settings):
    """The bundle's own run. `seconds` is one more case: from one finished case to the next, everything included."""
    finished, save = [], OutputFolder.save
    OutputFolder.save = lambda *arguments: (save(*arguments), finished.append(clock()))[0]
    total = timed(lambda: run(bundle, "inference", force=True, **settings))
    # The last case has no reading beside it, so it is left out.
    return {
        "seconds": (finished[-2] - finished[0]) / (len(finished) - 2) if len(finished) > 2 else total,
        "total": total,
    }


def plain(network):
    for module in network.modules():
        module.plain = True
    return network


def stock_case(bundle, model, images, output, device):
    """MONAI's usual transforms and plain fp32 over the brain's box: half-overlapping windows, or one dense pass."""
    network = plain(load_network(DenseSeg if bundle == "dense3d" else DilatedTriplanar, Path(model))).to(device)
    description = network.description

    @torch.no_grad()
    def segment():
        loaded = [nib.squeeze_image(nib.load(path)) for path in images]
        orient = T.Orientation("RAS", labels=None)
        image = orient(
            MetaTensor(np.stack([one.get_fdata(dtype=np.float32) for one in loaded]), affine=loaded[0].affine)
        )
        crop = T.CropForeground(allow_smaller=True)
        box = crop(image)
        volume, brain = box.as_tensor().to(device), box.as_tensor()[0].to(device) != 0
        mean, deviation = (statistic(volume[:, brain], 1).view(-1, 1, 1, 1) for statistic in (torch.mean, torch.std))
        if bundle == "dense3d":
            classes = sliding_window_inference(((volume - mean) / deviation)[None], 64, 1, network, overlap=0.5).argmax(
                1
            )
        else:
            padded = (torch.nn.functional.pad(volume, (33,) * 6) - mean) / deviation
            classes = network(padded[None]).argmax(1) + (not description.scores_background)
        whole = orient.inverse(crop.inverse(box.new_tensor((classes * brain).cpu().numpy()).copy_meta_from(box)))
        nib.save(
            nib.Nifti1Image(value_table(description.classes)[whole[0].numpy().astype(int)], loaded[0].affine), output
        )

    if device != "cpu":
        segment()
    return {"seconds": timed(segment)}


def training_step(is_stock, device, precision):
    """At the paper's batch and crop."""
    network, image = DenseSeg().to(device), torch.randn(4, 2, 64, 64, 64, device=device)
    targets = torch.randint(4, (4, 64, 64, 64), device=device)
    if is_stock:
        model, optimizer, loss = plain(network), torch.optim.Adam(network.parameters()), torch.nn.CrossEntropyLoss()
    else:
        reuse_freed_memory()
        image = image.contiguous(memory_format=torch.channels_last_3d)
        model, loss = Trainee(channels_last(network), device, precision), SegmentationLoss()
        optimizer = make_optimizer(network, "adam", 0.001, momentum=0.9)

    def step():
        optimizer.zero_grad()
        loss(model(image), targets).backward()
        optimizer.step()

    timed(step, 1 if is_stock else 2)
    return {"seconds": timed(step, 3)}


def patch_region(variant, is_stock, device, precision, side=112, voxels=None):
    """A cube of `side` is labelled densely; patch by patch, a sample is timed and scaled up to it, or to `voxels`."""
    network, volume = described(PatchCNN, variant=variant).to(device), prepared((side,) * 3).to(device)
    if not is_stock:
        return {"seconds": timed(lambda: PatchInferer(precision)(volume, network))}
    sample = torch.randint(1, side, (400 if variant == "3d" else 4000, 3), device=device)
    reuse_freed_memory()
    with exact_fp32():
        voxel_scores(volume[0, :, :40, :40, :40], sample[:100] % 40, network)
        seconds = timed(lambda: voxel_scores(volume[0], sample, network))
    return {
        "seconds": seconds * (voxels or side**3) / len(sample),
        "note": f"stock scaled up from {len(sample)} patches",
    }


if __name__ == "__main__":
    result = globals()[sys.argv[1]](**json.loads(sys.argv[2]))
    print("\n" + json.dumps(result))

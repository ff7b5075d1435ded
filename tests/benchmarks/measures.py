"""Single measurements. `python -m tests.benchmarks.measures NAME JSON` makes one and prints its result last."""

import json
import sys
import time
from functools import partial
from pathlib import Path

import torch
from monai.inferers import sliding_window_inference

from neurobundles.data.labels import value_table
from neurobundles.experiments.workflows import workflow
from neurobundles.inferers.voxelwise import voxel_scores
from neurobundles.methods.hippocampus_patch.inferer import PatchInferer
from neurobundles.model.loading import load_network
from neurobundles.model.storage import read_metadata
from neurobundles.networks.dense3d import DenseSeg
from neurobundles.networks.dilated import DilatedTriplanar
from neurobundles.networks.patch_cnn import PatchCNN
from neurobundles.results.output_folder import OutputFolder
from neurobundles.runtime import exact_fp32, reuse_freed_memory
from neurobundles.sampling.stratified import StratifiedSampler
from neurobundles.training.losses import SegmentationLoss
from neurobundles.training.optimizers import make_optimizer
from neurobundles.training.stepping import AutocastNetwork
from tests.benchmarks.peer import Peer, plan_patch
from tests.benchmarks.steps import step_seconds
from tests.benchmarks.stock_scan import StockScan
from tests.helpers import preprocessed, run, untrained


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
    reuse_freed_memory()  # as a command does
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
    metadata = read_metadata(Path(model))

    @torch.no_grad()
    def segment():
        scan = StockScan(images)
        volume = scan.z_scored.to(device)
        if bundle == "dense3d":
            classes = sliding_window_inference(volume[None], 64, 1, network, overlap=0.5).argmax(1)
        else:
            padded = torch.nn.functional.pad(volume - scan.empty.to(device), (33,) * 6) + scan.empty.to(device)
            classes = network(padded[None]).argmax(1) + (not metadata.scores_background)
        scan.write(classes, value_table(metadata.classes), output)

    if device != "cpu":
        segment()
    return {"seconds": timed(segment)}


def peer_case(model, images, output, device, precision):
    untrained = partial(Peer, 2, [0, 10, 150, 250], plan_patch([StockScan(images).brain.shape], device))
    peer = (partial(Peer.load, model) if model else untrained)(device, precision)
    peer.segment(images, output)
    return {"seconds": timed(lambda: peer.segment(images, output))}


def ants_case(t2, output):
    """N4 and three-class Atropos. Its classes rise in brightness: at birth grey, white and fluid."""
    import ants

    def segment():
        image = ants.image_read(t2)
        mask = image.threshold_image(1e-6)
        corrected = ants.n4_bias_field_correction(image, mask)
        ants.atropos(corrected, mask, m="[0.2,1x1x1]")["segmentation"].to_file(output)

    return {"seconds": timed(segment)}


def case_steps(bundle, cases, **settings):
    reuse_freed_memory()
    seconds = step_seconds(bundle, "evaluate", clock, **settings)
    shares = (f"{name} {spent / seconds.total():.0%}" for name, spent in seconds.most_common())
    return {"seconds": seconds.total() / cases, "note": ", ".join(shares)}


def default_step(bundle, **settings):
    """The augmentation's cost is what drawing a batch takes beyond a plain one."""
    get = workflow(bundle, ["train"], settings).parser.get_parsed_content
    sampler, network, optimizer, loss = (
        get("train#sampler"),
        get("autocast_network"),
        get("optimizer"),
        SegmentationLoss(1),
    )
    reuse_freed_memory()
    batches = iter(sampler)

    def step():
        images, targets = next(batches).values()
        optimizer.zero_grad()
        loss(network(images), targets).backward()
        optimizer.step()

    timed(step, 3)
    seconds, augmented = timed(step, 20), timed(lambda: next(batches), 100)
    plain = timed(lambda: StratifiedSampler.batch(sampler, 0), 100)
    return {"seconds": seconds, "note": f"augmentation takes {(augmented - plain) / seconds:.1%} of it"}


def training_step(is_stock, device, precision):
    """At the paper's batch and crop."""
    network, image = DenseSeg().to(device), torch.randn(4, 2, 64, 64, 64, device=device)
    targets = torch.randint(4, (4, 64, 64, 64), device=device)
    if is_stock:
        model, optimizer, loss = plain(network), torch.optim.Adam(network.parameters()), torch.nn.CrossEntropyLoss()
    else:
        reuse_freed_memory()
        image = image.contiguous(memory_format=torch.channels_last_3d)
        model, loss = AutocastNetwork(network, device, precision), SegmentationLoss()
        optimizer = make_optimizer(network, "adam", 0.001, momentum=0.9)

    def step():
        optimizer.zero_grad()
        loss(model(image), targets).backward()
        optimizer.step()

    timed(step, 1 if is_stock else 2)
    return {"seconds": timed(step, 3)}


def patch_region(variant, is_stock, device, precision, side=112, voxels=None):
    """A cube of `side` is labelled densely; patch by patch, a sample is timed and scaled up to it, or to `voxels`."""
    network, volume = untrained(PatchCNN, variant=variant).to(device), preprocessed((side,) * 3).to(device)
    reuse_freed_memory()
    if not is_stock:
        return {"seconds": timed(lambda: PatchInferer(precision=precision)(volume, network))}
    sample = torch.randint(1, side, (400 if variant == "3d" else 4000, 3), device=device)
    volume = volume.as_tensor()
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

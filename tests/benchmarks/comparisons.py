"""What `make bench` compares. Each function yields (title, ours, stock or None)."""

import json
import os
import subprocess
import sys
import tempfile
import time
from functools import cached_property

import nibabel as nib
import numpy as np
from scipy import ndimage

from neurobundles.data.finding import find_cases
from neurobundles.data.phantoms import hippocampus_phantom, tissue_phantom, write_phantoms
from neurobundles.model.storage import load_model, save_model
from neurobundles.transforms.region import voxels_within
from tests.anatomy import template_head
from tests.helpers import TINY, command_line, in_ras, save


def process(words):
    """A command's output, wall time and peak memory."""
    with tempfile.TemporaryFile("w+") as output:
        began, child = time.perf_counter(), subprocess.Popen(words, stdout=output, stderr=output)
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - began
        output.seek(0)
        if status:
            sys.exit(output.read()[-3000:])
        return output.read(), {
            "seconds": seconds,
            "gb": usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9,
        }


class Bench:
    def __init__(self, folder, arguments):
        self.folder, self.arguments = folder, arguments
        self.where = {"device": arguments.device, "precision": arguments.precision}
        self.ready = {} if arguments.precision != "auto" else {"precision": "fp32"}  # the ready model's default

    def measure(self, name, **options):
        output, usage = process(
            [sys.executable, "-m", "tests.benchmarks.measures", name, json.dumps(options, default=str)]
        )
        return usage | json.loads(next(line for line in reversed(output.splitlines()) if line.startswith("{")))

    def batch(self, bundle, files, count, **settings):
        """`count` cases that all name `files`. Also gives the output folder."""
        out = self.folder / f"out{len(list(self.folder.glob('out*.csv')))}"
        rows = [",".join(map(str, [number, *files])) for number in range(count)]
        out.with_suffix(".csv").write_text("\n".join([",".join(["case", "t1", "t2"][: 1 + len(files)]), *rows]))
        return self.measure(
            "batch", bundle=bundle, input=out.with_suffix(".csv"), output_dir=out, **self.where | settings
        ), out

    def trained(self, bundle, data, name, **settings):
        if not (self.folder / name).exists():
            process(
                command_line(bundle, "train", dataset_dir=data, ckpt_dir=self.folder / name, fold="all", **settings)
            )
        return self.folder / name

    @cached_property
    def infants(self):
        """The last case is timed."""
        data = self.arguments.iseg or write_phantoms(tissue_phantom, self.folder / "infants", (1, 2), 144)
        return data, find_cases(data.resolve())[-1]

    def infant_model(self, bundle):
        if given := getattr(self.arguments, bundle):
            return given
        folder = self.trained(bundle, self.infants[0], bundle, max_epochs=1, steps_per_epoch=30)
        weights, description = load_model(folder / "model.pt")
        save_model(
            folder / "model.pt", weights, description.with_inference(window=None, stride=None)
        )  # as after a real run
        return folder


def mean_dice(path, truth):
    mask = in_ras(path)
    return np.mean(
        [
            2 * ((mask == v) & (truth == v)).sum() / ((mask == v).sum() + (truth == v).sum())
            for v in np.unique(truth)[1:]
        ]
    )


def infant_case(bench, bundle):
    case, model, stock_mask = bench.infants[1], bench.infant_model(bundle), bench.folder / "stock.nii.gz"
    files = case.files_for(["T1", "T2"])
    ours, out = bench.batch(bundle, files, 5, ckpt_dir=model)
    stock = bench.measure(
        "stock_case",
        bundle=bundle,
        model=model / "model.pt",
        images=files,
        output=stock_mask,
        device=bench.arguments.device,
    )
    truth = in_ras(case.labels["label"])
    (mask,) = (path for path in out.glob("0_seg.*") if path.suffix in (".gz", ".hdr"))
    ours["note"] = f"Dice {mean_dice(mask, truth):.4f}, stock {mean_dice(stock_mask, truth):.4f}"
    yield f"{bundle}: one more case, with reading and writing", ours, stock


def training_step(bench):
    ours, stock = (bench.measure("training_step", is_stock=is_stock, **bench.where) for is_stock in (False, True))
    yield "dense3d: a training step on 4 crops of 64³", ours, stock


def patch_regions(bench):
    for variant in ("stacked", "triplanar", "3d"):
        ours, stock = (bench.measure("patch_region", variant=variant, is_stock=s, **bench.where) for s in (False, True))
        yield f"hippocampus_patch, {variant}: 1.4 million voxels", ours, stock


def small_brain(bench):
    data = write_phantoms(
        hippocampus_phantom, bench.folder / "adults", (1, 2), 88
    )  # as many voxels as an adult's at 2 mm
    model = bench.trained(
        "hippocampus_patch",
        data,
        "3d",
        variant="3d",
        max_epochs=1,
        steps_per_epoch=8,
        optimizer_name="sgd",
        learning_rate=0.001,
    )
    ours, _ = bench.batch(
        "hippocampus_patch", [data / "phantom-1-T1.nii.gz"], 4, ckpt_dir=model, prior_correction="false"
    )
    (box,) = ndimage.find_objects((in_ras(data / "phantom-1-T1.nii.gz") > 0).astype(int))
    region = voxels_within(
        load_model(model / "model.pt")[0]["region"].tolist(), [span.stop - span.start + 2 for span in box]
    )
    voxels = int(np.prod([span.stop - span.start for span in region]))
    ours["note"] = f"{voxels:,} voxels"
    stock = bench.measure("patch_region", variant="3d", is_stock=True, side=40, voxels=voxels, **bench.where)
    yield "hippocampus_patch, 3d: one more 2 mm brain, with files", ours, stock


def many_cases(bench):
    data = write_phantoms(tissue_phantom, bench.folder / "small", (1, 2), 40)
    model = bench.trained("dense3d", data, "tiny", **TINY["dense3d"] | {"steps_per_epoch": 10, "crop_size": 32})
    for count in (50, 500):
        ours, _ = bench.batch("dense3d", find_cases(data)[0].files_for(["T1", "T2"]), count, ckpt_dir=model, window=64)
        yield f"dense3d: {count} small cases, tables and report included", ours | {"seconds": ours["total"]}, None


def doubled(path, target):
    image = nib.squeeze_image(nib.load(path))
    voxels = np.asarray(image.dataobj).repeat(2, 0).repeat(2, 1).repeat(2, 2)
    return save(target, voxels, image.affine @ np.diag([0.5, 0.5, 0.5, 1]))


def fine_scans(bench):
    files = [
        doubled(path, bench.folder / f"fine{n}.nii.gz")
        for n, path in enumerate(bench.infants[1].files_for(["T1", "T2"]))
    ]
    for bundle in ("dense3d", "dilated"):
        yield (
            f"{bundle}: one case at half the voxel size",
            bench.batch(bundle, files, 1, ckpt_dir=bench.infant_model(bundle))[0],
            None,
        )


def ready_model(bench):
    head = bench.arguments.head
    if head is None:
        voxels, affine = template_head()
        voxels = np.pad(4 * voxels, [(0, 0), (12, 11), (34, 33)])
        noise = np.random.default_rng(0).rayleigh(12, voxels.shape)  # as air is, which makes the file slow to unpack
        head = save(bench.folder / "head.nii.gz", (voxels + noise).astype(np.int16), affine)
    yield (
        "hippocampus: one more 1 mm head, with its picture",
        bench.batch("hippocampus", [head.resolve()], 10, **bench.ready)[0],
        None,
    )
    _, alone = process(
        command_line(
            "hippocampus", "inference", input=head, output_dir=bench.folder / "alone", device=bench.arguments.device
        )
    )
    _, start = process([sys.executable, "-c", "import monai.bundle"])
    yield (
        "hippocampus: a single head, start-up included",
        alone | {"note": f"{start['seconds']:.1f} s of it is importing MONAI"},
        None,
    )
    yield (
        "hippocampus: one 0.5 mm head",
        bench.batch("hippocampus", [doubled(head, bench.folder / "fine.nii.gz")], 1, **bench.ready)[0],
        None,
    )


ALL = {
    "dense3d": lambda bench: infant_case(bench, "dense3d"),
    "step": training_step,
    "dilated": lambda bench: infant_case(bench, "dilated"),
    "patch": patch_regions,
    "small-brain": small_brain,
    "many": many_cases,
    "fine": fine_scans,
    "ready": ready_model,
}

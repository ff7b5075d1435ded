"""What the benchmarks share: timed processes, and inputs and models that are made once."""

import json
import subprocess
import sys
from functools import cached_property
from itertools import count
from pathlib import Path

import nibabel as nib
import numpy as np

from neurobundles.data.finding import find_cases
from neurobundles.data.phantoms import hippocampus_phantom, tissue_phantom, write_phantoms
from neurobundles.model.storage import load_model, save_model
from tests.anatomy import moved, template_head, template_t2, with_skull
from tests.benchmarks.scoring import case_list
from tests.helpers import command_line, save

BRIEFLY = {"max_epochs": 1, "steps_per_epoch": 30}


def process(words):
    """A command's output, wall time and peak memory."""
    watched = [sys.executable, Path(__file__).with_name("usage.py"), *words]
    done = subprocess.run(watched, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False)
    if done.returncode:
        sys.exit(done.stdout[-3000:])
    output, usage = done.stdout.rstrip().rsplit("\n", 1)
    return output, json.loads(usage)


def with_whole_windows(folder):
    """As after a real run; a briefly trained network's choice of window is arbitrary."""
    weights, metadata = load_model(folder / "model.pt")
    save_model(folder / "model.pt", weights, metadata.with_calibration(window=None, stride=None))
    return folder


class Bench:
    def __init__(self, folder, arguments):
        self.folder, self.arguments, self._numbers = folder, arguments, count()
        self.where = {"device": arguments.device, "precision": arguments.precision}

    def where_for(self, bundle):
        """The ready model's own default is fp32."""
        is_own = bundle == "hippocampus" and self.arguments.precision == "auto"
        return {"device": self.arguments.device} if is_own else self.where

    def new_path(self, suffix=""):
        return self.folder / f"made{next(self._numbers)}{suffix}"

    def measure(self, name, **options):
        output, usage = process(
            [sys.executable, "-m", "tests.benchmarks.measures", name, json.dumps(options, default=str)]
        )
        return usage | json.loads(next(line for line in reversed(output.splitlines()) if line.startswith("{")))

    def listed(self, *cases):
        """Each case is its files by column."""
        return case_list(self.new_path(".csv"), {n: case.values() for n, case in enumerate(cases)}, cases[0])

    def batch(self, bundle, case, copies, **settings):
        """Also gives the output folder."""
        settings |= {"input": self.listed(*[case] * copies), "output_dir": self.new_path()}
        return self.measure("batch", bundle=bundle, **self.where_for(bundle) | settings), settings["output_dir"]

    def trained(self, bundle, cases, name, **settings):
        if not (folder := self.folder / name).exists():
            settings |= {"dataset_dir": self.listed(*cases), "ckpt_dir": folder, "fold": "all", "test_fraction": 0}
            process(command_line(bundle, "train", **self.where | BRIEFLY | settings))
            with_whole_windows(folder)
        return folder

    def phantoms(self, make, size):
        if not (folder := self.folder / f"{make.__name__}{size}").exists():
            write_phantoms(make, folder, (1, 2), size)
        return files_of(folder)

    def doubled(self, case):
        """At half the voxel size."""
        fine = {}
        for column, path in case.items():
            image = nib.squeeze_image(nib.load(path))
            voxels = np.asarray(image.dataobj).repeat(2, 0).repeat(2, 1).repeat(2, 2)
            fine[column] = save(self.new_path(".nii.gz"), voxels, image.affine @ np.diag([0.5, 0.5, 0.5, 1]))
        return fine

    @cached_property
    def infants(self):
        """Here and below, the last case is timed."""
        return files_of(self.arguments.iseg)[-2:] if self.arguments.iseg else self.phantoms(tissue_phantom, 144)

    @cached_property
    def adults(self):
        return self.phantoms(hippocampus_phantom, 128)

    @cached_property
    def head(self):
        if self.arguments.head:
            return self.arguments.head.resolve()
        voxels, affine = template_head()
        voxels = np.pad(4 * voxels, [(0, 0), (12, 11), (34, 33)])
        noise = np.random.default_rng(0).rayleigh(12, voxels.shape)  # as air is, which makes the file slow to unpack
        return save(self.folder / "head.nii.gz", (voxels + noise).astype(np.int16), affine)

    def raw_pair(self, mm):
        """T1 and T2 with skull, out of register and on two grids."""
        rng, (t1, affine), pair = np.random.default_rng(0), template_head(mm), {}
        for name, brain in (("T1", t1), ("T2", template_t2(mm))):
            head, grid, _ = with_skull(4 * brain, affine, rng)
            if name == "T2":
                head, grid, _ = moved(head, grid, 3, 3, rng)
            pair[name] = save(self.new_path(".nii.gz"), head.astype(np.int16), grid)
        return pair

    def cases_for(self, bundle):
        return self.adults if bundle == "hippocampus_patch" else self.infants

    def model(self, bundle):
        return getattr(self.arguments, bundle, None) or self.trained(bundle, self.cases_for(bundle), bundle)


def files_of(folder):
    return [case.images | case.labels for case in find_cases(folder.resolve())]

"""Everything that users call, timed from outside with its start-up, on a tiny, a usual and a 0.5 mm input."""

import shutil
import statistics
import sys
import time
from functools import cache
from pathlib import Path

import nibabel as nib
import numpy as np

from neurobundles.data.phantoms import hippocampus_phantom, tissue_phantom
from tests.anatomy import template_head
from tests.benchmarks.bench import BRIEFLY, process
from tests.benchmarks.scoring import mask_of
from tests.helpers import READY, command_line, save
from tests.label.serving import LABEL_ENV, Server, train_on

SIZES = ("tiny", "usual", "0.5 mm")
TRAINING = BRIEFLY | {"steps_per_epoch": 10, "fold": "all", "test_fraction": 0}


@cache
def case_of(bench, bundle, size):
    if size == "0.5 mm":
        return bench.doubled(case_of(bench, bundle, "usual"))
    if bundle == "hippocampus":
        scan = {"T1": save(bench.new_path(".nii.gz"), *template_head(mm=2)) if size == "tiny" else bench.head}
    elif bundle == "brain_tissue":
        scan = bench.raw_pair(2 if size == "tiny" else 1)
    else:
        return (tiny_cases(bench, bundle) if size == "tiny" else bench.cases_for(bundle))[-1]
    return scan | {"label": mask_of(bench.batch(bundle, scan, 1)[1], 0)}


def tiny_cases(bench, bundle):
    return bench.phantoms(hippocampus_phantom if bundle == "hippocampus_patch" else tissue_phantom, 32)


def model_of(bench, bundle, size):
    """The 0.5 mm input goes to the usual model."""
    if bundle in READY:
        return None
    return bench.trained(bundle, tiny_cases(bench, bundle), f"tiny-{bundle}") if size == "tiny" else bench.model(bundle)


def commands(bench, name, words_for, sizes):
    for bundle in bench.arguments.bundles:
        for size in sizes:
            shared = {"dataset_dir": bench.listed(case_of(bench, bundle, size)), "force": True}
            training = shared | TRAINING | bench.where | {"ckpt_dir": bench.new_path()}
            yield f"{name}, {bundle}, {size}: train", process(words_for(bundle, "train", **training))[1], None
            model = model_of(bench, bundle, size)
            shared |= bench.where_for(bundle) | ({"ckpt_dir": model} if model else {})
            for config in ("inference", "evaluate"):
                words = words_for(bundle, config, output_dir=bench.new_path(), **shared)
                yield f"{name}, {bundle}, {size}: {config}", process(words)[1], None


def bundle_command(bench):
    yield "importing MONAI, which every command does", process([sys.executable, "-c", "import monai.bundle"])[1], None
    yield from commands(bench, "bundle command", command_line, SIZES)


def console_command(bench):
    """After its start-up it is the bundle command, so the smallest input shows any difference."""

    def words_for(bundle, config, **settings):
        options = [f"--{key}={value}" for key, value in settings.items()]
        return [Path(sys.executable).with_name("neurobundles"), "run", bundle, config, *options]

    yield from commands(bench, "console", words_for, SIZES[:1])


def label_server(bench):
    """The server picks its own device. It has no evaluation."""
    if not (LABEL_ENV / "installed").exists():
        return print("MONAI Label is left out until `make test-label` has built its environment.")
    server, labels = Server(bench.new_path()), {}
    for bundle in bench.arguments.bundles:
        server.add(bundle, model_of(bench, bundle, "tiny"), 1).rename(server.models / f"tiny_{bundle}")
        server.add(bundle, model_of(bench, bundle, "usual"), TRAINING["steps_per_epoch"])
        for number, size in enumerate(SIZES):
            labels[bundle, size] = add_study(server, f"{bundle}{number}", case_of(bench, bundle, size))
    for config in server.models.glob("*/configs/inference.yaml"):
        config.write_text(config.read_text().replace("\nforce: false", "\nforce: true"))
    with server.running():
        for (bundle, size), label in labels.items():
            model, query = (
                f"tiny_{bundle}" if size == "tiny" else bundle,
                {"image": next(iter(label)), "output": "image"},
            )
            times = [seconds_of(server.call, "POST", f"/infer/{model}", params=query) for _ in range(3)]
            request = {"seconds": statistics.mean(times[1:]), "note": f"the first took {times[0]:.1f} s"}
            yield f"Label, {bundle}, {size}: a request", request, None
        for bundle in bench.arguments.bundles:
            seconds = seconds_of(train_on, server, bundle, labels[bundle, "usual"], val_split=0)
            yield f"Label, {bundle}, usual: train", {"seconds": seconds}, None


def add_study(server, name, case):
    """Gives the study's label by its name."""
    places = {"T1": server.root / "studies", "T2": server.root / "studies" / "t2", "label": server.root / "truth"}
    for column, path in case.items():
        target = places[column] / f"{name}.nii.gz"
        target.parent.mkdir(parents=True, exist_ok=True)
        if path.name.endswith(".nii.gz"):
            shutil.copyfile(path, target)
        else:
            image = nib.squeeze_image(nib.load(path))
            save(target, np.asarray(image.dataobj), image.affine)
    return {name: places["label"] / f"{name}.nii.gz"}


def seconds_of(action, *arguments, **options):
    began = time.perf_counter()
    assert action(*arguments, **options), "the server refused"
    return time.perf_counter() - began

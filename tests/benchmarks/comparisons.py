"""What `make bench` compares. Each function yields (title, ours, stock or None)."""

from importlib.util import find_spec

import numpy as np
from scipy import ndimage

from neurobundles.data.phantoms import hippocampus_phantom, tissue_phantom
from neurobundles.model.storage import load_model
from neurobundles.transforms.grids import voxels_within
from tests.benchmarks import interfaces
from tests.benchmarks.bench import files_of
from tests.benchmarks.scoring import mask_of, mean_dice
from tests.benchmarks.tissue_accuracy import NEONATES
from tests.helpers import dice, in_ras

PAPER_BUNDLES = ("dense3d", "dilated", "hippocampus_patch")


def infant_case(bench, bundle):
    case, model, mask = bench.infants[-1], bench.model(bundle), bench.new_path(".nii.gz")
    ours, out = bench.batch(bundle, case, 5, ckpt_dir=model)
    ours["note"] = f"Dice {mean_dice(mask_of(out, 0), case['label']):.4f}"
    shared = {"images": [case["T1"], case["T2"]], "output": mask}
    stock = bench.measure("stock_case", bundle=bundle, model=model / "model.pt", device=bench.where["device"], **shared)
    stock["note"] = f"stock {mean_dice(mask, case['label']):.4f}"
    yield f"{bundle}: one more case, with reading and writing", ours, stock
    peer = bench.measure("peer_case", model=bench.arguments.peer, **shared | bench.where)
    peer["note"] = f"peer {mean_dice(mask, case['label']):.4f}" if bench.arguments.peer else "the peer is untrained"
    yield f"{bundle}: the same, against the peer", ours, peer


def training_step(bench):
    ours, stock = (bench.measure("training_step", is_stock=is_stock, **bench.where) for is_stock in (False, True))
    yield "dense3d: a training step on 4 crops of 64³", ours, stock


def patch_regions(bench):
    for variant in ("stacked", "triplanar", "3d"):
        ours, stock = (bench.measure("patch_region", variant=variant, is_stock=s, **bench.where) for s in (False, True))
        yield f"hippocampus_patch, {variant}: 1.4 million voxels", ours, stock


def small_brain(bench):
    cases = bench.phantoms(hippocampus_phantom, 88)  # as many voxels as an adult's at 2 mm
    brief = {"steps_per_epoch": 8, "optimizer_name": "sgd", "learning_rate": 0.001}
    model = bench.trained("hippocampus_patch", cases, "3d", variant="3d", **brief)
    ours, _ = bench.batch("hippocampus_patch", cases[0], 4, ckpt_dir=model, prior_correction="false")
    (box,) = ndimage.find_objects((in_ras(cases[0]["T1"]) > 0).astype(int))
    region = voxels_within(
        load_model(model / "model.pt")[0]["region"].tolist(), [span.stop - span.start + 2 for span in box]
    )
    voxels = int(np.prod([span.stop - span.start for span in region]))
    ours["note"] = f"{voxels:,} voxels"
    stock = bench.measure("patch_region", variant="3d", is_stock=True, side=40, voxels=voxels, **bench.where)
    yield "hippocampus_patch, 3d: one more 2 mm brain, with files", ours, stock


def many_cases(bench):
    cases = bench.phantoms(tissue_phantom, 40)
    for count in (50, 500):
        ours, _ = bench.batch("dense3d", cases[0], count, ckpt_dir=bench.trained("dense3d", cases, "small"))
        yield f"dense3d: {count} small cases, tables and report included", ours | {"seconds": ours["total"]}, None


def ready_model(bench):
    ours, _ = bench.batch("hippocampus", {"T1": bench.head}, 10)
    yield "hippocampus: one more 1 mm head, with its picture", ours, None
    ours, _ = bench.batch("brain_tissue", bench.raw_pair(1), 5)
    yield "brain_tissue: one more raw 1 mm pair, with its picture", ours, None


def against_ants(bench):
    """Atropos knows only three tissues, so both sides are scored on the cerebrum alone."""
    if not (bench.arguments.neonates and find_spec("ants")):
        return print("ANTs is left out: it needs --neonates and `pip install antspyx`.")
    for number, case in enumerate(files_of(bench.arguments.neonates)):
        ours, out = bench.batch("brain_tissue", {name: case[name] for name in ("T1", "T2")}, 4)
        mask, truth = bench.new_path(".nii.gz"), in_ras(case["label"]).round()
        ants = bench.measure("ants_case", t2=case["T2"], output=mask)
        is_cerebrum = ~np.isin(truth, NEONATES["cerebellum"][1] + NEONATES["brain stem"][1])
        for result, path, tissues in ((ours, mask_of(out, 0), ([2, 6], [3])), (ants, mask, ([1], [2]))):
            found = in_ras(path) * is_cerebrum
            pairs = zip(tissues, (NEONATES["grey"][1], NEONATES["white"][1]), strict=True)
            grey, white = (dice(np.isin(found, own), np.isin(truth, values)) for own, values in pairs)
            result["note"] = f"grey {grey:.3f}, white {white:.3f}"
        yield f"brain_tissue: one more of neonate {number + 1}, against ANTs", ours, ants


def case_steps(bench):
    for bundle in PAPER_BUNDLES:
        settings = {"dataset_dir": bench.listed(*[bench.cases_for(bundle)[-1]] * 4), "output_dir": bench.new_path()}
        ours = bench.measure(
            "case_steps", bundle=bundle, cases=4, ckpt_dir=bench.model(bundle), **settings | bench.where
        )
        yield f"{bundle}: evaluating a case, one step at a time", ours, None


def augmentation(bench):
    for bundle in ("dense3d", "dilated"):
        settings = {"dataset_dir": bench.listed(*bench.infants), "ckpt_dir": bench.new_path(), "fold": "all"}
        yield (
            f"{bundle}: a default training step",
            bench.measure("default_step", bundle=bundle, **settings | bench.where),
            None,
        )


ALL = {
    "dense3d": lambda bench: infant_case(bench, "dense3d"),
    "step": training_step,
    "dilated": lambda bench: infant_case(bench, "dilated"),
    "patch": patch_regions,
    "small-brain": small_brain,
    "many": many_cases,
    "ready": ready_model,
    "ants": against_ants,
    "shares": case_steps,
    "augmentation": augmentation,
    "commands": interfaces.bundle_command,
    "console": interfaces.console_command,
    "label": interfaces.label_server,
}

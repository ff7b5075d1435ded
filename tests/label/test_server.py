"""All exports in a real MONAI Label server."""

import shutil

import nibabel as nib
import numpy as np
import pytest
from scipy import ndimage

from neurobundles.data.phantoms import hippocampus_phantom, tissue_phantom
from neurobundles.model.storage import read_metadata
from tests.anatomy import template_head
from tests.bundles.test_overlays import INFERENCE, NETWORK, OPTIMISING, TRANSFORMS
from tests.bundles.test_raw_heads import train_on_stripped, write_subjects
from tests.helpers import (
    BUNDLES,
    TINY,
    command_line,
    run,
    save,
    succeed,
    table,
    turned,
    voxels_of,
    weights_of,
    write_overlay,
)
from tests.label.serving import LABEL_ENV, Server, train_on, wait_for

SERVED = [*BUNDLES, "own"]  # which is dense3d with the parts of docs/extending.md, and merged labels
# Other variants and class counts than the defaults, which the server must take from the model files.
TRAINING = {
    "dense3d": {"steps_per_epoch": 15, "labels": "{GM: 150, WM: 250}"},
    "dilated": {"steps_per_epoch": 30, "variant": "shared", "crop_size": 12},
    "hippocampus_patch": {"steps_per_epoch": 40, "variant": "3d"},
}


def uneven(voxels, affine):
    """Flipped, with the first axis resampled to shorter voxels."""
    voxels = ndimage.zoom(voxels, (1.25, 1, 1), order=0, grid_mode=True, mode="nearest")
    return turned(voxels, affine @ np.diag([0.8, 1, 1, 1]), "LPS")


def write_studies(studies):
    """An infant's T2 lies in a subfolder or, for the last, in a 4D file."""
    for number in range(3):
        tissue, adult = tissue_phantom(number + 20, 24), hippocampus_phantom(number + 20, 32)
        (t1, affine), (t2, _) = (uneven(image, tissue.grid.affine) for image in tissue.images.values())
        save(studies / f"infant{number}.nii.gz", np.stack([t1, t2], 3) if number == 2 else t1, affine)
        if number < 2:
            save(studies / "t2" / f"infant{number}.nii.gz", t2, affine)
        save(studies / f"adult{number}.nii.gz", *uneven(adult.images["T1"], adult.grid.affine))
        save(studies / f"head{number}.nii.gz", *uneven(*template_head(mm=2, seed=number)))


@pytest.fixture(scope="module")
def server(tmp_path_factory, tissue_data, hippocampus_data):
    root = tmp_path_factory.mktemp("label")
    server = Server(root)
    overlay = write_overlay(root / "own.yaml", NETWORK | OPTIMISING | TRANSFORMS | {"inferer": INFERENCE["inferer"]})
    settings = TINY["dense3d"] | {"steps_per_epoch": 20, "labels": "{CSF: 10, tissue: [150, 250]}"}
    run("dense3d", "train", overlay, dataset_dir=tissue_data, ckpt_dir=root / "own", **settings)
    server.add("dense3d", root / "own", 2, [overlay]).rename(server.models / "own")
    heads = write_subjects(root / "heads")
    server.add("dense3d", train_on_stripped(heads, root / "stripping"), 2).rename(server.models / "stripping")
    for name in BUNDLES:
        if name in TRAINING:
            data = hippocampus_data if "hippocampus" in name else tissue_data
            run(name, "train", dataset_dir=data, ckpt_dir=root / name, **TINY[name] | TRAINING[name])
        server.add(name, root / name if name in TRAINING else None, steps_per_epoch=2)
    shutil.copytree(server.models / "dense3d", server.models / "untrained", ignore=shutil.ignore_patterns("model.pt"))
    write_studies(root / "studies")
    for role, folder in (("T1", root / "studies"), ("T2", root / "studies" / "t2")):
        nib.load(heads / "raw" / f"s1_{role}.nii").to_filename(folder / "raw.nii.gz")
    with server.running():
        yield server


def cases_for(bundle):
    if bundle == "stripping":
        return ["raw"]
    kind = {"hippocampus": "head", "brain_tissue": "head", "hippocampus_patch": "adult"}.get(bundle, "infant")
    return [f"{kind}{number}" for number in range(3)]


def served_mask(server, bundle, case, upload=False):
    files = {"file": (f"{case}.nii.gz", (server.root / "studies" / f"{case}.nii.gz").read_bytes())} if upload else None
    query = {"output": "image"} | ({} if upload else {"image": case})
    response = server.call("POST", f"/infer/{bundle}", params=query, files=files)
    assert response.ok, server.log()[-3000:]
    path = server.root / "served.nii.gz"
    path.write_bytes(response.content)
    return path


def command_line_masks(server, bundle, name):
    """From the export, in the server's environment, which does not have this project."""
    out, scans = server.root / f"{bundle}-{name}", server.root / f"{bundle}.csv"
    rows = [
        f"{case},studies/{case}.nii.gz,"
        + (f"studies/t2/{case}.nii.gz" if case in ("infant0", "infant1", "raw") else "")
        for case in cases_for(bundle)
    ]
    scans.write_text("\n".join(["case,image,t2", *rows]))
    succeed(
        command_line(
            server.models / bundle, "inference", python=LABEL_ENV / "bin" / "python", input=scans, output_dir=out
        ),
        cwd=server.root,
    )
    return {case: out / f"{case}_seg.nii.gz" for case in cases_for(bundle)}


def assert_same_masks(server, bundle, name):
    masks = command_line_masks(server, bundle, name)
    for case, expected in masks.items():
        served = served_mask(server, bundle, case, upload=case.endswith("2"))
        np.testing.assert_array_equal(voxels_of(served), voxels_of(expected))
        np.testing.assert_allclose(nib.load(served).affine, nib.load(expected).affine, atol=1e-3)
    # A model of a few steps may lose a class by chance; the ready ones have all of theirs.
    assert len(np.unique(voxels_of(expected))) > (2 if bundle in ("brain_tissue", "hippocampus") else 1)
    return masks


def test_every_bundle_is_offered_with_its_models_labels(server):
    info = server.call("GET", "/info/").json()
    assert sorted(info["models"]) == [*SERVED, "stripping"]
    assert sorted(info["trainers"]) == [*SERVED, "stripping", "untrained"]
    assert info["models"]["dense3d"]["labels"] == {"gm": 150, "wm": 250}
    assert info["models"]["own"]["labels"] == {"csf": 10, "tissue": 150}
    assert info["models"]["hippocampus"]["labels"] == {"left": 1, "right": 2}


@pytest.mark.parametrize("bundle", SERVED)
def test_masks_equal_the_command_lines_before_and_after_training(server, bundle):
    model = server.models / bundle / "models" / "model.pt"
    before = model.read_bytes()
    log = train_on(server, bundle, assert_same_masks(server, bundle, "before"))
    assert "Restored all variables" in log
    backup = model.parent / "training" / "backup-1" / "model.pt"
    assert backup.read_bytes() == before
    old, new = weights_of(backup), weights_of(model)
    is_unchanged = all(old[name].equal(new[name]) for name in old if name.endswith("weight"))
    assert is_unchanged == ("did not improve on the starting weights" in log)
    assert len(read_metadata(model).seen) > len(read_metadata(backup).seen)
    assert read_metadata(model).network_arguments == read_metadata(backup).network_arguments
    assert_same_masks(server, bundle, "after")


def test_a_model_of_stripped_brains_takes_a_raw_head_whose_t2_has_moved(server):
    assert_same_masks(server, "stripping", "masks")
    (row,) = table(server.root / "stripping-masks" / "volumes.csv")
    assert "its skull was removed; its T2 was moved by" in row["notes"]


def test_a_bundle_without_weights_learns_from_the_servers_labels(server):
    labels = {}
    for number, case in enumerate(cases_for("dense3d")):
        phantom = tissue_phantom(number + 20, 24)
        labels[case] = save(server.root / f"truth{number}.nii.gz", *uneven(phantom.label, phantom.grid.affine))
    train_on(server, "untrained", labels, run_id="", val_split=0)  # the run_id that clients send by default
    metadata = read_metadata(server.models / "untrained" / "models" / "model.pt")
    assert (metadata.channels, list(metadata.classes), metadata.phantom_size) == (
        ["T1", "T2"],
        ["CSF", "GM", "WM"],
        None,
    )


def test_a_model_that_no_longer_fits_and_a_missing_t2_are_refused(server, tissue_data):
    assert server.call("POST", "/infer/dense3d", params={"image": "adult0"}).status_code == 500
    wait_for(lambda: "has no T2" in server.log(), seconds=30)  # the server logs after it has answered
    run(
        "dilated",
        "train",
        dataset_dir=tissue_data,
        ckpt_dir=server.root / "other",
        variant="separate",
        **TINY["dilated"],
    )
    shutil.copy(server.root / "other" / "model.pt", server.models / "dilated" / "models")
    assert server.call("POST", "/infer/dilated", params={"image": "infant0"}).status_code == 500
    wait_for(lambda: "restart the program" in server.log(), seconds=30)

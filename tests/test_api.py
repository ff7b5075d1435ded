"""`neurobundles.load` and `segment`."""

import re
import runpy
import sys

import nibabel as nib
import numpy as np
import pytest
import torch
from monai.data import MetaTensor
from monai.transforms import LoadImage, Orientation

import neurobundles
from tests.anatomy import template_head
from tests.helpers import ROOT, in_ras, run, save, succeed, table, turned, voxels_of, weights_of


@pytest.fixture(scope="module")
def case(tmp_path_factory, tissue_data, tissue_model):
    """Its files by contrast, and the command's output folder."""
    folder, paths = tmp_path_factory.mktemp("case"), {}
    for name in ("T1", "T2"):
        image = nib.load(tissue_data / f"phantom-6-{name}.nii.gz")
        paths[name] = save(folder / f"a_{name}.nii", *turned(np.asarray(image.dataobj), image.affine, "PIL"))
    run("dense3d", "inference", input=paths["T1"], ckpt_dir=tissue_model, output_dir=folder / "out")
    return paths, folder / "out"


@pytest.fixture(scope="module")
def model(tissue_model):
    return neurobundles.load("dense3d", ckpt_dir=tissue_model)


FORMS = {
    "path": lambda paths: str(paths["T1"]),
    "paths": lambda paths: paths,
    "images": lambda paths: {name.lower(): nib.load(path) for name, path in reversed(paths.items())},
    "4D image": lambda paths: nib.concat_images(list(paths.values())),
    "tensors": lambda paths: {name: LoadImage()(path) for name, path in paths.items()},
    "one tensor": lambda paths: LoadImage(ensure_channel_first=True)(list(paths.values())),
    "mixed": lambda paths: {"T1": nib.load(paths["T1"]), "T2": paths["T2"]},
}


@pytest.mark.parametrize("form", FORMS)
def test_it_gives_the_commands_mask_and_row(model, case, form):
    paths, out = case
    result, expected = model.segment(FORMS[form](paths)), nib.load(out / "a_seg.nii.gz")
    np.testing.assert_array_equal(result.mask.dataobj, expected.dataobj)
    np.testing.assert_allclose(result.mask.affine, expected.affine, atol=1e-5)
    (row,) = table(out / "volumes.csv")
    assert (result.status, result.notes) == ("ok", [])
    assert result.volumes_mm3 == pytest.approx({name: float(row[f"{name}_mm3"]) for name in ("CSF", "GM", "WM")}, abs=1)


def test_a_transformed_tensor_gets_a_mask_on_its_own_grid(model, case):
    paths, out = case
    tensor = Orientation("RAS", labels=None)(FORMS["one tensor"](paths))
    before = tensor.clone()
    np.testing.assert_array_equal(model.segment(tensor).mask.dataobj, in_ras(out / "a_seg.nii.gz"))
    assert torch.equal(tensor, before)


def test_the_network_is_a_plain_trained_module(model, tissue_model):
    assert not model.network.training
    torch.testing.assert_close(dict(model.network.state_dict()), weights_of(tissue_model / "model.pt"))


def test_bad_input_raises_an_ordinary_exception_and_the_model_goes_on(model, case, tissue_data, tissue_model):
    paths, _ = case
    for scan, cause in (
        ("gone.nii", "no such file"),
        (nib.load(paths["T1"]), "has no T2"),
        ({"T1": paths["T2"], "T2": paths["T1"]}, "look swapped"),
        (voxels_of(paths["T1"]), "has no voxel size"),
        (MetaTensor(torch.rand(2, 9, 9, 9)), "no affine of its own"),
        (tissue_data, "holds 6 cases"),
    ):
        with pytest.raises(Exception, match=cause) as raised:
            model.segment(scan)
        assert type(raised.value) is neurobundles.Refusal
    assert model.segment(paths).status == "ok"
    forced = neurobundles.load("dense3d", tissue_model, force=True).segment({"T1": paths["T2"], "T2": paths["T1"]})
    assert (forced.status, forced.notes[0]) == ("flagged", "T1 and T2 look swapped")
    for name, settings, cause in (("dense", {}, "no bundle"), ("hippocampus", {"mirror": True}, "not a setting")):
        with pytest.raises(neurobundles.Refusal, match=cause):
            neurobundles.load(name, **settings)


UNTOUCHED = """
import gc, logging, os, random, signal, sys, warnings
import monai.bundle, numpy, torch, neurobundles
from neurobundles import api, runtime
def state():
    return [
        gc.isenabled(), gc.get_freeze_count(), dict(os.environ), list(sys.path), sorted(os.listdir()),
        random.getstate(), numpy.random.get_state()[1].tolist(), torch.get_rng_state().tolist(),
        torch.is_grad_enabled(), torch.get_num_threads(), torch.backends.cudnn.allow_tf32,
        list(logging.root.handlers), logging.root.level, signal.getsignal(signal.SIGINT), list(warnings.filters),
    ]
runtime.ctypes = None  # through which the allocator would be changed
before = state()
neurobundles.load("dense3d", sys.argv[1]).segment(sys.argv[2])
print([index for index, (old, new) in enumerate(zip(before, state())) if old != new])
"""


def test_a_call_changes_nothing_in_the_callers_process(case, tissue_model, tmp_path):
    result = succeed([sys.executable, "-c", UNTOUCHED, tissue_model, case[0]["T1"]], cwd=tmp_path)
    assert (result.stdout, result.stderr) == ("[]\n", "")


def test_the_examples_in_the_docs(tmp_path, monkeypatch, capsys):
    save(tmp_path / "scan.nii.gz", *template_head(mm=2))
    monkeypatch.chdir(tmp_path)
    for example in re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs" / "python.md").read_text()):
        (tmp_path / "example.py").write_text(example)
        runpy.run_path("example.py")
    printed = capsys.readouterr().out
    assert "ok {'left': " in printed and "\nscan,ok," in printed
    np.testing.assert_array_equal(voxels_of("mask.nii.gz"), voxels_of("out/scan_seg.nii.gz"))

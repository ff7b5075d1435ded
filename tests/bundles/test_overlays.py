"""MONAI's own parts in place of ours. The examples are those of docs/extending.md."""

import json
import re
import runpy
import shutil
import sys

import nibabel as nib
import numpy as np
import pytest
import torch
import yaml
from monai.utils import set_determinism
from scipy import ndimage

from neurobundles.data.errors import Refusal
from neurobundles.experiments.workflows import workflow
from neurobundles.exporting import export_bundle
from neurobundles.runtime import cpu_has_bf16
from tests.bundles.test_training import signal_at
from tests.helpers import ROOT, TINY, run, same_weights, save, table, turned, voxels_of, weights_of, write_overlay

PAGE = (ROOT / "docs" / "extending.md").read_text()
NETWORK, OPTIMISING, TRANSFORMS, INFERENCE, HANDLERS = map(yaml.safe_load, re.findall(r"(?s)```yaml\n(.*?)```", PAGE))
CHANNELS = {"in_channels": "@in_channels", "out_channels": "@out_channels"}
DYNUNET = {"spatial_dims": 3, "kernel_size": [3] * 4, "strides": [1, 2, 2, 2], "upsample_kernel_size": [2] * 3}
DYNUNET = {"network_def": {"_target_": "DynUNet", **CHANNELS, **DYNUNET, "filters": [8, 16, 16, 16]}}
UNFROZEN = {"freeze_norm_at": 1}  # with the statistics of two steps, RAdam diverges


@pytest.fixture
def train(tmp_path, tissue_data):
    def train(name, overlay=None, bundle="dense3d", **settings):
        overlay = overlay and write_overlay(tmp_path / f"{name}.yaml", overlay)
        settings = {"dataset_dir": tissue_data, "ckpt_dir": tmp_path / name, **TINY[bundle], **UNFROZEN} | settings
        run(bundle, "train", overlay, **settings)
        return tmp_path / name / "model.pt"

    return train


@pytest.fixture(scope="module")
def stock(tmp_path_factory, tissue_data):
    """The model of `train` without an overlay."""
    folder = tmp_path_factory.mktemp("stock")
    run("dense3d", "train", dataset_dir=tissue_data, ckpt_dir=folder, **TINY["dense3d"], **UNFROZEN)
    return folder / "model.pt"


@pytest.fixture
def segment(tmp_path, tissue_data, tissue_model):
    def segment(name, overlay=None, **settings):
        overlay = overlay and write_overlay(tmp_path / f"{name}.yaml", overlay)
        defaults = {"input": tissue_data / "phantom-6-T1.nii.gz", "ckpt_dir": tissue_model, "force": True}
        run("dense3d", "inference", overlay, output_dir=tmp_path / name, **defaults | settings)
        return voxels_of(next((tmp_path / name).glob("*_seg.nii.gz")))

    return segment


def history(model):
    return table(model.parent / "training" / "history.csv")


@pytest.mark.parametrize("network", [NETWORK, DYNUNET], ids=["SegResNet", "DynUNet"])
def test_another_network_trains_resumes_segments_and_exports(
    train, segment, tmp_path, tissue_data, monkeypatch, network
):
    overlay, longer = network | OPTIMISING | TRANSFORMS | HANDLERS, {"steps_per_epoch": 20, "batch_size": 4}
    model = train("whole", overlay, **longer)
    assert float(history(model)[-1]["val_iou"]) > 0.3
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        signal_at(patch, 25)
        train("broken", overlay, **longer)
    assert same_weights(train("broken", overlay, **longer), model)
    mask = segment("out", overlay, ckpt_dir=model.parent)
    with pytest.raises(Refusal, match=f"is a {network['network_def']['_target_']}, .* with the overlay"):
        segment("bare", ckpt_dir=model.parent)
    with pytest.raises(Refusal, match=r"was trained with NormalizeIntensityd .* give the overlay"):
        segment("untransformed", network, ckpt_dir=model.parent)
    with pytest.raises(Refusal, match=r"was trained with act\w*: None in network_def"):
        other = {"act" if network is NETWORK else "act_name": "gelu"}
        segment("other", overlay | {"network_def": network["network_def"] | other}, ckpt_dir=model.parent)
    export = export_bundle("dense3d", tmp_path / "export", model, overlays=[tmp_path / "whole.yaml"])
    exported = yaml.safe_load((export / "configs" / "inference.yaml").read_text())
    assert exported["own_network_def"] == network["network_def"]
    label = voxels_of(tissue_data / "phantom-6-label.nii.gz")
    assert (mask == label)[label > 0].mean() > 0.55


@pytest.mark.parametrize(
    "overlay",
    [
        {"loss": OPTIMISING["loss"] | {"lambda_ce": 0.1}},
        {"optimizer": OPTIMISING["optimizer"]},
        *({"+train#random_transforms": [transform]} for transform in TRANSFORMS["+train#random_transforms"]),
        {"train#deterministic_transforms": TRANSFORMS["+train#deterministic_transforms"]},
        {"train#trainer#amp_kwargs": {"dtype": "$torch.bfloat16", "enabled": not cpu_has_bf16()}},
    ],
    ids=["loss", "optimizer", "flip", "noise", "normalise", "amp_kwargs"],
)
def test_each_part_changes_the_model_and_is_not_taken_for_the_stock_run(train, stock, overlay):
    assert not same_weights(train("changed", overlay), stock)
    with pytest.raises(Refusal, match=f"with other wiring: {next(iter(overlay)).lstrip('+')}"):
        train("changed", overlay, ckpt_dir=stock.parent)


def test_a_scheduler_steps_once_an_epoch_also_with_its_own_handler(train):
    handler = {"+train#handlers": [{"_target_": "LrScheduleHandler", "lr_scheduler": "@lr_scheduler"}]}
    for name, overlay in (("alone", OPTIMISING), ("handled", OPTIMISING | handler)):
        rates = [float(row["learning_rate"]) for row in history(train(name, overlay, max_epochs=3))]
        assert rates == pytest.approx([0.01, 0.0075, 0.0025])


def test_a_handler_sees_every_step_and_changes_nothing(train, stock, capsys):
    assert same_weights(train("logged", {"train#handlers": HANDLERS["+train#handlers"]}), stock)
    assert len(re.findall(r"Iter: \d/3 -- loss: \d", capsys.readouterr().out)) >= 6


def test_random_transforms_never_reach_validation_and_are_never_cached(tmp_path, tissue_data, train):
    noise = [{"_target_": "RandGaussianNoised", "keys": "image", "prob": 1}]
    volumes = []
    for overrides in ({}, {"train#random_transforms": noise}):
        flow = workflow("dense3d", ["train"], {"dataset_dir": tissue_data, "ckpt_dir": tmp_path / "m", **overrides})
        volumes.append(next(iter(flow.parser.get_parsed_content("validate#dataloader")))["image"])
    assert torch.equal(*volumes)
    with pytest.raises(Refusal, match=r"RandGaussianNoised is random.*train#random_transforms"):
        train("cached", {"train#deterministic_transforms": noise})


@pytest.mark.parametrize(
    "metric",
    [
        {"_target_": "SurfaceDistance"},
        {"_target_": "IgniteMetricHandler", "loss_fn": {"_target_": "DiceLoss"}},
        {"_target_": "ConfusionMatrix", "metric_name": "miss rate"},
    ],
)
def test_an_error_as_key_metric_keeps_the_lowest(train, capsys, metric):
    metric = metric | {"output_transform": HANDLERS["key_metric"]["val_iou"]["output_transform"]}
    model = train("distance", {"validate#key_metric": {"val_asd": metric}}, steps_per_epoch=8, max_epochs=3)
    scores = [float(row["val_asd"]) for row in history(model)]
    assert min(scores) < max(scores)
    assert f"The best val_asd was {min(scores):.4f}" in capsys.readouterr().out


@pytest.mark.parametrize("bundle", ["dilated", "hippocampus_patch"])
def test_the_other_papers_bundles_take_a_loss_an_optimiser_and_transforms(train, hippocampus_data, bundle):
    data = {"dataset_dir": hippocampus_data} if "hippocampus" in bundle else {"variant": "shared"}
    changed = train("changed", OPTIMISING | TRANSFORMS | HANDLERS, bundle, learning_rate=0.001, **data)
    assert not same_weights(changed, train("stock", None, bundle, learning_rate=0.001, **data))


@pytest.mark.parametrize(
    ("bundle", "config", "overlay"),
    [
        ("dilated", "train", NETWORK),
        ("hippocampus_patch", "inference", INFERENCE),
        ("hippocampus", "inference", NETWORK),
        ("hippocampus", "train", OPTIMISING),
        ("hippocampus", "train", TRANSFORMS),
    ],
)
def test_a_part_that_the_method_needs_is_refused_with_the_reason(tmp_path, bundle, config, overlay):
    with pytest.raises(Refusal, match=r"^\S+ cannot be replaced in this bundle: \w+"):
        run(bundle, config, write_overlay(tmp_path / "o.yaml", overlay), dataset_dir=tmp_path, ckpt_dir=tmp_path)


def test_a_setting_without_effect_and_a_wrong_number_of_outputs_are_told(train, capsys):
    with pytest.raises(Refusal, match="has 5 outputs, but the classes need 4"):
        train("wide", {"network_def": NETWORK["network_def"] | {"out_channels": 5}}, dropout=0.1)
    assert "--dropout has no effect" in capsys.readouterr().out


def test_monais_inferer_and_postprocessing_take_effect_and_the_volumes_follow(segment, tmp_path):
    plain = segment("plain")
    windowed = segment("windowed", {"inferer": INFERENCE["inferer"]})
    assert 0.9 < (windowed == plain).mean() < 1
    largest = segment("out", {"+postprocessing#transforms": INFERENCE["+postprocessing#transforms"]})
    assert [ndimage.label(mask == 10, np.ones((3,) * 3))[1] > 1 for mask in (plain, largest)] == [True, False]
    volume = float(table(tmp_path / "out" / "volumes.csv")[0]["CSF_mm3"])
    assert volume == pytest.approx((largest == 10).sum() * (128 / 24) ** 3, rel=1e-5)


@pytest.fixture
def turned_scan(tmp_path, tissue_data):
    for name in ("T2", "T1"):
        image = nib.load(tissue_data / f"phantom-6-{name}.nii.gz")
        path = save(tmp_path / "turned" / f"a_{name}.nii", *turned(np.asarray(image.dataobj), image.affine, "PIL"))
    return path


def test_saveimaged_writes_the_mask_in_its_place(segment, tmp_path, turned_scan):
    mask = segment("out", INFERENCE, input=turned_scan)
    copy = nib.load(tmp_path / "out" / "a_T1_copy.nii.gz")
    np.testing.assert_array_equal(copy.dataobj, mask)
    np.testing.assert_allclose(copy.affine, nib.load(turned_scan).affine, atol=1e-4)


def test_the_zoos_usual_postprocessing_may_replace_ours(segment, turned_scan):
    steps = [
        {"_target_": "Activationsd", "keys": "pred", "softmax": True},
        {"_target_": "AsDiscreted", "keys": "pred", "argmax": True},
    ]
    replaced = segment("replaced", {"postprocessing": {"_target_": "Compose", "transforms": steps}}, input=turned_scan)
    np.testing.assert_array_equal(replaced, segment("plain", input=turned_scan))
    np.testing.assert_array_equal(replaced, segment("list", {"postprocessing#transforms": steps}, input=turned_scan))


def test_a_deterministic_transform_may_change_the_grid(train, segment, tissue_data):
    both = ["image", "label"]
    steps = [
        {"_target_": "Orientationd", "keys": both, "axcodes": "PIL", "labels": None},
        {"_target_": "Spacingd", "keys": both, "pixdim": [4.5] * 3, "mode": ["bilinear", "nearest"]},
    ]
    # One convolution learns the phantoms within seconds from any seed, so an error can only be the grid's.
    network = {"_target_": "torch.nn.Conv3d", **CHANNELS, "kernel_size": 3, "padding": 1}
    overlay = {"train#deterministic_transforms": steps, "network_def": network}
    model = train("m", overlay, steps_per_epoch=150, batch_size=4, learning_rate=0.2, augment=False)
    label = voxels_of(tissue_data / "phantom-6-label.nii.gz")
    mask = segment("out", overlay, ckpt_dir=model.parent)
    agreement, *mirrored = ((np.flip(mask, axes) == label)[label > 0].mean() for axes in ((), 0, 1, 2))
    assert agreement > max(0.8, *mirrored)


def test_an_added_metric_gets_a_column_in_evaluation(tmp_path, tissue_data, tissue_model):
    saver = {"_target_": "MetricsSaver", "save_dir": str(tmp_path / "saved"), "metric_details": "*"}
    saver["batch_transform"] = "$lambda batch: [case['image'].meta for case in batch]"
    overlay = write_overlay(tmp_path / "o.yaml", HANDLERS | {"handlers": [saver]})
    run("dense3d", "evaluate", overlay, dataset_dir=tissue_data, ckpt_dir=tissue_model, output_dir=tmp_path)
    dice = np.array([float(row["dice"]) for row in table(tmp_path / "metrics.csv")[-3:]])
    assert float(table(tmp_path / "volumes.csv")[-1]["val_iou"]) == pytest.approx(np.mean(dice / (2 - dice)), abs=1e-4)
    mean = np.mean([float(row["val_iou"]) for row in table(tmp_path / "volumes.csv")])
    assert float((tmp_path / "saved" / "metrics.csv").read_text().split(",")[1]) == pytest.approx(mean)


@pytest.mark.parametrize(
    "network",
    [
        DYNUNET["network_def"] | {"deep_supervision": True},
        {"_target_": "SegResNetDS", **CHANNELS, "init_filters": 8, "blocks_down": [1, 1, 1], "dsdepth": 2},
    ],
)
def test_deep_supervision_trains_every_level(train, network):
    first, second = (weights_of(train(str(n), {"network_def": network}, fold="all", max_epochs=n)) for n in (1, 2))
    assert not [
        name for name in first if name.endswith("weight") and "head" in name and first[name].equal(second[name])
    ]
    assert len([name for name in first if name.endswith("weight") and ("head" in name or "output_block" in name)]) > 1


@pytest.mark.parametrize(
    ("overlay", "message"),
    [
        ({"train#random_transform": []}, "did you mean --train#random_transforms"),
        ({"train#dataloader": {"_target_": "DataLoader"}}, "train#dataloader is not a setting"),
        ({"validate#handlers": [{"_target_": "CheckpointSaver", "key_metric_filename": "model.pt"}]}, "must not write"),
    ],
)
def test_wiring_that_would_do_nothing_or_harm_is_refused(train, overlay, message):
    with pytest.raises(Refusal, match=message):
        train("m", overlay)


def test_inference_compares_code_in_transforms_and_flags_those_that_training_lacked(train, segment, tmp_path):
    def times(factor):
        return {
            "+train#preprocessing#transforms": [
                {"_target_": "Lambdad", "keys": "image", "func": f"$lambda x: x * {factor}"}
            ]
        }

    model = train("m", times(1.1), steps_per_epoch=10)
    assert b"lambda" not in model.read_bytes()
    segment("same", times(1.1), ckpt_dir=model)
    with pytest.raises(Refusal, match="was trained with Lambdad"):
        segment("other", times(-1), ckpt_dir=model)
    segment("stock", times(1.1))
    notes = [table(tmp_path / name / "volumes.csv")[0]["notes"] for name in ("same", "stock")]
    assert ["not trained with Lambdad" in note for note in notes] == [False, True]


def test_an_argument_with_a_plus_extends_the_list(segment):
    steps = INFERENCE["+postprocessing#transforms"][:1]
    extended = segment("argument", **{"+postprocessing#transforms": steps})
    np.testing.assert_array_equal(extended, segment("file", {"+postprocessing#transforms": steps}))


def test_the_users_own_code_decides_reuse_and_goes_into_an_export(segment, tmp_path, tissue_model, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "my_steps.py").write_text(
        "from my_values import DROPPED\ndrop = lambda case: case | {'pred': case['pred'] * (case['pred'] != DROPPED)}"
    )
    overlay = {"+postprocessing#transforms": [{"_target_": "my_steps.drop", "_mode_": "callable"}]}
    for value in (10, 150):
        (tmp_path / "my_values.py").write_text(f"DROPPED = {value}")
        for module in ("my_steps", "my_values"):
            monkeypatch.delitem(sys.modules, module, raising=False)
        assert set(np.unique(segment("out", overlay))) == {0, 10, 150, 250} - {value}
    record = json.loads((tmp_path / "out" / "run.json").read_text())
    assert record["wiring"]["postprocessing#transforms"][-1]["_target_"] == "my_steps.drop"
    export = export_bundle("dense3d", tmp_path / "export", tissue_model, overlays=[tmp_path / "out.yaml"])
    assert sorted(path.name for path in export.glob("*.py")) == ["my_steps.py", "my_values.py"]


def test_a_datalist_may_take_the_place_of_a_folder(train, segment, tissue_data):
    items = [
        {"image": [str(label).replace("label", name) for name in ("T1", "T2")], "label": str(label)}
        for label in sorted(tissue_data.glob("*label*"))
    ]
    model = train("m", {"train#dataset#data": items[:3], "validate#dataset#data": items[3:4]}, channels="T1,T2")
    assert len(weights_of(model)["classifier.2.bias"]) == 4
    np.testing.assert_array_equal(segment("listed", {"dataset#data": items[-1:]}, input=None), segment("named"))


def test_a_script_of_monais_parts_borrows_three_of_ours(tmp_path, tissue_data, monkeypatch):
    (script,) = re.findall(r"(?s)```python\n(.*?)```", PAGE)
    shutil.copytree(tissue_data, tmp_path / "data")
    (tmp_path / "script.py").write_text(script)
    monkeypatch.chdir(tmp_path)
    set_determinism(0)
    try:
        runpy.run_path("script.py")
    finally:
        set_determinism(None)
    (saved,) = tmp_path.glob("out/*/*.nii.gz")
    label = nib.load(tissue_data / "phantom-6-label.nii.gz")
    values = np.asarray(label.dataobj)
    assert (np.array([0, 10, 150, 250])[voxels_of(saved).astype(int)] == values)[values > 0].mean() > 0.6
    np.testing.assert_allclose(nib.load(saved).affine, label.affine, atol=1e-4)

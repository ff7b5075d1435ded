"""The shipped tissue weights on real anatomy."""

import nibabel as nib
import numpy as np
import pytest
from scipy import ndimage

import neurobundles
from neurobundles.data.errors import Refusal
from neurobundles.data.labels import FETA_CLASSES
from neurobundles.model.storage import read_metadata
from tests.anatomy import moved, phantom_label_map, template_head, template_t2, template_tissues, with_skull
from tests.helpers import ROOT, TINY, dice, in_ras, run, save, table, turned, voxels_of, write_overlay

MM = 1.5
# In MNI coordinates.
PLACES = {"white_matter": (26, -10, 35), "ventricles": (8, 0, 20), "cerebellum": (30, -65, -40)}
PLACES |= {"deep_grey": (10, -18, 6), "brain_stem": (0, -28, -32)}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("tissue"), np.random.default_rng(0)
    (t1, affine), t2 = template_head(MM), template_t2(MM)
    head, head_affine, inside = with_skull(t1, affine, rng)
    bone = ndimage.binary_dilation(inside, iterations=4)
    ct = np.select([inside, bone, ndimage.binary_dilation(bone, iterations=4)], [20 + head / 15, 1000, 20], -1000)
    scans = {
        "pair_T1": (t1, affine),
        "pair_T2": (t2, affine),
        "moved_T1": turned(t1 * 1000, affine, "PIL"),
        "moved_T2": moved(t2, affine, 20, 15, rng)[:2],
        "head_T1": (head, head_affine),
        "unnamed": (t2, affine),
        "swapped_T1": (t2, affine),
        "swapped_T2": (t1, affine),
        "half_T1": (t1[: len(t1) // 2], affine),
        "ct": (ct.astype(np.int16), head_affine),
        "noise": (rng.rayleigh(50, (80, 80, 80)).astype(np.float32), np.diag([2, 2, 2, 1])),
    }
    for name, scan in scans.items():
        save(folder / "in" / f"{name}.nii", *scan)
    with pytest.raises(Refusal, match="cases failed"):
        run("brain_tissue", "inference", input=folder / "in", output_dir=folder / "out")
    return folder, {row["case"]: row for row in table(folder / "out" / "volumes.csv")}


@pytest.mark.parametrize("case", ["pair", "moved", "unnamed"])
def test_tissues_are_where_the_template_has_them(results, case):
    mask, affine = in_ras(results[0] / "out" / f"{case}_seg.nii.gz"), template_head(MM)[1]
    for name, place in PLACES.items():
        assert (
            mask[tuple(nib.affines.apply_affine(np.linalg.inv(affine), place).round().astype(int))]
            == FETA_CLASSES[name]
        )
    cerebrum = ~np.isin(mask, (5, 7))
    for values, share in zip(((2, 6), (3,)), template_tissues(MM), strict=True):
        assert dice(np.isin(mask, values), (share > 0.5) & cerebrum) > 0.8


def test_rows_say_what_was_used_and_add_up(results):
    rows = results[1]
    used = {"pair": "T1+T2", "moved": "T1+T2", "head": "T1", "unnamed": "T2"}
    assert {case: (rows[case]["status"], rows[case]["contrasts"]) for case in used} == {
        case: ("ok", names) for case, names in used.items()
    }
    assert "its T2 was moved" in rows["moved"]["notes"]
    head = {key.removesuffix("_mm3"): float(value) for key, value in rows["head"].items() if key.endswith("_mm3")}
    assert head["brain"] == pytest.approx(head["total"] - head["csf"], rel=0.08)
    assert head["brain"] < head["total"] <= 1.005 * head["intracranial"]
    assert head["brain"] == pytest.approx(float(rows["pair"]["brain_mm3"]), rel=0.05)
    assert rows["pair"]["intracranial_mm3"] == ""
    assert "no skull" in rows["pair"]["notes"]
    assert "T1+T2" in (results[0] / "out" / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("case", "cause"),
    [("swapped", "T1 looks like a T2"), ("half", "cut off"), ("ct", "CT|no brain"), ("noise", "no brain")],
)
def test_what_is_no_whole_t1_or_t2_brain_is_not_ok(results, case, cause):
    assert results[1][case]["status"] != "ok"
    assert any(words in results[1][case]["notes"] for words in cause.split("|"))


def test_isegs_classes_are_the_commands_mask_merged(results):
    merged = neurobundles.load("brain_tissue", classes="iseg").segment(results[0] / "in" / "pair_T1.nii")
    seven = voxels_of(results[0] / "out" / "pair_seg.nii.gz")
    np.testing.assert_array_equal(merged.mask.dataobj, np.array([0, 10, 150, 250, 10, 0, 150, 0])[seven])
    assert list(merged.volumes_mm3) == ["CSF", "GM", "WM"]
    assert merged.measures["brain_mm3"] == float(results[1]["pair"]["brain_mm3"])


def test_a_newborns_t2_without_any_outer_fluid_is_still_a_t2():
    (grey, white), (t1, affine) = template_tissues(MM), template_head(MM)
    inside = ndimage.binary_fill_holes(grey + white > 0.6)
    t2 = inside * (250 - 150 * grey - 115 * white).astype(np.float32)
    image = nib.Nifti1Image(t2, affine @ np.diag([0.7] * 3 + [1]))
    model = neurobundles.load("brain_tissue", force=True)
    named, misnamed = (model.segment({name: image}).notes for name in ("T2", "T1"))
    assert [any("looks like" in note for note in notes) for notes in (named, misnamed)] == [False, True]
    adult = model.segment(nib.Nifti1Image(t1, affine @ np.diag([0.6] * 3 + [1])))
    assert adult.status == "flagged"
    assert "is its voxel size right?" in adult.notes[0]
    assert "it was taken for a T1" in adult.notes


def test_isegs_classes_say_if_the_hindbrain_is_missing(results):
    scan, seven = nib.load(results[0] / "in" / "pair_T1.nii"), voxels_of(results[0] / "out" / "pair_seg.nii.gz")
    cerebrum = ndimage.binary_dilation(np.isin(seven, (2, 3, 4, 6))) & ~np.isin(seven, (5, 7))
    cut = nib.Nifti1Image(scan.get_fdata(dtype=np.float32) * cerebrum, scan.affine)
    result = neurobundles.load("brain_tissue", classes="iseg").segment({"T1": cut})
    assert any("no cerebellum or brain stem" in note for note in result.notes)
    assert not any("cerebellum is" in note for note in result.notes)


def test_fine_tuning_takes_other_classes_and_cases_with_either_contrast(results, tmp_path):
    seven = voxels_of(results[0] / "out" / "pair_seg.nii.gz")
    for case, contrast in (("a", "T1"), ("b", "T2")):
        scan = nib.load(results[0] / "in" / f"pair_{contrast}.nii")
        save(tmp_path / "data" / f"{case}_{contrast}.nii", np.asarray(scan.dataobj), scan.affine)
        save(tmp_path / "data" / f"{case}_label.nii", seven, scan.affine)
    shared = {"dataset_dir": tmp_path / "data", "ckpt_dir": tmp_path / "m"}
    brief = TINY["brain_tissue"] | {"max_epochs": 1, "voxel_mm": 2}  # the last layer is fitted before its three steps
    run("brain_tissue", "train", labels="{cerebrum: [2, 3, 6], hindbrain: [5, 7]}", val_cases="b", **shared, **brief)
    run("brain_tissue", "evaluate", output_dir=tmp_path / "out", probabilities=True, **shared)
    scores = table(tmp_path / "out" / "metrics.csv")
    assert {(row["case"], row["split"]) for row in scores} == {("a", "train"), ("b", "val")}
    assert all(float(row["dice"]) > 0.8 for row in scores if row["class"] == "cerebrum")
    with pytest.raises(Refusal, match="--classes iseg needs the seven tissues"):
        neurobundles.load("brain_tissue", tmp_path / "m", classes="iseg")


def test_a_model_tuned_on_scans_without_a_hindbrain_does_not_count_one(results, tmp_path):
    scan, seven = nib.load(results[0] / "in" / "pair_T1.nii"), voxels_of(results[0] / "out" / "pair_seg.nii.gz")
    is_hindbrain = np.isin(seven, (5, 7))
    cerebrum = ndimage.binary_dilation(np.isin(seven, (2, 3, 4, 6))) & ~is_hindbrain
    save(tmp_path / "data" / "a_T1.nii", scan.get_fdata(dtype=np.float32) * cerebrum, scan.affine)
    save(tmp_path / "data" / "a_label.nii", seven * cerebrum, scan.affine)
    brief = TINY["brain_tissue"] | {"max_epochs": 1, "voxel_mm": 2, "fold": "all"}
    labels = "{CSF: [1, 4], GM: [2, 6], WM: 3}"
    run("brain_tissue", "train", dataset_dir=tmp_path / "data", ckpt_dir=tmp_path / "m", labels=labels, **brief)
    result = neurobundles.load("brain_tissue", tmp_path / "m").segment({"T1": scan})
    is_labelled = result.mask.get_fdata() > 0
    assert is_labelled[is_hindbrain].mean() < 0.15
    assert is_labelled[cerebrum].mean() > 0.95
    assert "its cerebellum and brain stem were removed" in result.notes


def test_the_recipe_of_the_shipped_weights_runs_also_with_another_network(tmp_path):
    for number in range(3):
        values, affine = phantom_label_map(number, 32)
        dlmuse = np.select([values == value for value in (24, 3, 2, 4, 8, 10, 16)], [1, 100, 81, 4, 38, 23, 35])
        save(tmp_path / "ixi" / f"{number}_T1.nii", (dlmuse * 3).astype(np.int16), affine)
        save(tmp_path / "ixi" / f"{number}_label.nii", dlmuse.astype(np.uint8), affine)
    save(tmp_path / "maps" / "a.nii", *phantom_label_map(3))
    network = {"_target_": "SegResNet", "in_channels": "@in_channels", "out_channels": "@out_channels"}
    overlay = write_overlay(tmp_path / "own.yaml", {"network_def": network})
    first = tmp_path / "first"
    folders = {"dataset_dir": tmp_path / "ixi", "label_maps_dir": tmp_path / "maps", "ckpt_dir": tmp_path / "m"}
    run("brain_tissue", "train+from_scratch", overlay, **folders | {"ckpt_dir": first}, **TINY["brain_tissue"])
    run(
        "brain_tissue",
        "train+from_scratch+second_round+third_round",
        overlay,
        init_from=first,
        **folders,
        **TINY["brain_tissue"],
    )
    metadata, shipped = (
        read_metadata(folder / "model.pt") for folder in (tmp_path / "m", ROOT / "bundles/brain_tissue/models")
    )
    assert (metadata.classes, metadata.extra_channels) == (FETA_CLASSES, shipped.extra_channels)
    assert type(neurobundles.load("brain_tissue", tmp_path / "m", overlay).network).__name__ == "SegResNet"

"""The generator of synthetic scans, and the sampler."""

import numpy as np
import pytest
import torch
from monai.data import MetaTensor

from neurobundles.data.case import Case
from neurobundles.data.errors import Refusal
from neurobundles.data.phantoms import seven_tissue_phantom
from neurobundles.methods.brain_tissue.anatomy import draw_anatomy
from neurobundles.methods.brain_tissue.contrast import Contrast
from neurobundles.methods.brain_tissue.inputs import middle_of_mask, network_input
from neurobundles.methods.brain_tissue.label_maps import brain_map_of
from neurobundles.methods.brain_tissue.sampler import TissueSampler
from neurobundles.methods.brain_tissue.structures import CORTEX, CSF, VENTRICLES, WHITE_MATTER
from neurobundles.methods.brain_tissue.sulci import OpenSulcid
from neurobundles.methods.brain_tissue.synthesis import painted
from neurobundles.sampling.batches import IGNORED
from neurobundles.transforms.grids import placed_like
from tests.anatomy import phantom_label_map
from tests.helpers import preprocessed, save


@pytest.fixture(scope="module")
def maps(tmp_path_factory):
    return save(tmp_path_factory.mktemp("maps") / "a.nii", *phantom_label_map(1)).parent


def test_contrast_is_inverted_at_birth_flat_in_between_and_an_adults_later(maps):
    brain, rng, ratios = brain_map_of(maps / "a.nii", torch.device("cpu")), np.random.default_rng(0), {}
    fluids = []
    for _ in range(40):
        contrast = Contrast.draw(rng)
        anatomy = draw_anatomy(brain, 32, 4.0, contrast.youth, rng)
        images, classes = painted(anatomy, contrast, 1.0, rng)[0], anatomy.classes
        white, grey, fluid = (images[:, classes == one].median(1).values for one in (WHITE_MATTER, CORTEX, VENTRICLES))
        fluids.append((fluid / grey).tolist())
        ratios[contrast.maturity] = (white / grey).tolist()
    (t1_at_birth, t2_at_birth), *between, (adult_t1, adult_t2) = (ratios[maturity] for maturity in sorted(ratios))
    assert np.quantile(fluids, 0.9, 0)[0] < 1 < np.quantile(fluids, 0.1, 0)[1]  # the choroid plexus may fill a crop
    assert t1_at_birth < 1 < t2_at_birth
    assert adult_t2 < 1 < adult_t1
    assert np.abs(np.array(between) - 1).min(0).max() < 0.05


def test_dark_cortex_becomes_fluid_also_under_a_bias_field():
    layers = [WHITE_MATTER] * 4 + [CORTEX] * 2 + [CSF] + [CORTEX] * 2
    truth = torch.tensor(layers * 12, dtype=torch.uint8).view(1, -1, 1, 1).repeat(1, 1, 4, 4)
    t1 = torch.tensor([0, 0.3, 0.7, 1])[truth.long()] * torch.linspace(0.5, 1.5, truth.shape[1]).view(-1, 1, 1)
    closed = truth.clone()
    closed[:, :, 1:] = truth.masked_fill(truth == CSF, CORTEX)[:, :, 1:]
    opened = OpenSulcid()({"image": MetaTensor(torch.cat([t1, 0 * t1])), "label": MetaTensor(closed)})
    assert opened["label"].as_tensor().equal(truth)


def test_batches_follow_from_the_step_and_have_either_contrast_or_both(maps):
    sampler = TissueSampler([], 24, 16, 2.0, maps)
    batch = sampler.batch(3)
    assert all(torch.equal(batch[key], sampler.batch(3)[key]) for key in batch)
    assert not torch.equal(batch["image"], sampler.batch(4)["image"])
    is_present = batch["image"][:, 2:4] > 0
    assert {tuple(one) for one in is_present.flatten(2).any(2).tolist()} >= {(True, True), (True, False), (False, True)}
    assert torch.equal(batch["label"][:, 0] != IGNORED, is_present.any(1))
    assert batch["image"].isfinite().all()


@pytest.mark.parametrize("mirror", [False, True])
def test_a_real_crop_has_the_labels_and_positions_of_inference(monkeypatch, mirror):
    """The label is the octant, which the position channels must therefore tell."""
    monkeypatch.setattr("neurobundles.methods.brain_tissue.sampler.EFFECT_CHANCE", 0)
    image = torch.from_numpy(seven_tissue_phantom(1, 48).label > 0).float().expand(2, -1, -1, -1)

    def octants(inputs):
        return 1 + sum(2**axis * (inputs[..., 4 + axis, :, :, :] > 0) for axis in range(3))

    label = octants(network_input(image, -middle_of_mask(image[0] > 0), 1.0)) * (image[0] > 0)
    volumes = {"image": image, "label": label[None].byte()}
    case = {key: placed_like(volume, preprocessed((2, 2, 2))) for key, volume in volumes.items()}
    batch = TissueSampler([case], 30, 16, 1.0, mirror=mirror).batch(0)
    agreement = (octants(batch["image"]) == batch["label"][:, 0])[batch["label"][:, 0] > 0].float().mean()
    assert 0.25 < agreement < 0.7 if mirror else agreement > 0.8


@pytest.mark.parametrize(
    ("images", "read"),
    [
        ("T1 T2", "T1 T2"),
        ("T2", "T2"),
        ("FLAIR T1", "T1"),
        ("image", "image"),
        ("image T2", "image T2"),
        ("0000", "0000"),
    ],
)
def test_a_case_with_any_contrasts_reads_those_that_it_has(tmp_path, images, read):
    case = Case("a", {name: tmp_path / name for name in images.split()}, any_contrasts=True)
    assert [path.name for path in case.files_for(["T1", "T2"])] == read.split()


def test_a_case_with_neither_contrast_and_a_map_without_fluid_are_refused(tmp_path):
    with pytest.raises(Refusal, match="has no T1 or T2"):
        Case("a", {"FLAIR": tmp_path}, any_contrasts=True).files_for(["T1", "T2"])
    values, affine = phantom_label_map(1, 32)
    with pytest.raises(Refusal, match="24 for outer fluid"):
        brain_map_of(save(tmp_path / "a.nii", values * (values != 24), affine), torch.device("cpu"))

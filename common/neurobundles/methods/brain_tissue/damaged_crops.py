"""The examples that the tissue model's inspector learns from."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from monai.data import Dataset
from monai.transforms import CastToTyped, Compose, CopyItemsd
from torch import Tensor

from ...data.case import Case
from ...extraction.alignment import AlignContrastsd
from ...extraction.transform import ExtractBraind
from ...model.loading import load_fused
from ...model.storage import read_metadata
from ...qc.inspector import cells_of, targets_of
from ...sampling.batches import Batch
from ...transforms.artefacts import Site, damaged, draw_cause, draw_strength
from ...transforms.loading import LoadScand
from ...transforms.preprocessing import CropBraind, ZScored
from .inputs import CONTRASTS, LEAST_INTENSITY, network_input
from .inspection import features_of, within
from .network import TissueUNet
from .preprocessing import ToTissueGridd
from .sampler import TissueSampler

DAMAGED_COPIES, REACH_MM = 3, 25
SYNTHETIC_SHARE, EFFECTS = 0.6, 0.6  # fewer effects than in training, as these crops stand for sound scans


class DamagedCrops(TissueSampler):
    """A batch is one sound crop and some damaged copies, with what `model` made of each. `cases` need no labels."""

    def __init__(self, cases: Sequence[Case], model: Path, crop_size: int, label_maps_dir: Path | None = None) -> None:
        voxel_mm = read_metadata(model).spacing_mm[0]
        steps = [LoadScand(CONTRASTS, any_contrasts=True), ExtractBraind(), AlignContrastsd(), CropBraind(), ZScored()]
        everywhere = [CopyItemsd("mask", names="label"), CastToTyped("label", torch.uint8)]  # is where crops may lie
        dataset = Dataset([{"case": case} for case in cases], Compose([*steps, ToTissueGridd(voxel_mm), *everywhere]))
        super().__init__(dataset, 1 + DAMAGED_COPIES, crop_size, voxel_mm, label_maps_dir, SYNTHETIC_SHARE)
        self.network = load_fused(TissueUNet, model)

    def batch(self, step: int) -> Batch:
        rng = self.generator(step)
        sound, _, corner = self.crop(rng, EFFECTS)
        causes = [draw_cause(rng) for _ in range(DAMAGED_COPIES)]
        crops = [sound, *(self._harmed(sound, cause, rng) for cause in causes)]
        inputs = torch.stack([network_input(crop, corner, self.voxel_mm) for crop in crops])
        scores = self.network(inputs.contiguous(memory_format=torch.channels_last_3d)).softmax(1)
        found = [within(crop.any(0), one) for crop, one in zip(crops, scores, strict=True)]
        return {
            "image": torch.stack([cells_of(features_of(seen), one) for seen, one in zip(inputs, found, strict=True)]),
            "label": torch.stack(
                [targets_of(one, found[0], cause) for one, cause in zip(found, [None, *causes], strict=True)]
            ),
        }

    def _harmed(self, sound: Tensor, cause: str, rng: np.random.Generator) -> Tensor:
        """One contrast is damaged, or at times both. Then it is scaled and masked as preprocessing would."""
        is_present, images = sound > 0, sound.clone()
        present = np.flatnonzero(is_present.flatten(1).any(1).numpy())
        if not len(present):
            return images
        voxel = rng.choice(np.argwhere(is_present.any(0)[::4, ::4, ::4].numpy()).tolist() or [[0, 0, 0]]) * 4
        site = Site(np.full(3, self.voxel_mm), voxel, REACH_MM)
        for channel in present if rng.random() < 0.2 else [rng.choice(present)]:
            inside = is_present[channel]
            image = damaged(sound[[channel]], cause, site, draw_strength(rng), rng)[0]
            if cause not in ("blank", "dropout"):
                image *= sound[channel][inside].median() / image[inside].median().clamp_min(0.1)
            elif channel != present[0]:
                is_present[channel] &= image > 0
            elif rng.random() < 0.5:
                is_present &= image > LEAST_INTENSITY * (cause == "dropout")
            images[channel] = image
        return images.clamp_min_(LEAST_INTENSITY) * is_present

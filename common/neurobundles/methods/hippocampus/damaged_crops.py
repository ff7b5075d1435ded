"""The examples that the hippocampus model's inspector learns from."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from monai.data import Dataset
from monai.transforms import Compose
from torch import Tensor

from ...data.case import Case
from ...data.labels import LabelScheme
from ...model.loading import load_fused
from ...qc.inspector import cells_of, targets_of
from ...sampling.batches import Batch
from ...transforms.artefacts import Site, damaged, draw_cause, draw_strength
from ...transforms.loading import LoadScand
from ...transforms.preprocessing import CropBraind, ZScored
from .crops import Harm, random_crop
from .heads import Head, ToTrainingHeadd
from .inspection import features_of, with_background
from .network import BRAIN, OUTPUT_PROTOCOL, PROTOCOLS, TwoStage
from .pose import scaled_crop
from .sampler import HeadSampler

DAMAGED_COPIES, STRIPPED_CHANCE, OTHER_PROTOCOL_CHANCE = 3, 0.3, 0.2


class DamagedCrops(HeadSampler):
    """A batch is one sound crop and some damaged copies, with what the fine stage of `model` made of each.

    Sound crops have atrophy too, so that it does not count as damage. The other arguments are those of training.
    """

    def __init__(
        self,
        cases: Sequence[Case],
        model: Path,
        labels: Mapping[str, int],
        white_matter: Sequence[int],
        outer_fluid: Sequence[int],
        decathlon_dir: Path | None = None,
        label_maps_dir: Path | None = None,
    ) -> None:
        steps = [LoadScand(["T1"], LabelScheme.of(labels, others_are_background=True)), CropBraind(), ZScored()]
        to_head = Compose([*steps, ToTrainingHeadd(labels, white_matter, outer_fluid)])
        dataset = Dataset([{"case": case} for case in cases], to_head)
        super().__init__(dataset, "cpu", 0, 1 + DAMAGED_COPIES, decathlon_dir, label_maps_dir)
        self.network = load_fused(TwoStage, model).get_submodule("fine")

    def batch(self, step: int) -> Batch:
        rng, heads = self.generator(step), self.sets[step % len(self.sets)]
        head, seed = heads[rng.integers(len(heads))], int(rng.integers(2**63))
        causes = [draw_cause(rng) for _ in range(DAMAGED_COPIES)]
        harms = [None, *(partial(_harmed, cause=cause, rng=rng) for cause in causes)]
        crops = [_crop(head, np.random.default_rng(seed), harm) for harm in harms]
        # Fine-tuned models follow other protocols.
        protocol = rng.choice(PROTOCOLS) if rng.random() < OTHER_PROTOCOL_CHANCE else OUTPUT_PROTOCOL
        inputs = torch.stack([scaled_crop(crop) for crop in crops]).contiguous(memory_format=torch.channels_last_3d)
        found = [with_background(one) for one in self.network(inputs)[:, protocol].sigmoid()]
        return {
            "image": torch.stack([cells_of(features_of(crop), one) for crop, one in zip(crops, found, strict=True)]),
            "label": torch.stack(
                [targets_of(one, found[0], cause) for one, cause in zip(found, [None, *causes], strict=True)]
            ),
        }


def _harmed(image: Tensor, site: Site, cause: str, rng: np.random.Generator) -> Tensor:
    return damaged(image, cause, site, draw_strength(rng), rng)


def _crop(head: Head, rng: np.random.Generator, harm: Harm | None) -> Tensor:
    crop = random_crop(head, rng, harm)
    if not head.targets or rng.random() > STRIPPED_CHANCE:
        return crop.image
    brain = head.targets.with_values(head.targets.values[[BRAIN]]).sample(crop.points)
    return crop.image * ((brain > rng.uniform(0.05, 0.7)) | (crop.inside > 0.05))

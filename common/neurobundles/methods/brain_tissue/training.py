"""The metadata of a tissue model in training."""

from collections.abc import Mapping
from dataclasses import replace

from ...data.errors import Refusal
from ...model.metadata import ModelMetadata
from .inputs import CONTRASTS
from .structures import CLASSES


class DescribeTissueModel:
    """Gives the masks `output_labels`, and refuses what the sampler cannot teach."""

    def __init__(self, output_labels: Mapping[str, int] | None = None, has_synthetic_scans: bool = False) -> None:
        self.output_labels, self.has_synthetic_scans = output_labels, has_synthetic_scans

    def __call__(self, metadata: ModelMetadata) -> ModelMetadata:
        if metadata.channels != list(CONTRASTS):
            raise Refusal(f"--channels must be {','.join(CONTRASTS)} here; each case may have either or both")
        metadata = metadata.with_output_labels(self.output_labels)
        if list(metadata.classes) == list(CLASSES):
            return replace(metadata, fingerprints=[])  # these are checked by anatomy, which holds at any age
        if self.has_synthetic_scans:
            raise Refusal(
                f"--label_maps_dir gives scans with the classes {', '.join(CLASSES)}; --labels must name those"
            )
        return metadata

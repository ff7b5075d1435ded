"""A case: the files of one scanning session."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from .errors import Refusal
from .names import UNNAMED


@dataclass(frozen=True)
class Case:
    id: str
    images: Mapping[str, Path]  # by contrast
    labels: Mapping[str, Path] = field(default_factory=dict)  # "label", or "left" and "right"
    mask: Path | None = None
    stacked: tuple[str, ...] = ()  # the contrasts along a 4D file's last axis, where the data set names them
    class_names: Mapping[int, str] = field(default_factory=dict)  # where the data set names them
    bids_folder: Path | None = None  # such as sub-01/anat
    error: str = ""  # why the case cannot be used, found while listing
    id_is_given: bool = False  # by a case list's own column
    ignore_value: int | None = None  # the label value of voxels that count in neither loss nor scores
    bids_stem: str = ""  # how a derivative's name starts, such as sub-01_acq-mprage
    any_contrasts: bool = False  # whether those of a model's contrasts that it has will do, each on its own grid

    @property
    def path(self) -> Path:
        """The file to name in messages."""
        return next(iter(self.files))

    @property
    def files(self) -> list[Path]:
        return [*self.images.values(), *self.labels.values(), *([self.mask] if self.mask else [])]

    def contrasts_among(self, channels: Sequence[str]) -> list[str]:
        """Those that are read. A lone scan whose name tells no contrast is `UNNAMED`, if it could be several."""
        if not self.any_contrasts:
            return list(channels)
        if list(self.images) in ([UNNAMED], ["0000"]) and len(channels) > 1:
            return [UNNAMED]
        present = [channel for channel in channels if channel in self.images]
        return present if present and UNNAMED not in self.images else list(channels)

    def files_for(self, channels: Sequence[str]) -> list[Path]:
        """One file per channel, or one file that must hold them all."""
        if self.error:
            raise Refusal(self.error)
        if not self.images:
            raise Refusal(f"{self.path}: there is no scan with its case id, {self.id}")
        images, channels = dict(self.images), self.contrasts_among(channels)
        missing = [channel for channel in channels if channel not in images]
        if list(images) == [UNNAMED]:
            return [images[UNNAMED]]
        if missing == [UNNAMED] and (len(images) == 1 or "T1" in images):
            images[UNNAMED] = images.get("T1", self.path)
        elif len(missing) == 1 and UNNAMED in images:
            images[missing[0]] = images[UNNAMED]
        elif missing and list(images) == [f"{number:04}" for number in range(len(channels))]:
            return list(images.values())  # nnU-Net's numbered files, away from their dataset.json
        elif missing:
            needed = (" or " if self.any_contrasts else ", ").join(channels)
            raise Refusal(f"{self.path}: case {self.id} has no {' or '.join(missing)} (needed: {needed})")
        return [images[channel] for channel in channels]

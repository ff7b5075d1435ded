"""The seven classes, and the structures of FreeSurfer's label maps that make them."""

from typing import NamedTuple

from ...data.labels import FETA_CLASSES

CLASSES = FETA_CLASSES
CSF, CORTEX, WHITE_MATTER, VENTRICLES, CEREBELLUM, DEEP_GREY, BRAIN_STEM = CLASSES.values()


class Structure(NamedTuple):
    values: tuple[int, ...]  # FreeSurfer's
    tissue: int
    whiteness: float  # where it lies between cortex (0) and white matter (1) in both contrasts
    lead: float = 0.0  # how far its myelination is ahead of the cerebrum's, which runs from 0 to 1


STRUCTURES = (
    Structure((3, 42), CORTEX, 0),
    Structure((2, 41, 25, 57, 30, 62, 77, 85), WHITE_MATTER, 1),  # with its lesions, vessels and the chiasm
    Structure((17, 53), CORTEX, 0.2),  # hippocampus
    Structure((18, 54), CORTEX, 0.15),  # amygdala
    Structure((10, 49), DEEP_GREY, 0.5, 0.4),  # thalamus
    Structure((11, 50, 26, 58), DEEP_GREY, 0.25, 0.2),  # caudate and accumbens
    Structure((12, 51), DEEP_GREY, 0.35, 0.3),  # putamen
    Structure((13, 52), DEEP_GREY, 0.75, 0.45),  # pallidum
    Structure((28, 60), DEEP_GREY, 0.75, 0.5),  # ventral diencephalon
    Structure((16,), BRAIN_STEM, 0.85, 0.45),
    Structure((8, 47, 172), CEREBELLUM, 0.25, 0.1),
    Structure((7, 46), CEREBELLUM, 0.9, 0.25),
)
CORTICAL_RIBBON, CEREBRAL_WHITE, CEREBELLAR_CORTEX = 0, 1, 10  # places in STRUCTURES

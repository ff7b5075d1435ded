"""Which of a BIDS session's files go with a scan: its other contrasts, its brain mask and its labels."""

from collections.abc import Callable, Sequence

from .bids_names import BidsFile, metadata_in
from .names import NOT_THE_BRAIN, stem_of

BRAIN = ("brain", "brainmask", "bet")
SOURCE_WORDS = ("t1", "t1w", *BRAIN)  # as in sub-01_T1w_brainmask, from before derivatives were specified


def best_partners(scan: BidsFile, candidates: Sequence[BidsFile]) -> list[BidsFile]:
    """The only or best matching candidate in the scan's space. Several if none is better than the others."""
    candidates = [other for other in candidates if other.grid == scan.grid]
    own = scan.source

    def agreement(other: BidsFile) -> tuple[int, int]:
        return len(own.items() & other.source.items()), -len(own.keys() ^ other.source.keys())

    def contradicts(other: BidsFile) -> bool:
        # Each contrast has its own acq- labels, but run-1 is not run-2.
        return any(own.get(key, value) != value for key, value in other.source.items() if key != "acq")

    return _best([other for other in candidates if not contradicts(other)], agreement) or candidates


def sources_of(annotation: BidsFile, scans: Sequence[BidsFile]) -> list[BidsFile]:
    """The scans in its space that a mask or label may be made from: those with its entities, or else with more."""
    source = {key: value for key, value in annotation.source.items() if key.lower() not in SOURCE_WORDS}
    if source.get("space") == "T1w" and all(scan.role == "T1" and not scan.grid[0] for scan in scans):
        del source["space"]
    grid = source.get("space", ""), source.get("res", "")
    fitting = [scan for scan in scans if scan.grid == grid and source.items() <= scan.source.items()]
    return [scan for scan in fitting if scan.source == source] or fitting


def is_brain_mask(mask: BidsFile, pipeline: str) -> bool:
    """By the sidecar's `Type` where there is one, and otherwise by the name."""
    if kind := metadata_in(mask.path.with_name(f"{stem_of(mask.path)}.json")).get("Type"):
        return str(kind).lower() == "brain"
    contents = [mask.entities[key].lower() for key in ("desc", "label") if key in mask.entities]
    return all(content in BRAIN for content in contents) if contents else not NOT_THE_BRAIN.search(pipeline)


def best_annotations(scan: BidsFile, candidates: Sequence[BidsFile]) -> list[BidsFile]:
    """One of the masks or labels that fit a scan, or several if nothing speaks for one."""
    if candidates[0].role == "mask":
        return _best(candidates, lambda mask: (mask.path.parent.samefile(scan.path.parent), len(mask.source)))
    if len({label.path.parent for label in candidates}) > 1:  # one may be traced, and the other automatic
        return list(candidates)
    return _best(candidates, lambda label: (len(label.source), -len(label.entities)))


def _best(files: Sequence[BidsFile], score: Callable[[BidsFile], tuple[int, int]]) -> list[BidsFile]:
    highest = max(map(score, files), default=None)
    return [file for file in files if score(file) == highest]

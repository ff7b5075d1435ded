"""Pairing scans with their other contrasts, their labels and their masks."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from .case import Case
from .case_ids import path_id
from .entries import Entry, case_from, place_of
from .generic_names import is_generic
from .names import NOT_THE_BRAIN, UNNAMED
from .search import Search


@dataclass(eq=False)
class Group:
    """The entries of one case to be."""

    images: list[Entry]
    annotations: list[Entry] = field(default_factory=list)
    error: str = ""


def pair(entries: Sequence[Entry], root: Path, search: Search) -> list[Case]:
    """A case for each scan of the first contrast, and for each other scan that should have one beside it."""
    by_id: dict[str, Group] = defaultdict(lambda: Group([]))
    for entry in entries:
        if entry.is_image:
            by_id[entry.case_id].images.append(entry)
    groups = _with_partners(list(by_id.values()), search)
    annotations = [entry for entry in entries if not entry.is_image and entry.role != "probabilities"]
    cases = _attach(annotations, groups, root, search)
    for group in groups:
        used = used_images(group.images, search)
        is_labelled = any(entry.role != "mask" for entry in group.annotations)
        if used or is_labelled:  # training refuses a labelled case that lacks a contrast
            images = used or group.images
            cases.append(case_from(images[0].case_id, [*images, *group.annotations], group.error))
        else:
            for entry in group.images:
                search.skip(entry.path, entry.what or "a scan", search.why_unused(entry.role))
    return cases


def is_first_contrast(entry: Entry, search: Search) -> bool:
    return entry.role in (search.first_contrast, UNNAMED, "0000")


def used_images(images: list[Entry], search: Search) -> list[Entry]:
    """The images that the model reads, with the first contrast first."""
    roles = {entry.role for entry in images}
    if search.channels == (UNNAMED,) and any(entry.part == "T1" for entry in images):
        images = [entry for entry in images if entry.part == "T1"]
    elif search.channels and roles >= set(search.channels):
        parts = {"T1" if channel == UNNAMED else channel for channel in search.channels}
        images = [entry for entry in images if entry.part in parts]
    used = [entry for entry in images if search.uses(entry.role)]
    return sorted(used, key=lambda entry: (not is_first_contrast(entry, search), entry.role))


def _with_partners(groups: list[Group], search: Search) -> list[Group]:
    """Add contrasts from the same session that have another id. Such a partner is then no case of its own."""
    firsts: list[Group] = []
    others: list[Group] = []
    for group in groups:
        has_first = any(is_first_contrast(entry, search) for entry in group.images)
        (firsts if has_first else others).append(group)
    offered: dict[Hashable, list[Entry]] = defaultdict(list)
    for entry in (entry for group in others for entry in group.images):
        for session in entry.sessions:
            offered[session].append(entry)
    served, taken = set(), set()
    for group in firsts:
        for session in group.images[0].sessions:
            served.add(session)
            taken |= _take_partners(group, offered.get(session, []), search)
    for group in others:
        if served.isdisjoint(group.images[0].sessions):
            firsts.append(group)
            continue
        for entry in (entry for entry in group.images if entry not in taken):
            is_wanted = bool(search.partners([entry.role]))
            reason = "another scan is this contrast of its session" if is_wanted else search.why_unused(entry.role)
            search.skip(entry.path, entry.what or "a scan", reason)
    return firsts


def _take_partners(group: Group, offered: list[Entry], search: Search) -> set[Entry]:
    taken = set()
    for contrast in search.partners({entry.role for entry in offered} - {entry.role for entry in group.images}):
        partner, *rivals = (entry for entry in offered if entry.role == contrast)
        group.images.append(partner)
        taken |= {partner, *rivals}
        if rivals:
            advice = "choose with --series" if partner.series else "keep one, or use a case list"
            group.error = f"{partner.path} and {rivals[0].path} could both be the {contrast} of one case; {advice}"
    return taken


def _attach(annotations: list[Entry], groups: list[Group], root: Path, search: Search) -> list[Case]:
    """Give each label and mask to its scan. Returns labels that have none as cases, which training refuses."""
    owners = Owners(groups, root)
    sides = Counter(entry.id for entry in annotations if entry.role in ("left", "right"))
    strays: dict[str, list[Entry]] = defaultdict(list)
    for entry in annotations:
        is_mask = entry.role == "mask"
        if is_mask and not search.derived_masks and "derivatives" in entry.folders:
            continue
        found = owners.of(entry)
        if not is_mask and not search.with_labels:
            # A scan may be called patient_R, which must not go without a word.
            if not found or (entry.role != "label" and sides[entry.id] < 2):
                search.skip(entry.path, "a label file", "its name marks it as a label, not as a scan")
        elif len(found) == 1:
            found[0].annotations.append(entry)
        elif is_mask:
            reason = "several scans have its name" if found else "its name makes it the brain mask of no scan"
            search.skip(entry.path, "a mask", reason)
        elif found:
            search.skip(entry.path, "a label file", "several scans have its name")
        else:
            strays[entry.id].append(entry)
    return [case_from(case_id, entries) for case_id, entries in strays.items()]


class Owners:
    """Finds the scans that a label or mask is named after."""

    def __init__(self, groups: Iterable[Group], root: Path) -> None:
        self.root = root
        self.folders_with_scans: set[tuple[str, ...]] = set()
        self.by_key: dict[Hashable, dict[Group, None]] = defaultdict(dict)
        for group in groups:
            for image in group.images:
                self.folders_with_scans.add(image.folders)
                keys: list[Hashable] = [("id", image.id), ("id", image.case_id)]
                keys += [("place", place_of(image.folders, image.name)), ("name", image.name), ("name", image.case_id)]
                for key in keys:
                    self.by_key[key][group] = None

    def of(self, entry: Entry) -> list[Group]:
        for name in _scan_names(entry):
            keys = [("id", path_id(self.root, entry.folders, name)), ("place", place_of(entry.folders, name))]
            # From a folder of other scans, or as `scan_mask`, it would reach another subject.
            if not is_generic(name) and not (entry.folders and entry.folders in self.folders_with_scans):
                keys.append(("name", name))
            for key in keys:
                if key in self.by_key:
                    return list(self.by_key[key])
        return []


def _scan_names(entry: Entry) -> Iterator[str]:
    """What the scan of a label or mask may be called, longest first. `a_lesion_mask` is no mask of a's brain."""
    name = entry.name
    yield name
    if entry.role != "mask" or "masks" in (part.lower() for part in entry.path.parts[-3:-1]):
        for separator in reversed(list(re.finditer(r"[-_. ]", name))):
            if entry.role == "mask" and NOT_THE_BRAIN.search(name[separator.start() :]):
                return
            yield name[: separator.start()]
    yield re.sub(r"(?i)((^|[-_])(t1w?|brain|bet))+$", "", name)

"""Cases of a BIDS data set: `sub-*/[ses-*/]anat`, with labels and masks beside the scans or in `derivatives/`."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from .bids_matching import best_annotations, best_partners, is_brain_mask, sources_of
from .bids_names import BidsFile, metadata_in, parse
from .case import Case
from .case_ids import absolute
from .entries import Entry, case_from
from .listing import own_results, paths_in, volumes_among
from .names import ANNOTATIONS, RECORDS_FOLDER, UNNAMED, suffix_of
from .search import Search

DATA_TYPES = ("anat", "func", "dwi", "fmap", "perf", "pet")  # the folders that hold volumes


def is_described_data_set(folder: Path) -> bool:
    if not (folder / "dataset_description.json").is_file():
        return False
    return any(sub.name in DATA_TYPES for pattern in ("sub-*/*/", "sub-*/ses-*/*/") for sub in folder.glob(pattern))


def bids_cases(folder: Path, search: Search) -> list[Case]:
    """The cases of a data set, or of one subject's, session's or `anat` folder in it."""
    root = _root_above(folder) or folder
    dataset = Dataset(root, search)
    inside = absolute(folder).relative_to(absolute(root))
    if inside.parts:
        top = root.joinpath(*(part for part in inside.parts if part != "anat"))
        sessions = [top] if inside.name == "anat" else _sessions_of(top)
    else:
        sessions = [session for subject in sorted(root.glob("sub-*/")) for session in _sessions_of(subject)]
        for path in volumes_among(paths_in(root)):
            if path not in dataset.ours:
                search.skip(path, "a scan", "it lies outside the subjects' folders of a BIDS data set")
    return _fail_shared_stems([case for session in sessions for case in dataset.cases_of(session.relative_to(root))])


def is_bids(folder: Path, channels: Sequence[str]) -> bool:
    """Whether `folder` is a data set, or a part of one. With no description, a scan's name must show it."""
    if is_described_data_set(folder):
        return True
    folders = [*folder.glob("sub-*/anat"), *folder.glob("sub-*/ses-*/anat")]
    if _root_above(folder):
        folders = [folder, folder / "anat", *folder.glob("ses-*/anat")]
        folders = [anat for anat in folders if absolute(anat).name == "anat"]
    paths = (path for anat in folders for path in volumes_among(paths_in(anat)))
    return any(_is_scan(parse(path, Path(), channels)) for path in paths)


def bids_case_of(path: Path, search: Search) -> Case | None:
    """The case that reads `path`, or one whose error says why none can. None if that is no scan of a data set."""
    root = _root_above(path.parent)
    if root is None or absolute(path).parent.name != "anat" or not suffix_of(path):
        return None
    session = absolute(path).parent.parent.relative_to(absolute(root))
    named = parse(path, session, search.channels)
    if not _is_scan(named):
        return None
    if not named.is_magnitude:
        named = replace(named, error=f"{path}: is not the magnitude image")
    if not search.uses(named.role):
        named = replace(named, error=f"{path}: {search.why_unused(named.role)}")
    return Dataset(root, search).case_of(named, session)


class Dataset:
    def __init__(self, root: Path, search: Search) -> None:
        self.root, self.search = root, search
        self.ours = own_results(root)
        pipelines = [folder for folder in paths_in(root / "derivatives") if not folder.name.startswith(".")]
        self.pipelines = [folder for folder in pipelines if folder / RECORDS_FOLDER not in paths_in(folder)]
        self.takes_masks_beside_scans = search.derived_masks or not _is_derivative(root)

    def cases_of(self, session: Path) -> list[Case]:
        files = self._files(self.root, session)
        for file in files:
            if _is_scan(file) and not file.is_magnitude:
                self.search.skip(file.path, "a scan", "it is not the magnitude image")
        scans = [file for file in files if _is_scan(file) and file.is_magnitude]
        contrasts = sorted({scan.role for scan in scans if self.search.uses(scan.role)})
        if not contrasts:
            wanted = " or ".join(name for name in self.search.channels if name != UNNAMED) or "T1"
            self.search.skip(self.root / session, "a BIDS session", f"it has no anatomical scan named as {wanted}")
            return []
        first = self.search.first_contrast if self.search.first_contrast in contrasts else contrasts[0]
        by_id: dict[str, list[BidsFile]] = defaultdict(list)
        for scan in scans:
            if scan.role == first:
                by_id[scan.id].append(scan)
        annotations = self._annotations(files, session)
        cases = [self._case(twins, scans, annotations, session) for twins in by_id.values()]
        read = {path for case in cases for path in case.images.values()}
        for scan in scans:
            if scan.role != first and self.search.partners([scan.role]) and scan.path not in read:
                self.search.skip(scan.path, "a scan", f"it is the best match of no {first} of its session")
        return cases

    def case_of(self, named: BidsFile, session: Path) -> Case:
        files = self._files(self.root, session)
        others = [file for file in files if _is_scan(file) and file.is_magnitude]
        others = [scan for scan in others if (scan.role, scan.id) != (named.role, named.id)]
        first = self.search.first_contrast
        if named.role != first and first in self.search.channels and not named.error:
            # The case goes by its first contrast, as when the data set is named.
            firsts = best_partners(named, [scan for scan in others if scan.role == first])
            if len(firsts) == 1:
                others = [scan for scan in others if scan.role != named.role]
                return self._case(firsts, [named, *others], self._annotations(files, session), session)
        return self._case([named], [named, *others], self._annotations(files, session), session)

    def _case(self, twins: list[BidsFile], scans: list[BidsFile], annotations: list[BidsFile], session: Path) -> Case:
        """`twins` are the files with the case's id and first contrast: one, unless they clash."""
        scan = twins[0]
        images, error = list(twins), ""
        for contrast in () if scan.error else self.search.partners({other.role for other in scans} - {scan.role}):
            partners = best_partners(scan, [other for other in scans if other.role == contrast])
            images += partners[:1]
            if len(partners) > 1:
                rivals = f"{partners[0].path.name} and {partners[1].path.name}"
                error = f"{scan.path}: {rivals} match it equally well; use a case list to pair them"
        files = [*images, *self._annotations_of(images, scans, annotations)]
        case = case_from(scan.id, [Entry(file.path, file.role, error=file.error) for file in files], error)
        return replace(case, bids_folder=session / "anat", bids_stem=scan.derivative_stem)

    def _annotations_of(
        self, images: list[BidsFile], scans: list[BidsFile], annotations: list[BidsFile]
    ) -> list[BidsFile]:
        by_role: dict[str, list[BidsFile]] = defaultdict(list)
        for annotation in annotations:
            for image in images:
                sources = sources_of(annotation, [scan for scan in scans if scan.role == image.role])
                if image in sources and len({str(scan.source) for scan in sources}) > 1:
                    # The head moves between runs, so a map of their average fits none of them.
                    self._skip(annotation, "its name does not say which of several scans it is from")
                elif image in sources:
                    by_role[annotation.role].append(annotation)
                if sources:
                    break
        chosen = []
        for candidates in by_role.values():
            best = best_annotations(images[0], candidates)
            chosen += best
            for other in candidates:
                if other not in best:
                    self._skip(other, "another one is named more like the scan, or lies nearer to it")
        return chosen

    def _annotations(self, files: list[BidsFile], session: Path) -> list[BidsFile]:
        """The session's brain masks and, if they are needed, its labels."""
        found = [file for file in files if self._is_wanted(file, "", self.takes_masks_beside_scans)]
        if self.search.derived_masks or self.search.with_labels:
            for pipeline in self.pipelines:
                derived = self._files(pipeline, session)
                found += [file for file in derived if self._is_wanted(file, pipeline.name, self.search.derived_masks)]
        return found

    def _is_wanted(self, file: BidsFile, pipeline: str, with_masks: bool) -> bool:
        if file.role == "mask":
            return with_masks and is_brain_mask(file, pipeline)
        return self.search.with_labels and file.role in ("label", "left", "right")

    def _files(self, top: Path, session: Path) -> list[BidsFile]:
        paths = volumes_among(paths_in(top / session / "anat"))
        return [parse(path, session, self.search.channels) for path in paths if path not in self.ours]

    def _skip(self, annotation: BidsFile, reason: str) -> None:
        self.search.skip(annotation.path, "a mask" if annotation.role == "mask" else "a label file", reason)


def _is_scan(file: BidsFile) -> bool:
    return file.role not in (UNNAMED, *ANNOTATIONS.values())


def _sessions_of(folder: Path) -> list[Path]:
    sessions = sorted(folder.glob("ses-*/"))
    return [folder, *sessions] if not sessions or (folder / "anat").is_dir() else sessions


def _root_above(folder: Path) -> Path | None:
    """The data set's folder, if `folder` is a subject's, a session's or their `anat`."""
    above = absolute(folder)
    if above.name == "anat":
        above = above.parent
    if above.name.startswith("ses-"):
        above = above.parent
    return above.parent if above.name.startswith("sub-") and not any(folder.glob("sub-*/")) else None


def _is_derivative(root: Path) -> bool:
    kind = metadata_in(root / "dataset_description.json").get("DatasetType")
    return kind == "derivative" or absolute(root).parent.name == "derivatives"


def _fail_shared_stems(cases: list[Case]) -> list[Case]:
    """A result's `desc` is the model's, so scans that differ only in theirs would overwrite each other's."""
    by_stem: dict[str, list[Case]] = defaultdict(list)
    for case in cases:
        by_stem[case.bids_stem].append(case)
    result = []
    for case in cases:
        rivals = [other for other in by_stem[case.bids_stem] if other is not case]
        if rivals and case.id != case.bids_stem:
            error = f"{case.path} and {rivals[0].path} would give results of one name; name one, or use a case list"
            case = replace(case, error=error)
        result.append(case)
    return result

"""Which record belongs to which case, so that a scan has one row however its study changes.

A record follows its scan: by the file while that is unchanged, and else by the content. It keeps its id unless the scan
was renamed, and then takes its results along.
"""

import logging
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path

from ..data.case import Case
from ..data.errors import Refusal
from ..data.finding import case_around
from ..data.items import content_checksum, scan_files
from .records import Record, Records, absolute

log = logging.getLogger(__name__)

NewName = Callable[[str, Case], str]  # what a result's file is called once it is that case's


def first_file_of(case: Case, channels: Sequence[str]) -> Path:
    """The first file that is read for `case`."""
    with suppress(Refusal):
        return absolute(case.files_for(channels)[0])
    return absolute(case.path)


def adopt_records(store: Records, cases: Sequence[Case], channels: Sequence[str], new_name: NewName) -> list[Case]:
    """`cases` with the ids that they have in this folder, in which each id's record is then that case's own."""
    natural_ids = {case.id for case in cases}
    records = {record.case: record for record in without_doubles(store, natural_ids)}
    owned = _match(records, cases, channels)
    adopted, moves = [], {}
    for case in cases:
        record = owned.get(case.id)
        if record and record.case not in natural_ids and _keeps_id(record, case, channels):
            case = replace(case, id=record.case)
        elif record and record.case != case.id:
            moves[record.case] = case
        adopted.append(case)
    unowned = records.keys() - {record.case for record in owned.values()}
    in_the_way = [case for case in adopted if case.id in unowned and not case.error]
    for case in in_the_way:
        _require_free_id(store, records[case.id], case, channels)
    for case in in_the_way:
        if records[case.id].files and (case.id in owned or not Path(records[case.id].source).exists()):
            _retire(store, records[case.id], new_name)
    _move_all(store, moves, new_name)
    return adopted


def _match(records: dict[str, Record], cases: Sequence[Case], channels: Sequence[str]) -> dict[str, Record]:
    """Each case's record, by the case's id. Surer signs come first."""
    owned: dict[str, Record] = {}
    free = dict(records)
    files = {case.id: {path.resolve() for path in (first_file_of(case, channels), *case.files)} for case in cases}

    def claim(
        candidates: Collection[Record], key_of_record: Callable[[Record], object], key: Callable[[Case], object]
    ) -> None:
        by_key = {key_of_record(record): record for record in candidates if record.case in free}
        for case in (case for case in cases if by_key and case.id not in owned and not case.error):
            if record := by_key.pop(key(case), None):
                owned[case.id] = free.pop(record.case)

    def claim_by_file(candidates: Collection[Record]) -> None:
        own_file = [record for record in candidates if Path(record.source).resolve() in files.get(record.case, ())]
        claim(own_file, lambda record: record.case, lambda case: case.id)
        claim(
            candidates,
            lambda record: Path(record.source).resolve(),
            lambda case: first_file_of(case, channels).resolve(),
        )

    claim_by_file([record for record in records.values() if record.is_in_place])
    displaced = [record for record in free.values() if not record.is_in_place]
    claim(
        [one for one in displaced if one.inputs], lambda record: record.inputs, lambda case: _content_of(case, channels)
    )
    claim_by_file(displaced)  # the file has new content
    return owned


def _keeps_id(record: Record, case: Case, channels: Sequence[str]) -> bool:
    """Unless the scan was renamed: an id that only has more or fewer folders in front comes from another root."""
    earlier, source = Path(record.source), first_file_of(case, channels)
    shorter, longer = sorted((record.case, case.id), key=len)
    is_from_another_root = earlier.name == source.name and longer.endswith(f"_{shorter}")
    return not case.id_is_given and (earlier.resolve() == source.resolve() or is_from_another_root)


def _content_of(case: Case, channels: Sequence[str]) -> str:
    with suppress(Refusal, OSError):  # its own row will tell
        return content_checksum(scan_files(case, channels))
    return ""


def without_doubles(store: Records, ids_in_use: Collection[str]) -> list[Record]:
    """All records, less those of a scan that has another: under an id of release 0.2.0, or before it was converted."""
    records = store.all()
    for key_of in (lambda record: record.inputs or record.source, lambda record: record.voxels or record.case):
        same_scan: dict[str, list[Record]] = defaultdict(list)
        for record in records:
            same_scan[key_of(record)].append(record)
        records = [record for twins in same_scan.values() for record in _survivors(store, twins, ids_in_use)]
    return records


def _survivors(store: Records, twins: list[Record], ids_in_use: Collection[str]) -> list[Record]:
    kept: list[Record] = []
    by_source: dict[str, Record] = {}
    for record in sorted(twins, key=lambda twin: (not twin.is_in_place, twin.case not in ids_in_use)):
        heir = by_source.get(record.source) or (kept[0] if kept and not record.is_in_place else None)
        if heir is None or record.case in ids_in_use:
            kept.append(record)
            by_source.setdefault(record.source, record)
            continue
        if store.edited_files(record):
            heir.files |= record.files
            store.put(heir)
        else:
            for name in record.files.keys() - heir.files.keys():
                store.set_aside(name)
        store.remove(record.case)
        log.info("Case %s was the same scan as %s, and its row is dropped", record.case, heir.case)
    return kept


def _require_free_id(store: Records, record: Record, case: Case, channels: Sequence[str]) -> None:
    """Two scans that both exist cannot share an id."""
    earlier, source = Path(record.source), first_file_of(case, channels)
    if not (record.files and earlier.exists() and source.exists()) or earlier == source:
        return
    is_copy = content_checksum([earlier]) == content_checksum([source]) or record.inputs == _content_of(case, channels)
    # With other `channels`, another contrast of the same case is read first.
    if not is_copy and source not in map(absolute, case_around(earlier, ()).files):
        raise Refusal(
            f"{store.root}: holds case {record.case} from {earlier}, and {source} has the same id; "
            "name another --output_dir"
        )


def _retire(store: Records, record: Record, new_name: NewName) -> None:
    """Another scan has the id now. The row stays under a spare one, and so does an edited mask."""
    if not store.edited_files(record):
        for name in record.files:
            store.set_aside(name)
        store.put(replace(record, files={}))
    _move(store, record.case, _spare(store, record.case), new_name)


def _spare(store: Records, case_id: str) -> Case:
    ids = (f"{case_id}~earlier{number or ''}" for number in count())
    return Case(next(spare for spare in ids if store.get(spare) is None), {})


def _move_all(store: Records, moves: dict[str, Case], new_name: NewName) -> None:
    """By the records' present ids. Where ids were swapped, one record steps aside first."""
    while moves:
        old = next((old for old, case in moves.items() if case.id not in moves), None)
        if old is None:
            old = next(iter(moves))
            spare = _spare(store, old)
            _move(store, old, spare, new_name)
            moves[spare.id] = moves.pop(old)
        else:
            case = moves.pop(old)
            _move(store, old, case, new_name)
            log.info("Case %s is now %s", old.partition("~earlier")[0], case.id)


def _move(store: Records, old_id: str, case: Case, new_name: NewName) -> None:
    """A file whose new name is taken stays where it is, and stays the record's."""
    record = store.get(old_id)
    assert record is not None
    names = {
        name: name if (store.root / new_name(name, case)).exists() else new_name(name, case) for name in record.files
    }
    store.put(replace(record, case=case.id, files={names[name]: written for name, written in record.files.items()}))
    paths = [(store.root / old, store.root / new) for old, new in names.items()]
    for old, new in [*paths, (store.picture(old_id), store.picture(case.id))]:
        if old.exists():
            new.parent.mkdir(parents=True, exist_ok=True)
            old.replace(new)
    store.remove(old_id)

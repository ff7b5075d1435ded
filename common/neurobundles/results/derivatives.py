"""The files that make an output folder a BIDS derivative data set."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from .. import __version__
from ..data.files import read_json, write_bytes, write_json


def describe_derivatives(root: Path, classes: Mapping[str, int]) -> None:
    """A description that another program wrote stays, as when the results go into the raw data set's own folder."""
    path = root / "dataset_description.json"
    if path.exists() and read_json(path).get("Name") != "neurobundles":
        return
    made_by = [{"Name": "neurobundles", "Version": __version__}]
    write_json(
        path, {"Name": "neurobundles", "BIDSVersion": "1.9.0", "DatasetType": "derivative", "GeneratedBy": made_by}
    )
    table = root / "dseg.tsv"
    # Masks of an earlier command may have other values, which keep their names.
    earlier = table.read_bytes().splitlines()[1:] if table.exists() else []
    rows = [f"{value}\t{' '.join(name.split()).lstrip('=+-@')}".encode() for name, value in classes.items()]
    by_value = {row.partition(b"\t")[0]: row for row in (*earlier, *rows)}
    write_bytes(table, b"\n".join([b"index\tname", *by_value.values(), b""]))
    write_bytes(root / ".bidsignore", b"*.csv\nreport.html\nrun.json\noutdated/\n")


def describe_probabilities(sidecar: Path, classes: Sequence[str]) -> None:
    """BIDS requires the names of a 4D probability map's volumes."""
    write_json(sidecar, {"LabelMap": ["background", *classes]})


def describe_stripped(sidecar: Path, is_mask: bool) -> None:
    write_json(sidecar, {"Type": "Brain"} if is_mask else {"SkullStripped": True})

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
    rows = [f"{value}\t{' '.join(name.split()).lstrip('=+-@')}\n" for name, value in classes.items()]
    write_bytes(root / "dseg.tsv", "".join(["index\tname\n", *rows]).encode())
    write_bytes(root / ".bidsignore", b"*.csv\nreport.html\nrun.json\noutdated/\n")


def describe_probabilities(sidecar: Path, classes: Sequence[str]) -> None:
    """BIDS requires the names of a 4D probability map's volumes."""
    write_json(sidecar, {"LabelMap": ["background", *classes]})

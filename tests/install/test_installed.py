"""The wheel, an install from git, and the exports, each away from the checkout.

The new environments borrow this one's libraries through a path file, which leaves out its editable install.
"""

import shutil
import sys
import sysconfig
import zipfile

import pytest

from neurobundles.exporting import export_bundle
from tests.anatomy import template_head
from tests.bundles.test_configs import LEARNS
from tests.helpers import BUNDLES, READY, ROOT, TINY, command_line, execute, save, succeed, table


def environment(folder):
    succeed([sys.executable, "-m", "venv", folder])
    (packages,) = folder.glob("lib/*/site-packages")
    (packages / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    assert execute([folder / "bin" / "python", "-c", "import neurobundles"], cwd=folder).returncode == 1
    return folder / "bin", packages


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """A repository of the files that git would take from the working tree."""
    folder = tmp_path_factory.mktemp("checkout")
    for name in succeed(
        ["git", "ls-files", "--cached", "--others", "--exclude-standard"], cwd=ROOT
    ).stdout.splitlines():
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    for words in (
        ["init"],
        ["add", "."],
        ["-c", "user.name=test", "-c", "user.email=test@example.org", "commit", "-m", "test"],
    ):
        succeed(["git", *words], cwd=folder)
    return folder


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_installed_command_segments_and_trains(tmp_path, checkout, tissue_data, source):
    programs, packages = environment(tmp_path / "env")
    requirement = f"git+{checkout.as_uri()}"
    if source == "wheel":
        (checkout / "bundles/dense3d/models/model.pt").write_text("someone's own model")
        succeed([programs / "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, checkout])
        (requirement,) = tmp_path.glob("*.whl")
        weights = [name for name in zipfile.ZipFile(requirement).namelist() if name.endswith(".pt")]
        shipped = [f"bundles/{name}/models/model.pt" for name in READY] + ["extraction/extractor.pt"]
        assert sorted(weights) == [f"neurobundles/{name}" for name in shipped]
    succeed([programs / "pip", "install", "--no-deps", "--ignore-installed", requirement])
    installed = set(packages.rglob("*"))
    scan = save(tmp_path / "scan.nii.gz", *template_head(mm=1.5))
    succeed([programs / "neurobundles", "run", "hippocampus", "--input", scan, "--output_dir", "out"], cwd=tmp_path)
    assert [row["status"] for row in table(tmp_path / "out" / "volumes.csv")] == ["ok"]
    options = [f"--{key}={value}" for key, value in TINY["dense3d"].items()]
    succeed(
        [programs / "neurobundles", "run", "dense3d", "train", "--dataset_dir", tissue_data, *options], cwd=tmp_path
    )
    assert (tmp_path / "dense3d-model" / "model.pt").is_file()
    assert set(packages.rglob("*")) == installed


@pytest.mark.parametrize("bundle", BUNDLES)
def test_an_exported_zip_trains_and_infers_without_the_project(tmp_path, bundle):
    python = environment(tmp_path / "env")[0] / "python"
    shutil.unpack_archive(
        export_bundle(bundle, tmp_path / "export", as_zip=True).with_suffix(".zip"), tmp_path / "unzipped"
    )
    folder = tmp_path / "unzipped" / bundle
    succeed(command_line(folder, "train", python=python, **TINY[bundle] | LEARNS[bundle]), cwd=tmp_path)
    succeed(command_line(folder, "evaluate", python=python, output_dir="out", force=True), cwd=tmp_path)
    assert float(table(tmp_path / "out" / "summary.csv")[-1]["dice"]) > 0.5

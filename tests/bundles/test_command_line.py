"""Settings as people type them, through MONAI's own command line and the console command."""

import json
import runpy
import shutil
import sys
import warnings

import pytest

from neurobundles import __version__, cli
from tests.helpers import BUNDLES, TINY, command_line, execute, succeed


@pytest.fixture
def typed(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)

    def typed(config, *words):
        monkeypatch.setattr(sys, "argv", ["monai.bundle", *command_line("dense3d", config, *map(str, words))[3:]])
        runpy.run_module("monai.bundle", run_name="__main__")

    return typed


@pytest.fixture
def console(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)

    def console(*words):
        monkeypatch.setattr(sys, "argv", ["neurobundles", *map(str, words)])
        cli.main()

    return console


@pytest.mark.parametrize(
    ("config", "words", "message"),
    [
        ("train", ["--max_epoch", "3"], "--max_epoch is not a setting of this config; did you mean --max_epochs"),
        ("train", ["--optimizer#kk", "3"], "make_optimizer: .* unexpected keyword argument 'kk'"),
        ("inference", ["--max_minutes", "3"], "not a setting"),
        ("train", ["--max_minutes"], "must be a number"),
        ("train", ["--max_minutes", "1,5"], "must be a number"),
        ("train", ["--batch_size", "0"], "whole number from 1"),
        ("train", ["--fold", "5"], "0 to 4, or all"),
        ("train", ["--effect_chance", "30"], "at most 1"),
        ("train", ["--labels", "48,47"], "class names"),
        ("train", ["--labels", "{GM: 3, GM: 42}"], "without a repeated name"),
        ("train", ["--train#epochs", "3"], "--train#epochs is not a setting"),
        ("train", ["--device", "cuda:99"], "a device that this machine has"),
        ("train", ["--dataset_dir", "scan#2"], "scan#2: no such file or folder"),
        ("train", ["--dataset_dir", "."], "holds no scans"),
        ("inference", ["--mirror", "maybe"], "true or false"),
        ("inference", ["--input", ".", "--ckpt_dir", "none"], "none/model.pt: there is no model"),
    ],
)
def test_a_slip_gets_one_message(typed, config, words, message):
    with pytest.raises(SystemExit, match=message):
        typed(config, *words)


@pytest.mark.parametrize("name", ["2024_01", "100", "a,b", "d/a#1", "scan#2", "[x]", "me@lab"])
def test_paths_and_flags_arrive_as_typed(typed, tmp_path, tissue_data, tissue_model, monkeypatch, name):
    shutil.copytree(tissue_data, tmp_path / name, ignore=shutil.ignore_patterns("phantom-[1-5]*"))
    monkeypatch.setenv("HOME", str(tmp_path))
    typed(
        "inference",
        "--input",
        name,
        "--ckpt_dir",
        tissue_model,
        "--output_dir=~/out",
        "--mirror",
        "false",
        "--min_blob_mm3",
        "1e1",
    )
    settings = json.loads((tmp_path / "out" / "run.json").read_text())["settings"]
    assert (settings["input"], settings["mirror"], settings["min_blob_mm3"]) == (name, False, 10)


def test_the_real_command_ends_with_the_cause_and_no_traceback(tmp_path):
    result = execute(command_line("dense3d", "train", dataset_dir=tmp_path / "gone"))
    assert (result.returncode, result.stderr.splitlines()[-1]) == (1, f"{tmp_path / 'gone'}: no such file or folder")
    assert "Traceback" not in result.stderr


def test_help_and_list_do_not_import_torch():
    program = "import sys; from neurobundles.cli import main; main(); assert 'torch' not in sys.modules"
    assert "--max_minutes" in succeed([sys.executable, "-c", program, "run", "dilated", "train", "--help"]).stdout
    assert [line.split()[0] for line in succeed([sys.executable, "-c", program, "list"]).stdout.splitlines()] == BUNDLES


def test_the_console_keeps_models_in_the_working_folder(console, tmp_path, tissue_data):
    options = [
        word for key, value in (TINY["dense3d"] | {"steps_per_epoch": 10}).items() for word in (f"--{key}", value)
    ]
    console("run", "dense3d", "train", "--dataset_dir", tissue_data, *options)
    console(
        "run", "dense3d", "--input", tissue_data / "phantom-1-T1.nii.gz", "--output_dir", "out", "--overlay", "paper"
    )
    record = json.loads((tmp_path / "out" / "run.json").read_text())
    assert (record["model_files"], record["settings"]["combine"]) == (["dense3d-model/model.pt"], "vote")
    with pytest.raises(SystemExit, match="did you mean --input"):
        console("run", "dense3d", "--inptu", "x")
    with pytest.raises(SystemExit, match="follows no --key"):
        console("run", "dense3d", "--input", "a.nii", "b.nii")
    console("export", "dense3d", "to", "--ckpt_dir", "dense3d-model", "--zip")
    assert (tmp_path / "to/dense3d/models/model.pt").read_bytes() == (tmp_path / "dense3d-model/model.pt").read_bytes()
    with pytest.raises(SystemExit, match="exists"):
        console("export", "dense3d", "to")


def test_the_console_tells_its_version_and_takes_an_overlay_by_path(
    console, tmp_path, tissue_data, tissue_model, capsys
):
    with pytest.raises(SystemExit, match="0"):
        console("--version")
    assert capsys.readouterr().out == f"neurobundles {__version__}\n"
    words = ["run", "dense3d", "--input", tissue_data / "phantom-1-T1.nii.gz", "--ckpt_dir", tissue_model]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        console(*words, "--output_dir", "out")
    assert not [warning for warning in caught if "eval" in str(warning.message)]
    (tmp_path / "mine.yaml").write_text("combine: vote")
    console(*words, "--output_dir", "out", "--overlay", "mine.yaml")
    assert json.loads((tmp_path / "out" / "run.json").read_text())["settings"]["combine"] == "vote"
    (tmp_path / "all.yaml").write_text(f"input: {words[3]}\nckpt_dir: {tissue_model}\noutput_dir: all")
    console("run", "dense3d", "--overlay", "all.yaml")
    assert (tmp_path / "all" / "phantom-1_seg.nii.gz").is_file()
    with pytest.raises(SystemExit, match=r"gone\.yaml: an overlay must be"):
        console(*words, "--overlay", "gone.yaml")


def test_yamls_words_count_in_wiring_too(typed, tmp_path, tissue_data, tissue_model):
    scan = tissue_data / "phantom-1-T1.nii.gz"
    typed("inference", "--input", scan, "--ckpt_dir", tissue_model, "--output_dir", "out", "--inferer#mirror", "false")
    assert json.loads((tmp_path / "out" / "run.json").read_text())["wiring"] == {"inferer#mirror": False}

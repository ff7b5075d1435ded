"""A real MONAI Label server, started as users start it and driven over HTTP on loopback."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import requests

from neurobundles.exporting import export_bundle
from tests.helpers import ROOT, succeed

LABEL_ENV = Path(os.environ.get("LABEL_ENV", ROOT / ".venv-label"))


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for(condition, seconds=600):
    for _ in range(10 * seconds):
        if condition():
            return
        time.sleep(0.1)
    raise TimeoutError(f"the server did not get there in {seconds} s")


class Server:
    """Its app and `studies` are in `root`."""

    def __init__(self, root):
        self.root, self.port, self.models = root, free_port(), root / "app" / "monaibundle" / "model"
        environment = os.environ | {"PATH": f"{LABEL_ENV / 'bin'}{os.pathsep}{os.environ['PATH']}"}
        succeed(
            ["monailabel", "apps", "--download", "--name", "monaibundle", "--output", root / "app"], env=environment
        )
        self.session = requests.Session()
        self.session.trust_env = False  # no proxy

    def add(self, bundle, model, steps_per_epoch, overlays=()):
        folder = export_bundle(bundle, self.models, model, overlays=overlays)
        config = folder / "configs" / "train.yaml"
        config.write_text(config.read_text().replace("\nsteps_per_epoch:", f"\nsteps_per_epoch: {steps_per_epoch}  #"))
        return folder

    @contextmanager
    def running(self):
        options = {"VENV": sys.prefix, "LABEL_ENV": LABEL_ENV, "LABEL_APP": self.root / "app", "PORT": self.port}
        options |= {"STUDIES": self.root / "studies", "MODELS": ",".join(path.name for path in self.models.glob("*/"))}
        with (self.root / "log").open("w") as log:
            words = ["make", "label", *(f"{key}={value}" for key, value in options.items())]
            process = subprocess.Popen(words, cwd=ROOT, stdout=log, stderr=log, start_new_session=True)
        try:
            wait_for(lambda: process.poll() is not None or "Uvicorn running" in self.log())
            assert process.poll() is None, self.log()[-3000:]
            yield self
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def log(self):
        return (self.root / "log").read_text()

    def call(self, method, path, **options):
        return self.session.request(method, f"http://127.0.0.1:{self.port}{path}", timeout=300, **options)


def train_on(server, bundle, labels, **options):
    for case, path in labels.items():
        assert server.call(
            "PUT",
            "/datastore/label",
            params={"image": case, "tag": "final"},
            files={"label": ("l.nii.gz", path.read_bytes())},
        ).ok
    assert server.call("POST", f"/train/{bundle}", json={"max_epochs": 1, "val_split": 0.34} | options).ok
    wait_for(lambda: server.call("GET", "/train/").json()["status"] in ("DONE", "ERROR"))
    task = server.call("GET", "/train/").json()
    assert task["status"] == "DONE", "\n".join(task["details"][-30:])
    for case in labels:
        assert server.call("DELETE", "/datastore/label", params={"id": case, "tag": "final"}).ok
    return "\n".join(task["details"])

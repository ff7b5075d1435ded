"""`make bench`: each feature beside its stock version, in one run. Every measurement has a process of its own.

Inputs are generated unless `--iseg` names a folder, so the benchmarks run anywhere.
"""

import argparse
import platform
import re
import tempfile
from pathlib import Path

import torch

from neurobundles.runtime import cpu_has_bf16, default_device
from tests.benchmarks import comparisons
from tests.benchmarks.bench import Bench
from tests.helpers import BUNDLES


def processor():
    info = Path("/proc/cpuinfo")
    found = re.findall(r"(?:model name|cpu family)\s*: (.*)", info.read_text())[:2] if info.exists() else []
    name = f"{found[1]} (family {found[0]})" if len(found) == 2 else platform.processor()
    return f"{name}, {torch.get_num_threads()} threads, {'with' if cpu_has_bf16() else 'without'} bf16"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(comparisons.ALL)}; all by default")
    parser.add_argument("--iseg", type=Path, help="labelled infant cases to use instead of phantoms")
    parser.add_argument("--dense3d", type=Path, help="a model trained on them; without it, one is trained briefly")
    parser.add_argument("--dilated", type=Path, help="the same for the dilated network")
    parser.add_argument("--peer", type=Path, help="the peer's model.pt from `make race`; untrained, it is as fast")
    parser.add_argument("--head", type=Path, help="a 1 mm T1 head to use instead of the MNI152 template")
    parser.add_argument("--neonates", type=Path, help="stripped T1 and T2 with FreeSurfer's labels, for `ants`")
    parser.add_argument("--bundles", nargs="+", choices=BUNDLES, default=BUNDLES, help="whose interfaces to time")
    parser.add_argument("--device", default=default_device())
    parser.add_argument("--precision", default="auto")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - comparisons.ALL.keys():
        parser.error(f"no benchmark is called {unknown.pop()}")
    gpu = f"; {torch.cuda.get_device_name(arguments.device)}" if arguments.device.startswith("cuda") else ""
    print(f"{processor()}{gpu}; PyTorch {torch.__version__}; precision {arguments.precision}")
    print(f"{'':58}{'ours s':>9}{'stock s':>10}{'ratio':>8}{'ours GB':>9}")
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder), arguments)
        for name in arguments.names or comparisons.ALL:
            for title, ours, stock in comparisons.ALL[name](bench):
                against = f"{stock['seconds']:10.2f}{stock['seconds'] / ours['seconds']:7.1f}×" if stock else " " * 18
                memory = f"{ours['gb']:.2f}" if "gb" in ours else ""
                notes = "; ".join(filter(None, [ours.get("note"), stock and stock.get("note")]))
                print(f"{title:58}{ours['seconds']:9.2f}{against}{memory:>9}  {notes}", flush=True)


main()

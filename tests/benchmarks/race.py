"""`make race`: Dice against minutes of training, for the peer and the bundles, on one split of labelled cases.

An entrant is NAME:MINUTES and any further :key=value, where NAME is `peer`, a bundle, or a bundle with `+paper`.
Finished entrants are kept in OUT, and all that it holds are listed and drawn.
"""

import argparse
import json
import re
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from neurobundles.data.finding import find_cases, labelled
from neurobundles.runtime import default_device
from neurobundles.training.data_check import channels_in
from tests.benchmarks.peer import Peer, train_peer
from tests.benchmarks.scoring import bundle_masks, mean_dice
from tests.helpers import command_line, succeed, table


def numbered(cases, ranges):
    """The cases whose ids end in a number of `ranges`, such as 4,8 or 263-321."""
    spans = [[int(end) for end in part.split("-")] for part in ranges.split(",")]
    return [c for c in cases if any(s[0] <= int(re.findall(r"\d+", c.id)[-1]) <= s[-1] for s in spans)]


def run_peer(folder, minutes, parts, channels, arguments):
    train, val, test = parts
    where = arguments.device, arguments.precision
    if not (folder / "curve.json").exists():
        (folder / "curve.json").write_text(json.dumps(train_peer(train, val, channels, minutes, folder, *where)))
    peer = Peer.load(folder / "model.pt", *where)
    masks = [peer.segment(case.files_for(channels), folder / f"{case.id}.nii.gz") for case in test]
    return json.loads((folder / "curve.json").read_text()), masks


def run_bundle(folder, name, minutes, settings, parts, channels, arguments):
    bundle, _, overlay = name.partition("+")
    val, test = (",".join(case.id for case in part) for part in parts[1:])
    settings |= {"dataset_dir": arguments.data, "test_cases": test, "max_minutes": minutes}
    settings |= {"val_cases": val} if val else {"fold": "all"}
    settings |= {"labels": arguments.labels} if arguments.labels else {}
    where = {"device": arguments.device} | ({} if overlay else {"precision": arguments.precision})
    succeed(command_line(bundle, name.replace(bundle, "train", 1), ckpt_dir=folder, **settings | where), timeout=None)
    history = table(folder / "training" / "history.csv")
    curve = [(float(row["minutes"]), float(row["val_dice"])) for row in history if row["val_dice"]]
    scans = {case.id: case.files_for(channels) for case in parts[2]}
    return curve, bundle_masks(bundle, folder, scans, channels, folder / "test", device=arguments.device).values()


def draw(results, title, path):
    figure = Figure(figsize=(9, 3.8), layout="constrained")
    whole, top = figure.subplots(1, 2, width_ratios=(2, 3))
    for axes in (whole, top):
        for result in results:
            name = result["label"].partition(",")[0]
            (line,) = axes.plot(*zip(*result["curve"], strict=True), marker=".", label=name)
            axes.plot(result["minutes"], result["dice"], "*", color=line.get_color(), markersize=13)
        axes.set(xlabel="minutes of training", xlim=0)
        axes.grid(alpha=0.3)
    best = top.dataLim.y1
    top.set(ylim=(best - 0.05, best + 0.005), title="the top, enlarged")
    whole.set(ylim=(-0.02, 1), title=title, ylabel="Dice: validation (lines), test (stars)")
    whole.legend(loc="lower right", fontsize="small")
    figure.savefig(path, dpi=100)


def race(entrant, parts, out, arguments):
    """One entrant's result on `parts`: the training, validation and test cases."""
    name, minutes, *changes = entrant.split(":")
    folder, channels = out / entrant.replace(":", "-"), channels_in(parts[0])
    if not (folder / "result.json").exists():
        folder.mkdir(parents=True, exist_ok=True)
        if name == "peer":
            curve, masks = run_peer(folder, float(minutes), parts, channels, arguments)
        else:
            settings = dict(change.split("=") for change in changes)
            curve, masks = run_bundle(folder, name, minutes, settings, parts, channels, arguments)
        dice = np.mean([mean_dice(mask, case.labels["label"]) for mask, case in zip(masks, parts[2], strict=True)])
        label = ", ".join(["DynUNet with nnU-Net's recipe" if name == "peer" else name, f"{minutes} min", *changes])
        result = {"label": label, "minutes": float(minutes), "dice": dice, "curve": curve}
        (folder / "result.json").write_text(json.dumps(result))
    return json.loads((folder / "result.json").read_text())


def argument_parser(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("entrants", nargs="*")
    parser.add_argument("--device", default=default_device())
    parser.add_argument("--precision", default="auto")
    parser.set_defaults(labels=None)
    return parser


def parts_of(cases, val, test):
    val, test = numbered(cases, val) if val else [], numbered(cases, test)
    return [case for case in cases if case not in val + test], val, test


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("--val", required=True, help="the numbers that the cases' ids end in, as 4,8 or 236-261")
    parser.add_argument("--test", required=True)
    parser.add_argument("--title", default="")
    arguments = parser.parse_intermixed_args()
    parts = parts_of(labelled(find_cases(arguments.data.resolve()), arguments.data), arguments.val, arguments.test)
    for entrant in arguments.entrants:
        race(entrant, parts, arguments.out, arguments)
    results = [json.loads(path.read_text()) for path in sorted(arguments.out.glob("*/result.json"))]
    for result in results:
        print(f"{result['label']:60} test Dice {result['dice']:.4f}")
    draw(results, arguments.title, arguments.out / "race.png")


if __name__ == "__main__":
    main()

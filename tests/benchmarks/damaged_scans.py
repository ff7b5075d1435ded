"""`make damage`: how often damage to real scans moves a volume by over 10%, and how often that case is still `ok`.

One contrast of each case is damaged, and its volumes are compared with those of the sound case.
"""

import argparse
import csv
import logging
from pathlib import Path

import nibabel as nib
import numpy as np

import neurobundles
from neurobundles.data.finding import find_cases
from tests.benchmarks.race import numbered
from tests.benchmarks.scoring import held_out_ixi
from tests.damage import KINDS, UNSEEN_KINDS, WRONG_AXES, Head

STRENGTHS = (1 / 3, 2 / 3, 1)
TOLERANCE = 0.1


def damaged(images, labelled, rng):
    """The kind, the strength and the images, by contrast, of each damaged copy."""
    for kind in KINDS:
        for strength in STRENGTHS:
            name = str(rng.choice(list(images)))
            image = images[name]
            head = Head(image.get_fdata(dtype=np.float32), nib.affines.voxel_sizes(image.affine), labelled)
            copy = nib.Nifti1Image(kind(head, strength, rng).astype(np.float32), image.affine)
            yield kind.__name__, f"{strength:.2f}", images | {name: copy}
    for fault, matrix in WRONG_AXES.items():
        yield (
            "wrong_axes",
            fault,
            {name: nib.Nifti1Image(one.dataobj, matrix @ one.affine) for name, one in images.items()},
        )


def volumes_of(result):
    return result.volumes_mm3 | {key: result.measures.get(key) for key in ("brain_mm3", "intracranial_mm3")}


def said_of(result):
    return {"status": result.status, "quality": result.measures.get("quality"), "notes": "; ".join(result.notes)}


def outcome(model, images, sound):
    """`error` is the largest of any volume that both results have."""
    try:
        result = model.segment(images)
    except neurobundles.Refusal as refusal:
        return {"status": "failed", "error": np.inf, "notes": str(refusal)}
    own = volumes_of(result)
    error = max(abs(own[key] / mm3 - 1) for key, mm3 in volumes_of(sound).items() if mm3 and own[key] is not None)
    return {"error": round(error, 4), **said_of(result)}


def rows_of(model, case, rng):
    contrasts = case.contrasts_among(model.metadata.channels)
    files = dict(zip(contrasts, case.files_for(contrasts), strict=True))
    images = {name: nib.as_closest_canonical(nib.squeeze_image(nib.load(path))) for name, path in files.items()}
    sound = model.segment(images)
    yield {"case": case.id, "kind": "sound", "strength": "", "error": 0, **said_of(sound)}
    for kind, strength, copies in damaged(images, np.asarray(sound.mask.dataobj) > 0, rng):
        yield {"case": case.id, "kind": kind, "strength": strength, **outcome(model, copies, sound)}


def report(rows):
    groups = {kind: [row for row in rows if row["kind"] == kind] for kind in dict.fromkeys(row["kind"] for row in rows)}
    unseen = [kind.__name__ for kind in UNSEEN_KINDS]
    groups["all unseen"] = [row for row in rows if row["kind"] in unseen]
    groups["all damage"] = [row for row in rows if row["kind"] != "sound"]
    print(f"{'':16}{'cases':>7}{'off or failed':>15}{'of those, ok':>14}{'within 10%, not ok':>20}")
    for kind, members in groups.items():
        is_off = np.array([row["error"] > TOLERANCE for row in members], bool)
        is_ok = np.array([row["status"] == "ok" for row in members], bool)
        print(f"{kind:16}{len(members):7}{is_off.sum():15}{(is_off & is_ok).sum():14}{(~is_off & ~is_ok).sum():20}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle")
    parser.add_argument("data", type=Path, help="sound scans; a case's contrasts must share a grid")
    parser.add_argument("table", type=Path, help="gets a row for each scan")
    parser.add_argument("--ckpt_dir")
    parser.add_argument("--cases", help="the numbers that their ids end in, as 4,8")
    parser.add_argument("--ixi", choices=("val", "test"), help="the IXI heads that the ready models held out")
    arguments = parser.parse_args()
    cases = find_cases(arguments.data.resolve())
    if arguments.ixi:
        cases = held_out_ixi(cases, arguments.ixi)
    cases = numbered(cases, arguments.cases) if arguments.cases else cases
    model, rng = neurobundles.load(arguments.bundle, arguments.ckpt_dir), np.random.default_rng(0)
    logging.disable(logging.WARNING)  # the table has them
    rows = [row for case in cases for row in rows_of(model, case, rng)]
    with arguments.table.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    report(rows)


if __name__ == "__main__":
    main()

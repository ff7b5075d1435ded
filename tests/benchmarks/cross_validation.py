"""`make cross-validate`: the entrants of `make race` on several folds, and their mean test Dice.

Finished runs are kept in OUT.
"""

import nibabel as nib
import numpy as np

from neurobundles.bundle.setting_types import labels
from neurobundles.data.finding import find_cases, labelled
from tests.benchmarks.race import argument_parser, parts_of, race
from tests.benchmarks.scoring import case_list
from tests.helpers import save


def with_merged_labels(cases, classes, folder):
    """A case list whose label files number `classes` from 1, as the peer merges none."""
    columns, scans = [*cases[0].images, "label"], {}
    for case in cases:
        source = nib.load(case.labels["label"])
        values = source.get_fdata().round()
        merged = np.select([np.isin(values, own) for own in classes.values()], range(1, len(classes) + 1))
        label = save(folder / f"{case.id}.nii.gz", merged.astype(np.uint8), source.affine)
        scans[case.id] = [*(case.images[name] for name in columns[:-1]), label.resolve()]
    return case_list(folder / "cases.csv", scans, columns)


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("--folds", nargs="+", required=True, help="each TEST or TEST/VAL, by numbers as 2,4 or 1-64")
    parser.add_argument("--labels", type=labels, help='classes to merge, as "{GM: [3, 42], WM: [2, 41]}"')
    arguments = parser.parse_intermixed_args()
    cases = labelled(find_cases(arguments.data.resolve()), arguments.data)
    if classes := arguments.labels:
        arguments.data = with_merged_labels(cases, classes, arguments.out / "labels")
        arguments.labels = {name: number for number, name in enumerate(classes, start=1)}
        cases = find_cases(arguments.data.resolve())
    for entrant in arguments.entrants:
        scores = []
        for fold in arguments.folds:
            test, _, val = fold.partition("/")
            result = race(entrant, parts_of(cases, val, test), arguments.out / f"test-{test}", arguments)
            scores.append(result["dice"])
        print(f"{result['label']:60} mean test Dice {np.mean(scores):.4f}; {np.round(scores, 4).tolist()}", flush=True)


if __name__ == "__main__":
    main()

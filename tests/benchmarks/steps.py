"""Where a case's time goes. The run's reader and writer threads are made to work in turn, so the shares add up."""

from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor
from functools import wraps

from neurobundles.inference.inferer import VolumeInferer
from neurobundles.results import output_folder
from neurobundles.transforms import blobs, preparing, restoring
from tests.helpers import run

STEPS = {
    "checksums": [(output_folder, "checksum")],
    "reading": [(preparing, "read_scan"), (preparing, "read_label"), (preparing, "to_classes")],
    "z-scoring": [(preparing, "extract_brain")],
    "checks": [(preparing.JudgeScand, "__call__")],
    "resampling": [(preparing.ToModelGridd, "__call__"), (restoring.MostLikelyClassd, "__call__")],
    "network": [(VolumeInferer, "__call__")],
    "clean-up": [(blobs.CleanBlobsd, "__call__"), (restoring.ToInputGridd, "__call__")],
    "writing": [(output_folder, "write_volume")],
    "picture": [(output_folder, "three_views")],
    "distances": [(output_folder, "_metrics")],
    "report": [(output_folder.OutputFolder, "write_tables")],
}


def at_once(_pool, action, *arguments):
    future = Future()
    future.set_result(action(*arguments))
    return future


def step_seconds(bundle, config, clock, **settings):
    """Each step's seconds over the whole run."""
    seconds = Counter()

    def counted(name, action):
        @wraps(action)
        def count(*arguments, **options):
            began = clock()
            result = action(*arguments, **options)
            seconds[name] += clock() - began
            return result

        return count

    ThreadPoolExecutor.submit = at_once
    for name, places in STEPS.items():
        for owner, attribute in places:
            setattr(owner, attribute, counted(name, getattr(owner, attribute)))
    run(bundle, config, force=True, **settings)
    return seconds

"""Where a case's time goes. The run's reader and writer threads are made to work in turn, so the shares add up."""

from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor
from functools import wraps

from monai.transforms import Activationsd

from neurobundles.inferers.base import VolumeInferer
from neurobundles.qc import transforms as qc
from neurobundles.results import output_folder, writer
from neurobundles.transforms import blobs, loading, postprocessing, preprocessing
from tests.helpers import run

STEPS = {
    "checksums": [(output_folder, "checksum"), (output_folder, "content_checksum")],
    "reading": [(loading.LoadScand, "__call__")],
    "z-scoring": [(preprocessing.CropBraind, "__call__"), (preprocessing.ZScored, "__call__")],
    "checks": [(qc.CheckInputd, "__call__"), (qc.MeasureVolumesd, "__call__")],
    "resampling": [(preprocessing.ToModelGridd, "__call__"), (postprocessing.NativeArgmaxd, "__call__")],
    "network": [(VolumeInferer, "__call__"), (Activationsd, "__call__")],
    "clean-up": [(blobs.CleanBlobsd, "__call__"), (postprocessing.ToInputGridd, "__call__")],
    "writing": [(output_folder, "write_volume")],
    "picture": [(output_folder, "three_views")],
    "distances": [(output_folder, "class_numbers"), (output_folder, "compare_classes")],
    "report": [(writer, "write_overview")],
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

import pytest
from hypothesis import HealthCheck, settings

from neurobundles.data.phantoms import hippocampus_phantom, seven_tissue_phantom, tissue_phantom, write_phantoms
from tests.helpers import TINY, run

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=25, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def tissue_data(tmp_path_factory):
    return write_phantoms(tissue_phantom, tmp_path_factory.mktemp("tissue"), range(1, 7), 24)


@pytest.fixture(scope="session")
def hippocampus_data(tmp_path_factory):
    return write_phantoms(hippocampus_phantom, tmp_path_factory.mktemp("hippocampus"), range(1, 7), 32)


@pytest.fixture(scope="session")
def data_for(tmp_path_factory, tissue_data, hippocampus_data):
    """Labelled phantoms by bundle."""
    seven = write_phantoms(seven_tissue_phantom, tmp_path_factory.mktemp("seven"), range(1, 4), 32)
    hippocampi = dict.fromkeys(("hippocampus", "hippocampus_patch"), hippocampus_data)
    return {"brain_tissue": seven, "dense3d": tissue_data, "dilated": tissue_data, **hippocampi}


@pytest.fixture(scope="session")
def tissue_model(tmp_path_factory, tissue_data):
    """A dense3d model that has learned enough for its masks to mean something. Phantom 6 is its test case."""
    folder = tmp_path_factory.mktemp("model")
    longer = TINY["dense3d"] | {"max_epochs": 1, "steps_per_epoch": 60, "batch_size": 4, "learning_rate": 0.01}
    run("dense3d", "train", dataset_dir=tissue_data, ckpt_dir=folder, test_cases=6, val_cases=5, **longer)
    return folder

"""Training under MONAI Label, which lists the cases itself and expects the bundle's own model to be trained further."""

from ..model.storage import MODEL_FILE, read_metadata
from .settings import Settings


def continue_own_model(settings: Settings) -> None:
    """The network is built as the model file has it, whatever train.yaml says."""
    settings.is_served = True
    model = settings.bundle_root / "models" / MODEL_FILE
    if model.exists():
        options = read_metadata(model).options
        settings.values |= {key: value for key, value in options.items() if key in settings.values}
        settings.values["init_from"] = model

"""`model.pt`: a flat state dict with one more key, `description`, for its metadata."""

import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from ..data.errors import Refusal
from ..data.files import write_bytes
from .metadata import ModelMetadata

MODEL_FILE = "model.pt"
TRAINING_FOLDER = "training"
METADATA_KEY = "description"


def save_tensors(path: Path, content: Mapping[str, Any]) -> None:
    buffer = io.BytesIO()  # torch.save reports a full disk as an error in its zip writer
    torch.save(content, buffer)
    write_bytes(path, buffer.getvalue())


def load_tensors(path: Path, mapped: bool = False) -> dict[str, Any]:
    try:
        content = torch.load(path, map_location="cpu", weights_only=True, mmap=mapped)
    except FileNotFoundError as error:
        raise Refusal(f"{path}: no such file") from error
    except Exception as error:
        raise Refusal(f"{path}: is damaged, or holds more than tensors and plain values") from error
    if not isinstance(content, dict):
        raise Refusal(f"{path}: is not a state dict")
    return content


def save_model(path: Path, weights: Mapping[str, torch.Tensor], metadata: ModelMetadata) -> None:
    tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in weights.items()}
    save_tensors(path, {**tensors, METADATA_KEY: metadata.as_plain_values()})


def load_model(path: Path) -> tuple[dict[str, torch.Tensor], ModelMetadata]:
    weights = load_tensors(path)
    metadata = ModelMetadata.from_plain_values(weights.pop(METADATA_KEY, None), path)
    return weights, metadata


def read_metadata(path: Path) -> ModelMetadata:
    return ModelMetadata.from_plain_values(load_tensors(path, mapped=True).get(METADATA_KEY), path)

"""Putting stored weights into a network, and refusing those that do not fit."""

import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ..data.errors import Refusal
from ..networks.fusing import fused_copy
from .metadata import ModelMetadata
from .storage import METADATA_KEY, load_model

Architecture = Callable[..., nn.Module]  # a network's class
LOADING = threading.Lock()  # two threads that each put back the random state would leave another


def load_network(architecture: Architecture, path: Path) -> nn.Module:
    """The trained network of a model file whose architecture is one of ours."""
    weights, metadata = load_model(path)
    require_architecture(architecture.__name__, metadata, path)
    # Drawing a hundred million weights only to replace them takes a second; loading the meta device, a third of one.
    is_large = sum(tensor.numel() for tensor in weights.values()) > 2e7
    with torch.device("meta") if is_large else torch.random.fork_rng([]):
        network = architecture(**metadata.network_arguments)
    require_fit(network, weights, path)
    network.load_state_dict(weights, assign=True)
    return _taking_model_files(network).eval()


def load_fused(architecture: Architecture, path: Path) -> nn.Module:
    """For inference alone, in fp32."""
    with LOADING:
        return fused_copy(load_network(architecture, path), torch.float32)


def load_into(network: nn.Module, path: Path) -> nn.Module:
    weights, metadata = load_model(path)
    require_architecture(type(network).__name__, metadata, path)
    require_fit(network, weights, path)
    network.load_state_dict(weights)
    return _taking_model_files(network).eval()


def _taking_model_files(network: nn.Module) -> nn.Module:
    """The model zoo's exports load a whole model file, strictly."""
    network.register_load_state_dict_pre_hook(_drop_metadata)
    return network


def _drop_metadata(_network: nn.Module, state: dict[str, Any], *_: Any) -> None:
    state.pop(METADATA_KEY, None)


def load_for_fine_tuning(network: nn.Module, path: Path, out_channels: int) -> bool:
    """Layers whose size follows the number of classes start anew if that differs. Returns whether none did."""
    weights, metadata = load_model(path)
    require_architecture(type(network).__name__, metadata, path)
    fresh, added_outputs = network.state_dict(), out_channels - metadata.out_channels

    def differs_by_classes(name: str) -> bool:
        sides = zip(fresh[name].shape, weights[name].shape, strict=False)
        return {new - old for new, old in sides} - {0} == {added_outputs}

    anew = {name: fresh[name] for name in fresh.keys() & weights.keys() if differs_by_classes(name)}
    require_fit(network, weights | anew, f"{path} ({metadata.options})")
    network.load_state_dict(weights | anew)
    return not anew


def require_architecture(name: str, metadata: ModelMetadata, source: object) -> None:
    if metadata.architecture != name:
        raise Refusal(
            f"{source}: is a {metadata.architecture}, but this config runs a {name}. A model file names no code: "
            "run the bundle that trained it, with the overlay that set its network_def"
        )


def require_fit(network: nn.Module, weights: Mapping[str, Tensor | Any], source: object) -> None:
    expected = {name: tensor.shape for name, tensor in network.state_dict().items()}
    found = {name: getattr(tensor, "shape", None) for name, tensor in weights.items()}
    if differing := sorted(name for name in expected | found if expected.get(name) != found.get(name)):
        raise Refusal(f"{source}: its weights do not fit this network; the first that differs is {differing[0]}")

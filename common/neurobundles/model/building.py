"""Networks built from a description. They carry it, and refuse weights that do not fit."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import nn

from ..data.errors import Refusal
from .description import Description
from .storage import DESCRIPTION_KEY, load_model

Architecture = Callable[..., nn.Module]  # a network's class, or a partial of it that holds the options


def name_of(architecture: Architecture) -> str:
    return str(getattr(architecture, "func", architecture).__name__)


def options_of(architecture: Architecture) -> dict[str, Any]:
    return dict(getattr(architecture, "keywords", {}))


def description_of(network: nn.Module) -> Description:
    description: Description | None = getattr(network, "description", None)
    if description is None:
        raise Refusal("The network has no trained weights; train it with train.yaml first")
    return description


def build_network(architecture: Architecture, description: Description, source: object = "The model") -> nn.Module:
    if description.architecture != name_of(architecture):
        raise Refusal(f"{source}: is a {description.architecture}, but this bundle runs a {name_of(architecture)}")
    try:
        network: Any = architecture(**description.network_arguments)
    except ValueError as error:
        raise Refusal(str(error)) from error
    network.description = description
    network.register_load_state_dict_pre_hook(_take_description)
    return network


def load_network(architecture: Architecture, path: Path) -> nn.Module:
    weights, description = load_model(path)
    with torch.device("meta"):  # drawing a hundred million weights only to replace them takes a second
        network = build_network(architecture, description, path)
    require_fit(network, weights, path)
    network.load_state_dict(weights, assign=True)
    return network.eval()


def require_fit(network: nn.Module, weights: Mapping[str, Any], source: object) -> None:
    expected = {name: tensor.shape for name, tensor in network.state_dict().items()}
    found = {name: getattr(tensor, "shape", None) for name, tensor in weights.items()}
    if differing := sorted(name for name in expected | found if expected.get(name) != found.get(name)):
        raise Refusal(f"{source}: its weights do not fit this network; the first that differs is {differing[0]}")


def _take_description(network: Any, state: dict[str, Any], prefix: str, *_: Any) -> None:
    """MONAI Label builds a network once and later loads whatever model.pt holds into it, not strictly."""
    if prefix:
        return
    description = network.description
    if DESCRIPTION_KEY in state:
        description = Description.from_plain_values(state.pop(DESCRIPTION_KEY), "model.pt")
    if description.network_arguments != network.description.network_arguments:
        raise Refusal(
            f"model.pt is now for {description.network_arguments}, but the network was built for "
            f"{network.description.network_arguments}; restart the program that runs it"
        )
    require_fit(network, state, "model.pt")
    network.description = description


class Ensemble(nn.Module):
    """The models of several folds. Inferers average their probabilities."""

    def __init__(self, members: Sequence[nn.Module]) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)


def members_of(network: nn.Module) -> list[nn.Module]:
    return list(getattr(network, "members", [network]))


def members_for(network: nn.Module, digest: str) -> tuple[list[nn.Module], str]:
    """The members that may judge a scan, and its split. A fold's own validation cases go to that fold alone."""
    members = members_of(network)
    seen = [description_of(member).seen.get(digest, "test") for member in members]
    if "train" not in seen:
        return members, "val" if "val" in seen else "test"
    held_out = [member for member, split in zip(members, seen, strict=True) if split != "train"]
    return (held_out, "val") if held_out else (members, "train")

"""The settings of a transfer evaluation. Each is a flag of `invar eval transfer`."""

from dataclasses import dataclass
from typing import Annotated

from invar._utils.options import Arg, path, whole

_Folder = Annotated[str | None, Arg("DIR", lambda word: str(path(word)))]


@dataclass(frozen=True, kw_only=True)
class TransferConfig:
    """How much is rendered, fitted and scored for each camera of a twin."""

    renders: Annotated[int, Arg("N", whole(16, 1000))] = 100
    """Fit the probes on this many clean renders of each camera."""
    frames: Annotated[int, Arg("N", whole(2, 1000))] = 100
    """Score at most this many real frames of each camera."""
    seeds: Annotated[int, Arg("N", whole(1, 20))] = 3
    """Average over this many policy heads, each fitted from another seed."""
    tools: Annotated[tuple[str, ...], Arg("SITE_OR_BODY")] = ()
    """A site or body to locate, once for each. By default each arm's last body before its
    fingers, or every object if there is no arm."""
    domain_randomization: bool = False
    """Also score the backbone with probes that are fitted on randomized renders."""
    textures: _Folder = None
    """Photographs of surfaces, for the renders of --domain-randomization."""
    backgrounds: _Folder = None
    """Photographs of places, for the renders of --domain-randomization."""
    shuffle: bool = False
    """As a control, score each real frame against another frame's state."""


# A cheaper evaluation, for validation during training.
QUICK_TRANSFER = TransferConfig(frames=32, seeds=1)

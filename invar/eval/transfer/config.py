"""The settings of a transfer evaluation."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class TransferConfig:
    """How much is rendered, fitted and scored for each camera of a twin."""

    renders: int = 100
    """Clean renders to fit the probes on."""
    frames: int = 100
    """The most real frames that are scored."""
    seeds: int = 3
    """Policy heads that are fitted, each from another seed."""
    tools: tuple[str, ...] = ()
    """Sites or bodies to locate. By default each arm's end, or every object if there is no arm."""
    domain_randomization: bool = False
    """Also score the backbone with probes that are fitted on randomized renders."""
    textures: str | None = None
    backgrounds: str | None = None
    """Folders of photographs for those renders, as for `invar render`."""
    shuffle: bool = False
    """A control: score each real frame against another frame's state."""


# For use during training.
QUICK_TRANSFER = TransferConfig(frames=32, seeds=1)

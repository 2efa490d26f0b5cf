"""`invar.CustomEnv`, with which a user states what invar cannot infer about an environment."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from numpy.typing import ArrayLike


@dataclass(frozen=True)
class CustomEnv:
    """A user's environment, with whatever invar cannot infer about it, or should not.

    A factory may return one in place of the bare environment, and `invar.randomize` takes one.
    Each function here is called with `env`.
    """

    env: Any
    """A Gymnasium, dm_control or robosuite environment."""
    _: KW_ONLY
    success: Callable[[Any], bool] | None = None
    """Whether the task is done. It is asked after each step."""
    expert: Callable[[Any], Iterable[ArrayLike]] | None = None
    """A scripted expert: a generator of actions, each of which is executed before the next."""
    proprioception: Sequence[str] | Callable[[Any], Mapping[str, ArrayLike]] | None = None
    """The observation keys that a policy may read, or a function that gives named vectors."""
    cameras: Sequence[str] = ()
    """The cameras to render when none are named."""
    free_cameras: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """More cameras by name, each with `lookat` (m), `distance` (m), `azimuth` and `elevation`
    (degrees)."""
    objects: Sequence[str] = ()
    """The bodies that cannot move but belong to the task, such as a bin."""
    workspace: Sequence[Sequence[float]] | None = None
    """Where objects may lie, which clutter stays out of: the range of x, then of y (m)."""
    geom_groups: Sequence[int] | None = None
    """The geom groups to draw."""
    site_groups: Sequence[int] | None = None
    """The site groups to draw."""
    hide: Sequence[str] = ()
    """Names or patterns of the bodies, geoms and sites to leave out."""
    horizon: int | None = None
    """The most steps in an episode."""
    hz: float | None = None
    """The control rate."""
    physics: Callable[[Any], tuple[Any, Any]] | None = None
    """The current `MjModel` and `MjData`."""

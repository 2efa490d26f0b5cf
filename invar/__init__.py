"""A vision encoder for robot learning that ignores lighting, materials and backgrounds."""

from typing import TYPE_CHECKING, Any

from invar.errors import InvarError
from invar.version import __version__ as __version__

if TYPE_CHECKING:
    from invar.encoder import Encoder, Features, load
    from invar.eval.monitor import Monitor
    from invar.policy.policy import Policy, load_policy
    from invar.sim.envs.make import make_env

__all__ = [
    "Encoder",
    "Features",
    "InvarError",
    "Monitor",
    "Policy",
    "load",
    "load_policy",
    "make_env",
]


def __getattr__(name: str) -> Any:
    # Deferred, so that render workers and `invar --help` never import torch.
    if name == "make_env":
        from invar.sim.envs import make

        return make.make_env
    if name == "Monitor":
        from invar.eval import monitor

        return monitor.Monitor
    if name in ("Policy", "load_policy"):
        from invar.policy import policy

        return getattr(policy, name)
    if name in __all__:
        from invar import encoder

        return getattr(encoder, name)
    raise AttributeError(f"module 'invar' has no attribute {name!r}")

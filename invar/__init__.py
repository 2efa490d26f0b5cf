"""A vision encoder for robot learning that ignores lighting, materials and backgrounds."""

from typing import TYPE_CHECKING, Any

from invar._utils.triton_loading import guard_triton as _guard_triton
from invar.errors import InvarError
from invar.version import __version__ as __version__

if TYPE_CHECKING:
    from invar.encoder import Encoder, Features, load
    from invar.eval.monitor import Monitor
    from invar.policy.policy import Policy, load_policy
    from invar.sim.envs.custom import CustomEnv
    from invar.sim.envs.make import make_env, randomize

__all__ = [
    "CustomEnv",
    "Encoder",
    "Features",
    "InvarError",
    "Monitor",
    "Policy",
    "load",
    "load_policy",
    "make_env",
    "randomize",
]

_guard_triton()


def __getattr__(name: str) -> Any:
    """Import a public name on first use, so that workers and `invar --help` never import torch."""
    if name in ("Encoder", "Features", "load"):
        from invar.encoder import Encoder, Features, load

        return {"Encoder": Encoder, "Features": Features, "load": load}[name]
    if name in ("Policy", "load_policy"):
        from invar.policy.policy import Policy, load_policy

        return Policy if name == "Policy" else load_policy
    if name == "Monitor":
        from invar.eval.monitor import Monitor

        return Monitor
    if name in ("make_env", "randomize"):
        from invar.sim.envs.make import make_env, randomize

        return make_env if name == "make_env" else randomize
    if name == "CustomEnv":
        from invar.sim.envs.custom import CustomEnv

        return CustomEnv
    raise AttributeError(f"module 'invar' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})

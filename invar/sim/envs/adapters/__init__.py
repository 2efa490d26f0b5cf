"""One adapter for each family of MuJoCo environments. None imports its simulator until used."""

from invar.errors import InvarError
from invar.sim.envs.adapters.base import Adapter
from invar.sim.envs.adapters.dm_control import DmControlAdapter
from invar.sim.envs.adapters.gymnasium import GymnasiumAdapter
from invar.sim.envs.adapters.robosuite import RobosuiteAdapter
from invar.sim.envs.custom import CustomEnv

# The first that accepts an environment takes it. Gymnasium comes last, since it wraps the others.
ADAPTERS: tuple[type[Adapter], ...] = (RobosuiteAdapter, DmControlAdapter, GymnasiumAdapter)


def adapter_for(env: object) -> Adapter:
    custom = env if isinstance(env, CustomEnv) else CustomEnv(env)
    for kind in ADAPTERS:
        if (core := kind.find_core(custom.env)) is not None:
            return kind(custom, core)
    raise InvarError(
        f"A {type(custom.env).__name__} is not a Gymnasium, dm_control or robosuite environment. "
        "Give one environment, not a vector of them, and wrap any other kind in a gymnasium.Env."
    )

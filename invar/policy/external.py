"""Which environment a command means, when it is the user's and not one of our tasks.

Only a name that the user has typed may import a module. A data file can at most pick one of
robosuite's registered environments, and a stored policy names none.
"""

import re
from pathlib import Path

from invar.data.real.demonstrations import Demonstrations, open_demonstrations
from invar.errors import InvarError
from invar.sim.envs.spec import EnvSpec, has_robosuite


def env_label(env: EnvSpec) -> str:
    """The environment's name without the folder of its file, to be stored and shown."""
    return re.sub(r"^.*[/\\](?=[^/\\]*\.py:)", "", env.name)


def recorded_env(demos: Demonstrations) -> EnvSpec | None:
    """The robosuite environment that these demonstrations name, if robosuite is installed."""
    if demos.env_args and has_robosuite():
        return EnvSpec.from_robomimic(demos.env_args)
    return None


def require_env(name: str | None, data: Path | None) -> EnvSpec:
    """The environment that --env names, or else the one that the file in --data does."""
    if name:
        return EnvSpec(name)
    if data and not (data / "demos.json").is_file():
        demos = open_demonstrations(data)
        if env := recorded_env(demos):
            return env
        if demos.env_args:
            raise InvarError(
                f"{data} was recorded in robosuite, which is not installed. Run: pip install "
                "robosuite"
            )
    raise InvarError(
        f"{data or 'The policy'} has no simulator that invar may open unasked. Name the "
        "environment with --env MODULE:FACTORY or a Gymnasium id, or give --data a robomimic file."
    )

"""Environments as users make them, each with its own renderer."""

import importlib.util
import os

import gymnasium
import mujoco
import numpy as np
import pytest

from invar.sim.envs.spec import has_robosuite

SIDE = 96
PUCK = """<mujoco><worldbody><light pos="0 0 2"/><geom name="floor" type="plane" size="1 1 .1"/>
<camera name="front" pos="0 -.7 .6" xyaxes="1 0 0 0 .65 .76"/><camera name="top" pos="0 0 1"/>
<body name="puck" pos="0 0 .05"><joint name="x" type="slide" axis="1 0 0" damping="9"/>
<joint name="y" type="slide" axis="0 1 0" damping="9"/><geom size=".05" rgba="0 0 1 1"/></body>
<body name="post" pos=".2 0 .05"><geom type="box" size=".04 .04 .05" rgba="0 1 0 1"/></body>
<body name="ball" pos="-.2 .2 .04"><freejoint/><geom size=".04" rgba="1 0 0 1"/></body>
{extra}</worldbody><actuator><motor joint="x" gear="9"/><motor joint="y" gear="9"/></actuator>
</mujoco>"""


class Puck(gymnasium.Env):
    """A reset builds the model again, and moves a jointless post with NumPy's global state."""

    action_space = gymnasium.spaces.Box(-1, 1, (2,))
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (9,), np.float64)

    def __init__(self):
        self.extra = ""
        self.build()

    def build(self):
        self.model = mujoco.MjModel.from_xml_string(PUCK.format(extra=self.extra))
        self.data = mujoco.MjData(self.model)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.build()
        self.model.body("post").pos[:2] = np.random.uniform(0.15, 0.25), np.random.uniform(-0.2, 0)
        mujoco.mj_forward(self.model, self.data)
        return self.data.qpos.copy(), {}

    def step(self, action):
        self.data.ctrl[:] = action
        mujoco.mj_step(self.model, self.data, 25)
        return self.data.qpos.copy(), 0.0, False, False, {}

    def to_post(self):
        return self.model.body("post").pos[:2] - self.data.qpos[:2]


def require(package):
    """Skip without the simulator, unless `make test-sims` has built an environment for it."""
    # gymnasium-robotics 1.4.2 relies on this comparison, which is false in recent MuJoCo.
    runs = package != "gymnasium_robotics" or np.int32(2) in (mujoco.mjtJoint.mjJNT_SLIDE,)
    if package == "robosuite":  # The dev install has its files alone, for their robots.
        runs = has_robosuite()
    if not (importlib.util.find_spec(package) and runs):
        is_promised = os.environ.get("INVAR_REQUIRE_SIMULATOR") == package
        reason = f"needs {package}, on a MuJoCo that it supports: run make test-sims"
        (pytest.fail if is_promised else pytest.skip)(reason)


def _gymnasium(package, name):
    require(package)
    env = gymnasium.make(f"{package}:{name}", render_mode="rgb_array", width=SIDE, height=SIDE)
    return env, env.render


def _robosuite(task, **options):
    require("robosuite")
    import robosuite

    env = robosuite.make(task, robots="Panda", use_camera_obs=False, **options)
    return env, lambda: env.sim.render(SIDE, SIDE, camera_name="agentview")[::-1]


def _aloha():
    require("gym_aloha")
    name = "gym_aloha:gym_aloha/AlohaTransferCube-v0"
    env = gymnasium.make(name, visualization_width=SIDE, visualization_height=SIDE)
    return env, env.render


def _dm_control():
    require("dm_control")
    from dm_control import suite

    env = suite.load("reacher", "easy")  # A reset moves its target, which is a geom of the world.
    return env, lambda: env.physics.render(SIDE, SIDE, camera_id=0)


# Each gives an environment, and a function that calls its own renderer.
MAKERS = {
    "fetch": lambda: _gymnasium("gymnasium_robotics", "FetchPickAndPlace-v4"),
    "maze": lambda: _gymnasium("gymnasium_robotics", "PointMaze_UMaze-v3"),
    "lift": lambda: _robosuite("Lift"),
    "door": lambda: _robosuite("Door", hard_reset=False),
    "aloha": _aloha,
    "reacher": _dm_control,
}


def difference(first, second):
    """The mean absolute difference of two frames, in levels of 255."""
    return np.abs(first.astype(int) - second).mean()

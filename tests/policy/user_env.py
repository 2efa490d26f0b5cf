"""A user's environment with an expert, and its demonstrations in each format that people keep."""

import json

import gymnasium
import h5py
import mujoco
import numpy as np

import invar

NAME = "tests.policy.user_env:make"
XML = """<mujoco><option gravity="0 0 0"/><worldbody><light pos="0 0 2"/>
<geom name="floor" type="plane" size="1 1 .1" rgba=".5 .5 .5 1"/>
<camera name="top" pos="0 0 1"/><camera name="side" pos="0 -.8 .5" xyaxes="1 0 0 0 .5 .8"/>
<body name="hand" pos="0 0 .06"><joint name="x" type="slide" axis="1 0 0"/>
<joint name="y" type="slide" axis="0 1 0"/><geom size=".06" rgba="0 0 1 1"/></body>
<body name="ball" pos="0 0 .06"><freejoint/><geom size="{radius}" rgba="1 0 0 1"/></body>
</worldbody><actuator><motor joint="x"/><motor joint="y"/></actuator></mujoco>"""
SPEED = 0.05  # m a step
HZ = 10


class Reach(gymnasium.Env):
    """A blue hand must reach a red ball, which starts anywhere on a circle."""

    metadata = {"render_fps": HZ}  # noqa: RUF012
    action_space = gymnasium.spaces.Box(-1, 1, (2,))
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (9,), np.float64)

    def __init__(self):
        self.model = mujoco.MjModel.from_xml_string(XML.format(radius=0.06))
        self.data = mujoco.MjData(self.model)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        mujoco.mj_resetData(self.model, self.data)
        angle = self.np_random.uniform(0, 2 * np.pi)
        self.data.qpos[2:4] = 0.3 * np.cos(angle), 0.3 * np.sin(angle)
        return self.data.qpos.copy(), {}

    def step(self, action):
        self.data.qpos[:2] += SPEED * np.clip(action, -1, 1)
        info = {"is_success": np.linalg.norm(self.to_ball()) < 0.1}
        return self.data.qpos.copy(), 0.0, False, False, info

    def to_ball(self):
        return self.data.qpos[2:4] - self.data.qpos[:2]


class MovingFloor(Reach):
    """A reset also moves a body in the model, which no state vector holds."""

    def reset(self, *, seed=None, options=None):
        result = super().reset(seed=seed)
        self.model.body("hand").pos[2] = self.np_random.uniform(0.06, 0.3)
        return result


class Unseeded(Reach):
    """It samples from a generator of its own, which no reset seeds."""

    def __init__(self):
        super().__init__()
        self.rng = np.random.default_rng(0)

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=int(self.rng.integers(1000)))


class OneStart(Reach):
    """Every episode starts in the same state."""

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=0)


def expert(env):
    while True:
        yield env.to_ball() / np.linalg.norm(env.to_ball())


def make():
    return invar.CustomEnv(Reach(), expert=expert, horizon=30)


def make_moving():
    return invar.CustomEnv(MovingFloor(), horizon=30)


def record(seed):
    """An expert episode's qpos and actions."""
    env = Reach()
    env.reset(seed=seed)
    steps = []
    for action in expert(env):
        steps.append((env.data.qpos.copy(), action))
        if env.step(action)[4]["is_success"]:
            break
    return tuple(map(np.array, zip(*steps, strict=True)))


def write_robomimic(path, episodes=3, radii=None):
    """With `radii`, each episode has a model of its own."""
    with h5py.File(path, "w") as file:
        data = file.create_group("data")
        data.attrs["env_args"] = json.dumps({"env_name": NAME, "type": 2, "env_kwargs": {}})
        data.attrs["fps"] = HZ
        for number in range(episodes):
            qpos, actions = record(number)
            times = np.arange(len(qpos))[:, None] / HZ
            group = data.create_group(f"demo_{number}")
            group["states"] = np.hstack([times, qpos, np.zeros((len(qpos), 8))])
            group["actions"] = actions
            group["obs/robot0_eef_pos"] = qpos[:, :2]
            if radii:
                group.attrs["model_file"] = XML.format(radius=radii[number])
    return path


def write_act(folder, episodes=3, sizes=None, with_objects=False):
    """`sizes` gives each camera's height and width. Its frames are noise."""
    folder.mkdir()
    rng = np.random.default_rng(0)
    for number in range(episodes):
        qpos, actions = record(number)
        with h5py.File(folder / f"episode_{number}.hdf5", "w") as file:
            file["action"] = actions
            file["observations/qpos"] = qpos[:, :2]
            if with_objects:
                file["observations/env_state"] = qpos[:, 2:]
            for camera, size in (sizes or {}).items():
                frames = rng.integers(256, size=(len(qpos), *size, 3), dtype=np.uint8)
                file[f"observations/images/{camera}"] = frames
    return folder

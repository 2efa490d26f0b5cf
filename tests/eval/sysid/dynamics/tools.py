"""A small arm, and logs of it from a plain MuJoCo loop that shares no code with the replay."""

import mujoco
import numpy as np

RATE = 50
TIMESTEP = 0.005
JOINTS = ("turn", "lift")


def write_arm(path, gains=(300, 300), damping=1.0, extra=""):
    path.write_text(
        f"""<mujoco><compiler angle="radian"/>
        <option timestep="{TIMESTEP}" integrator="implicitfast"/>
        <default><joint damping="{damping}" armature=".02" range="-1.5 1.5"/>
          <geom type="capsule" size=".02" contype="0"/></default>
        <worldbody><body name="column"><joint name="turn"/><geom fromto="0 0 0 0 0 .2"/>
          <body name="boom" pos="0 0 .2"><joint name="lift" axis="0 1 0"/>
            <geom fromto="0 0 0 .3 0 0"/><site name="tip" pos=".3 0 0"/>{extra}</body></body>
        </worldbody><actuator><position joint="turn" kp="{gains[0]}"/>
          <position joint="lift" kp="{gains[1]}"/></actuator></mujoco>"""
    )
    return path


def record(path, seed, seconds=4, delay_steps=0, highest=np.inf):
    """The arrays of one motion. Commands are logged before they are delayed and clamped."""
    model = mujoco.MjModel.from_xml_path(str(path))
    rng = np.random.default_rng(seed)
    data = mujoco.MjData(model)
    times = np.arange(seconds * RATE) / RATE
    waves = np.sin(times[:, None, None] * rng.uniform(1, 9, (2, 3)))
    command = waves @ [0.5, 0.3, 0.1]
    positions = []
    substeps = round(1 / RATE / TIMESTEP)
    for step in range(len(times) * substeps):
        if step % substeps == 0:
            positions.append(data.qpos[:2].copy())
        data.ctrl[:2] = np.minimum(command[max(0, step - delay_steps) // substeps], highest)
        mujoco.mj_step(model, data)
    return {"time_s": times, "command": command, "position": np.array(positions)}


def write_logs(folder, path, count=3, change=dict, **options):
    folder.mkdir()
    for seed in range(count):
        np.savez(folder / f"{seed}.npz", **change(record(path, seed, **options)))
    return folder

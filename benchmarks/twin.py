"""A twin of the scene in so101-clip: an SO-101 that presses two buttons, seen from above.

python benchmarks/twin.py FOLDER    writes scene.xml and states.npy there

The clip has no joint angles and no camera pose. Sizes, colours and poses were estimated from the
clip's first half, which is the part that the probes use as their reference.
"""

import argparse
from pathlib import Path

import mujoco
import numpy as np
from scipy.interpolate import PchipInterpolator
from scipy.optimize import least_squares

from invar.sim.robots import menagerie

BUTTONS = {"green": (0.322, -0.085), "blue": (0.328, 0.094)}
REST = np.array([0, -1.7, 1.45, 0.85, 0, -0.1])
EPISODES = 60
STEPS = 120
# A joint makes a button an object, which stays in front of a plate.
BUTTON = """<body name="{0}_button" pos="{1} {2} 0"><joint type="slide"/>
      <geom class="collar" size=".045 .006" pos="0 0 .006"/>
      <geom class="collar" size=".039 .013" pos="0 0 .013"/>
      <geom type="ellipsoid" size=".035 .035 .013" pos="0 0 .03" material="{0}"/></body>"""
SCENE = """<mujoco model="so101 twin">
  <include file="arm.xml"/>
  <visual><headlight ambient=".62 .61 .61" diffuse=".2 .2 .2" specular="0 0 0"/></visual>
  <default><default class="collar"><geom type="cylinder" rgba=".75 .75 .82 1"/></default></default>
  <asset>
    <material name="matt" specular="0"/>
    <material name="green" rgba=".58 .8 .33 1" specular="1" shininess="1"/>
    <material name="blue" rgba=".02 .4 .8 1" specular="1" shininess="1"/>
  </asset>
  <worldbody>
    <light pos="-.3 -.45 1.3" dir=".45 .45 -1.3" diffuse=".12 .115 .11" specular=".4 .4 .4"/>
    <light pos="-.3 .45 1.3" dir=".45 -.45 -1.3" diffuse=".12 .115 .11" specular=".4 .4 .4"/>
    <camera name="above" pos=".657 .016 .483" xyaxes="0 1 0 -.645 0 .764" fovy="40.5"/>
    <geom name="table" type="box" pos=".38 0 -.017" size=".4 .8 .015" material="matt"/>
    <geom name="floor" type="plane" pos="0 0 -.75" size="4 4 .1" material="matt"
      rgba=".68 .7 .75 1"/>
    <geom name="rack" type="box" pos="-1.65 -.3 -.3" size=".1 .9 .38" material="matt"
      rgba=".17 .18 .22 1"/>
    {buttons}
  </worldbody>
</mujoco>"""


def white_arm() -> str:
    arm = menagerie.published("robotstudio_so101", "so101")
    arm.delete(arm.body("camera_mount"))
    for material in arm.materials:
        if material.rgba[0] > 0.5:  # the printed parts, which Menagerie has in yellow
            material.rgba = 1, 0.99, 0.95, 1
    arm.meshdir = str(Path(arm.modelfiledir).absolute() / arm.meshdir)
    return arm.to_xml()


def press(model: mujoco.MjModel, rng: np.random.Generator) -> np.ndarray:
    """A trajectory (STEPS, nq) from rest to one button, to the other, and back."""
    data = mujoco.MjData(model)

    def solve_ik(target: np.ndarray) -> np.ndarray:
        def residual(angles: np.ndarray) -> np.ndarray:
            data.qpos[:6] = [*angles, *REST[4:]]
            mujoco.mj_kinematics(model, data)
            pitch = angles[1:].sum() - 0.9
            return np.append(data.site("gripperframe").xpos - target, 0.01 * pitch)

        return np.append(least_squares(residual, np.zeros(4)).x, REST[4:])

    poses = [REST, REST]
    for x, y in rng.permutation(list(BUTTONS.values())):
        for back, height in ((0.1, 0.12), (0.02, 0.08), (0, 0.042), (0.08, 0.12)):
            poses.append(solve_ik(np.array([x - back, y, height]) + rng.normal(0, 0.008, 3)))
    poses += [REST, REST]
    path = PchipInterpolator(np.linspace(0, 1, len(poses)), poses)(np.linspace(0, 1, STEPS))
    return np.pad(path + rng.normal(0, 0.02, 6), ((0, 0), (0, model.nq - 6)))


def write(folder: Path) -> None:
    folder.mkdir(parents=True)
    buttons = "\n    ".join(BUTTON.format(name, *place) for name, place in BUTTONS.items())
    (folder / "arm.xml").write_text(white_arm())
    (folder / "scene.xml").write_text(SCENE.format(buttons=buttons))
    model = mujoco.MjModel.from_xml_path(str(folder / "scene.xml"))
    rng = np.random.default_rng(0)
    np.save(folder / "states.npy", [press(model, rng) for _ in range(EPISODES)])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    write(parser.parse_args().folder)

"""A small arm on a cluttered floor, filmed with MuJoCo's own renderer."""

import mujoco
import numpy as np
from scipy import ndimage

SIZE = (120, 160)
JOINTS = ["pan", "lift", "elbow", "gripper"]
SCENE = """<mujoco><compiler angle="radian"/><visual><quality offsamples="0"/></visual>
<statistic extent="1"/><default><geom contype="0" rgba=".9 .85 .3 1"/></default>
<worldbody><light pos="1 -1 2" castshadow="false"/><geom name="floor" type="plane" size="3 3 .1"/>
<camera name="side" pos=".55 -.55 .55" xyaxes="1 .8 0 -.3 .4 1" fovy="50"/>
<site group="4" name="corner" pos=".2 -.2 0"/>
<body name="base"><geom type="box" size=".07 .07 .04" pos="0 0 .04"/>
 <body name="turret" pos="0 0 .1"><joint name="pan" range="-2 2"/><geom size=".04"/>
  <body name="upper"><joint name="lift" axis="0 1 0" range="-2 2"/>
   <geom type="box" size=".025 .025 .12" pos="0 0 .12"/>
   <body name="fore" pos="0 0 .24"><joint name="elbow" axis="0 1 0" range="-2 2"/>
    <geom type="box" size=".09 .02 .02" pos=".09 0 0" rgba=".3 .6 1 1"/>
    <camera name="wrist" pos=".15 0 .07" xyaxes="0 -1 0 .45 0 1" fovy="60"/>
    <site group="4" name="tip" pos=".27 0 0"/>
    <body pos=".23 .015 0"><joint name="gripper" type="slide" axis="0 1 0" range="0 .04"/>
     <geom type="box" size=".05 .006 .012"/></body>
    <body pos=".23 -.015 0"><joint name="finger" type="slide" axis="0 -1 0" range="0 .04"/>
     <geom type="box" size=".05 .006 .012"/></body>
</body></body></body></body>{extra}</worldbody>
<equality><joint joint1="gripper" joint2="finger"/></equality></mujoco>"""
CUBE = '<body name="cube" pos=".2 .2 .05"><freejoint/><geom type="box" size=".05 .05 .05"/></body>'


def spec(extra=""):
    return mujoco.MjSpec.from_string(SCENE.format(extra=extra))


def motion(times):
    """(steps, 5) qpos."""
    waves = np.sin(np.outer(times, [0.17, 0.23, 0.13, 0.19]) + np.arange(4))
    joints = [0, 0.3, 0, 0.02] + waves * [1.1, 0.45, 0.5, 0.018]
    return np.column_stack([joints, joints[:, -1]])


def film(states, cameras):
    """(steps, cameras, H, W, 3), with a floor that the scene to be calibrated lacks."""
    real = spec()
    clutter = ndimage.zoom(
        np.random.default_rng(0).uniform(0, 170, (16, 16, 3)), (8, 8, 1), order=0
    )
    kind = mujoco.mjtTexture.mjTEXTURE_2D
    texture = real.add_texture(name="clutter", type=kind, width=128, height=128, nchannel=3)
    texture.data = clutter.astype(np.uint8).tobytes()
    real.add_material(name="clutter", texrepeat=[4, 4]).textures[1] = "clutter"
    real.geom("floor").material = "clutter"
    model = real.compile()
    data = mujoco.MjData(model)
    frames = np.empty((len(states), len(cameras), *SIZE, 3), np.uint8)
    with mujoco.Renderer(model, *SIZE) as renderer:
        for step, qpos in enumerate(states):
            data.qpos[:] = qpos
            mujoco.mj_forward(model, data)
            for index, camera in enumerate(cameras):
                renderer.update_scene(data, camera)
                frames[step, index] = renderer.render()
    return frames

"""Small scenes around one two-link arm, and the tools to look at them."""

import mujoco
import numpy as np

from invar.sim.randomization import CameraShot, DomainRandomizer, TextureBank
from invar.sim.render.camera import Viewpoint, project
from invar.sim.render.renderer import Renderer
from invar.sim.scene import Scene
from invar.sim.visibility import Visibility

SIDE = 64
FLOOR = '<geom name="floor" type="plane" size="2 2 .1" rgba=".5 .5 .5 1"/>'
LINK = '<geom type="capsule" fromto="0 0 0 0 0 .3" size=".04" rgba="1 1 1 1"/>'


def arm_xml(world="", top="", link=LINK, floor=FLOOR):
    """A post that turns, and a boom that tilts. The camera looks along +y at the post's middle."""
    return f"""<mujoco>{top}<worldbody><light pos="0 -1 2" dir="0 1 -2"/>{floor}
      <camera name="front" pos="0 -1 .5" xyaxes="1 0 0 0 .33 1"/>
      <body name="post"><joint name="yaw" axis="0 0 1" range="-90 90"/>{link}
        <body name="boom" pos="0 0 .3"><joint name="tilt" axis="0 1 0" range="-30 30"/>
          <geom type="capsule" fromto="0 0 0 .2 0 0" size=".02" rgba="1 1 1 1"/>
          <camera name="wrist" pos=".2 0 -.05"/>
        </body>
      </body>{world}</worldbody>
      <actuator><position joint="yaw"/><position joint="tilt"/></actuator></mujoco>"""


def arm(world="", top="", visibility=Visibility(), **parts):  # noqa: B008
    return Scene(mujoco.MjSpec.from_string(arm_xml(world, top, **parts)), visibility=visibility)


def appearance(seed, *factors):
    randomizer = DomainRandomizer(TextureBank(), repaint_objects=True)
    sampled = randomizer.sample(np.random.default_rng(seed), "train")
    return {name: sampled[name] for name in factors or sampled}


class Look:
    """A scene's clean view, one view for each appearance, and its mask."""

    def __init__(self, scene, *appearances, state=None, camera="front", side=SIDE, protect=()):
        self.scene = scene
        with Renderer(scene, side, side) as renderer:
            data = scene.pose(scene.model.qpos0 if state is None else state)
            shot = CameraShot(renderer, data, Viewpoint(camera))
            views = DomainRandomizer(TextureBank(protect=protect)).render_views(shot, appearances)
            self.mask = renderer.downsample(shot.mask)
        self.camera = shot.camera
        self.clean, *self.views = (view.image.astype(int) for view in views)

    def pixel(self, *point):
        x, y = project(self.camera, np.array([point], float))[0]
        return int(y), int(x)

    def part(self, *point):
        part = self.scene.parts[self.mask[self.pixel(*point)]]
        return part.name, part.role

    def where(self, name):
        return self.mask == [part.name for part in self.scene.parts].index(name)

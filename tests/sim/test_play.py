import mujoco
import numpy as np
import pytest

from invar.sim import tabletop
from invar.sim.control import Controller
from invar.sim.objects import COLOURS, KINDS
from invar.sim.play import play
from invar.sim.robots import ROBOTS
from invar.sim.shapes import Shape

ARM = ROBOTS["builtin"]


@pytest.mark.parametrize("kind", [kind for split in KINDS.values() for kind in split.values()])
def test_an_object_rests_on_the_table_as_it_was_made(kind):
    spec = mujoco.MjSpec()
    spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_PLANE, size=(1, 1, 1))
    body = spec.worldbody.add_body(name="thing", pos=(0, 0, 0.004))
    body.add_freejoint()
    kind(Shape(spec, body, np.random.default_rng(0), COLOURS))
    model = spec.compile()
    data = mujoco.MjData(model)
    mujoco.mj_step(model, data, 500)
    assert 0.005 < model.body_mass[1] < 0.5
    assert np.abs(data.qpos[:3]).max() < 0.02
    assert data.xmat[1, 8] > 0.9


def test_the_hand_goes_where_it_is_sent():
    scene = tabletop.build(np.random.default_rng(0), ARM, "train")
    data = mujoco.MjData(scene.model)
    arm = Controller(scene.model, data, ARM)
    for target in ([0.1, 0.2, 0.18], [-0.14, -0.22, 0.22]):
        list(arm.move(np.array(target), yaw=0.5))
        list(arm.wait(0.5))
        assert data.site("tool").xpos == pytest.approx(target, abs=0.005)
        assert data.site("tool").xmat[8] < -0.99


def test_play_lifts_objects_through_contact():
    lifted = 0
    for seed in range(10):
        rng = np.random.default_rng(seed)
        states, actions = play(rng, tabletop.build(rng, ARM, "train"), ARM)
        assert len(states) == len(actions)
        lifted += states[:, 10::7].max() > 0.1  # the height of each object
    assert lifted >= 4

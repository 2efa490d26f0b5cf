import mujoco
import numpy as np
import pytest

from invar.sim.objects.household import COLORS, KINDS
from invar.sim.objects.shapes import Primitive


@pytest.mark.parametrize("kind", [kind for split in KINDS.values() for kind in split])
def test_an_object_rests_on_the_table_as_it_was_made(kind):
    spec = mujoco.MjSpec()
    spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_PLANE, size=(1, 1, 1))
    body = spec.worldbody.add_body(name="thing", pos=(0, 0, 0.004))
    body.add_freejoint()
    kind(Primitive(spec, body, np.random.default_rng(0), COLORS))
    model = spec.compile()
    data = mujoco.MjData(model)
    mujoco.mj_step(model, data, 500)
    assert 0.005 < model.body_mass[1] < 0.5
    assert np.abs(data.qpos[:3]).max() < 0.02
    assert data.xmat[1, 8] > 0.9

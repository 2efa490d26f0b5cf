"""What is drawn of an outside scene, in which state, and with which role."""

import copy
import json

import mujoco
import pytest

from invar.errors import InvarError
from invar.sim import mjcf
from invar.sim.scene import Scene
from invar.sim.state import SceneState
from invar.sim.visibility import Visibility
from tests.helpers import WEDGE
from tests.sim.scenes import LINK, Look, appearance, arm, arm_xml

VISUAL = 'group="1" contype="0" conaffinity="0"'
HULL = '<geom name="hull" type="box" pos="0 0 .15" size=".06 .06 .16" rgba="0 1 0 1"/>'
TWICE = HULL + LINK.replace("<geom", f"<geom {VISUAL}")


def greens(image):
    return int((image[..., 1] > image[..., 0] + 40).sum())


def test_a_hull_under_a_visual_shape_is_not_drawn():
    look = Look(arm(link=TWICE))
    plain = Look(arm())
    assert (look.clean == plain.clean).all()
    assert (look.mask == plain.mask).all()


@pytest.mark.parametrize(
    "decoration",
    [
        f'<geom {VISUAL} type="box" pos="0 -.06 .2" size=".02 .002 .02"/>',
        f'<geom {VISUAL} type="sphere" pos="0 0 .15" size=".6" rgba="1 1 1 .05"/>',
    ],
    ids=["label", "zone"],
)
def test_a_decorated_body_keeps_its_shape(decoration):
    assert greens(Look(arm(link=HULL + decoration)).clean) > 100


def test_groups_and_hidden_names_override_the_default():
    shown = Look(arm(link=TWICE, visibility=Visibility(geom_groups=(0,))))
    assert greens(shown.clean) > 100
    high = Look(arm(link=HULL.replace("<geom", '<geom group="4"'), visibility=Visibility((0, 4))))
    assert (high.clean == shown.clean).all()
    without = Look(arm(visibility=Visibility(hidden=("po*",))))
    assert not without.scene.is_foreground[without.mask].any()
    with pytest.raises(InvarError, match=r"no 'bom' to hide.*boom"):
        arm(visibility=Visibility(hidden=("bom",)))


def test_a_drawn_site_is_an_object_that_keeps_its_color():
    site = '<site name="goal" pos="-.2 0 .2" size=".05" rgba="0 1 0 1"/>'
    assert greens(Look(arm(site)).clean) == 0
    scene = arm(site, visibility=Visibility(site_groups=(0,)))
    look = Look(scene, appearance(0, "materials", "table"))
    assert look.part(-0.2, 0, 0.2) == ("goal", "object")
    pixel = look.pixel(-0.2, 0, 0.2)
    assert (look.views[0][pixel] == look.clean[pixel]).all()
    invisible = arm(site.replace("0 1 0 1", "0 1 0 0"), visibility=scene.visibility)
    assert Look(invisible).part(-0.2, 0, 0.2) == ("floor", "scenery")


def test_a_compiled_model_is_painted_as_its_spec_is():
    top = """<asset><texture name="t" type="2d" builtin="checker" width="8" height="8"/>
      <material name="m" texture="t"/></asset>"""
    xml = arm_xml(top=top, floor='<geom type="plane" size="2 2 .1" material="m"/>')
    compiled = Look(Scene(mujoco.MjModel.from_xml_string(xml)), appearance(1))
    from_spec = Look(Scene(mujoco.MjSpec.from_string(xml)), appearance(1))
    assert (compiled.views[0] == from_spec.views[0]).all()
    assert abs(compiled.views[0] - compiled.clean).mean() > 20


def test_a_state_holds_mocap_and_what_a_reset_wrote_to_the_model():
    world = """<body name="goal" mocap="true" pos="0 0 2">
        <geom size=".05" contype="0" conaffinity="0"/></body>
      <body name="door" pos="0 0 3"><geom size=".05"/></body>"""
    model = mujoco.MjModel.from_xml_string(arm_xml(world))
    scene = Scene(copy.copy(model))
    data = mujoco.MjData(model)
    data.mocap_pos[0] = -0.2, 0, 0.3
    model.body("door").pos = -0.2, 0, 0.1
    model.geom_rgba[-1] = 0, 1, 0, 1
    record = json.loads(json.dumps(scene.capture(model, data).to_record()))
    assert record["body_pos"] == {"4": [-0.2, 0, 0.1]}
    look = Look(scene, state=SceneState.from_record(record))
    assert look.part(-0.2, 0, 0.3) == ("goal", "object")
    assert look.part(-0.2, 0, 0.1) == ("door", "scenery")
    assert greens(look.clean) > 20
    old = Look(scene, state=SceneState.from_record({"qpos": [0, 0]}))
    assert (old.clean == Look(arm(world)).clean).all()
    with pytest.raises(InvarError, match="cannot set 'geom_type'"):
        SceneState.from_record({"qpos": [0, 0], "geom_type": {"0": 1}})


def test_an_arm_that_a_mocap_body_leads_is_the_robot_and_a_door_is_not():
    xml = """<mujoco><worldbody><body name="lead" mocap="true"/>
      <body name="arm"><joint/><geom size=".1"/></body>
      <body name="door" pos="1 0 0"><joint/><geom size=".1"/></body></worldbody>
      <equality><weld body1="lead" body2="arm"/></equality></mujoco>"""
    assert Scene(mujoco.MjSpec.from_string(xml)).body_roles[2:] == ["robot", "object"]


def test_discarded_visuals_are_drawn():
    look = Look(arm(top='<compiler discardvisual="true"/>', link=TWICE), appearance(0))
    assert (look.clean == Look(arm()).clean).all()
    assert abs(look.views[0] - look.clean)[look.where("post")].mean() > 10


def urdf(folder, visual, collision='<box size=".5 .5 .5"/>'):
    """A foot on a fixed root, and a mast that tilts. Neither has a mass."""
    path = folder / "urdf" / "robot.urdf"
    path.parent.mkdir(parents=True)
    path.write_text(f"""<robot name="r"><link name="root"/>
      <link name="foot"><visual><geometry>{visual}</geometry></visual>
        <collision><geometry>{collision}</geometry></collision></link>
      <link name="cover"><visual><geometry><sphere radius=".02"/></geometry></visual></link>
      <link name="mast"><visual><geometry><sphere radius=".03"/></geometry></visual></link>
      <joint name="a" type="fixed"><parent link="root"/><child link="foot"/></joint>
      <joint name="b" type="fixed"><parent link="root"/><child link="cover"/></joint>
      <joint name="c" type="continuous"><parent link="foot"/><child link="mast"/></joint>
      </robot>""")
    return path


def drawn(scene):
    model = scene.model
    return sorted(
        (scene.parts[part].name, scene.parts[part].role, mujoco.mjtGeom(kind).name[7:])
        for part, kind, group in zip(
            scene.geom_part, model.geom_type, model.geom_group, strict=True
        )
        if group < 3
    )


def test_a_urdf_shows_its_visuals_and_is_all_robot(tmp_path):
    scene = mjcf.load_scene(urdf(tmp_path, '<cylinder radius=".1" length=".1"/>'))
    assert drawn(scene) == [
        ("cover", "robot", "SPHERE"),
        ("foot", "robot", "CYLINDER"),
        ("mast", "robot", "SPHERE"),
    ]


@pytest.mark.parametrize("folder", ["bot", "bot-main", "other"])
def test_a_urdf_finds_its_package_and_tells_meshes_of_one_name_apart(tmp_path, folder):
    meshes = (
        '<mesh filename="package://bot/visual/foot.dae"/>',
        '<mesh filename="package://bot/collision/foot.obj"/>',
    )
    path = urdf(tmp_path / folder, *meshes)
    package = tmp_path / folder.replace("other", "bot")
    for kind, text in (("visual", WEDGE), ("collision", WEDGE + "\nv 9 9 9\nf 1 2 -1\n")):
        (package / kind).mkdir(parents=True)
        (package / kind / "foot.obj").write_text(text)
    (package / "package.xml").write_text("<package><name>bot</name></package>")
    model = mjcf.load_scene(path).model
    visual, collision = model.mesh_vertnum[model.geom_dataid[model.geom_dataid >= 0]]
    assert (visual, collision) == (WEDGE.count("v "), WEDGE.count("v ") + 1)


def test_a_urdf_names_the_mesh_that_is_missing_or_unreadable(tmp_path):
    with pytest.raises(InvarError, match=r"package://bot/a.stl .* not found.*ROS_PACKAGE_PATH"):
        mjcf.load_scene(urdf(tmp_path / "a", '<mesh filename="package://bot/a.stl"/>'))
    scene = mjcf.load_scene(urdf(tmp_path / "b", '<mesh filename="package://bot/a.dae"/>'))
    assert ("foot", "robot", "BOX") in drawn(scene)
    assert "cannot read the mesh package://bot/a.dae" in scene.notes[0]


def test_a_small_file_that_expands_to_a_huge_model_is_refused(tmp_path):
    def write(count):
        inner = f'<mujoco><replicate count="{count}"><geom size="1"/></replicate></mujoco>'
        (tmp_path / "inner.xml").write_text(inner)
        (tmp_path / "top.xml").write_text(f"""<mujoco><!-- a -- b --><worldbody>
          <replicate count="{count}"><include file="inner.xml"/></replicate>
          </worldbody></mujoco>""")
        return tmp_path / "top.xml"

    assert mjcf.load_spec(write(3)).compile().ngeom == 9
    with pytest.raises(InvarError, match="expands to over 100000"):
        mjcf.load_spec(write(400))

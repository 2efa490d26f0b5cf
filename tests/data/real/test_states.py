import tracemalloc

import mujoco
import numpy as np
import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from invar import InvarError
from invar.data.real import tables
from invar.data.real.states import read_recorded_episodes

JOINTS = ("shoulder", "elbow", "wrist")
STATES = np.arange(12).reshape(4, 3) / 4 + 0.125


def model_of(joints=JOINTS, extra="", limits=""):
    bodies = "".join(f'<body><joint name="{x}" {limits}/><geom size=".1"/></body>' for x in joints)
    return mujoco.MjModel.from_xml_string(
        f"<mujoco><worldbody>{bodies}{extra}</worldbody></mujoco>"
    )


ARM = model_of()
CELL = model_of(
    ["elbow"],
    '<body name="cube"><freejoint/><geom size=".1"/></body><body mocap="true"/>'
    '<body><joint name="hip" type="ball"/><geom size=".1"/></body>',
)
CELL_QPOS = [0.5, 1, 2, 3, 0.8, 0.6, 0, 0, 0, 0, 0.6, 0.8]


def read(path, model=ARM):
    return [episode.qpos for episode in read_recorded_episodes(path, model)]


def read_text(folder, text, model=ARM):
    (folder / "states.csv").write_text(text)
    return np.concatenate(read(folder / "states.csv", model)).tolist()


@seed(0)
@settings(max_examples=200, deadline=None)
@given(
    states=arrays(float, st.tuples(st.integers(1, 5), st.just(3)), elements=st.floats(-6, 6)),
    order=st.permutations(range(3)),
    spelling=st.sampled_from(["{name}", "{NAME}", "robot/{name}.pos", "q_{name}", "qpos[{i}]"]),
    delimiter=st.sampled_from([",", ", ", ";", "\t", " ", "   "]),
    newline=st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    habits=st.sets(st.sampled_from(["title", "index", "notes", "comma", "savetxt", "cut"])),
)
def test_text_as_people_save_it_reads_exactly(
    tmp_path_factory, states, order, spelling, delimiter, newline, encoding, habits
):
    point = "," if "comma" in habits and delimiter in ";\t" else "."
    header = [spelling.format(name=JOINTS[i], NAME=JOINTS[i].upper(), i=i) for i in order]
    rows = [[repr(row[i]).replace(".", point) for i in order] for row in states.tolist()]
    if "index" in habits:
        header = ["index", *header]
        rows = [[str(number), *row] for number, row in enumerate(rows)]
    if "notes" in habits:
        header = [*header, "notes"]
        rows = [[*row, '"café; fine, thanks"'] for row in rows]
    lines = ["# " * ("savetxt" in habits) + delimiter.join(header), *map(delimiter.join, rows)]
    lines = ["Bench log"] * ("title" in habits) + lines + [rows[0][0] * ("cut" in habits)]
    path = tmp_path_factory.getbasetemp() / "my states.CSV"
    path.write_bytes(newline.join(lines).encode(encoding))
    np.testing.assert_array_equal(read(path), [states])


@seed(0)
@settings(max_examples=300, deadline=None)
@given(st.lists(st.sampled_from([*'01.,;\t "#-e\n\n', "elbow", "episode", "deg", "1,2,3\n"])))
def test_any_text_gives_states_or_a_message(tmp_path_factory, pieces):
    try:
        states = read_text(tmp_path_factory.getbasetemp(), "".join(pieces))
    except InvarError:
        return
    assert np.shape(states)[1] == 3
    assert np.isfinite(states).all()


@pytest.mark.parametrize(
    "text",
    [
        "1,2,3\n",
        "a,b,c\n1,2,3\n",
        "0,1,2\n1.0,2.0,3.0\n",
        ",0,1,2\n0,1.0,2.0,3.0\n",
        "# elbow,shoulder,wrist\n2 1 3\n",
        "# Run 7\n# columns: elbow shoulder wrist\n2,1,3\n",
        "j3,j1,j2\n3,1,2\n",
        "qvel_0,qpos_1,qpos_0,qpos_2\n9,2,1,3\n",
        "Time (s),wrist_vel,leftWrist,elbow_cmd,elbow,Shoulder Angle\n0,9,3,9,2,1\n",
        "Log, day one, by Ann, lab\nwrist,elbow,shoulder,notes\n3,2,1\n",
        "wrist,elbow,shoulder\nrad,deg,rad\n3,114.59155902616465,1\n",
        "wrist,elbow,shoulder\n-,-,-\n3,2,1\n",
        'wrist,notes,elbow,shoulder\n3,"one line,\nand another",2,1\n',
        "shoulder,elbow,wrist,\n1,2,3\n.3",
    ],
)
def test_columns_go_by_their_names(tmp_path, text):
    assert read_text(tmp_path, text) == [[1, 2, 3]]


@pytest.mark.parametrize(
    "header",
    [
        "stamp,elbow,wrist",
        "q1,q2,reward",
        "shoulder_load,elbow_load,wrist_load",
        "shoulder_current,elbow_current,wrist_current",
    ],
)
def test_another_quantity_never_stands_in_for_a_joint(tmp_path, header):
    with pytest.raises(InvarError, match="no column is named for shoulder"):
        read_text(tmp_path, f"{header}\n1,2,3\n")


def test_a_current_position_is_a_position(tmp_path):
    assert read_text(tmp_path, "current_elbow,current_shoulder,current_wrist\n2,1,3\n") == [
        [1, 2, 3]
    ]


@pytest.mark.parametrize("key", ["joint_names", "names", "columns"])
def test_an_array_of_names_is_the_header(tmp_path, key):
    np.savez(tmp_path / "a.npz", qpos=[[3, 1, 2]], **{key: ["wrist", "shoulder", "elbow"]})
    assert read(tmp_path / "a.npz")[0].tolist() == [[1, 2, 3]]


def test_a_models_own_numbers_and_prefixes(tmp_path):
    model = model_of(["arm/joint1", "arm/joint2", "arm/joint3"])
    for header in ("joint2,joint1,joint3", "joint_1,joint_0,joint_2"):
        assert read_text(tmp_path, f"{header}\n2,1,3\n", model) == [[1, 2, 3]]
    nested = model_of(["wrist", "wrist_roll", "elbow"])
    assert read_text(tmp_path, "q_wrist_roll,q_wrist,q_elbow\n2,1,3\n", nested) == [[1, 2, 3]]


def test_free_and_ball_joints_go_by_their_names(tmp_path):
    header = "hip_x,hip_y,hip_z,hip_w,cube_qx,cube_qy,cube_qz,cube_qw,cube_x_mm,cube_y,cube_z,elbow"
    text = f"{header}\n0,.6,.8,0,.6,0,0,.8,1000,2,3,.5\n"
    assert read_text(tmp_path, text, CELL) == [CELL_QPOS]


def test_a_last_number_that_is_cut_is_left_out(tmp_path, capsys):
    np.savetxt(tmp_path / "a.txt", STATES / 10)
    assert read_text(tmp_path, (tmp_path / "a.txt").read_text()[:-9]) == (STATES[:3] / 10).tolist()
    assert "line 4" in capsys.readouterr().err


def test_episodes_come_from_a_third_axis_an_array_or_a_column(tmp_path):
    np.save(tmp_path / "a.npy", STATES.reshape(2, 2, 3).astype(np.float32))
    np.savez(tmp_path / "b.npz", qpos=STATES[[0, 2, 1, 3]], episode=[7, 3, 7, 3], qvel=STATES)
    rows = "".join(f"{'ba'[i // 2]},{x},{y},{z}\n" for i, (x, y, z) in enumerate(STATES))
    (tmp_path / "c.csv").write_text(f"Episode,x,y,z\n{rows}")
    np.savez(tmp_path / "d.npz", qpos=STATES, episode_ends=[2, 4])
    for name in ("a.npy", "b.npz", "c.csv", "d.npz"):
        np.testing.assert_array_equal(read(tmp_path / name), STATES.reshape(2, 2, 3))


def test_state_outside_qpos_follows_its_rows_and_the_rest_is_named(tmp_path, capsys):
    body_pos = np.arange(2 * CELL.nbody * 3).reshape(2, -1, 3)
    extras = {"mocap_pos": STATES, "mocap_quat": [0, 1, 0, 0], "body_pos": body_pos}
    others = {"action": STATES[:, :2], "episode": [7, 3, 7, 3], "reward": STATES}
    np.savez(tmp_path / "a.npz", qpos=[CELL_QPOS] * 4, **extras, **others)
    _, second = read_recorded_episodes(tmp_path / "a.npz", CELL)
    assert second.mocap_pos.tolist() == STATES[[1, 3], None].tolist()
    assert second.mocap_quat.tolist() == [[[0, 1, 0, 0]]] * 2
    assert second.body_pos.tolist() == [body_pos[1].tolist()] * 2
    assert second.action.tolist() == STATES[[1, 3], :2].tolist()
    assert second.body_quat is None
    assert "Ignoring reward in" in capsys.readouterr().err
    np.savez(tmp_path / "a.npz", qpos=[CELL_QPOS] * 4, mocap_pos=STATES[:3])
    with pytest.raises(InvarError, match=r"'mocap_pos' .* has the shape \(3, 3\)"):
        read(tmp_path / "a.npz", CELL)
    (tmp_path / "a.csv").write_text("action_1,action_0,shoulder,elbow,wrist\n5,4,1,2,3\n")
    assert read_recorded_episodes(tmp_path / "a.csv", ARM)[0].action.tolist() == [[4, 5]]


def test_a_wheel_may_turn_on_beside_a_hinge_in_radians(tmp_path):
    wheel = '<body><joint name="wheel"/><geom size=".1"/></body>'
    model = model_of(["elbow"], wheel, 'range="-90 90"')
    assert read_text(tmp_path, ".5,0\n.7,300\n", model) == [[0.5, 0], [0.7, 300]]
    assert read_text(tmp_path, "shoulder,elbow,wrist (rad)\n1,2,300\n") == [[1, 2, 300]]


def test_a_long_table_takes_little_more_memory_than_its_numbers(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "BLOCK_CELLS", 1000)
    states = np.random.default_rng(0).uniform(-1, 1, (10_000, 3))
    np.savetxt(tmp_path / "a.txt", states)
    read_text(tmp_path, "1,2,3\n")  # This imports pyarrow.
    tracemalloc.start()
    (qpos,) = read(tmp_path / "a.txt")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert np.array_equal(qpos, states)
    assert peak < 8 * states.nbytes


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (STATES[:, :2], "2 wide, but the scene's qpos is 3"),
        (np.where(STATES == 1.125, np.nan, STATES), "state 1, column 1"),
        (STATES[0], r"shape \(3,\)"),
        (STATES[:0], r"shape \(0, 3\)"),
        (np.degrees(STATES), "column 0 reaches 136.* may not be in radians"),
        (np.array([{"qpos": 1}]), "pickled objects are never loaded"),
        ({"qvel": STATES}, "holds qvel. Save joint positions"),
        ({"actions": STATES}, "holds actions. Save joint positions"),
        ("1,2,3\n4,5\n", "Line 2 .* has 2 values"),
        ("1,2,3\n\n4,,6\n", "Line 3 .* where a number should be"),
        ("1,oops,3\n4,5,6\n", "Line 1 .* has 'oops'"),
        ("1.5;2;3\n1,234;2;3\n", "Line 2 .* has '1,234'"),
        ('1,2,3\n"1,234",2,3\n', "Line 2 .* has '1,234'"),
        ("\n", "is empty"),
        ("shoulder,elbow,wrist\n", "no rows"),
        ('1,2,3\n4,"5,6\n7,8,9\n', "Line 2"),
        ("1,0,2\n.1,.2,.3\n", "may number the columns"),
        ("elbow,shoulder\n1,2,3\n", "fewer than 3 names"),
        ("# elbow, then shoulder and the wrist\n1,2,3\n", "lists joints above its rows"),
        ("elbw,sholder,wrist\n1,2,3\n", "'elbw' names no joint. Did you mean 'elbow'"),
        ("left_elbow,right_elbow,wrist\n1,2,3\n", "Two columns, 'left_elbow' and 'right_elbow'"),
        ("shoulder,elbow_vel,wrist\n1,2,3\n", "no column is named for elbow"),
        ("Time,elbow,wrist\n1,2,3\n", "no column is named for shoulder"),
        ("q0,q1,q3\n1,2,3\n", "skip or repeat a number"),
    ],
)
def test_bad_states_are_explained(tmp_path, content, message):
    if isinstance(content, str):
        (path := tmp_path / "states.csv").write_text(content)
    elif isinstance(content, dict):
        np.savez(path := tmp_path / "states.npz", **content)
    else:
        np.save(path := tmp_path / "states.npy", content)
    with pytest.raises(InvarError, match=message):
        read(path)

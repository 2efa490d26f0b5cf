import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from invar import InvarError
from invar.data.real.joint_logs import open_log

HEADERS = [
    ("time_s", 1, "command_{}", "position_{}"),
    ("t (ms)", 1e3, "{}.cmd", "{}.pos"),
    ("timestamp", 1, "action.{}.pos", "observation.state.{}.pos"),
    ("Time_us", 1e6, "Target {}", "QPOS {}"),
]


@given(
    st.sampled_from(HEADERS),
    st.sampled_from([(",", "."), (";", ","), ("\t", ".")]),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.permutations(range(5)),
)
def test_a_csv_reads_alike_however_it_is_saved(
    tmp_path_factory, header, marks, ending, encoding, order
):
    clock, scale, command, position = header
    values = np.random.default_rng(0).normal(size=(4, 4)).round(3)
    names = [clock, *(side.format(j) for side in (command, position) for j in ("hip", "knee"))]
    rows = np.column_stack([(100 + 0.02 * np.arange(4)) * scale, values])
    lines = [names, *([str(x).replace(".", marks[1]) for x in row] for row in rows.tolist())]
    path = tmp_path_factory.mktemp("log") / "é 1.CSV"
    text = ending.join(marks[0].join(line[at] for at in order) for line in lines) + ending * 2
    path.write_bytes(text.encode(encoding))
    (motion,) = open_log(path).motions
    columns = [motion.joints.index(joint) for joint in ("hip", "knee")]
    assert motion.times == pytest.approx([0, 0.02, 0.04, 0.06])
    assert motion.command[:, columns].tolist() == values[:, :2].tolist()
    assert motion.position[:, columns].tolist() == values[:, 2:].tolist()


def test_an_episode_column_cuts_a_file_into_motions(tmp_path):
    rows = "".join(f"{name},{t / 10},1,2\n" for name, n in (("b", 3), ("a", 4)) for t in range(n))
    (tmp_path / "a.csv").write_text(f"episode,time_s,command_0,position_0\n{rows}")
    assert [len(motion.times) for motion in open_log(tmp_path).motions] == [3, 4]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"time_s": [0, 20, 40]}, "20 s apart"),
        ({"time_s": [0, 0.2, 0.1]}, "backwards at row 2"),
        ({"command": [[0], [np.nan], [0]]}, "NaN or infinite values, first in row 1"),
        ({"command": np.zeros((3, 2))}, r"commands \(3, 2\) and positions \(3, 1\)"),
        ({"command": np.array([[0], [{}], [0]], object)}, "pickled objects are never loaded"),
    ],
)
def test_a_bad_file_is_refused_alone_and_skipped_among_others(tmp_path, change, message):
    good = {"time_s": [0, 0.1, 0.2], "command": np.zeros((3, 1)), "position": np.zeros((3, 1))}
    np.savez(tmp_path / "good.npz", **good)
    np.savez(tmp_path / "bad.npz", **good | change)
    with pytest.raises(InvarError, match=message):
        open_log(tmp_path / "bad.npz")
    log = open_log(tmp_path)
    assert [motion.name for motion in log.motions] == ["good.npz"]
    assert ["bad.npz" in problem for problem in log.problems] == [True]


def test_a_spreadsheets_failed_cell_is_no_comment(tmp_path):
    rows = "# my log\ntime_s,command_a,position_a\n0,1,1\n#DIV/0!,1,1\n.2,1,1\n.3,1,1\n"
    (tmp_path / "log.csv").write_text(rows)
    with pytest.raises(InvarError, match=r"Line 4 .* '#DIV/0!'"):
        open_log(tmp_path / "log.csv")


def log_of(tmp_path, header, step=0.02):
    """A log whose columns, after the time, hold 1, 2, 3 and so on."""
    others = range(1, header.splitlines()[-1].count(",") + 1)
    rows = [",".join(map(str, [step * row, *others])) for row in range(4)]
    (tmp_path / "log.csv").write_text("\n".join([header, *rows]) + "\n")
    (motion,) = open_log(tmp_path / "log.csv").motions
    return motion


@pytest.mark.parametrize(
    ("header", "command", "position"),
    [
        ("time_s,command_a,position_a,ctrl_a", [1], [2]),
        ("time_s,ctrl_a,state_a,position_a,command_a", [4], [3]),
        ("# time_s,command_a,position_a", [1], [2]),
        ("time_s,COMMAND_A,position_a,command_vel_a,velocity_a", [1], [2]),
        ("time_s,a,targetPositionA", [2], [1]),
        ("time_s,cmd1,cmd0,qpos[0],qpos[1]", [2, 1], [3, 4]),
        ("time_s,cmd_a (deg),pos_a [rad]", [np.pi / 180], [2]),
    ],
)
def test_commands_and_positions_go_by_their_names(tmp_path, header, command, position):
    motion = log_of(tmp_path, header)
    assert motion.command[0].tolist() == command
    assert motion.position[0].tolist() == position


@pytest.mark.parametrize(
    ("header", "step", "message"),
    [
        ("time_s,action_a,ctrl_a,position_a", 0.02, "'action_a' and 'ctrl_a' may both be"),
        ("time,command_a,position_a", 1, "would be 1 s apart.*time_ms"),
        ("time,command_a,position_a", 0.5, "would be 0.5 s apart"),
        ("time_s,command_a,velocity_a", 0.02, "for positions"),
        ("step,command_a,position_a", 0.02, "for time"),
        ("time,timestamp,command_a,position_a", 0.02, "columns of time .* disagree"),
        ("time_s,command_a (deg),position_a", 0.02, "unit of both"),
    ],
)
def test_an_ambiguous_log_is_refused_with_the_cause(tmp_path, header, step, message):
    with pytest.raises(InvarError, match=message):
        log_of(tmp_path, header, step)


def test_a_row_of_units_converts_the_log(tmp_path):
    motion = log_of(tmp_path, "Bench test\ntime,cmd_a,pos_a\nms,deg,deg", 20)
    assert motion.times[1] == 0.02
    assert motion.position[0] == pytest.approx(np.radians([2]))
    assert log_of(tmp_path, "time_s,cmd_a,pos_a\ns,-,-").times[1] == 0.02

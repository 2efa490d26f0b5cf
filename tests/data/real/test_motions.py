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

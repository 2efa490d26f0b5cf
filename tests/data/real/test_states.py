import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from invar import InvarError
from invar.data.real.states import read_states

STATES = np.arange(12).reshape(4, 3) / 4


@given(
    states=arrays(float, st.tuples(st.integers(1, 5), st.just(3)), elements=st.floats(-9, 9)),
    delimiter=st.sampled_from([",", ", ", ";", "\t", " ", "   "]),
    newline=st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    header=st.sampled_from([[], [["a", "é", "c"]], [["0", "1", "2"]]]),
    decimal_comma=st.booleans(),
)
def test_text_as_people_save_it_reads_exactly(
    tmp_path_factory, states, delimiter, newline, encoding, header, decimal_comma
):
    point = "," if decimal_comma and delimiter in ";\t" else "."
    rows = [[repr(value).replace(".", point) for value in row] for row in states.tolist()]
    text = newline.join(delimiter.join(row) for row in header + rows)
    path = tmp_path_factory.getbasetemp() / "my states.CSV"
    path.write_bytes(text.encode(encoding))
    np.testing.assert_array_equal(read_states(path, 3), [states])


def test_episodes_come_from_a_third_axis_an_array_or_a_column(tmp_path):
    np.save(tmp_path / "a.npy", STATES.reshape(2, 2, 3).astype(np.float32))
    np.savez(tmp_path / "b.npz", qpos=STATES[[0, 2, 1, 3]], episode=[7, 3, 7, 3], qvel=STATES)
    rows = "".join(f"{'ba'[i // 2]},{x},{y},{z}\n" for i, (x, y, z) in enumerate(STATES))
    (tmp_path / "c.csv").write_text(f"Episode,x,y,z\n{rows}")
    np.savez(tmp_path / "d.npz", qpos=STATES, episode_ends=[2, 4])
    for name in ("a.npy", "b.npz", "c.csv", "d.npz"):
        np.testing.assert_array_equal(read_states(tmp_path / name, 3), STATES.reshape(2, 2, 3))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (STATES[:, :2], "2 wide, but the scene's qpos is 3"),
        (np.where(STATES == 1, np.nan, STATES), "state 1, column 1"),
        (STATES[0], r"shape \(3,\)"),
        (STATES[:0], r"shape \(0, 3\)"),
        (np.array([{"qpos": 1}]), "pickled objects are never loaded"),
        ("1,2,3\n4,5\n", "Line 2 .* has 2 values"),
        ("1,2,3\n\n4,,6\n", "Line 3 .* where a number should be"),
        ("1,oops,3\n4,5,6\n", "Line 1 .* has 'oops'"),
        ("\n", "is empty"),
        ('1,2,3\n4,"5,6\n7,8,9\n', "Line 2"),
        ("x,z,y\n1,2,3\n", "'z' in column 1, but qpos has it in column 2"),
        ("X.pos,Z.pos,Y.pos\n1,2,3\n", "'Z.pos' in column 1"),
        ("Time,y,z\n1,2,3\n", "with no time"),
    ],
)
def test_bad_states_are_explained(tmp_path, content, message):
    if isinstance(content, str):
        (path := tmp_path / "states.csv").write_text(content)
    else:
        np.save(path := tmp_path / "states.npy", content)
    with pytest.raises(InvarError, match=message):
        read_states(path, 3, {"x": 0, "y": 1, "z": 2})

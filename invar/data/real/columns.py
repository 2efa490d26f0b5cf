"""What a column's name says: which joint it holds, in which unit, and whether it is a position."""

from __future__ import annotations

import difflib
import math
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from invar._utils.progress import console
from invar.errors import InvarError

if TYPE_CHECKING:
    import mujoco

# Each unit is given in radians, meters or seconds.
ANGLES = dict.fromkeys(("rad", "radian", "radians"), 1.0)
ANGLES |= dict.fromkeys(("deg", "degree", "degrees"), math.pi / 180)
LENGTHS = {"m": 1.0, "cm": 1e-2, "mm": 1e-3}
TIMES = {"s": 1.0, "sec": 1.0, "seconds": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
UNITS = ANGLES | LENGTHS | TIMES | {"px": 1.0}
TIME = re.compile(rf"(t|time|timestamp|time stamp)( ({'|'.join(TIMES)}))*")
# pandas writes its index under an empty name, and reads it back as "Unnamed: 0".
COUNTER = re.compile(r"(frame|step|row|sample|task)( index)?|index|idx|id|no|unnamed \d+|")
COMMAND = ("command", "cmd", "action", "actions", "target", "ctrl", "goal", "desired", "setpoint")
POSITION = ("position", "observation", "state", "qpos", "pos", "measured", "actual")
OTHER_QUANTITY = re.compile(
    r"\b(q?vel|velocity|velocities|speed|dq|qd|q?acc|acceleration|torques?|tau|effort|force|qfrc"
    r"|delta|error|temperature|load|voltage|pwm|(rad|deg|m) s)\b"
    # "current_elbow" is a position, and "elbow_current" is not.
    r"|\bcurrent( m?a)?\s*$"
)
# Other columns that logs often hold. They never stand in for a joint that has no column.
NO_JOINT = re.compile(r"\b(time|timestamp|stamp|elapsed|reward|done|success)\b")
NAMES_ARRAY = re.compile(r"((joint|qpos|column) )?names|joints|columns|header")
FILLER = {*POSITION, *UNITS, "q", "joint", "angle", "main"}
FREE, BALL, SLIDE, HINGE = range(4)  # as in mujoco.mjtJoint
MISSPELLED = 0.7  # the similarity to a joint's name


def words(name: str) -> str:
    """A name's words and numbers, in lower case: "leftElbow_02 (°)" gives "left elbow 2 deg"."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()
    spaced = spaced.replace("°", " deg").replace("\u03bcs", "us")
    return " ".join(word.lstrip("0") or "0" for word in re.findall(r"[^\W\d_]+|\d+", spaced))


def stated_unit(name: str, units: Mapping[str, float]) -> float | None:
    """The unit that ends a column's name, if it is one of `units`."""
    return units.get(words(name).partition(" ")[2].rpartition(" ")[2])


def is_position(name: str) -> bool:
    """Whether a name could be a measured position's, and not a command's or a velocity's."""
    spelled = words(name)
    return not OTHER_QUANTITY.search(spelled) and set(spelled.split()).isdisjoint(COMMAND)


def in_numbered_order(names: Sequence[str]) -> list[int]:
    """The order of names that differ only in a number, such as q1 and q0. Others keep theirs."""
    parts = [re.fullmatch(r"(.*?)(\d{1,9})(\D*)", words(name)) for name in names]
    numbers = [int(part[2]) for part in parts if part]
    if len(numbers) < len(names) or len({part[1] for part in parts if part}) != 1:
        return list(range(len(names)))
    if sorted(numbers) != list(range(min(numbers), min(numbers) + len(names))):
        raise InvarError(f"The columns {', '.join(names)} skip or repeat a number. Correct them.")
    return sorted(range(len(names)), key=numbers.__getitem__)


def match_names(names: Sequence[str], known: Mapping[str, int]) -> dict[int, int]:
    """The column of each value of `known`, whose keys are the model's names for those values.

    A column may add a prefix or a suffix to a name, and may leave out the model's own prefix.
    """
    spellings = [(words(name), target) for name, target in known.items() if words(name)]
    claims: dict[int, list[tuple[bool, int]]] = {}
    for column, name in enumerate(names):
        found = {known[name]: True} if name and name in known else _targets(words(name), spellings)
        if len(found) > 1:
            raise InvarError(f"The column '{name}' fits {len(found)} joints. Give its full name.")
        for target, is_plain in found.items():
            claims.setdefault(target, []).append((not is_plain, column))
    columns = {}
    for target, rivals in claims.items():
        (rank, column), *others = sorted(rivals)
        if others and others[0][0] == rank:
            pair = f"'{names[column]}' and '{names[others[0][1]]}'"
            raise InvarError(f"Two columns, {pair}, are named for one joint. Keep one.")
        columns[target] = column
    # Columns from joint0 do not mean a model's joint1, joint2 and so on by the same numbers.
    stems = {re.sub(r"\d+", "0", words(names[column])) for column in columns.values()}
    unmatched = {words(name) for column, name in enumerate(names) if column not in columns.values()}
    return {} if any("0" in stem for stem in stems & unmatched) else columns


def qpos_columns(names: Sequence[str], model: mujoco.MjModel) -> tuple[dict[int, int], bool]:
    """The column of each index of qpos that `names` give, and whether they give them all."""
    known = qpos_names(model)
    columns = match_names(names, known)
    others = [
        i
        for i, name in enumerate(names)
        if i in columns.values() or (is_position(name) and not NO_JOINT.search(words(name)))
    ]
    if len(columns) == model.nq or len(others) != model.nq:
        return columns, len(columns) == model.nq
    # A whole qpos is taken in order, unless a name, or a misspelled one, belongs elsewhere.
    order = [others[i] for i in in_numbered_order([names[i] for i in others])]
    if any(order[index] != column for index, column in columns.items()):
        return columns, False
    spellings = {words(name): index for name, index in known.items() if not re.search(r"\d", name)}
    for index, name in enumerate(names[column] for column in order):
        near = difflib.get_close_matches(words(name), spellings, 1, MISSPELLED)
        if near and index not in columns and spellings[near[0]] != index:
            raise InvarError(f"The column '{name}' names no joint. Did you mean '{near[0]}'?")
    console.print(f"Taking {', '.join(names[i] for i in order)} as qpos, in that order.")
    return dict(enumerate(order)), True


def _targets(name: str, spellings: list[tuple[str, int]]) -> dict[int, bool]:
    """What a column may name, and whether it says nothing more than that."""
    inside = [
        (spelling, target) for spelling, target in spellings if f" {spelling} " in f" {name} "
    ]
    longest = max((len(spelling.split()) for spelling, _ in inside), default=0)
    found = {}
    for spelling, target in inside:
        rest = f" {name} ".replace(f" {spelling} ", " ", 1)
        is_plain = FILLER.issuperset(rest.split())
        # A lone number or axis, as in "tool_x", is too little to go by.
        is_distinctive = is_plain or not re.fullmatch(r"\d+|(pos |quat |[pq])?[wxyz\d]", spelling)
        holds_position = is_position(name.replace(spelling, "joint", 1))
        if len(spelling.split()) == longest and holds_position and is_distinctive:
            found[target] = is_plain
    core = re.sub(rf"( ({'|'.join((*POSITION, *UNITS))}))+$", "", name)
    shortened = [t for x, t in spellings if x.endswith(f" {core}") and re.search(r"\D{3}", core)]
    joined = [t for x, t in spellings if x.replace(" ", "") == core.replace(" ", "")]
    return found if inside else dict.fromkeys(joined or shortened, True)


def qpos_names(model: mujoco.MjModel) -> dict[str, int]:
    """The names of qpos's entries. A hinge or a slide also goes by its actuator's name."""
    known = {}
    for actuator in range(model.actuator_trntype.size):
        joint = model.actuator_trnid[actuator, 0]
        if model.actuator_trntype[actuator] == 0 and model.jnt_type[joint] >= SLIDE:
            known[model.actuator(actuator).name] = int(model.jnt_qposadr[joint])
    for joint, kind in enumerate(model.jnt_type.tolist()):
        start = int(model.jnt_qposadr[joint])
        name = model.joint(joint).name
        if kind >= SLIDE:
            known[name] = start
            continue
        parts = [(f"{a}|p{a}|pos {a}|position {a}|pos {i}") for i, a in enumerate("xyz")]
        turn = [f"q{a}|quat {a}|rot {a}|orientation {a}|quat {i}" for i, a in enumerate("wxyz")]
        parts = parts + turn if kind == FREE else [f"{x}|{x[1]}" for x in turn]
        owners = {name, model.body(model.jnt_bodyid[joint]).name} - {""}
        for index, part in enumerate(parts):
            spellings = part.split("|")
            known |= {f"{x} {y}": start + index for x in owners for y in (*spellings, index)}
            if (model.jnt_type < SLIDE).sum() == 1:
                known = dict.fromkeys(spellings[:3], start + index) | known
    return known

"""The replay loss: how far the simulated tool strays from the real one under the same commands."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from invar._utils.files import Format
from invar._utils.progress import track
from invar._utils.results import NOWHERE, Result, ResultFiles
from invar.data.real.joint_logs import Motion, MotionLog
from invar.data.real.sampling import MIN_EPISODES, STRETCHES
from invar.eval.sysid.dynamics.align import align
from invar.eval.sysid.dynamics.arm import KinematicChain
from invar.eval.sysid.dynamics.kinematics import Kinematics, distances
from invar.eval.sysid.dynamics.simulate import Simulator
from invar.metrics import intervals
from invar.metrics.intervals import Bootstrap, summarise

FORMAT = Format("replay", 1)
TRACE_S, TRACE_POINTS = 20, 500


@dataclass(frozen=True)
class ReplayScores:
    figures: dict[str, Bootstrap]
    details: dict[str, Any]

    def result(self) -> Result:
        return summarise(self.figures) | self.details


def replay(
    arm: KinematicChain,
    log: MotionLog,
    units: str | None = None,
    joints: Sequence[str] = (),
    outputs: ResultFiles = NOWHERE,
) -> Result:
    motions, units = align(log, arm, units, joints)
    inputs = describe(arm, log, units, joints)
    outputs.check(inputs)
    result = {
        **score(arm, motions, "Replaying").result(),
        "warnings": caveats(motions, units),
        "problems": log.problems,
        "inputs": inputs,
    }
    return outputs.write(FORMAT.stamp(result))


def describe(
    arm: KinematicChain, log: MotionLog, units: str, joints: Sequence[str]
) -> dict[str, Any]:
    prefixes = ("body_", "jnt_", "dof_", "actuator_", "site_pos", "site_quat")
    arrays = [getattr(arm.model, name) for name in dir(arm.model) if name.startswith(prefixes)]
    content = b"".join(array.tobytes() for array in arrays) + str(arm.model.opt.timestep).encode()
    return {
        "model": hashlib.sha256(content).hexdigest()[:16],
        "tool": arm.tool,
        "recording": log.fingerprint,
        "units": units,
        "joints": list(joints),
    }


def caveats(motions: Sequence[Motion], units: str) -> list[str]:
    lines = []
    if len(motions) < MIN_EPISODES:
        lines.append(
            f"Under {MIN_EPISODES} motions are scored. Intervals resample stretches of time, which "
            "resemble each other, so they are too narrow."
        )
    if units == "percent":
        lines.append("-100 and 100 are taken as the model's joint limits. Yours may differ.")
    return lines


def score(arm: KinematicChain, motions: Sequence[Motion], label: str) -> ReplayScores:
    simulate, kinematics = Simulator(arm), Kinematics(arm)
    parts, trace = [], {}
    losses: dict[str, dict[str, float]] = {}
    with track(label, len(motions)) as advance:
        for motion in motions:
            simulated = simulate(motion)
            rows = _rows(kinematics, motion, simulated)
            pieces = np.array_split(rows, 1 if len(motions) >= MIN_EPISODES else STRETCHES)
            parts += [piece.sum(axis=0) for piece in pieces if len(piece)]
            move, turn, floor = rows[:, 1:4].mean(axis=0).tolist()
            if move + turn >= max((one["loss"] for one in losses.values()), default=0):
                trace = _trace(motion, simulated)
            losses[motion.name] = {"loss": move + turn, "floor": floor}
            advance()
    sums = (intervals.repeats(len(parts)) @ np.array(parts)).T
    move, turn, floor = sums[1:4] / sums[0]
    figures = {
        "loss": move + turn,
        "floor": floor,
        "loss_over_floor": intervals.divide(move + turn, floor),
        "position_error": move,
        "rotation_error": 2 * turn,
    }
    offsets, errors, levers, effects = np.split(sums[4:] / sums[0], 4)
    shares = intervals.divide(effects, effects.sum(axis=0))
    by_joint = {
        joint.name: {"unit": "rad" if joint.is_hinge else "m"}
        | summarise({"share": share, "offset": offset, "error": error, "lever": lever})
        for joint, share, offset, error, lever in zip(
            arm.joints, shares, offsets, errors, levers, strict=True
        )
    }
    samples = {
        "motions": len(motions),
        "steps": int(sums[0, 0]),
        "seconds": round(sum(float(motion.times[-1]) for motion in motions), 1),
    }
    details = {"model": arm.name, "joints": by_joint, "motions": losses, "samples": samples}
    return ReplayScores(figures, details | {"trace": trace})


def _rows(kinematics: Kinematics, motion: Motion, simulated: np.ndarray) -> np.ndarray:
    """For each step after the first: 1, L's two terms, the floor, and four blocks by joint."""
    real = kinematics(motion.position[1:])
    error = motion.position[1:] - simulated[1:]
    return np.column_stack(
        [
            np.ones(len(error)),
            distances(kinematics(simulated[1:]), real),
            distances(kinematics(motion.command[:-1]), real).sum(axis=1),
            error,
            np.abs(error),
            real.levers,
            np.abs(error) * (real.levers + kinematics.is_hinge / 2),  # L, were it the only error
        ]
    )


def _trace(motion: Motion, simulated: np.ndarray) -> dict[str, Any]:
    """The start of a motion, to be drawn."""
    count = int(motion.times.searchsorted(TRACE_S))
    rows = slice(0, count, -(-count // TRACE_POINTS))
    series = {
        "time": motion.times,
        "command": motion.command,
        "real": motion.position,
        "simulated": simulated,
    }
    return {"motion": motion.name} | {k: v[rows].round(4).T.tolist() for k, v in series.items()}

"""Open-loop replay: how far the simulated tool strays from the real one under the same commands.

The replay loss is L = mean(|p_sim - p_real| + angle(R_sim, R_real) / 2), in meters and radians.
Its floor is the L of an ideal arm, which reaches each command by the next step.
"""

import hashlib
import math
from collections.abc import Sequence
from typing import Any, NotRequired, TypedDict, cast

import numpy as np

from invar._utils.files import Format
from invar._utils.progress import track
from invar._utils.results import NOWHERE, ResultFiles
from invar.data.real.joint_logs import Motion, MotionLog
from invar.data.real.sampling import MIN_EPISODES, STRETCHES
from invar.eval.sysid.dynamics.align import align
from invar.eval.sysid.dynamics.arm import KinematicChain
from invar.eval.sysid.dynamics.kinematics import ForwardKinematics, pose_distances
from invar.eval.sysid.dynamics.screening import screen
from invar.eval.sysid.dynamics.simulate import OpenLoopSimulator
from invar.metrics import intervals
from invar.metrics.intervals import Bootstrap, summarize

TRACE_S = 20
TRACE_POINTS = 500


class JointScores(TypedDict):
    """One joint's mean errors, in its `unit`, with their 95% intervals."""

    unit: str
    share: float | None  # of the loss
    offset: float  # real minus simulated
    error: float  # absolute
    lever: float  # how far the tool moves (m) for a unit of this joint
    intervals: dict[str, tuple[float, float] | None]


class ReplayTrace(TypedDict):
    """The start of the motion with the highest loss, for a chart. Each joint has one series."""

    motion: str
    time: list[float]
    command: list[list[float]]
    real: list[list[float]]
    simulated: list[list[float]]


class LossSummary(TypedDict):
    """The replay loss and its parts, with 95% bootstrap intervals."""

    loss: float
    floor: float
    loss_over_floor: float | None
    position_error: float  # m
    rotation_error: float  # rad
    intervals: dict[str, tuple[float, float] | None]


class ReplayScores(LossSummary):
    """One model's replay loss on some motions, in all and by joint and motion."""

    model: str
    joints: dict[str, JointScores]
    motions: dict[str, dict[str, float]]  # each one's "loss" and "floor"
    samples: dict[str, float]  # how many "motions", "steps" and "seconds" were scored
    trace: ReplayTrace


class ReplayResult(ReplayScores):
    """The JSON that `invar eval replay` writes."""

    format: NotRequired[str]
    format_version: NotRequired[int]
    unusable: NotRequired[str | None]  # why the loss says nothing about the model, if it does not
    warnings: list[str]
    problems: list[str]  # damaged files that were skipped
    inputs: dict[str, Any]


FORMAT = Format[ReplayResult]("replay", 1)


def replay(
    arm: KinematicChain,
    log: MotionLog,
    units: str | None = None,
    joints: Sequence[str] = (),
    outputs: ResultFiles = NOWHERE,
) -> ReplayResult:
    """Send the log's commands to the simulated arm, and score it against the logged positions."""
    motions, units = align(log, arm, units, joints)
    inputs = describe_inputs(arm, log, units, joints)
    outputs.check(inputs)
    screening = screen(arm, motions)
    scores, _ = score(arm, screening.motions, "Replaying")
    result = FORMAT.stamp(
        {
            **scores,
            "unusable": screening.unusable,
            "warnings": screening.warnings + caveats(screening.motions, units),
            "problems": log.problems,
            "inputs": inputs,
        }
    )
    outputs.write(dict(result))
    return result


def describe_inputs(
    arm: KinematicChain, log: MotionLog, units: str, joints: Sequence[str]
) -> dict[str, Any]:
    """Everything that decides the result, with hashes in place of paths."""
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


def score(
    arm: KinematicChain, motions: Sequence[Motion], label: str
) -> tuple[ReplayScores, Bootstrap]:
    """Replay the motions. The loss's resamples are returned too, for paired comparisons."""
    simulate = OpenLoopSimulator(arm)
    kinematics = ForwardKinematics(arm)
    block_sums = []
    by_motion: dict[str, dict[str, float]] = {}
    with track(label, len(motions)) as advance:
        for motion in motions:
            simulated = simulate(motion)
            steps = _step_errors(kinematics, motion, simulated)
            blocks = np.array_split(steps, 1 if len(motions) >= MIN_EPISODES else STRETCHES)
            block_sums += [block.sum(axis=0) for block in blocks if len(block)]
            translation, half_angle, floor = steps[:, 1:4].mean(axis=0).tolist()
            loss = translation + half_angle
            if all(loss >= earlier["loss"] for earlier in by_motion.values()):
                trace = _trace(motion, simulated)
            by_motion[motion.name] = {"loss": loss, "floor": floor}
            advance()
    sums = (intervals.bootstrap_counts(len(block_sums)) @ np.array(block_sums)).T
    means = intervals.widen(sums / sums[0], len(block_sums))
    translation, half_angle, floor = means[1:4]
    loss = translation + half_angle
    metrics = {
        "loss": loss,
        "floor": floor,
        "loss_over_floor": intervals.divide(loss, floor),
        "position_error": translation,
        "rotation_error": 2 * half_angle,
    }
    offsets, errors, levers, effects = np.split(means[4:], 4)
    shares = intervals.divide(effects, effects.sum(axis=0))
    by_joint: dict[str, JointScores] = {}
    for joint, *rows in zip(arm.joints, shares, offsets, errors, levers, strict=True):
        summary = summarize(dict(zip(("share", "offset", "error", "lever"), rows, strict=True)))
        by_joint[joint.name] = cast(
            JointScores, {"unit": "rad" if joint.is_hinge else "m"} | summary
        )
    seconds = round(sum(float(motion.times[-1]) for motion in motions), 1)
    scores: ReplayScores = {
        **cast(LossSummary, summarize(metrics)),
        "model": arm.name,
        "joints": by_joint,
        "motions": by_motion,
        "samples": {"motions": len(motions), "steps": int(sums[0, 0]), "seconds": seconds},
        "trace": trace,
    }
    return scores, loss


def _step_errors(
    kinematics: ForwardKinematics, motion: Motion, simulated: np.ndarray
) -> np.ndarray:
    """A row for each step after the first: 1, L's two terms, the floor, and 4 values per joint."""
    real = kinematics(motion.position[1:])
    error = motion.position[1:] - simulated[1:]
    loss_terms = pose_distances(kinematics(simulated[1:]), real)
    floor = pose_distances(kinematics(motion.command[:-1]), real).sum(axis=1)
    # A joint's effect is what L would be if no other joint had an error.
    effect = np.abs(error) * (real.levers + kinematics.is_hinge / 2)
    ones = np.ones(len(error))
    return np.column_stack([ones, loss_terms, floor, error, np.abs(error), real.levers, effect])


def _trace(motion: Motion, simulated: np.ndarray) -> ReplayTrace:
    count = int(motion.times.searchsorted(TRACE_S))
    rows = slice(0, count, math.ceil(count / TRACE_POINTS))
    series = (motion.times, motion.command, motion.position, simulated)
    time, command, real, simulation = (values[rows].round(4).T.tolist() for values in series)
    return ReplayTrace(
        motion=motion.name, time=time, command=command, real=real, simulated=simulation
    )

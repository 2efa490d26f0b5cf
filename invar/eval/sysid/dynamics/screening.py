"""Finding motions that say nothing about the servos: no real commands, or a joint that is dead."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from invar.data.real.joint_logs import Motion
from invar.eval.sysid.dynamics.arm import KinematicChain

# A joint moves if its standard deviation is above these.
MOVING_RAD = 0.02
MOVING_M = 0.004
STUCK_SHARE = 0.03  # of the command's standard deviation
COPY_SHARE = 1e-3  # of the step between two rows. No real servo tracks this closely.
MAX_SHIFT = 60  # rows
ROWS_COMPARED = 300


@dataclass(frozen=True)
class Screening:
    """The motions to score, and what is wrong with the log.

    Attributes:
        motions: The usable motions, or all of them if the log is `unusable`.
        unusable: Why the log cannot tell how well a model fits, or None.
        warnings: That reason, or one for each motion that was left out.
    """

    motions: list[Motion]
    unusable: str | None
    warnings: list[str]


def screen(arm: KinematicChain, motions: Sequence[Motion]) -> Screening:
    """Leave out the odd faulty motion. If half of them are faulty, the log is unusable."""
    threshold = np.array([MOVING_RAD if joint.is_hinge else MOVING_M for joint in arm.joints])
    moving = [m for m in motions if np.ptp([m.command, m.position], axis=1).max() > MOVING_M]
    faults = {m: fault for m in moving if (fault := _copied(m) or _dead(arm, m, threshold))}
    if 2 * len(faults) < len(moving):
        warnings = [f"{motion.name} is left out. {fault}" for motion, fault in faults.items()]
        return Screening([motion for motion in motions if motion not in faults], None, warnings)
    reason = next(iter(faults.values()), "Nothing moves in it. Record the arm in motion.")
    answer = f"This log cannot show a gap in dynamics, or fit a servo. {reason}"
    return Screening(list(motions), answer, [answer])


def _copied(motion: Motion) -> str | None:
    """Whether the commands are the positions themselves, from the same row or from a nearby one."""
    steps = np.abs(np.diff(motion.position, axis=0)).sum(axis=1)
    moved = np.flatnonzero(steps)
    moved = moved[:: len(moved) // ROWS_COMPARED + 1]
    for shift in sorted(range(-MAX_SHIFT, MAX_SHIFT + 1), key=abs):
        rows = moved[(moved >= shift) & (moved - shift < len(motion.times))]
        error = np.abs(motion.command[rows - shift] - motion.position[rows]).sum()
        if len(rows) > len(moved) / 2 and error < COPY_SHARE * steps[rows].sum():
            count = f"{abs(shift)} row{'s' * (abs(shift) > 1)}"
            when = f"{count} {'later' if shift > 0 else 'earlier'}" if shift else "in the same row"
            return (
                f"Each action is a copy of the state {when}, so it holds no commands. Record the "
                "targets that were sent to the servos."
            )
    return None


def _dead(arm: KinematicChain, motion: Motion, threshold: np.ndarray) -> str | None:
    """Whether a joint ignores its commands, or moves without any."""
    sent = motion.command.std(axis=0)
    is_stuck = (sent > threshold) & (motion.position.std(axis=0) < STUCK_SHARE * sent)
    # The response to a step has a constant command too, but it settles.
    late = motion.position[len(motion.times) // 2 :]
    is_adrift = (np.ptp(motion.command, axis=0) == 0) & (late.std(axis=0) > 3 * threshold)
    for faulty, text in (
        (is_stuck, "never moves although it is commanded to. Check its motor and its sensor"),
        (is_adrift, "keeps moving although its command never changes. Record its commands"),
    ):
        if names := [joint.name for joint, flag in zip(arm.joints, faulty, strict=True) if flag]:
            return f"The joint {', like '.join(names)}{',' * (len(names) > 1)} {text}."
    return None

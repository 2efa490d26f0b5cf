"""The servo fit: a coarse grid, then least squares, then what the data could not decide."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares

from invar._utils.progress import Advance, track
from invar.eval.sysid.dynamics.objective import MAX_DELAY_S, Objective, rooted
from invar.eval.sysid.dynamics.servo import Servo

ROUNDS = 30
GAIN_FACTORS = 4.0 ** np.arange(-4, 3)
DAMPING_FACTORS = 4.0 ** np.arange(-2, 2)
DELAYS_S = (0.02, 0.05, 0.1, 0.2)
SCALES = ("gain", "damping", "friction", "armature", "torque_limit")
LIMITS = ("lowest_command", "highest_command")
# What one unit of the search is for the others. For a scale it is a doubling.
STEPS = {"servo_share": 0.5, "lowest_command": 0.05, "highest_command": 0.05, "delay": 0.01}
STOPPED_BY_RAD, STOPPED_BY_M = 0.15, 0.02  # short of its command: more than sag explains
MOST_DOUBLINGS = 8
NUDGE = 0.02  # units, for derivatives: wide enough to see past friction's small jumps
TINY = 1e-6
PULL = 1e-4  # of the loss, for each squared unit from the start: it holds what nothing decides
NOTICEABLE = 0.01  # of the loss
VISIBLE = 0.15  # of the loss: a change of path that large, across the error, adds about 1% to it
SMALL_LOSS = 0.005


@dataclass(frozen=True)
class Parameter:
    field: str
    joints: tuple[int, ...]  # all of them share one delay
    start: float
    limits: tuple[float, float]  # in units from the start

    def value(self, units: float) -> float:
        if self.field in SCALES:
            return float(self.start * 2**units)
        return float(self.start + STEPS[self.field] * units)

    def set(self, servos: Sequence[Servo], value: float) -> list[Servo]:
        change = {self.field: value}
        return [replace(s, **change) if at in self.joints else s for at, s in enumerate(servos)]


class ServoFit(NamedTuple):
    servos: list[Servo]
    identified: list[set[str]]  # for each joint, the fields that the motions decide


def fit_servos(objective: Objective, own: list[Servo]) -> ServoFit:
    """`own` are the model's servos as they stand."""
    grid = len(GAIN_FACTORS) * len(DAMPING_FACTORS) + len(DELAYS_S)
    with track("Searching", grid) as advance:
        start = _coarse(objective, _off_zero(objective, own), advance)
    parameters = _parameters(objective, start)
    pull = (PULL * objective.loss(start)) ** 0.5

    def servos_at(point: np.ndarray) -> list[Servo]:
        servos = start
        for parameter, units in zip(parameters, point, strict=True):
            servos = parameter.set(servos, parameter.value(units))
        return servos

    def residuals(point: np.ndarray) -> np.ndarray:
        return np.concatenate([rooted(objective.differences(servos_at(point))), pull * point])

    lower, upper = np.array([parameter.limits for parameter in parameters]).T
    with track("Fitting", ROUNDS) as advance:

        def jacobian(point: np.ndarray) -> np.ndarray:
            here = objective.differences(servos_at(point))
            roots, columns = rooted(here), []
            for nudge in np.diag(np.where(point + NUDGE < upper, NUDGE, -NUDGE)):
                slope = (objective.differences(servos_at(point + nudge)) - here) / nudge.sum()
                # The root bends too sharply for a nudge, so it gets a far smaller step.
                columns.append((rooted(here + TINY * slope) - roots) / TINY)
            advance(note=f"loss {np.square(roots).sum():.4f}")
            return np.vstack([np.column_stack(columns), pull * np.eye(len(point))])

        # The first step is as long as the start is far from zero, so the search counts from 1.
        found = least_squares(
            lambda shifted: residuals(shifted - 1),
            np.ones(len(parameters)),
            lambda shifted: jacobian(shifted - 1),
            (lower + 1, upper + 1),
            max_nfev=ROUNDS,
            ftol=1e-3,
        )
    servos = servos_at(found.x - 1)
    decided = _decided(objective, servos, parameters, found.x - 1)
    # The search cannot reach no limit, or no delay, so those are tried too.
    doubtful = [p for p in parameters if p not in decided or p.field in (*LIMITS, "delay")]
    servos = _restore(objective, servos, own, doubtful)
    identified = [
        {p.field for p in decided if at in p.joints and np.isfinite(getattr(servo, p.field))}
        for at, servo in enumerate(servos)
    ]
    return ServoFit(servos, identified)


def _off_zero(objective: Objective, own: list[Servo]) -> list[Servo]:
    """A scale that the model leaves at 0, or unlimited, could never move by doubling."""
    model, dofs = objective.arm.model, objective.simulate.dofs
    lag = np.abs(objective.command - objective.position).max(axis=0).clip(min=1e-3)
    return [
        replace(
            servo,
            damping=servo.damping or (servo.gain * inertia) ** 0.5,
            friction=servo.friction or 1e-4 * servo.gain,
            armature=servo.armature or 0.05 * inertia,
            torque_limit=min(servo.torque_limit, 2 * servo.gain * error),
        )
        for servo, inertia, error in zip(own, model.dof_M0[dofs], lag, strict=True)
    ]


def _coarse(objective: Objective, servos: list[Servo], advance: Advance) -> list[Servo]:
    """A stock gain may be a hundred times off, which is too far for derivatives to lead."""

    def loss(candidate: list[Servo]) -> float:
        advance()
        return objective.loss(candidate)

    reached = objective.position.min(axis=0), objective.position.max(axis=0)
    sent = objective.command.min(axis=0), objective.command.max(axis=0)
    margins = np.where(objective.kinematics.is_hinge, STOPPED_BY_RAD, STOPPED_BY_M)
    margins = np.where(reached[1] - reached[0] > margins, margins, np.inf)  # it must have moved
    timestep = objective.arm.model.opt.timestep
    # A joint that was told to go well past where it ever got may have been stopped there.
    servos = [
        replace(
            servo,
            lowest_command=low if least < low - margin else min(servo.lowest_command, least),
            highest_command=high if most > high + margin else max(servo.highest_command, most),
            delay=float(np.clip(servo.delay, 1.5 * timestep, MAX_DELAY_S)),
        )
        for servo, margin, low, high, least, most in zip(
            servos, margins, *reached, *sent, strict=True
        )
    ]
    scaled = (
        [replace(s, gain=s.gain * gain, damping=s.damping * damping) for s in servos]
        for gain, damping in itertools.product(GAIN_FACTORS, DAMPING_FACTORS)
    )
    best = min(scaled, key=loss)
    delayed = min(([replace(s, delay=delay) for s in best] for delay in DELAYS_S), key=loss)
    return min(best, delayed, key=objective.loss)


def _parameters(objective: Objective, start: list[Servo]) -> list[Parameter]:
    def between(field: str, joints: tuple[int, ...], low: float, high: float) -> Parameter:
        value = getattr(start[joints[0]], field)
        low, high = min(low, value), max(high, value)
        limits = (low - value) / STEPS[field], (high - value) / STEPS[field]
        return Parameter(field, joints, value, limits)

    # MuJoCo rounds any shorter delay up to one step.
    every, timestep = tuple(range(len(start))), objective.arm.model.opt.timestep
    parameters = [between("delay", every, timestep, MAX_DELAY_S)]
    for joint, servo in enumerate(start):
        limits = (-MOST_DOUBLINGS, MOST_DOUBLINGS)
        parameters += [Parameter(name, (joint,), getattr(servo, name), limits) for name in SCALES]
        parameters.append(between("servo_share", (joint,), 0, 1))
        least, most = objective.command[:, joint].min(), objective.command[:, joint].max()
        middle = (servo.lowest_command + servo.highest_command) / 2
        if servo.lowest_command > least:
            parameters.append(between("lowest_command", (joint,), least, middle))
        if servo.highest_command < most:
            parameters.append(between("highest_command", (joint,), middle, most))
    return parameters


def _decided(
    objective: Objective, servos: list[Servo], parameters: list[Parameter], point: np.ndarray
) -> list[Parameter]:
    """Those of which a unit moves the tool's path in a way that the others cannot undo."""

    def slope(parameter: Parameter, units: float) -> np.ndarray:
        ends = np.clip([units - NUDGE, units + NUDGE], *parameter.limits)
        low, high = (objective.differences(parameter.set(servos, parameter.value(e))) for e in ends)
        return (high - low).ravel() / (ends[1] - ends[0]) / len(low) ** 0.5

    slopes = np.column_stack([slope(*one) for one in zip(parameters, point, strict=True)])
    least = VISIBLE * max(objective.loss(servos), SMALL_LOSS)
    # The ridge keeps a parameter that does almost nothing from making up for one that does.
    spread = np.linalg.inv(slopes.T @ slopes + (least / MOST_DOUBLINGS) ** 2 * np.eye(len(point)))
    return [p for p, own in zip(parameters, np.diag(spread) ** -0.5, strict=True) if own > least]


def _restore(
    objective: Objective, servos: list[Servo], own: list[Servo], loose: list[Parameter]
) -> list[Servo]:
    """What the motions do not decide goes back to the model's value, where that costs nothing."""
    allowed = objective.loss(servos) * (1 + NOTICEABLE)
    for parameter in loose:
        value = getattr(own[parameter.joints[0]], parameter.field)
        if objective.loss(restored := parameter.set(servos, value)) <= allowed:
            servos = restored
    return servos

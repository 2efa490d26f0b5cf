"""The servo fit: a coarse grid, then least squares, then what the data could not decide."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import OptimizeResult, least_squares

from invar.dynamics.objective import MAX_DELAY_S, Objective
from invar.dynamics.servo import Servo
from invar.progress import Advance, track

ROUNDS = 20
GAIN_FACTORS = 4.0 ** np.arange(-4, 3)
DAMPING_FACTORS = 4.0 ** np.arange(-2, 2)
DELAYS_S = (0.02, 0.05, 0.1, 0.2)
SCALES = ("gain", "damping", "friction", "armature", "torque_limit")
# What one unit of the search is for the others. For a scale it is a doubling.
STEPS = {"servo_share": 0.5, "lowest_command": 0.05, "highest_command": 0.05, "delay": 0.01}
MOST_DOUBLINGS = 8
NUDGE = 0.02  # units, for derivatives: wide enough to see past friction's small jumps
PULL = 1e-4  # of the loss, for each squared unit from the start: it holds what nothing decides
NOTICEABLE = 0.01  # of the loss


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


class Fit(NamedTuple):
    servos: list[Servo]
    identified: list[set[str]]  # for each joint, the fields that the motions decide


def fit_servos(objective: Objective, own: list[Servo]) -> Fit:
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
        return np.concatenate([objective.residuals(servos_at(point)), pull * point])

    lower, upper = np.array([parameter.limits for parameter in parameters]).T
    with track("Fitting", ROUNDS) as advance:

        def jacobian(point: np.ndarray) -> np.ndarray:
            here, nudges = residuals(point), np.where(point + NUDGE < upper, NUDGE, -NUDGE)
            columns = [(residuals(point + nudge) - here) / nudge.sum() for nudge in np.diag(nudges)]
            advance(note=f"loss {objective.loss(servos_at(point)):.4f}")
            return np.column_stack(columns)

        found = least_squares(
            residuals,
            np.zeros(len(parameters)),
            jacobian,
            (lower, upper),
            max_nfev=ROUNDS,
            ftol=1e-3,
        )
    servos = servos_at(found.x)
    decided = _is_decided(found, objective.loss(servos))
    identified = [
        {p.field for p, yes in zip(parameters, decided, strict=True) if yes and joint in p.joints}
        for joint in range(len(own))
    ]
    loose = [parameter for parameter, yes in zip(parameters, decided, strict=True) if not yes]
    return Fit(_restore(objective, servos, own, loose), identified)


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
    margin, timestep = STEPS["lowest_command"], objective.arm.model.opt.timestep
    # A joint that was told to go well past where it ever got may have been stopped there.
    servos = [
        replace(
            servo,
            lowest_command=low if least < low - margin else min(servo.lowest_command, least),
            highest_command=high if most > high + margin else max(servo.highest_command, most),
            delay=float(np.clip(servo.delay, 1.5 * timestep, MAX_DELAY_S)),
        )
        for servo, low, high, least, most in zip(servos, *reached, *sent, strict=True)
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


def _is_decided(found: OptimizeResult, loss: float) -> np.ndarray:
    """Whether a unit's change would raise the loss noticeably, with the others fitted again."""
    rise = 1 / np.diag(np.linalg.pinv(found.jac.T @ found.jac))
    return rise > NOTICEABLE * max(loss, 1e-3)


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

"""System identification of servos: grid search, least squares, and an identifiability check."""

import itertools
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares

from invar._utils.progress import Advance, track
from invar.eval.sysid.dynamics.objective import MAX_DELAY_S, ReplayObjective, root_residuals
from invar.eval.sysid.dynamics.servo import Servo

MAX_EVALUATIONS = 30
GAIN_FACTORS = 4.0 ** np.arange(-4, 3)
DAMPING_FACTORS = 4.0 ** np.arange(-2, 2)
DELAYS_S = (0.02, 0.05, 0.1, 0.2)
# The search has its own units. One unit doubles a parameter in `LOG_SCALED`, or adds its `STEPS`.
LOG_SCALED = ("gain", "damping", "friction", "armature", "torque_limit")
STEPS = {"servo_share": 0.5, "lowest_command": 0.05, "highest_command": 0.05, "delay": 0.01}
# A joint that stays this far short of its command has hit a stop, since sag explains less.
STOP_MARGIN_RAD = 0.15
STOP_MARGIN_M = 0.02
MAX_DOUBLINGS = 8
FINITE_DIFFERENCE = 0.02  # units: wide enough to see past friction's small jumps
EPSILON = 1e-6
RIDGE = 1e-4  # of the loss, per squared unit from the start. It holds unidentifiable parameters.
RESTORE_TOLERANCE = 0.01  # of the loss
# A change of path by this share of the loss, orthogonal to the error, adds about 1% to the loss.
MIN_SENSITIVITY = 0.15
SMALL_LOSS = 0.005


@dataclass(frozen=True)
class Parameter:
    """One variable of the search: a field of one servo, or the delay that all servos share."""

    field: str
    joints: tuple[int, ...]
    start: float
    limits: tuple[float, float]  # in units from the start

    def value(self, units: float) -> float:
        if self.field in LOG_SCALED:
            return float(self.start * 2**units)
        return float(self.start + STEPS[self.field] * units)

    def read(self, servos: Sequence[Servo]) -> float:
        return float(asdict(servos[self.joints[0]])[self.field])

    def apply(self, servos: Sequence[Servo], value: float) -> list[Servo]:
        change = {self.field: value}
        return [replace(s, **change) if i in self.joints else s for i, s in enumerate(servos)]


class ServoFit(NamedTuple):
    """The fitted servos, and which of their parameters are identifiable."""

    servos: list[Servo]
    identified: list[set[str]]  # for each joint, the fields that the motions identify


def fit_servos(objective: ReplayObjective, original: list[Servo]) -> ServoFit:
    """Minimize the replay loss, starting from the model's `original` servos."""
    grid_size = len(GAIN_FACTORS) * len(DAMPING_FACTORS) + len(DELAYS_S)
    with track("Searching", grid_size) as advance:
        start = _grid_search(objective, _finite_scales(objective, original), advance)
    parameters = _parameters(objective, start)
    ridge = (RIDGE * objective.loss(start)) ** 0.5

    def servos_at(point: np.ndarray) -> list[Servo]:
        servos = start
        for parameter, units in zip(parameters, point, strict=True):
            servos = parameter.apply(servos, parameter.value(units))
        return servos

    def residuals(point: np.ndarray) -> np.ndarray:
        errors = objective.pose_errors(servos_at(point))
        return np.concatenate([root_residuals(errors), ridge * point])

    lower, upper = np.array([parameter.limits for parameter in parameters]).T
    with track("Fitting", MAX_EVALUATIONS) as advance:

        def jacobian(point: np.ndarray) -> np.ndarray:
            errors = objective.pose_errors(servos_at(point))
            roots = root_residuals(errors)
            columns = []
            signs = np.where(point + FINITE_DIFFERENCE < upper, 1, -1)
            for step in np.diag(signs * FINITE_DIFFERENCE):
                slope = (objective.pose_errors(servos_at(point + step)) - errors) / step.sum()
                # The square root bends too sharply for that step, so it gets a far smaller one.
                columns.append((root_residuals(errors + EPSILON * slope) - roots) / EPSILON)
            advance(note=f"loss {np.square(roots).sum():.4f}")
            return np.vstack([np.column_stack(columns), ridge * np.eye(len(point))])

        # SciPy's first trust region is as wide as the start is far from zero, so it starts at 1.
        solution = least_squares(
            lambda shifted: residuals(shifted - 1),
            np.ones(len(parameters)),
            lambda shifted: jacobian(shifted - 1),
            (lower + 1, upper + 1),
            max_nfev=MAX_EVALUATIONS,
            ftol=1e-3,
        )
    servos = servos_at(solution.x - 1)
    identifiable = _identifiable(objective, servos, parameters, solution.x - 1)
    # A parameter goes back to the model's value if that costs almost nothing. Limits and the delay
    # are always tried, since the search can reach neither an infinite limit nor a zero delay.
    allowed_loss = objective.loss(servos) * (1 + RESTORE_TOLERANCE)
    for parameter in parameters:
        is_limit_or_delay = parameter.field in ("lowest_command", "highest_command", "delay")
        if is_limit_or_delay or parameter not in identifiable:
            restored = parameter.apply(servos, parameter.read(original))
            if objective.loss(restored) <= allowed_loss:
                servos = restored
    identifiable = [p for p in identifiable if np.isfinite(p.read(servos))]
    identified = [{p.field for p in identifiable if i in p.joints} for i in range(len(servos))]
    return ServoFit(servos, identified)


def _finite_scales(objective: ReplayObjective, servos: list[Servo]) -> list[Servo]:
    """Replace zero and infinite values by plausible ones, since doubling cannot move them."""
    inertias = objective.arm.model.dof_M0[[joint.dof for joint in objective.arm.joints]]
    tracking_errors = np.abs(objective.command - objective.position).max(axis=0).clip(min=1e-3)
    return [
        replace(
            servo,
            damping=servo.damping or (servo.gain * inertia) ** 0.5,
            friction=servo.friction or 1e-4 * servo.gain,
            armature=servo.armature or 0.05 * inertia,
            torque_limit=min(servo.torque_limit, 2 * servo.gain * error),
        )
        for servo, inertia, error in zip(servos, inertias, tracking_errors, strict=True)
    ]


def _grid_search(objective: ReplayObjective, servos: list[Servo], advance: Advance) -> list[Servo]:
    """Find a start, since a stock gain may be 100 times off: too far for a local method."""

    def loss(candidate: list[Servo]) -> float:
        advance()
        return objective.loss(candidate)

    delay_range = (1.5 * objective.arm.model.opt.timestep, MAX_DELAY_S)
    servos = servos.copy()
    for joint, servo in enumerate(servos):
        reached = objective.position[:, joint]
        sent = objective.command[:, joint]
        margin = STOP_MARGIN_RAD if objective.kinematics.is_hinge[joint] else STOP_MARGIN_M
        # A joint that moved, and was commanded well past where it ever got, may have a stop there.
        has_moved = np.ptp(reached) > margin
        stops_low = has_moved and sent.min() < reached.min() - margin
        stops_high = has_moved and sent.max() > reached.max() + margin
        servos[joint] = replace(
            servo,
            lowest_command=reached.min() if stops_low else min(servo.lowest_command, sent.min()),
            highest_command=reached.max() if stops_high else max(servo.highest_command, sent.max()),
            delay=float(np.clip(servo.delay, *delay_range)),
        )
    scaled = (
        [replace(s, gain=s.gain * gain, damping=s.damping * damping) for s in servos]
        for gain, damping in itertools.product(GAIN_FACTORS, DAMPING_FACTORS)
    )
    best = min(scaled, key=loss)
    delayed = min(([replace(s, delay=delay) for s in best] for delay in DELAYS_S), key=loss)
    return min(best, delayed, key=objective.loss)


def _parameters(objective: ReplayObjective, start: list[Servo]) -> list[Parameter]:
    def bounded(field: str, joints: tuple[int, ...], low: float, high: float) -> Parameter:
        value = asdict(start[joints[0]])[field]
        lower, upper = (np.array([min(low, value), max(high, value)]) - value) / STEPS[field]
        return Parameter(field, joints, value, (lower, upper))

    # MuJoCo rounds any shorter delay up to one step.
    timestep = objective.arm.model.opt.timestep
    parameters = [bounded("delay", tuple(range(len(start))), timestep, MAX_DELAY_S)]
    for joint, servo in enumerate(start):
        limits = (-MAX_DOUBLINGS, MAX_DOUBLINGS)
        parameters += [
            Parameter(name, (joint,), asdict(servo)[name], limits) for name in LOG_SCALED
        ]
        parameters.append(bounded("servo_share", (joint,), 0, 1))
        sent = objective.command[:, joint]
        middle = (servo.lowest_command + servo.highest_command) / 2
        if servo.lowest_command > sent.min():
            parameters.append(bounded("lowest_command", (joint,), sent.min(), middle))
        if servo.highest_command < sent.max():
            parameters.append(bounded("highest_command", (joint,), middle, sent.max()))
    return parameters


def _identifiable(
    objective: ReplayObjective, servos: list[Servo], parameters: list[Parameter], point: np.ndarray
) -> list[Parameter]:
    """The parameters of which one unit changes the tool's path in a way that no others can undo."""

    def sensitivity(parameter: Parameter, units: float) -> np.ndarray:
        ends = np.clip([units - FINITE_DIFFERENCE, units + FINITE_DIFFERENCE], *parameter.limits)
        trials = (parameter.apply(servos, parameter.value(end)) for end in ends)
        low, high = map(objective.pose_errors, trials)
        return (high - low).ravel() / (ends[1] - ends[0]) / len(low) ** 0.5

    jacobian = np.column_stack(list(map(sensitivity, parameters, point)))
    threshold = MIN_SENSITIVITY * max(objective.loss(servos), SMALL_LOSS)
    # The ridge keeps a parameter that does almost nothing from making up for one that does.
    information = jacobian.T @ jacobian + (threshold / MAX_DOUBLINGS) ** 2 * np.eye(len(point))
    unique_effects = np.diag(np.linalg.inv(information)) ** -0.5
    return list(itertools.compress(parameters, unique_effects > threshold))

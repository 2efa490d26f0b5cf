"""The `benchmark:` section of a recipe, and the work that it asks for."""

import dataclasses
from collections.abc import Mapping
from functools import reduce
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from invar import config
from invar.config import FileName, Names, NonNegativeInt, Text, comma_separated, settings
from invar.errors import InvarError, suggest
from invar.policy.config import (
    UNSEEN_OBJECTS,
    DemosConfig,
    PolicyConfig,
    RolloutConfig,
    RuntimeConfig,
)
from invar.policy.external import env_label, require_env
from invar.sim.envs.conditions import CONDITIONS
from invar.sim.envs.spec import EnvSpec

POLICIES = ("invar", "backbone", "backbone_dr", "blind")
STEPS = ("demos", "policy", "rollout")
# The benchmark sets these fields of its steps itself, and has its own flag for each.
RESERVED_FIELDS = {
    "demos.task": "--tasks",
    "demos.env": "--env",
    "policy.env": "--env",
    "rollout.env": "--env",
    "demos.human": "--human",
    "policy.draws": "--draws",
    "policy.seed": "--seeds",
    "rollout.condition": "--conditions",
}

Seeds = Annotated[tuple[NonNegativeInt, ...], BeforeValidator(comma_separated), Field(min_length=1)]
NonEmptyNames = Annotated[Names, Field(min_length=1)]


@settings
class BenchmarkTask:
    """One task of the benchmark, and the settings that apply to it alone."""

    task: Text
    """The task's name."""
    policies: NonEmptyNames | None = None
    """The policies to train on this task, in place of the benchmark's."""
    seeds: Seeds | None = None
    """The training seeds for this task, in place of the benchmark's."""
    demos: dict[str, Any] = dataclasses.field(default_factory=dict)
    """Changes to the `demos:` section for this task."""
    policy: dict[str, Any] = dataclasses.field(default_factory=dict)
    """Changes to the `policy:` section for this task."""
    rollout: dict[str, Any] = dataclasses.field(default_factory=dict)
    """Changes to the `rollout:` section for this task."""


@settings
class BenchmarkConfig(RuntimeConfig):
    """The settings of `invar policy benchmark`. Its steps read the recipe's other sections."""

    tasks: Annotated[tuple[BenchmarkTask, ...], Field(min_length=1, max_length=100)]
    """A list of tasks. Each has a `task`, and may have its own `policies` and `seeds`, and changes
    to `demos`, `policy` and `rollout`."""
    policies: NonEmptyNames = POLICIES
    """The policies to train: on the encoder, on its backbone, on the backbone with domain
    randomization, and without cameras."""
    conditions: NonEmptyNames = ("clean", "all")
    """The conditions to evaluate under. `objects` runs only for tasks that have unseen objects."""
    seeds: Seeds = (0,)
    """The training seeds. Every seed is evaluated on the same episodes."""
    draws: Annotated[NonNegativeInt, Field(ge=4, le=32)] = 4
    """The number of randomized views of each frame that `backbone_dr` trains on, at least 4."""
    data: FileName | None = None
    """Your demonstrations, to use in place of the tasks: a robomimic file, ACT's episodes or a
    LeRobot dataset. With `env` alone, that environment's expert is recorded."""
    human: FileName | None = None
    """A .npz of human Push-T demonstrations, to use in place of the expert's."""
    only: Names = ()
    """Run just these tasks. The report holds whatever is finished."""


@dataclasses.dataclass(frozen=True)
class TaskPlan:
    """The config of every step that the benchmark runs for one task."""

    demos: DemosConfig
    trainings: dict[tuple[str, int], PolicyConfig]  # by policy and seed
    rollouts: dict[str, RolloutConfig]  # by condition
    env: EnvSpec | None = None  # the user's, whose name `demos.task` then is
    data: Path | None = None  # the user's demonstrations, in place of `demos`


def read_benchmark(
    recipe: str, overrides: Mapping[str, Any]
) -> tuple[BenchmarkConfig, list[TaskPlan]]:
    """Read the benchmark and plan its tasks. An override such as "policy.epochs" is for all."""
    flags: dict[str, dict[str, Any]] = {section: {} for section in (*STEPS, "benchmark")}
    for name, value in overrides.items():
        if name in RESERVED_FIELDS:
            raise InvarError(f"The benchmark sets --{name} itself. Give {RESERVED_FIELDS[name]}.")
        step, dot, field = name.partition(".")
        if dot and step in STEPS:
            flags[step][field] = value
        else:
            flags["benchmark"][name] = value
    values = config.override(config.read("benchmark", recipe), flags["benchmark"])
    benchmark = config.parse(BenchmarkConfig, values)
    env = None
    data = Path(benchmark.data).expanduser() if benchmark.data else None
    if benchmark.env or data:
        if "tasks" in flags["benchmark"] or benchmark.human:
            raise InvarError("--env and --data stand in for --tasks and --human. Leave those out.")
        env = require_env(benchmark.env, data)
        benchmark = dataclasses.replace(benchmark, tasks=(BenchmarkTask(task=env_label(env)),))
    names = [task.task for task in benchmark.tasks]
    if len(set(names)) < len(names):
        raise InvarError("'tasks' names a task twice. Give each robot a benchmark of its own.")
    _check_names("task", benchmark.only, names)
    _check_names("condition", benchmark.conditions, list(CONDITIONS))
    runtime_fields = [field.name for field in dataclasses.fields(RuntimeConfig)]
    runtime = {name: values[name] for name in runtime_fields if name in values}

    plans = []
    for task in benchmark.tasks:
        changes = {"demos": task.demos, "policy": task.policy, "rollout": task.rollout}
        for name, flag in RESERVED_FIELDS.items():
            step, field = name.split(".")
            if field in changes[step]:
                raise InvarError(
                    f"The benchmark sets {name} for '{task.task}' itself. Give {flag}."
                )
        sections = {}
        for step in STEPS:
            layers = [changes[step], {} if step == "demos" else runtime, flags[step]]
            sections[step] = reduce(config.override, layers, config.read(step, recipe))
        plans.append(dataclasses.replace(_plan_task(benchmark, task, sections), env=env, data=data))
    return benchmark, plans


def _plan_task(
    benchmark: BenchmarkConfig, task: BenchmarkTask, sections: dict[str, dict[str, Any]]
) -> TaskPlan:
    policies = task.policies or benchmark.policies
    _check_names("policy", policies, list(POLICIES))
    trainings = {}
    # A policy's seeds run one after another, while its features are still in the cache.
    for policy in policies:
        values = sections["policy"] | {"draws": benchmark.draws if policy == "backbone_dr" else 0}
        if policy == "blind":
            values["cameras"] = []
        for seed in task.seeds or benchmark.seeds:
            trainings[policy, seed] = config.parse(PolicyConfig, values | {"seed": seed})
    rollouts = {
        condition: config.parse(RolloutConfig, sections["rollout"] | {"condition": condition})
        for condition in benchmark.conditions
        if condition != "objects" or task.task in UNSEEN_OBJECTS
    }
    human = benchmark.human if task.task == "pusht" else None
    source = {"task": task.task, "human": human, "env": benchmark.env}
    demos = config.parse(DemosConfig, sections["demos"] | source)
    return TaskPlan(demos, trainings, rollouts)


def _check_names(kind: str, names: tuple[str, ...], choices: list[str]) -> None:
    for name in names:
        if name not in choices:
            raise InvarError(f"The benchmark has no {kind} '{name}'. {suggest(name, choices)}")

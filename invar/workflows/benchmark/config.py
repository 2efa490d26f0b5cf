"""The `benchmark:` section of a recipe, and the work that it asks for."""

import dataclasses
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from invar import config
from invar.config import Names, Text, Whole, comma_separated, settings
from invar.errors import InvarError, suggest
from invar.policy.config import (
    CONDITIONS,
    UNSEEN_OBJECTS,
    DemosConfig,
    PolicyConfig,
    RolloutConfig,
    RuntimeConfig,
)

POLICIES = ("invar", "backbone", "backbone_dr", "blind")
STEPS = ("demos", "policy", "rollout")
DECIDED_BY = {  # fields that the benchmark sets, and its own flag for each
    "demos.task": "--tasks",
    "demos.human": "--human",
    "policy.draws": "--draws",
    "policy.seed": "--seeds",
    "rollout.condition": "--conditions",
}

Seeds = Annotated[tuple[Whole, ...], BeforeValidator(comma_separated), Field(min_length=1)]
SomeNames = Annotated[Names, Field(min_length=1)]


@settings
class Entry:
    task: Text
    policies: SomeNames | None = None
    seeds: Seeds | None = None
    """In place of the benchmark's, for this task."""
    demos: dict[str, Any] = dataclasses.field(default_factory=dict)
    policy: dict[str, Any] = dataclasses.field(default_factory=dict)
    rollout: dict[str, Any] = dataclasses.field(default_factory=dict)
    """Changes to those sections, for this task."""


@settings
class BenchmarkConfig(RuntimeConfig):
    tasks: Annotated[tuple[Entry, ...], Field(min_length=1, max_length=100)]
    policies: SomeNames = POLICIES
    conditions: SomeNames = ("clean", "all")
    """"objects" is played only by the tasks that have unseen ones."""
    seeds: Seeds = (0,)
    """Of training. Every seed meets the same episodes."""
    draws: Annotated[Whole, Field(ge=4, le=32)] = 4
    """Randomized views of each frame, for `backbone_dr`."""
    human: Text | None = None
    """People's episodes for Push-T, in place of the expert's."""
    only: Names = ()
    """Run just these tasks. The report holds whatever is finished."""


@dataclasses.dataclass(frozen=True)
class Plan:
    """One task's work."""

    demos: DemosConfig
    trainings: dict[tuple[str, int], PolicyConfig]  # by policy and seed
    rollouts: dict[str, RolloutConfig]  # by condition


def read_benchmark(recipe: str, overrides: Mapping[str, Any]) -> tuple[BenchmarkConfig, list[Plan]]:
    """Overrides such as "policy.epochs" go to that section, for every task."""
    given: dict[str, dict[str, Any]] = {step: {} for step in (*STEPS, "benchmark")}
    for name, value in overrides.items():
        if name in DECIDED_BY:
            raise InvarError(f"The benchmark sets --{name} itself. Give {DECIDED_BY[name]}.")
        step, dot, field = name.partition(".")
        step, field = (step, field) if dot and step in STEPS else ("benchmark", name)
        given[step][field] = value
    values = config.override(config.read("benchmark", recipe), given["benchmark"])
    benchmark = config.parse(BenchmarkConfig, values)
    tasks = [entry.task for entry in benchmark.tasks]
    if len(set(tasks)) < len(tasks):
        raise InvarError("'tasks' names one twice. Give each robot a benchmark of its own.")
    _check_names("task", benchmark.only, tasks)
    _check_names("condition", benchmark.conditions, list(CONDITIONS))
    shared = {f.name: values[f.name] for f in dataclasses.fields(RuntimeConfig) if f.name in values}

    def section(step: str, *changes: dict[str, Any]) -> dict[str, Any]:
        values = config.read(step, recipe)
        for change in (*changes, given[step]):
            values = config.override(values, change)
        return values

    plans = []
    for entry in benchmark.tasks:
        for name, flag in DECIDED_BY.items():
            step, _, field = name.partition(".")
            if field in getattr(entry, step):
                raise InvarError(
                    f"The benchmark sets {name} for '{entry.task}' itself. Give {flag}."
                )
        _check_names("policy", policies := entry.policies or benchmark.policies, list(POLICIES))
        human = benchmark.human if entry.task == "pusht" else None
        demos = section("demos", entry.demos) | {"task": entry.task, "human": human}
        training = section("policy", entry.policy, shared) | {"draws": 0}
        kinds: dict[str, dict[str, Any]] = {
            "backbone_dr": {"draws": benchmark.draws},
            "blind": {"cameras": []},
        }
        trainings = {
            (name, seed): config.parse(
                PolicyConfig, training | kinds.get(name, {}) | {"seed": seed}
            )
            for name in policies  # a policy's seeds in a row, while its features are in the cache
            for seed in entry.seeds or benchmark.seeds
        }
        playing = section("rollout", entry.rollout, shared)
        rollouts = {
            name: config.parse(RolloutConfig, playing | {"condition": name})
            for name in benchmark.conditions
            if name != "objects" or entry.task in UNSEEN_OBJECTS
        }
        plans.append(Plan(config.parse(DemosConfig, demos), trainings, rollouts))
    return benchmark, plans


def _check_names(kind: str, names: tuple[str, ...], choices: list[str]) -> None:
    for name in (name for name in names if name not in choices):
        raise InvarError(f"The benchmark has no {kind} '{name}'. {suggest(name, choices)}")

"""The `ablate:` section of a recipe, and the runs that it asks for."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from invar import config
from invar.config import Count, Names, Positive, Text, Whole, comma_separated, settings
from invar.errors import InvarError, suggest
from invar.pretrain.config import PretrainConfig

BACKBONE = "backbone"
MAX_VARIANTS = 200


@settings
class AblateConfig:
    variants: Annotated[dict[str, dict[str, Any]], Field(min_length=1, max_length=MAX_VARIANTS)]
    """Each is a name and its changes to `pretrain:`, and may have a `base` and `seeds`."""
    teraflops: Annotated[Positive, Field(le=1e9)]
    """Of each run. It decides the steps."""
    only: Names = ()
    """Train just these, in this order. The table holds whatever has been scored."""

    unseen: Text
    """A corpus of a robot that the variants do not train on."""
    pairs: Annotated[Count, Field(ge=4, le=2000)] = 400
    """Of its val split."""

    twins: Names = ()
    """Folders of twins to measure transfer on, as `invar eval transfer` does."""

    real: Text | None = None
    camera: Text | None = None
    positions: Text | None = None
    classes: Text | None = None
    depth: Text | None = None
    depth_unit: Positive = 0.001
    davis: Names = ()
    limit: Count = 10_000
    """These eight are the flags of `invar eval retention`. `davis` takes several folders."""


@settings
class Lineage:
    base: Text | None = None
    """The variant that this one changes, and is compared with."""
    seeds: Annotated[tuple[Whole, ...], BeforeValidator(comma_separated), Field(min_length=1)] = (
        0,
    )


@dataclass(frozen=True)
class AblationTrial:
    """One variant with one seed. Its config's `steps` is not yet fitted to the budget."""

    variant: str
    base: str | None
    config: PretrainConfig

    @property
    def title(self) -> str:
        return self.variant + f", seed {self.config.seed}" * bool(self.config.seed)


def read_study(
    recipe: str, overrides: Mapping[str, Any]
) -> tuple[AblateConfig, list[AblationTrial]]:
    """Overrides that begin with "pretrain." change what every variant starts from."""
    prefix = "pretrain."
    shared = {k.removeprefix(prefix): v for k, v in overrides.items() if k.startswith(prefix)}
    own = {name: value for name, value in overrides.items() if not name.startswith(prefix)}
    values = config.read("ablate", recipe)
    study = config.parse(AblateConfig, config.override(values, _with_hyphens(own, values)))
    start = config.override(config.read("pretrain", recipe), shared)
    _check_left_to_study(shared)
    if start.get("seed"):
        raise InvarError("Leave 'seed' out of 'pretrain:', and give the variants 'seeds'.")
    resolved: dict[str, dict[str, Any]] = {}
    trials = []
    for name, entry in study.variants.items():
        changes = dict(entry)
        with naming(name):
            _check_name(name, resolved)
            lineage = config.parse(
                Lineage, {key: changes.pop(key) for key in ("base", "seeds") if key in changes}
            )
            if lineage.base and lineage.base not in resolved:
                raise InvarError(
                    f"Its base, '{lineage.base}', is not a variant above it. Correct or move it."
                )
            _check_left_to_study(changes)
            values = config.override(resolved[lineage.base] if lineage.base else start, changes)
            trials += [
                AblationTrial(
                    name,
                    lineage.base,
                    config.parse(PretrainConfig, values | {"steps": 1, "seed": seed}),
                )
                for seed in dict.fromkeys(lineage.seeds)
            ]
        resolved[name] = values
    for name in set(study.only) - set(resolved):
        raise InvarError(f"--only names '{name}', which is no variant. {suggest(name, resolved)}")
    if len({trial.config.backbone for trial in trials}) > 1:
        raise InvarError("The variants have several backbones. Give each a study of its own.")
    return study, trials


@contextmanager
def naming(variant: str) -> Iterator[None]:
    try:
        yield
    except InvarError as error:
        raise InvarError(f"In the variant '{variant}': {error}") from None


def _with_hyphens(overrides: dict[str, Any], values: dict[str, Any]) -> dict[str, Any]:
    """A flag's hyphens come to us as underscores, but a variant's name keeps its own."""
    variants = values.get("variants")
    for name in map(str, variants if isinstance(variants, dict) else ()):
        flag = f"variants.{name.replace('-', '_')}."
        overrides = {k.replace(flag, f"variants.{name}."): v for k, v in overrides.items()}
    return overrides


def _check_left_to_study(changes: Mapping[str, Any]) -> None:
    if fixed := {"steps", "seed"} & set(changes):
        raise InvarError(f"Leave '{min(fixed)}' out: 'teraflops' and 'seeds' decide that.")


def _check_name(name: str, earlier: Mapping[str, Any]) -> None:
    taken = {other.casefold() for other in (*earlier, BACKBONE)}  # some disks ignore case
    if not re.fullmatch(r"\w[\w+. -]{0,60}", name) or name.casefold() in taken:
        raise InvarError(
            "Its name is also its folder's. Choose one of letters, digits, spaces and '+-._', that "
            f"is not '{BACKBONE}' or another variant's."
        )

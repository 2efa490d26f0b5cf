"""Recipes: YAML files and command-line overrides, parsed by pydantic into typed dataclasses."""

import dataclasses
import re
import typing
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar, dataclass_transform

import pydantic
import yaml

from invar._utils.options import DIR, FILE, flag_name
from invar.errors import InvarError, first_line, suggest

SECTIONS = ("render", "pretrain", "ablate", "demos", "policy", "rollout", "benchmark")
MAX_RECIPE_BYTES = 100_000
MAX_RECIPE_VALUES = 100_000  # with every alias expanded

T = TypeVar("T")

_RULES = pydantic.ConfigDict(extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)


def _number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("it should be a number")
    is_scientific = isinstance(value, str) and re.fullmatch(r"[\d.]+[eE]\+?\d", value)
    return float(value) if is_scientific else value  # 1e5 may then be a whole number.


def comma_separated(value: Any) -> Any:
    """A validator that reads "a, b" as a list."""
    return [name.strip() for name in value.split(",")] if isinstance(value, str) else value


NonNegativeInt = Annotated[int, pydantic.BeforeValidator(_number), pydantic.Field(ge=0, lt=2**63)]
Count = Annotated[NonNegativeInt, pydantic.Field(ge=1)]
NonNegative = Annotated[float, pydantic.BeforeValidator(_number), pydantic.Field(ge=0)]
Positive = Annotated[NonNegative, pydantic.Field(gt=0)]
Share = Annotated[NonNegative, pydantic.Field(le=1)]
Pixels = Annotated[NonNegativeInt, pydantic.Field(ge=16, le=2048)]
Text = Annotated[str, pydantic.Field(min_length=1)]
FileName = Annotated[Text, FILE]
DirName = Annotated[Text, DIR]
Names = Annotated[tuple[Text, ...], pydantic.BeforeValidator(comma_separated)]


@dataclass_transform(kw_only_default=True, frozen_default=True)
def settings(cls: type[T]) -> type[T]:
    """Make a frozen, keyword-only dataclass that validates its fields.

    Give each field an attribute docstring: `--help` and docs/fields.md are generated from it.
    """
    return typing.cast(
        type[T], pydantic.dataclasses.dataclass(cls, config=_RULES, kw_only=True, frozen=True)
    )


def recipes() -> dict[str, Path]:
    """The shipped recipes, by name. They are inside an installed package, and beside a clone's."""
    package = Path(__file__).parent
    folder = package / "recipes" if (package / "recipes").is_dir() else package.parent / "configs"
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def load(cls: type[T], section: str, recipe: str, overrides: Mapping[str, Any] | None = None) -> T:
    """One section of a recipe (a name or a path), with overrides such as {"optim.lr": "1e-4"}."""
    return parse(cls, override(read(section, recipe), overrides or {}))


def read(section: str, recipe: str) -> dict[str, Any]:
    """The values of one section, merged with those of the recipe's bases but not validated."""
    sections = _read_recipe(recipe, Path(), ())
    if section not in sections:
        base = "ablate" if section == "ablate" else "quickstart"
        raise InvarError(f"{recipe} has no '{section}:' section. Add one, or 'base: {base}'.")
    return sections[section]


def override(values: dict[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of `values`, with each dotted name set. Groups are merged, and lists replaced."""
    for name, given in overrides.items():
        value = _read_structured(given, flag_name(name))
        for key in reversed(name.split(".")):
            value = {key: value}
        values = _merge(values, value)
    return values


def parse(cls: type[T], values: Mapping[str, Any]) -> T:
    """Validate `values` as a config. An error names the first bad field, and the fix."""
    try:
        return pydantic.TypeAdapter(cls).validate_python(values)
    except pydantic.ValidationError as error:
        # A misspelt field also shows as a missing one, and the misspelling is the cause.
        problem = min(error.errors(), key=lambda item: item["type"].startswith("missing"))
        raise InvarError(_explain(cls, problem)) from None


def parse_value(annotation: Any, value: Any, flag: str) -> Any:
    """Validate one flag's value against the type of its field."""
    adapter = pydantic.TypeAdapter(annotation, config=_RULES)
    try:
        return adapter.validate_python(_read_structured(value, flag))
    except pydantic.ValidationError as error:
        raise InvarError(_explain_value(flag, error.errors()[0])) from None


def dump(config: Any) -> dict[str, Any]:
    """The config as JSON values, which `parse` reads back."""
    return pydantic.TypeAdapter(type(config)).dump_python(config, mode="json")


def resume_settings(config: Any) -> dict[str, Any]:
    """The fields that decide the result, and so must not change on resume."""
    return {name: value for name, value in dump(config).items() if name not in config.MAY_CHANGE}


def _read_structured(value: Any, flag: str) -> Any:
    """Read "null", a list or a mapping as YAML. Other text, such as "no" or "a: b", is kept."""
    is_yaml = isinstance(value, str) and (value == "null" or value.startswith(("[", "{")))
    return _parse_yaml(value, flag) if is_yaml else value


def _read_recipe(recipe: str, folder: Path, seen: tuple[Path, ...]) -> dict[str, Any]:
    path = recipes().get(recipe) or folder / Path(recipe).expanduser()
    if not path.is_file():
        raise InvarError(
            f"'{recipe}' is not a recipe name or a YAML file. {suggest(recipe, recipes())}"
        )
    if path.resolve() in seen:
        raise InvarError(f"{path} is its own base. Remove the loop of 'base:' lines.")
    if path.stat().st_size > MAX_RECIPE_BYTES:
        raise InvarError(f"{path} is over {MAX_RECIPE_BYTES // 1000} kB. Is it the right file?")
    content = _parse_yaml(path.read_bytes(), str(path))
    if not isinstance(content, dict):
        raise InvarError(f"{path} should hold sections named {', '.join(SECTIONS)}.")
    base = content.pop("base", None)
    for name, fields in content.items():
        if name not in SECTIONS:
            raise InvarError(
                f"{path} has an unknown section '{name}'. {suggest(name, (*SECTIONS, 'base'))} "
                "Fields go inside a section."
            )
        if not isinstance(fields, dict | None):
            raise InvarError(f"In {path}, '{name}:' should hold indented 'field: value' lines.")
    inherited = _read_recipe(str(base), path.parent, (*seen, path.resolve())) if base else {}
    return _merge(inherited, {name: fields or {} for name, fields in content.items()})


class _Loader(yaml.SafeLoader):
    """A YAML loader that refuses a repeated key, where the later line would silently win."""

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        names = set()
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            if key.value in names:
                problem = f"'{key.value}' is set twice"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            names.add(key.value)
        return super().construct_mapping(node, deep)

    def construct_document(self, node: Any) -> Any:
        """Count the values first, since a few nested aliases can stand for billions."""
        pending = [node]
        count = 1
        while pending:
            parent = pending.pop()
            children = [] if isinstance(parent, yaml.ScalarNode) else parent.value
            if isinstance(parent, yaml.MappingNode):
                children = [child for pair in children for child in pair]
            pending += children
            count += len(children)
            if count > MAX_RECIPE_VALUES:
                raise OverflowError
        return super().construct_document(node)


# YAML 1.1 reads 010 as 8, 1:30 as 90 and the name 0.10 as 0.1. Pydantic reads what people mean.
for _kind in ("int", "float", "timestamp"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_kind}", lambda loader, node: node.value)
# "patch:" with nothing under it asks for that group's defaults. Only "null" removes it.
_Loader.add_constructor("tag:yaml.org,2002:null", lambda loader, node: None if node.value else {})


def _parse_yaml(text: str | bytes, source: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except OverflowError:
        raise InvarError(
            f"With its aliases (*name) expanded, {source} holds over {MAX_RECIPE_VALUES:,} values, "
            "which is the limit. Remove the aliases that nest or repeat."
        ) from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = "Indent with spaces." if "\\t" in str(error.problem) else "Correct that line."
        raise InvarError(f"{source}{line} is not valid YAML: {error.problem}. {hint}") from None
    except (yaml.YAMLError, RecursionError) as error:
        raise InvarError(
            f"{source} is not YAML text ({first_line(error)}). Save it as UTF-8."
        ) from None


def _merge(base: Any, changes: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(changes, dict)):
        return changes
    return base | {key: _merge(base.get(key), value) for key, value in changes.items()}


def _explain(cls: type, problem: Mapping[str, Any]) -> str:
    location = problem["loc"]
    name = ".".join(map(str, location))
    if problem["type"] in ("unexpected_keyword_argument", "invalid_key"):
        for group in _fields(cls, ()) if len(location) == 1 else ():
            if location[0] in _fields(cls, (group,)):
                return f"There is no field '{name}'. Did you mean '{group}.{name}'?"
        return f"There is no field '{name}'. {suggest(location[-1], _fields(cls, location[:-1]))}"
    if problem["type"].startswith("missing"):
        return f"'{name}' is missing. Set it in the recipe, or with its flag."
    if problem["type"] == "dataclass_type":
        return f"'{name}' is a group of fields. Set one of: {', '.join(_fields(cls, location))}."
    if problem["type"] != "tuple_type" and (not name or isinstance(problem["input"], dict)):
        return f"{name or 'The settings'}: {_reason(problem)}."
    return _explain_value(f"'{name}'", problem)


def _explain_value(name: str, problem: Mapping[str, Any]) -> str:
    if problem["type"] in ("tuple_type", "missing"):
        return f"{name} is a list. Give all of it, in brackets, as the recipes in configs/ do."
    reason = _reason(problem)
    shown = repr(problem["input"]) if not isinstance(problem["input"], list) else "that list"
    return f"{name} cannot be {shown[:80]}: {reason[0].lower()}{reason[1:]}."


def _reason(problem: Mapping[str, Any]) -> str:
    return problem["msg"].removeprefix("Value error, ").replace("Input", "it", 1)


def _fields(cls: Any, location: tuple[int | str, ...]) -> list[str]:
    """The fields of the group at `location`, such as ("views", "student", 0)."""
    for key in location:
        if isinstance(key, str):
            cls = typing.get_type_hints(cls)[key]
            while not dataclasses.is_dataclass(cls):  # inside `X | None` or `tuple[X, ...]`
                if not typing.get_args(cls):
                    return []
                cls = typing.get_args(cls)[0]
    return [field.name for field in dataclasses.fields(cls)]

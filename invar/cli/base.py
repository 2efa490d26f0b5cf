"""What a command is: a dataclass of documented options, with a `run` method.

A command's module is imported even for `--help`, so it imports heavy libraries only inside `run`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, NamedTuple, TypeVar, dataclass_transform

from invar._utils.options import Arg

T = TypeVar("T")

RecipeName = Annotated[str, Arg("RECIPE")]
Corpora = Annotated[tuple[str, ...], Arg("CORPUS", many=True)]
ENCODER = Arg("ENCODER")


@dataclass_transform(kw_only_default=True, frozen_default=True, field_specifiers=(field,))
def options(cls: type[T]) -> type[T]:
    """Make a frozen, keyword-only dataclass. It omits the methods that would slow each start."""
    return dataclass(frozen=True, kw_only=True, eq=False, repr=False)(cls)


@options
class SplitOptions:
    """The splits of tars without a manifest, where their names should not decide."""

    train: Annotated[tuple[str, ...], Arg("PATTERN", flag="--data.train")] = ()
    """Patterns of the training tars, whatever their names suggest."""
    val: Annotated[tuple[str, ...], Arg("PATTERN", flag="--data.val")] = ()
    """Patterns of the val tars, such as 'dev-*' or 'kitchen/'."""
    test: Annotated[tuple[str, ...], Arg("PATTERN", flag="--data.test")] = ()
    """Patterns of the test tars."""

    @property
    def patterns(self) -> dict[str, tuple[str, ...]]:
        return {"train": self.train, "val": self.val, "test": self.test}


class Command(ABC):
    """A command. Each field is a flag, and the docstrings are its help."""

    @abstractmethod
    def run(self) -> None: ...


class Section(NamedTuple):
    """A section of a recipe, whose fields a command takes as flags."""

    name: str
    config_class: type
    prefix: str = ""
    """What its flags begin with, such as "render.", in a command that reads several sections."""
    hidden: Collection[str] = ()
    """Fields that the command sets itself, each with the prefix. The help leaves them out."""


@options
class RecipeCommand(Command):
    """A command that reads a recipe, and takes each field of the recipe's sections as a flag."""

    EXTRAS: ClassVar[tuple[str, ...]]
    """The extras that must be installed before its sections can be imported."""
    COMMON: ClassVar[tuple[str, ...]]
    """The recipe's flags that the help lists first."""

    config: RecipeName = "quickstart"
    """The name of a shipped recipe, or a YAML file."""
    overrides: Mapping[str, Any] = field(default_factory=dict, metadata={"flag": False})
    """The recipe's fields that flags have set, such as {"optim.head_lr": "1e-4"}."""

    @staticmethod
    @abstractmethod
    def sections() -> list[Section]: ...

    @classmethod
    def default_recipe(cls) -> str:
        return cls.config

    def load(self, config_class: type[T]) -> T:
        """The recipe's section of that class, with the flags applied."""
        from invar import config

        section = next(item for item in self.sections() if item.config_class is config_class)
        return config.load(config_class, section.name, self.config, self.under(section.prefix))

    def under(self, prefix: str) -> dict[str, Any]:
        """The overrides whose names begin with `prefix`, without it."""
        given = self.overrides.items()
        return {name.removeprefix(prefix): new for name, new in given if name.startswith(prefix)}


class CommandGroup(NamedTuple):
    """Commands that share their first words, such as those of `invar eval`."""

    summary: str
    commands: Callable[[], "Commands"]
    """Imports the group's commands, so that a start pays only for the group that it uses."""


Commands = Mapping[str, type[Command] | CommandGroup]

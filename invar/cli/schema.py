"""The flags of a dataclass, read from its fields' types, defaults and attribute docstrings."""

import ast
import dataclasses
import inspect
import itertools
import textwrap
import types
import typing
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import MISSING, dataclass
from functools import cache
from typing import Annotated, Any

from invar._utils.options import Arg, flag_name


@dataclass(frozen=True)
class Flag:
    """One field of a dataclass, as the command line sees it."""

    path: str
    """The field's name. In a recipe, it follows the names of its groups: "optim.head_lr"."""
    owner: type
    annotation: Any
    default: Any
    kind: Any
    """The annotation without `Annotated` and `| None`. For a list, that of its items."""
    is_list: bool
    is_optional: bool
    arg: Arg

    @property
    def name(self) -> str:
        return self.arg.metavar if self.arg.positional else self.arg.flag or flag_name(self.path)

    @property
    def field(self) -> str:
        return self.path.rpartition(".")[2]

    @property
    def meaning(self) -> str:
        """The field's attribute docstring, from the class that last gave it one."""
        found = (_attribute_docstrings(cls).get(self.field) for cls in self.owner.__mro__)
        return next(filter(None, found), "")

    @property
    def has_fields(self) -> bool:
        """Whether it is a group of fields, or a list of such groups."""
        return dataclasses.is_dataclass(self.kind)

    @property
    def is_group(self) -> bool:
        return self.has_fields and not self.is_list

    @property
    def is_required(self) -> bool:
        return self.default is MISSING


def flags_of(cls: Any, prefix: str = "") -> list[Flag]:
    """A flag for each field of the class, without the fields inside its groups."""
    annotations = typing.get_type_hints(cls, include_extras=True)
    flags = []
    for field in dataclasses.fields(cls):
        if not field.metadata.get("flag", True):
            continue
        annotation = annotations[field.name]
        default = field.default if field.default_factory is MISSING else field.default_factory()
        kind, is_optional, arg = _unwrap(annotation)
        is_list = typing.get_origin(kind) is Sequence or typing.get_args(kind)[1:] == (...,)
        if is_list:
            kind = _unwrap(typing.get_args(kind)[0])[0]
        path = prefix + field.name
        flags.append(Flag(path, cls, annotation, default, kind, is_list, is_optional, arg))
    return flags


def option_flags(cls: type) -> Iterator[Flag]:
    """A command's own flags. Its groups are flattened, and add nothing to their fields' names."""
    for flag in flags_of(cls):
        yield from option_flags(flag.kind) if flag.is_group else [flag]


def recipe_flags(cls: type, prefix: str = "") -> Iterator[Flag]:
    """A config's flags, at every depth. A group is a flag too, which takes a YAML mapping."""
    for flag in flags_of(cls, prefix):
        yield flag
        if flag.is_group:
            yield from recipe_flags(flag.kind, f"{flag.path}.")


def find_flag(word: str, flags: Iterable[Flag]) -> Flag | None:
    """The flag that `word` names. Its field's own name is accepted as well."""
    name = flag_name(word.removeprefix("--").replace("-", "_"))
    for flag in flags:
        if name in (flag.name, flag_name(flag.path)):
            return flag
    return None


def _unwrap(annotation: Any) -> tuple[Any, bool, Arg]:
    """The type inside `Annotated` and `| None`, whether it may be None, and its `Arg`."""
    is_optional = False
    arg = Arg("")
    while typing.get_origin(annotation) in (Annotated, typing.Union, types.UnionType):
        annotation, *rest = typing.get_args(annotation)
        is_optional |= types.NoneType in rest
        arg = next((item for item in rest if isinstance(item, Arg)), arg)
    return annotation, is_optional, arg


@cache
def _attribute_docstrings(cls: type) -> dict[str, str]:
    """Python discards the string after a field, so it is read from the class's source."""
    if not dataclasses.is_dataclass(cls):
        return {}
    (definition,) = ast.parse(textwrap.dedent(inspect.getsource(cls))).body
    docstrings = {}
    for pair in itertools.pairwise(ast.iter_child_nodes(definition)):
        match pair:
            case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(docstring))):
                docstrings[name] = " ".join(docstring.split())
    return docstrings

"""How a user's environment is named, stored and sent to a worker. This imports no MuJoCo."""

import hashlib
import importlib
import importlib.machinery
import importlib.util
import json
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any, Self

from invar.errors import InvarError, first_line, suggest

ROBOSUITE = "robosuite/"
# These register their Gymnasium ids when they are imported.
REGISTERING_PACKAGES = ("gymnasium_robotics", "gym_aloha")
GYMNASIUM_ID = r"[\w./-]+"
FORMS = "Give --env as module:factory, file.py:factory or a Gymnasium id."


@dataclass(frozen=True)
class EnvSpec:
    """A recipe for opening a user's environment, as plain text."""

    name: str
    """`module:factory`, `file.py:factory`, a Gymnasium id, `module:Id` or `robosuite/Task`."""
    arguments: str = "{}"
    """The keyword arguments, as a JSON object."""

    @classmethod
    def from_robomimic(cls, env_args: Mapping[str, Any]) -> Self:
        """The robosuite environment that a robomimic file's `env_args` describe."""
        task = env_args.get("env_name")
        arguments = env_args.get("env_kwargs", {})
        is_robosuite = env_args.get("type", 1) == 1 and isinstance(arguments, dict)
        if not (is_robosuite and isinstance(task, str) and task.isidentifier()):
            raise InvarError(f"The file's env_args do not describe a robosuite task. {FORMS}")
        return cls(ROBOSUITE + task, json.dumps(arguments, sort_keys=True))

    @property
    def runs_code(self) -> bool:
        """Whether opening it imports a module that the name chooses."""
        return not re.fullmatch(ROBOSUITE + r"\w+", self.name)

    def fingerprint(self) -> str:
        """A hash of the name, the arguments and the factory's source file."""
        digest = hashlib.sha256(f"{self.name}\0{self.arguments}\0".encode())
        module = self.name.rpartition(":")[0]
        if module and (path := _source_file(module)):
            digest.update(path.read_bytes())
        return digest.hexdigest()[:16]

    def build(self) -> Any:
        """Call the factory, and return whatever it gives."""
        try:
            return self._build(json.loads(self.arguments))
        except InvarError:
            raise
        except Exception as error:
            reason = f"{type(error).__name__}: {first_line(error)}"
            raise InvarError(f"The environment {self.name} cannot be made ({reason}).") from error

    def _build(self, arguments: dict[str, Any]) -> Any:
        if not self.runs_code:
            from invar.sim.envs.adapters.robosuite import make_task

            return make_task(self.name.removeprefix(ROBOSUITE), arguments)
        source, _, name = self.name.rpartition(":")
        if self.name.endswith(".py"):
            raise InvarError(f"Name the file's factory function too: --env {self.name}:FUNCTION.")
        if not source:
            return _make_registered(name, arguments)
        module = _import(source)
        if callable(factory := getattr(module, name, None)):
            return factory(**arguments)
        functions = [key for key, value in vars(module).items() if _defines(module, value)]
        if functions and (name.isidentifier() or not re.fullmatch(GYMNASIUM_ID, name)):
            raise InvarError(f"{source} has no function '{name}'. {suggest(name, functions)}")
        return _make_registered(name, arguments)


def _defines(module: ModuleType, value: object) -> bool:
    return callable(value) and getattr(value, "__module__", None) == module.__name__


def _make_registered(name: str, arguments: dict[str, Any]) -> Any:
    import gymnasium

    if not re.fullmatch(GYMNASIUM_ID, name):
        raise InvarError(f"'{name}' is not a function or a Gymnasium id. {FORMS}")
    for package in REGISTERING_PACKAGES:
        if name not in gymnasium.registry and importlib.util.find_spec(package):
            importlib.import_module(package)
    try:
        return gymnasium.make(name, disable_env_checker=True, **arguments)
    except gymnasium.error.UnregisteredEnv as error:
        raise InvarError(
            f"{error} {FORMS} If a module registers the id, name that too, as module:{name}."
        ) from None


def _source_file(source: str) -> Path | None:
    """The file that `_import` would run, found without running it."""
    if source.endswith(".py"):
        path = Path(source).expanduser()
        return path if path.is_file() else None
    folders = [str(Path.cwd()), *sys.path]
    origin = None
    for part in source.split("."):
        found = importlib.machinery.PathFinder.find_spec(part, folders)
        if not found:
            return None
        origin = found.origin
        folders = list(found.submodule_search_locations or ())
    return Path(origin) if origin else None


def _import(source: str) -> ModuleType:
    """Import a module or a file. Its neighbors stay importable, as they are for a script."""
    if not source.endswith(".py"):
        _search_first(Path.cwd())
        try:
            return importlib.import_module(source)
        except ModuleNotFoundError as error:
            if not f"{source}.".startswith(f"{error.name}."):
                raise
            raise InvarError(
                f"There is no module '{source}' in {Path.cwd()} or among the installed packages. "
                f"{FORMS}"
            ) from None
    path = Path(source).expanduser().resolve()
    if not path.is_file():
        raise InvarError(f"{path} is not a file. {FORMS}")
    _search_first(path.parent)
    name = f"invar_env_{hashlib.sha256(bytes(path)).hexdigest()[:8]}"
    if name not in sys.modules:
        found = importlib.util.spec_from_file_location(name, path)
        assert found and found.loader
        sys.modules[name] = importlib.util.module_from_spec(found)
        try:
            found.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _search_first(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))


def has_robosuite() -> bool:
    """Whether robosuite is installed with its dependencies. Our robots need only its files."""
    return all(map(importlib.util.find_spec, ("robosuite", "numba", "termcolor")))

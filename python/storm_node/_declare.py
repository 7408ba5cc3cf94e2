"""Finds a component's class, and says what the engine must know of it before it runs."""

import importlib
import inspect
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from ._bolt import Bolt
from ._spout import Spout
from ._state import State


def load_class(path: str) -> type[Bolt] | type[Spout]:
    """Imports a class by a name such as `rules.Spend`."""
    module_name, _, name = path.rpartition(".")
    module = importlib.import_module(module_name)
    found = getattr(module, name, None)
    if _is_component(found):
        return found  # type: ignore[return-value]
    if found is not None:
        raise TypeError(f"`{path}` derives from neither `storm_node.Bolt` nor `storm_node.Spout`")
    known = [name for name, it in vars(module).items() if _is_component(it)]
    file = getattr(module, "__file__", None) or module_name
    raise ImportError(f"{file} has no class `{name}`: its spouts and bolts are {known}")


def _is_component(it: object) -> bool:
    return isinstance(it, type) and issubclass(it, Bolt | Spout) and it not in (Bolt, Spout)


def defines(cls: type, hook: str) -> bool:
    base = Bolt if issubclass(cls, Bolt) else Spout
    return getattr(cls, hook) is not getattr(base, hook)


def states_of(cls: type) -> dict[str, State[Any]]:
    """Gives a class's states by their stored names, in the order of those."""
    states: dict[str, State[Any]] = {}
    for _, state in inspect.getmembers(cls, lambda it: isinstance(it, State)):
        if states.setdefault(state.name, state) is not state:
            raise TypeError(f"`{cls.__name__}` has two states that are named `{state.name}`")
    return dict(sorted(states.items()))


def declare(cls: type[Bolt] | type[Spout]) -> dict[str, Any]:
    """Checks a class, and gives what goes into the topology's spec."""
    name = f"`{cls.__name__}`"
    states = states_of(cls)
    for hook in ("next", "process", "process_batch", "on_timer", "tick", "finish"):
        method = getattr(cls, hook, None)
        if inspect.isgeneratorfunction(method) or inspect.isasyncgenfunction(method):
            raise TypeError(f"`{hook}` of {name} uses `yield`: call `self.emit` instead")
    if issubclass(cls, Spout):
        if not defines(cls, "next"):
            raise TypeError(f"{name} must define `next`")
        if states:
            raise TypeError(f"{name} is a spout, which keeps `positions` and no `State`")
        if defines(cls, "positions") != defines(cls, "rewind"):
            raise TypeError(f"{name} must define both `positions` and `rewind`, or neither")
        if defines(cls, "rewind") and defines(cls, "fail"):
            raise TypeError(
                f"{name} rewinds, so the engine must send its failed tuples again: remove `fail`"
            )
        return {"role": "spout", "rewinds": defines(cls, "rewind")}
    if defines(cls, "process") == defines(cls, "process_batch"):
        raise TypeError(f"{name} must define either `process` or `process_batch`")
    return {
        "role": "bolt",
        "timers": defines(cls, "on_timer"),
        "states": {
            state.name: {
                "version": state.version,
                "migrates": state.migrate is not None,
                "expiry_micros": state.expiry_micros,
            }
            for state in states.values()
        },
    }


class StandIns:
    """Stands in for the modules that only the nodes will have, so that a class can be declared.

    It does so only for imports in the topology's own files, whose code must not notice.
    """

    def __init__(self, folder: str) -> None:
        self._folder = folder + os.sep
        self._names: set[str] = set()

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        package = name.partition(".")[0]
        if package not in self._names and (package != name or not self._is_own_import()):
            return None
        self._names.add(package)
        return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]

    def _is_own_import(self) -> bool:
        frame = sys._getframe(2)
        while frame.f_code.co_filename.startswith("<") and frame.f_back:
            frame = frame.f_back
        return frame.f_code.co_filename.startswith(self._folder)

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = _stand_in


def _stand_in(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    return _Anything()


class _Anything:
    """Takes any use that a module makes of a library while it is imported."""

    def __getattr__(self, name: str) -> Any:
        return _stand_in(name)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # A decorator must leave the bolt or the hook that it is put on as it is.
        is_decorator = len(args) == 1 and (inspect.isclass(args[0]) or inspect.isfunction(args[0]))
        return args[0] if is_decorator else self

    def __mro_entries__(self, bases: object) -> tuple[type, ...]:
        return ()

    def __iter__(self) -> Any:
        return iter(())

    def _same(self, *args: Any) -> Any:
        return self

    __getitem__ = __setitem__ = __or__ = __ror__ = __enter__ = _same
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __neg__ = _same
    __truediv__ = __rtruediv__ = __pow__ = __matmul__ = _same

    def __exit__(self, *args: Any) -> None:
        return None

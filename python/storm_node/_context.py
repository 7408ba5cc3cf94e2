"""What a task knows of its place in the topology."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple


class Input(NamedTuple):
    """A stream that a bolt subscribes to."""

    source: str
    stream: str
    fields: Sequence[str]
    key: Sequence[str]
    """The fields that are the key of the bolt's state."""


class Context:
    """A task's view of its topology, as `self.context`. It is there from `open` on."""

    def __init__(
        self,
        *,
        outputs: Mapping[str, Sequence[str]],
        inputs: Sequence[Sequence[Any]] = (),
        topology: str = "",
        component: str = "",
        task_index: int = 0,
        task_count: int = 1,
        config: Mapping[str, Any] | None = None,
        has_event_time: bool = False,
    ) -> None:
        self.outputs = outputs
        """The fields of each stream that the component emits."""
        self.inputs = [Input(*it) for it in inputs]
        """The streams that a bolt subscribes to."""
        self.topology = topology
        """The topology's name."""
        self.component = component
        """The component's id."""
        self.task_index = task_index
        """This task's place, from 0, among the component's tasks."""
        self.task_count = task_count
        """How many tasks the component has."""
        self.config = config or {}
        """The component's config over the topology's, with secrets filled in."""
        self.has_event_time = has_event_time
        """Whether watermarks come to this component."""
        self._added: dict[str, float] = {}
        self._set: dict[str, float] = {}

    def add_metric(self, name: str, amount: float = 1) -> None:
        """Adds to a counter of this task's own. Reports show the sum over tasks."""
        name = str(name)
        self._added[name] = self._added.get(name, 0.0) + float(amount)

    def set_metric(self, name: str, value: float) -> None:
        """Sets a gauge of this task's own."""
        name = str(name)
        self._added.pop(name, None)
        self._set[name] = float(value)

    def _take_metrics(self) -> tuple[dict[str, float], dict[str, float]]:
        """Gives the values that have been set, and then the amounts that have been added."""
        taken = self._set, self._added
        self._set = {}
        self._added = {}
        return taken

"""Spouts and bolts for storm-node, with state that the engine keeps.

```python
import storm_node as sn


class Spend(sn.Bolt):
    total = sn.State(int)

    def process(self, row: sn.Row) -> None:
        self.total += row.cents
        self.emit(row.card, self.total)
```
"""

from typing import TYPE_CHECKING

from ._app.declare import App, Stream, env, secret
from ._bolt import Batch, Bolt, Timer
from ._context import Context
from ._errors import Outage, Reject
from ._row import Row
from ._spout import DONE, Done, Spout
from ._state import State

if TYPE_CHECKING:
    from . import testing as testing
else:

    def __getattr__(name: str) -> object:
        """Imports `testing` at its first use, which spares each worker's start."""
        if name != "testing":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        import importlib

        return importlib.import_module(".testing", __name__)


__all__ = [
    "DONE",
    "App",
    "Batch",
    "Bolt",
    "Context",
    "Done",
    "Outage",
    "Reject",
    "Row",
    "Spout",
    "State",
    "Stream",
    "Timer",
    "env",
    "secret",
]

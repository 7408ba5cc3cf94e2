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

from ._bolt import Batch, Bolt, Timer
from ._context import Context
from ._errors import Outage, Reject
from ._row import Row
from ._spout import DONE, Done, Spout
from ._state import State

__all__ = [
    "DONE",
    "Batch",
    "Bolt",
    "Context",
    "Done",
    "Outage",
    "Reject",
    "Row",
    "Spout",
    "State",
    "Timer",
]

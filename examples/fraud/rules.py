"""A card that is declined again and again, and then approved, may be in a thief's hands."""

from datetime import datetime, timedelta

import storm_node as sn

WINDOW = timedelta(minutes=5)
DECLINES = 3


class DeclinesThenApproval(sn.Bolt):
    """Alerts on an approval that has three or more declines in the five minutes before it.

    A card's payments must come in order, as they do from one file or one Kafka partition.
    """

    declines = sn.State(list[datetime])

    def process(self, row: sn.Row) -> None:
        if row.status == "declined":
            self.declines.append(row.at)
            self.set_timer(WINDOW, event_time=True)
        elif row.status == "approved":
            recent = [at for at in self.declines if row.at - at <= WINDOW]
            if len(recent) >= DECLINES:
                self.emit(row.card, row.at, row.amount, len(recent))
            del self.declines
        else:
            raise sn.Reject(f"the status {row.status!r} is unknown")

    def on_timer(self, timer: sn.Timer) -> None:
        """Forgets the declines that can no longer count, so that an idle card takes no room."""
        self.declines = [at for at in self.declines if timer.at - at < WINDOW]
        if not self.declines:
            del self.declines

"""The Past of a replay, for sources that keep none: a recording, and an agent of an older version."""

from collections.abc import Iterable
from contextlib import closing

from cgwatch.history.batch import Batch
from cgwatch.history.keeper import Keeper
from cgwatch.history.past import joined
from cgwatch.history.queries import HistoryReading
from cgwatch.history.schema import connect
from cgwatch.history.store import Store
from cgwatch.model.frame import Frame
from cgwatch.model.past import Past, PastQuery
from cgwatch.model.report import Report


def summarized(steps: Iterable[tuple[Frame, Report]], query: PastQuery) -> Past:
    """There must be at least one step."""
    with closing(connect(":memory:")) as db:
        store = Store(db)

        def write(batch: Batch) -> bool:
            store.write(batch)
            return True

        keeper = Keeper(write, snapshot=None)
        for frame, report in steps:
            keeper.add(frame, report)
        keeper.flush()
        return joined(HistoryReading(db, query, store.run, report).pieces())

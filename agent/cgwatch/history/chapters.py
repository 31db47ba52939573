"""A chapter is five minutes of frames that begin with a checkpoint. These functions read one, and cut one down."""

import sqlite3
from collections.abc import Collection, Iterator, Sequence

import msgspec

from cgwatch.history.chunks import DAMAGE, Cutter, frames_of, pack, unpack
from cgwatch.history.schema import column_of
from cgwatch.model.frame import Frame
from cgwatch.model.past import STEPS_S
from cgwatch.topics.catalog import COUNTERS

BEFORE_PIN_S, AFTER_PIN_S = 120.0, 60.0
_NEIGHBOURS = 3  # for each counter that ranks them
_RANKINGS = ", ".join(
    f"coalesce({'total' if each.kind == 'total' else 'max'}({column_of(each.name, each.kind).name}), 0)"
    for each in COUNTERS
    if each.ranks_neighbours
)


def pins_of(db: sqlite3.Connection, chapter: int) -> list[tuple[str, bool]]:
    """The owner of each warning or death that is in this chapter or near it, and whether that was a repeat."""
    return db.execute(
        """SELECT owner, pins.is_repeat FROM chapters JOIN pins USING (run)
        WHERE id = ? AND wall_s BETWEEN start_wall_s - ? AND end_wall_s + ?""",
        (chapter, AFTER_PIN_S, BEFORE_PIN_S),
    ).fetchall()


def neighbours_in(db: sqlite3.Connection, chapters: Sequence[int]) -> set[str]:
    """The pods that used the most of each resource, whom a diagnosis may name as the cause."""
    run, start_wall_s, end_wall_s = db.execute(
        "SELECT run, min(start_wall_s), max(end_wall_s) FROM chapters WHERE id IN (?, ?)", (chapters[0], chapters[-1])
    ).fetchone()
    for step_s in STEPS_S[1:] if run else ():
        rows = db.execute(
            f"""SELECT owner, {_RANKINGS} FROM usage JOIN containers ON id = container
            WHERE step_s = ?1 AND run = ?2 AND bucket_wall_s > ?3 - ?1 AND bucket_wall_s < ?4 GROUP BY owner""",
            (step_s, run, start_wall_s, end_wall_s),
        ).fetchall()
        if rows:
            owners, *columns = zip(*rows, strict=True)
            ranked = (sorted(zip(amounts, owners, strict=True), reverse=True) for amounts in columns)
            return {owner for ranking in ranked for amount, owner in ranking[:_NEIGHBOURS] if amount}
    return set()


def chunks_of(db: sqlite3.Connection, chapter: int, first: int = 0) -> Iterator[bytes]:
    """One query for each, so that the store may be written between two. Stops at one that is missing."""
    while row := db.execute("SELECT body FROM chunks WHERE chapter = ? AND number = ?", (chapter, first)).fetchone():
        yield row[0]
        first += 1


def cut_down(db: sqlite3.Connection, chapter: int, pins: Sequence[tuple[str, bool]]) -> None:
    """Keep only the pinned pods and their largest neighbours. A damaged chapter keeps what comes before the damage."""
    kept = {owner for owner, _ in pins} | neighbours_in(db, [chapter])
    cutter, size_bytes = Cutter(kept), 0
    for number, body in enumerate(chunks_of(db, chapter)):
        try:
            smaller = pack(cutter.cut(unpack(body)))
        except DAMAGE:
            db.execute("DELETE FROM chunks WHERE chapter = ? AND number >= ?", (chapter, number))
            break
        db.execute("UPDATE chunks SET body = ? WHERE chapter = ? AND number = ?", (smaller, chapter, number))
        size_bytes += len(smaller)
    db.execute(
        "UPDATE chapters SET pods = ?, size_bytes = ?, is_repeat = ? WHERE id = ?",
        (msgspec.json.encode(sorted(kept)), size_bytes, all(is_repeat for _, is_repeat in pins), chapter),
    )


def read_frames(
    db: sqlite3.Connection,
    chapters: Sequence[int],
    pods: Collection[str] | None = None,
    step_s: float = 0.0,
    incidents_in_full: bool = False,
) -> Iterator[Frame]:
    """The frames of chapters that follow each other, cut down to these pods and their neighbours.

    Only the first frame has a checkpoint. They end early where a chapter is damaged or has expired.
    """
    cutter = None if pods is None else Cutter({*pods, *neighbours_in(db, chapters)})
    for chapter in chapters:
        its_step_s = 0.0 if incidents_in_full and pins_of(db, chapter) else step_s
        if not db.execute("SELECT 1 FROM chapters WHERE id = ?", (chapter,)).fetchone():
            return
        for body in chunks_of(db, chapter, first=0 if chapter == chapters[0] else 1):
            try:
                yield from frames_of(cutter.cut(unpack(body)) if cutter else unpack(body), its_step_s)
            except DAMAGE:
                return

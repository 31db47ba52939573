"""Brings burst files to what the plan says, and touches none that holds someone else's value."""

from collections.abc import Iterable
from typing import NamedTuple

from cgwatch.burst.files import BurstFiles, BurstReading
from cgwatch.burst.journal import BurstJournal, Entry
from cgwatch.burst.plan import BurstFileState, Grant
from cgwatch.model.cgroup import Cgroup

_REREAD_S = 5.0


class Write(NamedTuple):
    owner: str
    path: str
    before_us: int
    after_us: int
    error: str | None = None


class _Wish(NamedTuple):
    cgroup_id: int
    path: str
    owner: str
    burst_us: int


class BurstApplier:
    """Writes burst files under the journal's lock, which the caller holds. A failed save raises OSError."""

    def __init__(self, files: BurstFiles, journal: BurstJournal, dry_run: bool) -> None:
        self._files = files
        self._journal = journal
        self._dry_run = dry_run
        self._ours = journal.load()
        self._saved = dict(self._ours)
        self._readings: dict[int, BurstReading | None] = {}
        self._reread_s = 0.0
        self._pretended_us: dict[int, int] = {}

    def forget_old_readings(self, now_s: float) -> None:
        """Have the files read again every few seconds, to notice another writer."""
        if now_s >= self._reread_s:
            self._readings.clear()
            self._reread_s = now_s + _REREAD_S

    def access(self, cgroup: Cgroup) -> BurstFileState:
        reading = self._read(cgroup.id, cgroup.path)
        return "missing" if reading is None else "free" if self._is_free(cgroup.id, reading) else "taken"

    def apply(self, grants: Iterable[Grant]) -> list[Write]:
        """Set the granted values, and put every other value of ours back to 0."""
        wishes = {each.cgroup_id: _Wish(each.cgroup_id, each.path, each.owner, 0) for each in self._ours.values()}
        for grant in grants:
            wishes[grant.cgroup.id] = _Wish(grant.cgroup.id, grant.cgroup.path, str(grant.subject), grant.burst_us)

        due = []
        for wish in wishes.values():
            reading = self._read(wish.cgroup_id, wish.path)
            if reading is None or not self._is_free(wish.cgroup_id, reading):
                self._ours.pop(wish.cgroup_id, None)
                self._pretended_us.pop(wish.cgroup_id, None)
            elif reading.burst_us == wish.burst_us:
                self._note(wish, reading.period_us, wish.burst_us)
            else:
                self._note(wish, reading.period_us, reading.burst_us, wish.burst_us)
                due.append((wish, reading))

        # A 0 claims nothing, so taking burst away works even when the journal's filesystem is full.
        if any(wish.burst_us for wish, _ in due):
            self._save()
        due.sort(key=lambda pair: pair[0].burst_us > pair[1].burst_us)  # decreases race the kubelet
        writes = [write for wish, reading in due if (write := self._write(wish, reading))]
        self._save()
        return writes

    def _write(self, wish: _Wish, expected: BurstReading) -> Write | None:
        """Write one value that differs. An equal one is never written, since a write gives the cgroup a fresh quota."""
        self._readings.pop(wish.cgroup_id)
        if self._read(wish.cgroup_id, wish.path) != expected:
            return None  # the next tick plans with what is there now
        write = Write(wish.owner, wish.path, expected.burst_us, wish.burst_us)
        try:
            if self._dry_run:
                self._pretended_us[wish.cgroup_id] = wish.burst_us
            elif not self._files.write(wish.cgroup_id, wish.path, wish.burst_us):
                self._note(wish, expected.period_us, expected.burst_us)
                return None
        except OSError as error:
            self._note(wish, expected.period_us, expected.burst_us)
            return write._replace(error=error.strerror)
        self._readings[wish.cgroup_id] = expected._replace(burst_us=wish.burst_us)
        self._note(wish, expected.period_us, wish.burst_us)
        return write

    def _read(self, cgroup_id: int, path: str) -> BurstReading | None:
        if cgroup_id not in self._readings:
            reading = self._files.read(cgroup_id, path)
            if reading is not None and cgroup_id in self._pretended_us:
                reading = reading._replace(burst_us=self._pretended_us[cgroup_id])
            self._readings[cgroup_id] = reading
        return self._readings[cgroup_id]

    def _is_free(self, cgroup_id: int, reading: BurstReading) -> bool:
        entry = self._ours.get(cgroup_id)
        return reading.burst_us == 0 or (entry is not None and entry.accounts_for(*reading))

    def _note(self, wish: _Wish, period_us: int, *values_us: int) -> None:
        if claimed_us := tuple(value for value in values_us if value):
            self._ours[wish.cgroup_id] = Entry(wish.cgroup_id, wish.path, wish.owner, claimed_us, period_us)
        else:
            self._ours.pop(wish.cgroup_id, None)

    def _save(self) -> None:
        if self._ours != self._saved and not self._dry_run:
            self._journal.save(self._ours.values())
            self._saved = dict(self._ours)

"""What the burst writer logs."""

from cgwatch.burst.apply import Write
from cgwatch.burst.plan import Denial
from cgwatch.output.log import Logger


class BurstNarrator:
    """Logs each write, and each lasting state once."""

    def __init__(self, log: Logger, dry_run: bool) -> None:
        self._log = log
        self._event = "burst would be set" if dry_run else "burst set"
        self._refusals: set[Denial] = set()
        self._failures: set[Write] = set()
        self._pause: str | None = None

    def tell_writes(self, writes: list[Write]) -> None:
        for write in writes:
            facts = {"subject": write.owner, "from_us": write.before_us, "to_us": write.after_us, "cgroup": write.path}
            if not write.error:
                self._log.info(self._event, **facts)
            elif write not in self._failures:
                self._log.error("burst could not be set", **facts, error=write.error)
        self._failures = {write for write in writes if write.error}

    def tell_refusals(self, refusals: list[Denial]) -> None:
        for refusal in refusals:
            if refusal not in self._refusals:
                self._log.warning("no burst", subject=str(refusal.subject), why=refusal.why)
        self._refusals = set(refusals)

    def tell_pause(self, why: str | None) -> None:
        if why and why != self._pause:
            self._log.warning("burst withdrawn", why=why)
        elif self._pause and not why:
            self._log.info("burst restored")
        self._pause = why

"""What the agent logs: each change once."""

from cgwatch.model.finding import FindingKey, Subject
from cgwatch.model.report import FindingChange, Report
from cgwatch.output.log import ErrorLog, Logger


class Journal:
    def __init__(self, log: Logger) -> None:
        self._log = log
        self._is_stale = False
        self._alarmed: set[FindingKey] = set()
        self.trouble = ErrorLog(log)

    def write(self, report: Report) -> None:
        for change in report.changes:
            self._write_change(change)
        for receipt in report.receipts:
            write = self._log.warning if receipt.outcome == "failed" else self._log.info
            facts = {"generation": receipt.generation, "latency_s": round(receipt.latency_s, 3)}
            write("resize receipt", outcome=receipt.outcome, **where(receipt.subject), **facts, message=receipt.message)
        for skipped in report.skipped:
            if skipped.failed:
                self.trouble.write("check failed", f"{skipped.check}: {skipped.why}")
        if (report.pod_feed.state == "stale") != self._is_stale:
            self._is_stale = not self._is_stale
            if self._is_stale:
                self._log.warning("pod data is stale", error=report.pod_feed.error)
            else:
                self._log.info("pod data is fresh")

    def _write_change(self, change: FindingChange) -> None:
        finding = change.finding
        facts: dict[str, object] = {
            "reason": finding.reason,
            "resource": finding.resource,
            "cause": finding.cause,
            "severity": finding.severity,
            **where(finding.subject),
            "muted": finding.muted or None,
        }
        if change.kind == "closed":
            self._alarmed.discard(finding.key)
            self._log.info("finding closed", **facts)
            return
        is_alarm = finding.severity != "info" and not finding.muted
        write = self._log.info if change.kind == "opened" else self._log.debug
        if is_alarm and finding.key not in self._alarmed:  # also where it opened as mere info
            self._alarmed.add(finding.key)
            write = self._log.warning
        fix = finding.fix
        write(
            f"finding {change.kind}",
            **facts,
            message=finding.message,
            fix=fix and fix.text,
            command=fix and fix.command,
        )


def where(subject: Subject) -> dict[str, str | None]:
    return {
        "namespace": subject.namespace,
        "pod": subject.pod,
        "container": subject.container,
        "cgroup": subject.cgroup,
    }

"""The worst that each container did in a run of reports, also of those that have gone."""

from cgwatch.model.diagnosis import Diagnosis, worst_first
from cgwatch.model.finding import Subject
from cgwatch.model.report import Report


class WorstMoments:
    def __init__(self) -> None:
        self._worst: dict[Subject, dict[str, Diagnosis]] = {}  # by resource
        self._latest: dict[tuple[Subject, str], Diagnosis] = {}

    def add(self, report: Report) -> None:
        for subject, diagnoses in report.diagnoses.items():
            by_resource = self._worst.setdefault(subject, {})
            for latest in diagnoses:
                self._latest[subject, latest.resource] = latest
                worst = by_resource.get(latest.resource)
                if worst is None or (latest is not worst and _supersedes(latest, worst)):
                    by_resource[latest.resource] = latest

    def by_container(self) -> dict[Subject, tuple[Diagnosis, ...]]:
        """One moment for each resource, worst first."""
        return {
            subject: tuple(worst_first(each.in_light_of(self._latest[subject, each.resource]) for each in own.values()))
            for subject, own in self._worst.items()
        }


def _supersedes(latest: Diagnosis, worst: Diagnosis) -> bool:
    if None not in (latest.limit, worst.limit) and latest.limit != worst.limit:  # somebody has acted on it already
        return True
    is_same_look = latest.start_s is not None and worst.start_s is not None and latest.start_s <= worst.start_s
    return is_same_look or latest.replaces(worst)

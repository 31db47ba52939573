"""Each container's diagnosis by resource, and the closer look at those that a person asked about."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from cgwatch.engine.failure import failure
from cgwatch.model.diagnosis import Diagnosis, worst_first
from cgwatch.model.doubt import Skipped
from cgwatch.model.explanation import ContainerExplanation, Explanation
from cgwatch.model.finding import FindingKey, Subject
from cgwatch.model.question import Question
from cgwatch.model.view import ContainerView, NodeView, PodView
from cgwatch.topics.base import Examiner, Followed, Topic
from cgwatch.topics.catalog import by_harm
from cgwatch.topics.mute import is_muted


class Diagnoses:
    """A diagnosis that raises is left out, and noted in `failures`."""

    def __init__(self, topics: Sequence[Topic], node: NodeView, question: Question) -> None:
        self._topics = [topic for topic in topics if topic.diagnose]
        self._listed = [topic for topic in self._topics if not topic.only_explains]
        self._node = node
        self._question = question
        self._quiet: dict[tuple[Topic, ContainerView], Diagnosis] = {}
        self._unread: set[str] = set()  # running pods without cgroups, as most are in a history that was cut down
        self._followed: dict[Subject, dict[Topic, tuple[Followed, Examiner]]] = {}
        self._found: dict[FindingKey, Diagnosis] = {}  # that from which each open finding has its fix
        self.failures: dict[str, Skipped] = {}  # by topic

    def of_containers(self, changed_pods: set[str]) -> dict[Subject, tuple[Diagnosis, ...]]:
        """Worst first, for each container that runs or has something to be said of it."""
        if self._question.diagnose == "none":
            return {}
        was_quiet, self._quiet, found = self._quiet, {}, {}
        self._unread = (self._unread - changed_pods) & self._node.pods.keys()
        for key, pod in self._node.pods.items():
            if key in self._unread:
                continue
            for container in pod.containers:
                diagnoses = []
                for topic in self._listed:
                    if topic.is_rare:
                        diagnoses += self._diagnose(topic, pod, container, only_if_active=True)
                        continue
                    earlier = None if key in changed_pods else was_quiet.get((topic, container))
                    diagnoses += self._latest(topic, pod, container, earlier)
                if diagnoses:
                    found[container.subject] = tuple(worst_first(diagnoses))
            if pod.track is None and all(each.lacks_cgroup and each.subject not in found for each in pod.containers):
                self._unread.add(key)
        return found

    def unannounced(self, only_rare: bool) -> Iterator[Diagnosis]:
        """The stalls that are warnings, or will be if they go on, and that no finding calls so yet. None is muted."""
        node = self._node
        topics = [topic for topic in self._listed if topic.is_rare or not only_rare]
        for pod, container in node.running():
            for topic in topics:
                for each in self._diagnose(topic, pod, container, only_if_active=True):
                    is_announced = each.finding is not None and each.finding.severity != "info"
                    if is_announced or not (each.rising or each.severity in ("warning", "critical")):
                        continue
                    if each.reason and not is_muted(each.reason, pod.pod, node.settings.mute):
                        yield each

    def follow(self) -> None:
        """Call after each frame. Keeps what an explanation needs after the engine has let the container go."""
        focus = self._question.focus
        self._found = {key: each for key, each in self._found.items() if key in self._node.open}
        if not self._question.explain:
            return
        for by_topic in self._followed.values():
            for followed, _ in by_topic.values():
                followed.running = False
        for pod in self._node.pods.values():
            for container in pod.containers:
                is_wanted = focus.holds(container.subject) if focus else self._is_of_interest(pod, container)
                topics = self._topics if is_wanted else ()
                known = self._followed.get(container.subject, ())
                found = {
                    topic: each
                    for topic in topics
                    for each in self._diagnose(topic, pod, container, topic.is_rare and topic not in known)
                }
                for topic in found:
                    self._follow(topic, pod, container, found)

    def _is_of_interest(self, pod: PodView, container: ContainerView) -> bool:
        """Whether a container of a whole node is worth following. One that has always been calm is not."""
        return container.subject in self._followed or any(
            each.reason for topic in self._topics for each in self._diagnose(topic, pod, container, only_if_active=True)
        )

    @property
    def is_waiting(self) -> bool:
        """Whether an explanation would be better for a few more frames."""
        pairs = (pair for by_topic in self._followed.values() for pair in by_topic.values())
        return any(followed.running and examiner.is_waiting(followed) for followed, examiner in pairs)

    def explanations(self) -> tuple[ContainerExplanation, ...]:
        """The worst container first. This may take a second, so it is for the last report alone."""
        question, explained = self._question, []
        alone = len(self._followed) == 1
        for subject, by_topic in self._followed.items():
            pairs = {topic.name: pair for topic, pair in by_topic.items()}
            moments = worst_first(each.worst if question.past else each.latest for each, _ in pairs.values())
            ordered = (pairs[moment.resource] for moment in moments)
            resources = tuple(examiner.explain(each, self._node, question, alone) for each, examiner in ordered)
            lead = next((each for each in resources if each.stall_share), resources[0])
            beside = pairs[lead.resource][0].beside_worst if question.past else moments
            explained.append(ContainerExplanation(subject, resources, _lost_to(lead, beside)))
        return tuple(sorted(explained, key=lambda each: by_harm(each.resources[0])))

    def _latest(
        self, topic: Topic, pod: PodView, container: ContainerView, earlier: Diagnosis | None
    ) -> list[Diagnosis]:
        if self._question.diagnose == "all" or topic.is_active(pod, container, self._node):
            return self._diagnose(topic, pod, container)
        diagnoses = [earlier] if earlier else self._diagnose(topic, pod, container)
        self._quiet.update(((topic, container), each) for each in diagnoses if each.is_settled and not each.reason)
        return diagnoses

    def _diagnose(
        self, topic: Topic, pod: PodView, container: ContainerView, only_if_active: bool = False
    ) -> list[Diagnosis]:
        """One diagnosis or none. A container that is not running has one only with a reason."""
        node, diagnose = self._node, topic.diagnose
        assert diagnose is not None
        try:
            only_if_active = only_if_active or topic.only_if_active or container.track is None
            if only_if_active and not topic.is_active(pod, container, node):
                return []
            diagnosis = node.at(pod, lambda *_: diagnose(pod, container, node))
        except Exception as error:
            self.failures[topic.name] = failure(topic.name, sorted(topic.reasons), error)
            return []
        if diagnosis.reason is None:
            return [replace(diagnosis, wall_s=node.wall_s)] if container.track else []
        stops_work = diagnosis.reason in topic.stopping_reasons
        finding = node.open.get((diagnosis.reason, diagnosis.resource, container.subject))
        return [self._as_found(replace(diagnosis, wall_s=node.wall_s, finding=finding, stops_work=stops_work))]

    def _as_found(self, latest: Diagnosis) -> Diagnosis:
        """Return it with its open finding's advice, so that all commands print one value.

        A check does not run in every frame, and the next second's samples may round to the next figure.
        """
        if (finding := latest.finding) is None:
            return latest
        if latest.fix == finding.fix:
            self._found[finding.key] = latest
            return latest
        found = self._found.get(finding.key, latest)
        is_alike = (found.label, found.severity, found.limit) == (latest.label, latest.severity, latest.limit)
        return replace(latest, advice=found.advice) if is_alike and found.fix == finding.fix else latest

    def _follow(self, topic: Topic, pod: PodView, container: ContainerView, found: dict[Topic, Diagnosis]) -> None:
        by_topic, diagnosis = self._followed.setdefault(container.subject, {}), found[topic]
        if topic not in by_topic:
            by_topic[topic] = Followed(pod, container, diagnosis, diagnosis), topic.examiner()
        followed, examiner = by_topic[topic]
        followed.pod, followed.container, followed.latest = pod, container, diagnosis
        followed.running = container.track is not None
        if diagnosis is followed.worst or diagnosis.replaces(followed.worst):
            followed.worst, followed.beside_worst = diagnosis, list(found.values())
        examiner.observe(followed, self._node)


def _lost_to(lead: Explanation, beside: Sequence[Diagnosis]) -> dict[str, float]:
    """The lead's parts and those of the same frame. Each resource's own worst moment would add up to over 100%."""
    parts = {part: round(share, 4) for each in beside for part, share in each.lost_to.items()} | lead.lost_to
    return dict(sorted(parts.items(), key=lambda part: -part[1]))

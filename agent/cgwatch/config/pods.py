"""The file that `--pods` names."""

from collections.abc import Iterator

from cgwatch.config.documents import read_documents
from cgwatch.model.errors import UserError


def read_pod_documents(path: str) -> list[dict[str, object]]:
    """The Pods in it, be it one Pod, a List, a PodList or several documents. Other kinds are passed over."""
    documents = read_documents(path)
    if not documents:
        raise UserError(f"{path}: is empty; it should hold what `kubectl get pods -o json` prints")
    objects = [each for document in documents for each in _objects(document, path)]
    pods = [each for each in objects if each.get("kind", "Pod") == "Pod"]  # a PodList's items have no kind
    for each in objects:
        spec = each.get("spec")
        if each.get("kind", "Pod") != "Pod" and isinstance(spec, dict) and {"containers", "nodeName"} <= spec.keys():
            raise UserError(f"{path}: a pod in it has the kind {each['kind']!r}, which should be 'Pod'")
    if objects and not pods:
        raise UserError(f"{path}: holds a {objects[0]['kind']} but no Pod; give it `kubectl get pods -o json`")
    return pods


def _objects(document: object, path: str) -> Iterator[dict[str, object]]:
    if isinstance(document, list):
        for item in document:
            yield from _objects(item, path)
    elif not isinstance(document, dict):
        raise UserError(f"{path}: is not a list of pods; it should hold what `kubectl get pods -o json` prints")
    elif "items" in document:
        yield from _objects(document["items"] or [], path)
    else:
        yield document

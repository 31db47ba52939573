"""The file that `--pods` names."""

from collections.abc import Iterator

from cgwatch.config.documents import Mapping, read_json_or_yaml
from cgwatch.model.errors import UserError

_HINT = "it should hold what `kubectl get pods -o json` prints"


def read_pod_documents(path: str) -> list[dict[str, object]]:
    """Return the Pods in a file of one Pod, a List, a PodList or several documents. Other kinds are passed over."""
    documents = read_json_or_yaml(path)
    if not documents:
        raise UserError(f"{path}: is empty; {_HINT}")
    objects = [each for document in documents for each in _objects(document, path)]
    pods = [each for each in objects if each.get("kind", "Pod") == "Pod"]  # a PodList's items have no kind
    for each in objects:
        spec = each.get("spec")
        if each.get("kind", "Pod") != "Pod" and isinstance(spec, dict) and {"containers", "nodeName"} <= spec.keys():
            raise UserError(f"{path}: a pod in it has the kind {each['kind']!r}, which should be 'Pod'")
    if objects and not pods:
        raise UserError(f"{path}: holds a {objects[0]['kind']} but no Pod; give it `kubectl get pods -o json`")
    is_yaml = any(isinstance(each, Mapping) for each in (documents[-1], *objects[-1:]))
    if is_yaml and (lacking := _lacking_end(documents[-1], objects)):
        raise UserError(f"{path}: the file is cut off: it ends before {lacking}")
    return pods


def _objects(document: object, path: str) -> Iterator[dict[str, object]]:
    for item in document if isinstance(document, list) else [document]:
        if not isinstance(item, dict):
            raise UserError(f"{path}: is not a list of pods; {_HINT}")
        if "items" in item:
            yield from _objects(item["items"] or [], path)
        else:
            yield item


def _lacking_end(last_document: object, objects: list[dict[str, object]]) -> str | None:
    """Name the last key that kubectl would have written, if it is missing.

    YAML that is cut off is still valid, and a pod without its limits would raise false alarms. kubectl sorts keys.
    """
    if isinstance(last_document, dict) and {"apiVersion", "items"} <= last_document.keys():
        return None if "kind" in last_document else "the list's `kind`"
    match objects[-1:]:
        case [{"status": {"qosClass": "Guaranteed" | "Burstable" | "BestEffort"}}]:
            return None
        case [{"kind": "Pod", "metadata": {"resourceVersion": _}}]:  # it came from a server, which always sets that
            return "the last pod's `status.qosClass`"
    return None

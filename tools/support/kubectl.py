"""A kubectl that answers from given objects and logs."""

import json
from unittest import mock

from cgwatch.kube.kubectl import ForbiddenError, Kubectl


def kubectl_of(cluster):
    """Return a context in which kubectl reads `cluster`: lists by their plural, and "logs" by POD/CONTAINER/PREVIOUS.

    What it lacks is forbidden.
    """

    def run(_kubectl, verb, *args, **_options):
        flags = dict(each.split("=", 1) for each in args if "=" in each)
        words = [each for each in args if not each.startswith("-")]
        kind = "logs" if verb == "logs" else f"{words[0].lower().removesuffix('s')}s"
        if kind not in cluster:
            raise ForbiddenError(f"kubectl: {kind} is forbidden")
        if verb == "logs":
            return cluster[kind].get(f"{words[0]}/{flags['-c']}/{flags['--previous']}", "")
        if words[1:]:
            return next((json.dumps(each) for each in cluster[kind] if each["metadata"]["name"] == words[1]), "")
        reason = flags.get("--field-selector", "").partition("reason=")[2]
        return json.dumps({"items": [each for each in cluster[kind] if not reason or each["reason"] == reason]})

    return mock.patch.object(Kubectl, "run", run)

"""The project's Helm chart."""

import json

import yaml

from .host import REPO, run
from .tools import KUBERNETES_VERSION, client

CHART = REPO / "daemonset/chart"
ALERTS = CHART / "files/alerts.yaml"
DASHBOARD = CHART / "files/dashboard.json"


def render(
    values=None, *, release="cgwatch", namespace="cgwatch", hooks=False, chart=CHART, version=KUBERNETES_VERSION
):
    """The objects that installing with these values would create."""
    manifest = run(
        *(client("helm"), "template", release, chart, f"--namespace={namespace}", "--values=-"),
        *(f"--kube-version={version}", f"--no-hooks={not hooks}"),
        stdin=json.dumps(values or {}),
    )
    return [resource for resource in yaml.safe_load_all(manifest.stdout) if resource]

"""Whether we run in a pod. Apart from the client, which is dear to import."""

import os

_TOKEN_PATH = "/var/run/secrets/kubernetes.io/serviceaccount/token"


def in_cluster() -> bool:
    return "KUBERNETES_SERVICE_HOST" in os.environ and os.path.exists(_TOKEN_PATH)

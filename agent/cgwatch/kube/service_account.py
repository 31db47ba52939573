"""Whether we run in a pod. Apart from the client, which is dear to import."""

import os

ACCOUNT_DIRECTORY = "/var/run/secrets/kubernetes.io/serviceaccount"


def in_cluster() -> bool:
    return "KUBERNETES_SERVICE_HOST" in os.environ and os.path.exists(f"{ACCOUNT_DIRECTORY}/token")

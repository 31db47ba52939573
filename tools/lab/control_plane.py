"""etcd and kube-apiserver, as processes of this machine."""

import base64
import json
import secrets

from tools.support.ports import free_port

from .daemon import Daemon
from .host import run, wait_for
from .kube import Kube
from .matrix import MACHINE
from .tools import tool

SERVICE_ADDRESS = "10.96.0.1"
GATE_FLAGS = [f"--feature-gates={gate}={on}" for gate, on in MACHINE.feature_gates.items()]


class ControlPlane(Kube):
    """`apiserver` and `etcd` are Daemons, so a test can kill, freeze, thaw and start either."""

    def __init__(self, directory, *, netns=None, address="127.0.0.1", port=None, flags=(), users=()):
        super().__init__(directory / "admin.kubeconfig", directory, netns)
        self.address = address
        self.url = f"https://{address}:{port or free_port()}"
        self.certificate = directory / "api.crt"
        self.signing_key = directory / "accounts.key"
        self._key = directory / "api.key"
        self._make_credentials([("admin", "system:masters"), *users])
        self.etcd, etcd_url = self._start_etcd()
        self.apiserver = self._start_apiserver(etcd_url, flags)
        try:
            self.wait_ready()
        except BaseException:
            self.stop()
            raise

    def wait_ready(self):
        wait_for(lambda: self.kubectl("get", "--raw=/readyz"), f"the API: see {self.directory}")

    def restart(self):
        self.apiserver.kill()
        self.apiserver.start()
        self.wait_ready()

    def stop(self):
        self.apiserver.kill()
        self.etcd.kill()

    def _make_credentials(self, users):
        run("openssl", "genrsa", "-out", self.signing_key, "2048")
        run(
            *("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=lab"),
            *("-keyout", self._key, "-out", self.certificate),
            *("-addext", f"subjectAltName=IP:{self.address},IP:{SERVICE_ADDRESS}"),
        )
        self.tokens = {user: secrets.token_hex(16) for user, _ in users}
        rows = [f"{self.tokens[user]},{user},{user},{group}\n" for user, group in users]
        (self.directory / "tokens.csv").write_text("".join(rows))
        self.kubeconfig.write_text(self.kubeconfig_text("admin"))

    def kubeconfig_text(self, user):
        authority = base64.b64encode(self.certificate.read_bytes()).decode()
        server = {"server": self.url, "certificate-authority-data": authority}
        return json.dumps(
            {
                "apiVersion": "v1",
                "kind": "Config",
                "clusters": [{"name": "lab", "cluster": server}],
                "users": [{"name": "lab", "user": {"token": self.tokens[user]}}],
                "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
                "current-context": "lab",
            }
        )

    def _start_etcd(self):
        clients, peers = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        command = [
            tool("etcd"),
            f"--data-dir={self.directory / 'etcd'}",
            f"--listen-client-urls={clients}",
            f"--advertise-client-urls={clients}",
            f"--listen-peer-urls={peers}",
            "--unsafe-no-fsync",
        ]
        return Daemon(command, self.directory / "etcd.log", self.netns), clients

    def _start_apiserver(self, etcd_url, flags):
        command = [
            tool("kube-apiserver"),
            f"--etcd-servers={etcd_url}",
            f"--bind-address={self.address}",
            f"--advertise-address={self.address}",
            f"--secure-port={self.url.rpartition(':')[2]}",
            f"--tls-cert-file={self.certificate}",
            f"--tls-private-key-file={self._key}",
            f"--token-auth-file={self.directory / 'tokens.csv'}",
            "--authorization-mode=Node,RBAC",
            "--allow-privileged",
            f"--service-cluster-ip-range={SERVICE_ADDRESS}/24",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-account-key-file={self.signing_key}",
            f"--service-account-signing-key-file={self.signing_key}",
            *GATE_FLAGS,
            *flags,
        ]
        return Daemon(command, self.directory / "apiserver.log", self.netns)


def standalone(directory, flags=()):
    """A control plane on loopback ports, with no kubelet, scheduler or controller manager."""
    return ControlPlane(
        directory,
        flags=(
            # A loopback address is not allowed in an Endpoints object.
            "--endpoint-reconciler-type=none",
            # It would taint each new Node as not ready, and nothing here would lift that.
            "--disable-admission-plugins=TaintNodesByCondition",
            *flags,
        ),
    )

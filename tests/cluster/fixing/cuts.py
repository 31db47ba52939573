"""Ways to cut a fix short at a chosen point."""

import json
import select
import shutil
import socket
import socketserver
import threading
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

_SHIM = """#!/bin/sh
hold() {{
    [ "$count $1" = "{count} {when}" ] || return 0
    touch {home}/held; while [ ! -e {home}/go ]; do sleep 0.1; done
}}
case " $* " in *--dry-run*) ;; *" patch "*) echo >>{home}/patches; count=$(wc -l <{home}/patches) ;; esac
[ -n "$count" ] || exec {kubectl} "$@"
hold before; {kubectl} "$@"; status=$?; hold after; exit $status
"""


class Pause:
    """A kubectl that waits "before" or "after" its so-manieth patch, until it is released."""

    def __init__(self, directory, path, count, when):
        self._home = directory
        directory.mkdir()
        kubectl = shutil.which("kubectl", path=path)
        (directory / "kubectl").write_text(_SHIM.format(home=directory, kubectl=kubectl, count=count, when=when))
        (directory / "kubectl").chmod(0o755)
        self.path = f"{directory}:{path}"

    def is_held(self):
        return (self._home / "held").exists()

    def release(self):
        (self._home / "go").touch()


class Relay(socketserver.ThreadingTCPServer):
    """Passes TCP from a loopback port to the cluster's API server, until it is cut."""

    daemon_threads = True

    def __init__(self, cluster, kubeconfig):
        self.cluster, self.is_cut = cluster, False
        with cluster.network():
            super().__init__(("127.0.0.1", 0), _Pipe)
        config = json.loads(Path(kubeconfig).read_text())
        server = config["clusters"][0]["cluster"]
        self.upstream = urlsplit(server["server"])
        server |= {"server": f"https://127.0.0.1:{self.server_address[1]}", "tls-server-name": self.upstream.hostname}
        self.kubeconfig = cluster.directory / f"relay-{self.server_address[1]}.kubeconfig"
        self.kubeconfig.write_text(json.dumps(config))
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def cut(self):
        self.is_cut = True
        self.shutdown()
        self.server_close()

    def __exit__(self, *_):
        self.cut()


class _Pipe(socketserver.BaseRequestHandler):
    def handle(self):
        with self.server.cluster.network():
            upstream = socket.create_connection((self.server.upstream.hostname, self.server.upstream.port))
        peers = {upstream: self.request, self.request: upstream}
        with upstream, suppress(OSError):
            while not self.server.is_cut:
                for source in select.select(list(peers), [], [], 0.2)[0]:
                    if not (chunk := source.recv(65536)):
                        return
                    peers[source].sendall(chunk)

"""A Scenario behind the agent's own loop, history and API, so that its clock can run as fast as a test likes."""

from contextlib import closing

from cgwatch.config.load import Config
from cgwatch.daemon.history import AgentHistory
from cgwatch.daemon.journal import Journal
from cgwatch.daemon.loop import Loop
from cgwatch.daemon.routes import api_routes, metrics_routes
from cgwatch.model.past import PastQuery
from cgwatch.model.settings.history import HistorySettings
from cgwatch.output.log import open_log
from cgwatch.server.http import serve
from cgwatch.sources.past import get_past
from cgwatch.sources.session import Session
from tools.support.loads import count, saturate, step
from tools.support.pods import container, pod
from tools.support.scenario import Scenario

NIGHT_WALL_S = 1798340400.0  # 2026-12-27T03:00:00Z
MI = 1 << 20


class KeptNode(Scenario):
    """Use it in a `with`. Another on the same directory is the agent after a reboot: its clock and inodes are new."""

    def __init__(self, directory=None, wall_s=NIGHT_WALL_S, blocks=True, **limits):
        super().__init__()
        self.frame.wall_s = wall_s
        self.errors = []
        settings = HistorySettings(dir=directory and str(directory), **limits)
        self.history = AgentHistory(settings, self.engine.snapshot, lambda *error: self.errors.append(error), blocks)
        log, session = open_log("error"), Session(None, self.engine)
        self.loop = Loop(Config(None, {}, {}), log, Journal(log), session, self.history)
        self._server = serve("127.0.0.1:0", api_routes(self.loop) | metrics_routes(self.loop))
        self.url = f"http://127.0.0.1:{self._server.port}"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with closing(self._server):
            self.history.close()

    def tick(self, times=1, step_s=1.0):
        for _ in range(times):
            report = super().tick(1, step_s)
            self.loop._tick(self.frames.pop(), report)
        return self.report

    def deploy(self, name, workload=None, cpu=(100, 200), memory=(None, 64 * MI), **status):
        """A new pod, or the next state of one. `workload` is the name of its Deployment."""
        workload = workload or name
        owners = [{"kind": "ReplicaSet", "name": f"{workload}-7d9f", "controller": True}]
        spec = container(cpu=cpu, memory=memory, **status)
        started_wall_s = self.frame.wall_s - (3600 if not self.frame.monotonic_s > 1000 else 0)
        declared = pod(name, spec, started_wall_s=started_wall_s, ownerReferences=owners, labels={"app": workload})
        self.add(declared)
        self.set(name, memory_current_bytes=20 * MI, memory_inactive_file_bytes=0)
        return declared

    def live(self, seconds, throttled=(), step_s=10.0):
        """Every pod uses 20m, but for those that spin against their limit."""
        for _ in range(round(seconds / step_s)):
            step(self, step_s)
            for name in {name for name, _ in self._cgroups}:
                if name in throttled:
                    saturate(self, name, seconds=step_s)
                else:
                    count(self, name, seconds=step_s, cpu_usage_us=0.02, nr_periods=10)
            self.tick()

    def on_store(self, read):
        return self.history.archive.submit(read).result(60)

    def past(self, **query):
        return get_past(self.url, PastQuery(**query))

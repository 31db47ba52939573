"""The watch and the pod feed, against a loopback server with faults that a real one does not produce on request."""

import json
import queue
import threading
import time
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest

from cgwatch.controller import feeds
from cgwatch.kube import client, watch
from cgwatch.model.text import format_time
from cgwatch.sources import api_pods
from tools.support.pods import container, pod
from tools.support.waiting import wait_for


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, url = self.server, urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        with suppress(OSError):
            if "watch" in query:
                server.watches += 1
                server.on_watch(self)
            elif url.path == "/api/v1/pods":
                server.on_list()
                start = int(query.get("continue", 0))
                end = start + int(query["limit"])
                server.lists += start == 0
                metadata = {"resourceVersion": "9", "continue": str(end) if end < len(server.pods) else ""}
                self.answer({"metadata": metadata, "items": server.pods[start:end]})
            elif "/pods/" in url.path:
                self.answer(next(each for each in server.pods if url.path.endswith(each["metadata"]["name"])))
            else:
                self.answer({"metadata": {"name": "node-a"}})

    def answer(self, *lines):
        self.send_response(200)
        self.end_headers()
        self.wfile.write("".join(f"{json.dumps(line)}\n" for line in lines).encode())

    def follow(self):
        self.server.events = events = queue.Queue()
        self.answer()
        while event := events.get():
            self.wfile.write(f"{json.dumps(event)}\n".encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    for name, value in {"_BACKOFF_S": (0.01, 0.05), "_PROVEN_AFTER_S": 0.5, "_OUTAGE_S": 0.2}.items():
        monkeypatch.setattr(watch, name, value)
    for name in ("_GRACE_S", "_UNKNOWN_POD_GRACE_S", "_RELIST_WITHIN_S"):
        monkeypatch.setattr(api_pods, name, 0.1)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        running.pods, running.lists, running.watches, running.errors = [pod("web", resourceVersion="5")], 0, 0, []
        running.on_watch, running.on_list, running.events = Handler.follow, lambda: None, None
        running.on_error = lambda event, _: running.errors.append(event)
        config = {
            "clusters": [{"name": "a", "cluster": {"server": f"http://127.0.0.1:{running.server_port}"}}],
            "users": [{"name": "a", "user": {"token": "t"}}],
            "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
            "current-context": "a",
        }
        (tmp_path / "kubeconfig").write_text(json.dumps(config))
        running.api = client.Api(str(tmp_path / "kubeconfig"))
        threading.Thread(target=running.serve_forever, args=(0.02,), daemon=True).start()
        yield running
        running.shutdown()


class Feed(api_pods.ApiPods):
    """Remembers the latest pods."""

    def __init__(self, server, cgroup_uids=()):
        super().__init__(server.api, "node-a", set(cgroup_uids), lambda: None, server.on_error)
        self._names = set()
        self.start(patient=True)

    def names(self):
        pods = self.poll().pods
        self._names = self._names if pods is None else {each.name for each in pods.values()}
        return self._names

    def state(self):
        return self.poll().feed.state


def send(server, kind, item):
    wait_for(lambda: server.events, "a watch").put({"type": kind, "object": item})


def error_event(code):
    return lambda handler: handler.answer({"type": "ERROR", "object": {"code": code, "message": "no"}})


BAD_WATCHES = {
    "closes": Handler.answer,
    "sends 500": error_event(500),
    "sends 410": error_event(410),
    "sends a bookmark and closes": lambda handler: handler.answer({"type": "BOOKMARK", "object": {}}),
    "sends nonsense": lambda handler: handler.answer("nonsense"),
    "is refused with 410": lambda handler: handler.send_error(410),
}


@pytest.mark.parametrize("fault", BAD_WATCHES.values(), ids=BAD_WATCHES)
def test_the_feed_stays_stale_until_a_watch_works_though_lists_do(server, fault, monkeypatch):
    monkeypatch.setattr(watch, "_PROVEN_AFTER_S", 60)
    server.on_watch = fault
    with closing(Feed(server)) as feed:
        wait_for(lambda: feed.state() == "stale", "a stale feed")
        until = server.lists + 5
        while server.lists < until:
            assert feed.state() == "stale"
            time.sleep(0.002)
        server.on_watch = Handler.follow
        monkeypatch.setattr(watch, "_PROVEN_AFTER_S", 0.1)
        wait_for(lambda: feed.state() == "live", "a live feed")


def test_a_server_that_fails_slowly_does_not_reset_the_backoff(server, monkeypatch):
    monkeypatch.setattr(watch, "_PROVEN_AFTER_S", 0.01)
    monkeypatch.setattr(watch.Backoff, "reset", lambda _: server.errors.append("reset"))
    server.on_watch = lambda handler: (time.sleep(0.1), handler.send_error(503))
    with closing(Feed(server)):
        wait_for(lambda: server.watches > 3, "some attempts")
    assert server.errors == []


def test_a_list_may_take_longer_than_other_requests(server, monkeypatch):
    monkeypatch.setattr(client, "_TIMEOUT_S", 0.2)
    monkeypatch.setattr(client.Api.request, "__defaults__", (*client.Api.request.__defaults__[:-1], 0.2))
    server.on_list = lambda: time.sleep(0.5)
    assert len(watch.list_all(server.api, "/api/v1/pods", {}, bytes)[0]) == 1


def test_a_defect_in_the_watch_is_logged_and_makes_the_controllers_feed_stale(server, monkeypatch):
    monkeypatch.setattr(feeds, "_RECONNECT_S", 0.1)
    defect = []
    feed = feeds.Feed(server.api, "/api/v1/pods", {}, lambda raw: 1 / 0 if defect else bytes(raw), len, server.on_error)
    with closing(feed):
        feed.watch.start()
        wait_for(lambda: feed.take()[1], "the list")
        defect.append(True)
        send(server, "ADDED", pod("new"))
        wait_for(lambda: not feed.take()[1], "a stale feed")
        assert "ZeroDivisionError" in str(feed.error)
        assert server.errors[0] == "watch failed"
        defect.clear()
        wait_for(lambda: feed.take()[1], "its recovery")


def test_a_silent_watch_is_given_up_and_followed_by_one_list_a_minute(server):
    feed = feeds.Feed(server.api, "/api/v1/pods", {}, bytes, len, server.on_error)
    feed.watch = watch.Watch(server.api, "/api/v1/pods", {}, bytes, feed, silence_s=0.7, relist_within_s=0.05)
    with closing(feed):
        feed.watch.start()
        wait_for(lambda: server.watches >= 5, "some silences")
    assert server.lists == 2


def test_a_server_that_has_nothing_to_say_is_not_listed_again_and_again(server, monkeypatch):
    def quiet(handler):
        handler.answer()
        ended.wait(int(dict(parse_qsl(urlsplit(handler.path).query))["timeoutSeconds"]))

    monkeypatch.setattr(watch, "_RELIST_GAP_S", 0)
    monkeypatch.setattr(watch, "_QUIET_WATCH_SHARES", (0.1, 0.2))
    server.on_watch, ended = quiet, threading.Event()
    feed = feeds.Feed(server.api, "/api/v1/pods", {}, bytes, len, server.on_error)
    feed.watch = watch.Watch(server.api, "/api/v1/pods", {}, bytes, feed, silence_s=3, relist_within_s=0.05)
    with closing(feed):
        feed.watch.start()
        wait_for(lambda: server.watches >= 6, "some watches")
    ended.set()
    assert server.lists == 2  # the first silence may have been a lost connection


def test_agents_that_lose_their_connections_together_list_at_different_times(server, monkeypatch):
    waits_s = []
    monkeypatch.setattr(watch, "_timer", lambda wait_s, _: waits_s.append(wait_s))
    for _ in range(5000):
        watch.Watch(server.api, "/", {}, bytes, None).relist(30)
    assert max(sum(int(each) == second for each in waits_s) for second in range(30)) < 2 * 5000 / 30


def test_a_cgroup_whose_pod_the_watch_never_brought_causes_one_list(server):
    with closing(Feed(server, {"left-over"})) as feed:
        wait_for(lambda: server.events, "a watch")
        server.pods.append(new := pod("new"))
        feed.expect({"left-over", new["metadata"]["uid"]})
        wait_for(lambda: feed.names() == {"web", "new"}, "the new pod")
        assert server.lists == 2


def test_a_get_that_is_older_than_the_watch_causes_a_list_and_confirms_nothing(server):
    with closing(Feed(server)) as feed:
        server.pods = [pod("web", resourceVersion="3")]
        feed.fetch(server.pods[0]["metadata"]["uid"])
        wait_for(lambda: server.lists == 2, "a list")
        assert feed.poll().fetched == []


def test_a_pod_that_cannot_be_decoded_costs_that_pod_alone(server):
    def huge(name):
        return json.loads(json.dumps(pod(name, container(cpu=(100, 200)))).replace("200m", "1e102"))

    server.pods.append(huge("listed"))
    with closing(Feed(server)) as feed:
        send(server, "ADDED", huge("watched"))
        send(server, "ADDED", pod("db"))
        wait_for(lambda: feed.names() == {"web", "db"}, "the other pods")
        assert feed.state() == "live"
        assert "default/listed is not checked" in feed.poll().feed.error
        assert server.errors == ["pod is unreadable"] * 2
        for name in ("listed", "watched"):
            send(server, "DELETED", huge(name))
        wait_for(lambda: feed.poll().feed.error is None, "no complaint")


def finished(name, phase, reason, at_wall_s):
    ended = {"terminated": {"reason": reason, "finishedAt": format_time(at_wall_s)}}
    item = pod(name, container(state=ended), started_wall_s=0)
    item["status"]["phase"] = phase
    return item


def test_only_the_latest_finished_pods_of_each_outcome_are_kept(server):
    most = api_pods.MAX_FINISHED_PODS
    server.pods += [finished("killed", "Failed", "OOMKilled", 1), ending := finished("ending", "Succeeded", "Done", 1)]
    for phase in ("Succeeded", "Failed"):
        server.pods += [finished(f"{phase}-{number}", phase, "Done", 10 + number) for number in range(300)]
    latest = {f"{phase}-{number}" for phase in ("Succeeded", "Failed") for number in range(300 - most, 300)}
    with closing(Feed(server, {ending["metadata"]["uid"]})) as feed:
        assert wait_for(feed.names, "the list") == {"web", "killed", "ending", *latest}
        send(server, "ADDED", finished("newest", "Failed", "Error", 1000))
        wait_for(lambda: "newest" in feed.names(), "the newest")
        assert latest - feed.names() == {f"Failed-{300 - most}"}

"""Files as people save them, and input that is simply wrong."""

import gzip
import json
import os
import socket
import tracemalloc
from contextlib import closing, suppress

import pytest
import yaml
from structlog.testing import CapturingLogger

from cgwatch.config.load import Config
from cgwatch.config.schema import AllSettings, CheckedMuteRule
from cgwatch.model.errors import UserError
from cgwatch.server.http import Response, serve
from cgwatch.sources.pods import FilePods
from tools.support.pods import container, pod

CONFIG = "# mine\ninterval: 2s\nmetrics: full  # for now\nmute:\n  - namespace: batch\n    reasons: CPUThrottled\n"
PODS = [pod("web", container(cpu=(100, 200))), pod("db")]
SAVES = {
    "utf-8": str.encode,
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
}
POD_FORMS = {
    "list": json.dumps({"kind": "List", "items": PODS}, indent="\t"),
    "pod list": json.dumps({"kind": "PodList", "items": [{**each, "kind": None} for each in PODS]}).replace(
        '"kind": null, ', ""
    ),
    "array": json.dumps(PODS),
    "json in a row": "\n".join(map(json.dumps, PODS)),
    "json with a comment": "# saved on Monday\n" + json.dumps({"items": PODS}, indent=2),
    "json with a trailing comma": json.dumps(PODS, indent=2).replace("}\n]", "},\n]"),
    "flow style": yaml.safe_dump({"items": PODS}, default_flow_style=True),
    "yaml": yaml.safe_dump({"items": PODS}),
    "documents": yaml.safe_dump_all([PODS[0], None, {"kind": "Service"}, PODS[1], PODS[1]]),
}


@pytest.fixture
def saved(tmp_path):
    def save(data, name="file"):
        (tmp_path / name).write_bytes(data if isinstance(data, bytes) else data.encode())
        return str(tmp_path / name)

    return save


@pytest.mark.parametrize("save", SAVES.values(), ids=SAVES)
@pytest.mark.parametrize("text", [CONFIG, json.dumps(yaml.safe_load(CONFIG), indent="\t")], ids=["yaml", "json"])
def test_configuration_however_it_was_saved(saved, save, text):
    expected = AllSettings(interval_s=2, metrics="full", mute=(CheckedMuteRule("batch", reasons=("CPUThrottled",)),))
    assert Config(saved(save(text)), {}, {}).settings == expected


@pytest.mark.parametrize("save", SAVES.values(), ids=SAVES)
@pytest.mark.parametrize("text", POD_FORMS.values(), ids=POD_FORMS)
def test_pods_however_they_were_saved(saved, save, text):
    pods = FilePods(saved(save(text)), None, ()).poll().pods.values()
    assert [(each.name, each.containers[0].spec.cpu_limit_millicores) for each in pods] == [("web", 200), ("db", None)]


def test_flags_beat_variables_which_beat_the_file(saved):
    environment = {"CGWATCH_INTERVAL": "3s", "CGWATCH_LISTEN": ":1", "CGWATCH_PORT": "tcp://10.96.0.9:19780"}
    settings = Config(saved(CONFIG), environment, {"listen": ":2"}).settings
    assert (settings.metrics, settings.interval_s, settings.listen) == ("full", 3, ":2")


def test_a_refused_edit_keeps_the_old_settings_and_is_told_once(saved):
    config, log = Config(saved(CONFIG), {}, {}), CapturingLogger()
    saved("interval: soon")
    assert (config.reload(log), config.reload(log), config.settings.interval_s) == (False, False, 2)
    assert "not a duration" in str(config.error)
    saved("interval: 5s")
    assert (config.reload(log), config.settings.interval_s, config.error) == (True, 5, None)
    assert [call.args for call in log.calls] == [("configuration refused",), ("configuration reloaded",)]


def test_a_configuration_from_a_pipe_is_read_once():
    reading, writing = os.pipe()
    os.write(writing, CONFIG.encode())
    os.close(writing)
    with open(reading):
        config = Config(f"/dev/fd/{reading}", {}, {})
        os.utime(reading, (1, 1))  # as a writer that ends after we have started does, on most kernels
        assert (config.reload(), config.settings.interval_s) == (False, 2)


def test_pods_are_fresh_again_when_their_file_is_put_back(saved):
    path = saved(POD_FORMS["list"])
    pods = FilePods(path, None, ())
    os.rename(path, f"{path}.away")
    assert pods.poll().feed.state == "stale"
    os.rename(f"{path}.away", path)
    assert pods.poll().feed.state == "file"


def test_of_a_whole_clusters_pods_only_this_nodes_are_taken(saved):
    elsewhere = pod("far") | {"spec": {**pod("far")["spec"], "nodeName": "node-b"}}
    path = saved(json.dumps([*PODS, elsewhere]))
    assert [each.name for each in FilePods(path, None, {elsewhere["metadata"]["uid"]}).poll().pods.values()] == ["far"]
    with pytest.raises(UserError, match="pods of 2 nodes"):
        FilePods(path, None, ())
    with pytest.raises(UserError, match="no pod in it runs on the node node-c"):
        FilePods(path, "node-c", ())


@pytest.fixture
def refused(cgwatch, capture):
    def run(*args, command="check"):
        result = cgwatch(command, "--root", capture("healthy-systemd-crun") / "root", *args)
        assert (result.status, result.out, result.err.count("\n")) == (2, "", 1)
        assert "internal error" not in result.err
        return result.err

    return run


LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(30))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("metrics: full\nintervall: 2s\n", "file:2: unknown key 'intervall'; did you mean 'interval'?"),
        ("memory:\n  oomExpiry: 2s\n", "file:2: unknown key 'memory.oomExpiry'; did you mean 'oom-expiry'?"),
        ("mute:\n- reasons: [CPUThrotled]\n", "file:2: mute.reasons: unknown value 'CPUThrotled'; did you mean 'CPUT"),
        ("mute:\n- namespace: a\n- selector: 'a in'\n", "is not a label selector"),
        ("mute:\n- reasons: [CPUThrottled]\n  namespace:\n", "file:3: mute.namespace is empty"),
        ("mute:\n- reasons: [CPUThrottled]\n  namespace: ''\n", "file:3: mute.namespace is empty"),
        ("mute:\n- namespace: batch\n  reasons:\n", "file:3: mute.reasons is empty"),
        ("mute:\n- namespace: batch\n  reasons: []\n", "file:3: mute.reasons is empty"),
        ("mute:\n- namespace: batch\n  selector: ' '\n", "file:3: mute.selector is empty"),
        ("mute:\n  namespace: batch\n  reasons:\n", "file:3: mute.reasons is empty"),
        ("\ninterval: soon\n", "file:2: interval: 'soon' is not a duration"),
        ("interval: 0\n", "interval must be from 100ms to 1m"),
        ("interval: 1s\ninterval: 2s\n", "file:2: the key 'interval' is given twice, first on line 1"),
        ('{"interval": "1s",\n"interval": "2s"}', "file:2: the key 'interval' is given twice"),
        ("interval: 1s\n---\ninterval: 2s\n", "holds 2 documents"),
        ("memory:\n\toom-expiry: 1s\n", "file:2: "),
        ("cpu:\n\twindow: 1s\n", "at '\\t'"),
        ("```yaml\ninterval: 1s\n```\n", "at '`'"),
        ("// mine\ninterval: 1s\n", "a comment starts with #, not //"),
        ("- interval\n", "must hold `key: value` lines"),
        (b"# caf\xe9\n", "file:1: not UTF-8 text"),
        ("a: " + "[" * 500, "nested more than 100 levels"),
        ("[" * 100_000, "nest"),
        (LAUGHS, "expands to more than"),
        ("a: &a [*a]", "expands to more than"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_bad_configuration(refused, saved, text, message):
    assert message in refused("--config", saved(text))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (POD_FORMS["list"][:900], "the file is cut off"),
        (POD_FORMS["list"][:907], "the file is cut off"),
        ('{\n// mine\n"items": [] x}', "file:2: bad JSON"),
        (POD_FORMS["yaml"].encode("utf-16-be").decode(), "file:1: not UTF-8 text"),
        ('{"items": [], "items": []}', "the key 'items' is given twice"),
        ("[" * 100_000, "nested more than 100 levels"),
        ("[[], []]", "is not a list of pods"),
        (POD_FORMS["yaml"][:200], "pod 1: Object missing required field"),
        (json.dumps([PODS[0], PODS[1] | {"kind": "pod"}]), "has the kind 'pod', which should be 'Pod'"),
        ("", "is empty"),
        ("NAME READY STATUS\nweb 1/1 Running\n", "is not a list of pods"),
        ('{"kind": "Node"}', "holds a Node but no Pod"),
        (json.dumps(PODS[0]).replace("200m", "2 cores"), "pod 1: '2 cores' is not a quantity"),
        (json.dumps([PODS[0], pod("web")]), "two different copies of the pod default/web"),
    ],
    ids=lambda value: value[-24:],
)
def test_bad_pods(refused, saved, text, message):
    assert message in refused("--pods", saved(text))


@pytest.mark.parametrize(
    ("text", "count", "message"), [("[],", 7_000_000, "5,000,000 values"), ("- a\n", 300_000, "500,000 values")]
)
def test_too_many_values_are_refused_before_they_are_parsed(saved, text, count, message):
    path = saved(text * count)
    tracemalloc.start()
    try:
        with pytest.raises(UserError, match=message):
            FilePods(path, None, ())
        assert tracemalloc.get_traced_memory()[1] < 4 * len(text) * count + (2 << 20)
    finally:
        tracemalloc.stop()


def test_cut_json_never_reaches_the_yaml_parser(saved, monkeypatch):
    monkeypatch.delattr(yaml, "load_all")
    text = POD_FORMS["list"]
    for length in range(1, len(text), 7):
        with pytest.raises(UserError, match="cut off"):
            FilePods(saved(text[:length]), None, ())


@pytest.mark.parametrize("in_a_list", [True, False])
def test_yaml_from_kubectl_is_refused_or_whole_wherever_it_is_cut(saved, in_a_list):
    web = pod("web", container(cpu=(100, 200)), resourceVersion="7")
    text = yaml.safe_dump({"apiVersion": "v1", "items": [web], "kind": "List"} if in_a_list else web)
    whole = FilePods(saved(text), None, ()).poll().pods
    for length in range(1, len(text), 3):
        with suppress(UserError):
            assert FilePods(saved(text[:length]), None, ()).poll().pods == whole, text[:length]


def test_a_pod_with_a_quantity_out_of_range_costs_that_pod_alone(saved):
    errors = []
    path = saved(json.dumps(PODS).replace("200m", "1e102"))
    news = FilePods(path, None, (), lambda event, _: errors.append(event)).poll()
    assert [each.name for each in news.pods.values()] == ["db"]
    assert news.feed.is_current
    assert news.feed.error == "the pod default/web is not checked: the quantity '1e102' is out of range"
    assert errors == ["pod is unreadable"]


def test_a_bad_value_is_traced_to_its_flag_variable_or_line(saved):
    def refusal(text, environment=(), flags=()):
        with pytest.raises(UserError) as caught:
            Config(saved(text), dict(environment), dict(flags))
        return str(caught.value).rpartition("/")[2]

    assert refusal("", flags={"burst.max-percent": "x"}).startswith("--max-percent: expected int")
    assert refusal("", {"CGWATCH_METRICS": "ful"}) == "CGWATCH_METRICS: unknown value 'ful'; did you mean 'full'?"
    assert refusal("\nburst:\n  max-percent: x").startswith("file:3: burst.max-percent: expected int")
    assert refusal("\ncontroller:\n  lease-duration: 1s").startswith("file:2: controller: lease-duration must be")


def test_bad_places_and_usage(refused, saved, tmp_path):
    assert "--root /no/such: no such directory" in refused("--root", "/no/such")
    assert "no cgroup mount at" in refused("--root", tmp_path)
    assert "no cgroup mount at" in refused("--cgroup-root", tmp_path)
    assert "No such file" in refused("--pods", tmp_path / "none")
    assert "larger than 64 MiB" in refused("--pods", "/dev/zero")
    assert "--interval: '2 ticks' is not a duration" in refused("--interval", "2 ticks")
    assert "no such option '--colour'" in refused("--colour")
    assert "cannot use the kubeconfig" in refused("--kubeconfig", saved("clusters: 3"), "--node-name", "a")
    assert "--node-name" in refused("--kubeconfig", saved(""))


def test_a_port_in_use(refused):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        assert f"cannot listen on {address}: address already in use" in refused("--listen", address, command="run")


def test_a_server_that_is_no_agent(refused):
    with closing(serve("127.0.0.1:0", {"/api/v1/report": lambda _: Response(b"<html>")})) as server:
        assert "serves no report" in refused("--agent", f"127.0.0.1:{server.port}")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "not a recording"),
        (b'{"format": "\xff"}', "not a recording"),
        (b'{"format": "cgwatch-recording", "version": 1}\n{"gone_pod_uids": ["\xff"]}', "damaged"),
        (b'{"items": []}', "not a recording"),
        (b'{"format": "cgwatch-recording", "version": 1}\n', "holds no frames"),
        (gzip.compress(b'{"format": "cgwatch-recording", "version": 99}\n'), "written in format 99"),
        (gzip.compress(b'{"format": "cgwatch-recording", "version": 1}\n')[:20], "cut off before its first frame"),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_bad_recordings(refused, saved, data, message):
    assert message in refused("--from", saved(data))

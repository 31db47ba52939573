"""The chart refuses just the settings that the programs refuse. These need Helm, and no cluster."""

import ast
import inspect
import json
import traceback
from pathlib import Path

import pytest
import yaml

from cgwatch.config.load import Config
from cgwatch.config.schema import settings_named
from cgwatch.model.errors import UserError
from cgwatch.model.settings.base import Section
from tools.lab.chart import render
from tools.lab.host import CommandError


def controller(**settings):
    return {"controller": {key.replace("_", "-"): value for key, value in settings.items()}}


def routes(*networks):
    return [{"node": {"required-routes": [network]}} for network in networks]


REFUSED = [
    *({"interval": each} for each in ("99ms", "1m1s", 0, 61, "0.05")),
    *({"tls-key": "/etc/cgwatch-tls/tls.key"}, {"calm-interval": "10s 1ms"}, {"cpu": {"window": 9}}),
    *(
        {"history": each}
        for each in ({"max-age": "59m"}, {"max-size": "16M"}, {"max-size": "1025Gi"}, {"max-size": ""})
    ),
    *({"burst": each} for each in ({"max-percent": 101}, {"max-percent": -1}, {"busy-percent": "9"})),
    *({"rescue": each} for each in ({"lead": "900ms"}, {"cpu-budget-percent": 101}, {"reserve-percent": 0})),
    *({"cpu": each} for each in ({"window": "5m1"}, {"contended-percent": 0}, {"warning-percent": "50.5"})),
    *({topic: {"critical-percent": 9.5}} for topic in ("cpu", "memory", "io")),
    *({topic: {"warning-percent": 51}} for topic in ("memory", "io")),
    {"io": {"busy-percent": 101}},
    *({"node": {key: 0}} for key in ("leftover-cgroups", "dying-cgroups")),
    *({"node": {"required-links": each}} for each in ("eth 0", ["a/b"], [""], [None], "eth0\n")),
    *routes("10.0.0.1/8", "10.0.0.0/33", "256.0.0.0/8", "10.0.0/8", "010.0.0.0/8", "10.0.0.0/", "any"),
    *routes("fd00::1/64", "fd00:::/64", "1:2:3:4::5:6:7:8", "fd00::/129"),
    {"resize": {"quota-tuner-nodes": "a b"}},
    *({"mute": [rule]} for rule in ({}, None, {"selector": "a in b"}, {"reasons": [None]}, {"selector": " "})),
    *({"mute": [{"namespace": each, "reasons": ["OOMKilled"]}]} for each in (None, "")),
    *({"mute": [{"namespace": "batch", "reasons": each}]} for each in (None, [])),
    controller(startup={"enabled": True}),
    controller(startup={"enabled": "TRUE"}, dry_run=1),
    controller(startup={"key": "cgwatch/unhealthy"}),
    controller(startup={"key": ""}),
    controller(namespace="Kube_System"),
    *(controller(lease_duration=each) for each in ("1s", "11m")),
    *(controller(max_tainted=0), controller(max_tainted_per_pool="101%"), controller(max_per_hour="all")),
    *(controller(rules=[rule]) for rule in ({"condition": ""}, {"condition": None}, {"condition": "Ready"}, None)),
    controller(rules={"condition": "CgroupLeak", "broken-when": "false"}),
    *(controller(rules=[{"condition": "A", "key": key}]) for key in ("a b", "karpenter.sh/x", "cgwatch/starting")),
    *(controller(daemon_sets=[rule]) for rule in ({"name": "kube-system/cni"}, {"name": "cni", "namespace": ""})),
    controller(daemon_sets={"name": "cni", "key": "cgwatch/starting"}),
]
ACCEPTED = [
    {"interval": "100ms", "calm-interval": 0, "history": {"max-age": "1h", "max-size": "16Mi"}, "mute": None},
    {"interval": "1m", "calm-interval": "10", "history": {"max-age": 2592000, "max-size": "1024Gi"}, "cpu": None},
    {"burst": {"max-percent": 0, "busy-percent": 10}, "cpu": {"window": "4m 60s"}, "node": {"dying-cgroups": 2000000}},
    {topic: {"warning-percent": 50} for topic in ("cpu", "memory", "io")},
    {topic: {"critical-percent": "10"} for topic in ("cpu", "memory", "io")},
    {"node": {"required-links": ["bond0.12", "ens*"], "required-routes": ["default", "10.0.0.0/8", "10.1.2.3"]}},
    {"node": {"required-routes": ["0.0.0.0/0", "::/0", "FD00:ab::/32", "::1", "1:2:3:4:5:6:7:8/128"]}},
    {"resize": {"quota-tuner-nodes": "*"}, "mute": {"selector": "app=web, tier in (a,b),!canary,x!=,y"}},
    {"resize": {"quota-tuner-nodes": "pool=batch"}, "mute": [{"namespace": "ci-*", "reasons": "OOMKilled"}]},
    controller(startup={"enabled": True}, dry_run="False", max_tainted=1000000, max_per_hour="100%", namespace=None),
    controller(rules=[{"condition": "Ready", "broken-when": 0, "key": "example.com/down"}], lease_duration="10m"),
    controller(rules=[], startup={"key": "cgwatch/unhealthy"}),
    controller(daemon_sets=[{"name": "cni.v2", "namespace": "net", "key": "cgwatch/starting", "report-only": True}]),
]


def refusal(text, tmp_path):
    """The error with which the programs refuse a settings file, or None."""
    path = tmp_path / "config.yaml"
    path.write_text(text)
    try:
        Config(str(path), {}, {})
    except UserError as error:
        return error
    return None


@pytest.mark.parametrize("config", REFUSED, ids=json.dumps)
def test_what_the_programs_refuse_the_chart_refuses(config, tmp_path):
    assert refusal(json.dumps(config), tmp_path)
    with pytest.raises(CommandError) as refused:
        render({"config": config})
    assert "config" in refused.value.result.stderr
    assert "error calling" not in refused.value.result.stderr, "the template broke, and did not name the cause"


@pytest.mark.parametrize("config", ACCEPTED, ids=json.dumps)
def test_what_the_programs_take_the_chart_takes(config, tmp_path):
    (config_map,) = (each for each in render({"config": config}) if each["kind"] == "ConfigMap")
    assert refusal(config_map["data"]["config.yaml"], tmp_path) is None


def test_every_check_of_a_setting_has_a_case(tmp_path):
    """A new check in the programs fails this, until it has a case above and so a check in _refusals.tpl."""
    sections, files = [Section], set()
    for section in sections:
        sections += section.__subclasses__()
        if "__post_init__" in vars(section) and section.__module__.startswith("cgwatch."):
            files.add(inspect.getfile(section))
    checks = {
        (file, node.lineno)
        for file in files
        for node in ast.walk(ast.parse(Path(file).read_text()))
        if isinstance(node, ast.Raise)
    }
    assert checks
    for config in REFUSED:
        error = refusal(json.dumps(config), tmp_path)
        while error := error.__cause__:
            checks -= {(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)}
    assert checks == set()


@pytest.mark.slow
@pytest.mark.parametrize(
    "setting", [each for each in settings_named() if each.metavar in ("N", "TIME")], ids=lambda s: s.key
)
def test_both_agree_on_every_number(setting, tmp_path):
    for config in (-1, 0, 0.5, 1, 2, 9, 10, 11, 50, 51, 60, 61, 100, 101, 300, 301, 600, 601, 3599, 3600):
        for key in reversed(setting.path):
            config = {key: config}
        try:
            is_rendered = bool(render({"config": config}))
        except CommandError:
            is_rendered = False
        assert is_rendered == (refusal(yaml.safe_dump(config), tmp_path) is None), config


@pytest.mark.parametrize(
    ("values", "complaint"),
    [({"ports": {"api": 19780}}, "must differ"), ({"config": {"tls-cert": "/tls.crt"}}, "set tls.secretName")],
)
def test_values_with_which_no_agent_could_start_are_refused(values, complaint):
    with pytest.raises(CommandError) as refused:
        render(values)
    assert complaint in refused.value.result.stderr

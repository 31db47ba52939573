"""Whoever may create a pod chooses its size, so what the agent keeps of one is bounded."""

import gzip
import json

import pytest

from tools.support.pods import container, pod

LABELS = {f"example.com/label-{number}": "v" * 63 for number in range(5000)}
HUGE = {
    "a long annotation": lambda each: each["metadata"].update(annotations={"cgwatch/mute": "x" * 250_000}),
    "many annotations": lambda each: each["metadata"].update(annotations={f"cgwatch/{n}": "x" for n in range(15_000)}),
    "many labels": lambda each: each["metadata"]["labels"].update(LABELS),
    "a long image": lambda each: each["spec"]["containers"][0].update(image="i" * 250_000),
    "a long owner": lambda each: each["metadata"]["ownerReferences"][0].update(kind="K" * 250_000, name="n" * 250_000),
    "a long message": lambda each: each["status"].update(message="m" * 250_000),
    "many volumes": lambda each: each["spec"].update(
        volumes=[{"name": f"volume-{n}", "emptyDir": {"medium": "Memory"}} for n in range(10_000)]
    ),
}


@pytest.fixture
def node(capture, tmp_path):
    """`node(change)` gives the flags for a copy of a real node, after `change` has been made to its pod `reverted`."""

    def flags(change):
        pods = json.loads((capture("resize-faults") / "pods.json").read_text())
        change(next(each for each in pods["items"] if each["metadata"]["name"] == "reverted"))
        (tmp_path / "pods.json").write_text(json.dumps(pods))
        return "--root", capture("resize-faults") / "root", "--pods", tmp_path / "pods.json"

    return flags


@pytest.mark.parametrize("change", HUGE.values(), ids=HUGE)
def test_a_huge_pod_is_kept_small(cgwatch, capture, tmp_path, change):
    def recorded_bytes(web):
        (tmp_path / "pods.json").write_text(json.dumps(web))
        flags = ("--root", capture("resize-faults") / "root", "--pods", tmp_path / "pods.json", "--force")
        assert cgwatch("record", tmp_path / "node.cgw", *flags).status == 0
        return len(gzip.decompress((tmp_path / "node.cgw").read_bytes()))

    web = pod("web")
    usual_bytes = recorded_bytes(web)
    change(web)

    assert recorded_bytes(web) - usual_bytes < 20_000


def is_muted(cgwatch, *flags):
    findings = json.loads(cgwatch("check", "-o", "json", *flags).out)["findings"]
    return next(each["muted"] for each in findings if each["pod"] == "reverted")


def test_a_short_annotation_is_kept_beside_huge_ones(cgwatch, node):
    annotations = {f"cgwatch/a{number}": "x" * 10_000 for number in range(20)} | {"cgwatch/mute": "*"}

    assert is_muted(cgwatch, *node(lambda each: each["metadata"].update(annotations=annotations)))


@pytest.mark.parametrize(
    ("selector", "expected"), [("app=web", True), ("app=db", False), ("!example.com/label-4999", False)]
)
def test_a_label_that_was_not_kept_is_not_taken_for_absent(cgwatch, node, tmp_path, selector, expected):
    (tmp_path / "config").write_text(json.dumps({"mute": [{"selector": selector}]}))
    flags = node(lambda each: each["metadata"].update(labels=LABELS | {"app": "web"}))

    assert is_muted(cgwatch, *flags, "--config", tmp_path / "config") == expected


def test_a_pod_of_too_many_containers_is_named_and_the_others_are_checked(cgwatch, node):
    many = pod("reverted", *(container(f"c{number}") for number in range(201)))["spec"]["containers"]

    answer = json.loads(cgwatch("check", "-o", "json", *node(lambda each: each["spec"].update(containers=many))).out)

    assert "reverted is not checked: it has more than 200 containers" in answer["node"]["pod_data_error"]
    assert "shrink" in [each["pod"] for each in answer["findings"]]

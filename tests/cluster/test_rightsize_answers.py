"""`cgwatch rightsize` on a real Prometheus, where its series or a server's ways could mislead. No cluster is needed."""

import json
import resource
import subprocess
import sys
import time

import numpy as np
import pytest
import yaml

from cgwatch.model.text import format_time
from tools.lab.sizing.apps import DAY_S, HOUR_S, Apps, sized
from tools.lab.sizing.stand_in import passed_on, stand_in
from tools.lab.sizing.store import Store

UNTIL_S = int(time.time()) // DAY_S * DAY_S - HOUR_S
REASON = "kube_pod_container_status_last_terminated_reason"
IDLE = {"resources": sized(("1", "2"), ("512Mi", "1Gi")), "cores": 0.3}


def exits(apps, namespace, name, reasons_by_age_s, dated=False):
    """A pod, older than the stored data, whose container ended for these reasons so long ago."""
    pod = apps.pod(namespace, name) | {"container": "app"}
    ends_s, reasons = UNTIL_S - np.array(list(reasons_by_age_s)), np.array(list(reasons_by_age_s.values()))
    restarts = ends_s.searchsorted(apps.times_s, side="right")
    changed = {"kube_pod_container_status_restarts_total": restarts, "kube_pod_created": UNTIL_S - 90 * DAY_S}
    apps.series = [
        each._replace(values=changed.get(each.labels["__name__"], each.values))
        if each.labels.get("pod") == pod["pod"]
        else each
        for each in apps.series
    ]
    for reason in set(reasons):
        apps.add(REASON, apps.times_s[(restarts > 0) & (reasons[restarts - 1] == reason)], 1, **pod, reason=reason)
    if dated:
        apps.add(REASON.replace("reason", "timestamp"), apps.times_s, ends_s[restarts - 1].astype(float), **pod)


def kills(apps):
    errors = {10 * HOUR_S - 600 * count: "Error" for count in range(12)}
    exits(apps, "kills", "long-ago", {30 * DAY_S: "OOMKilled"} | errors)
    exits(apps, "kills", "dated", {30 * DAY_S: "OOMKilled"}, dated=True)
    exits(apps, "kills", "undated", {30 * DAY_S: "OOMKilled"})
    exits(apps, "kills", "before-errors", {10 * HOUR_S + 600: "OOMKilled"} | errors)
    exits(apps, "kills", "after-errors", errors | {8 * HOUR_S: "OOMKilled", 7 * HOUR_S: "OOMKilled"})


def controllers(apps):
    for kind, name in (("Rollout", "web"), ("Canary", "cart")):
        apps.pod("owners", name, **IDLE)
        owner = {"namespace": "owners", "replicaset": f"{name}-5d8f7c9b6d", "owner_kind": kind, "owner_name": name}
        apps.add("kube_replicaset_owner", apps.times_s, 1, **owner)
        apps.pod("owners", name, ("ReplicaSet", f"{name}-7c9b6d5d8f"), apps.ago(end_s=DAY_S), restarts=0, cores=0.6)


def copies(apps, namespace, labels, uids=("", ""), created_s=None):
    """The same Deployment under each set of labels, first busy and then idle."""
    for index, own in enumerate(labels):
        part = Apps(UNTIL_S, 2 * HOUR_S, 300)
        part.pod(namespace, "web", cores=(0.8, 0.1)[index])
        if created_s:
            part.add("kube_namespace_created", part.times_s, created_s[index], namespace=namespace)
        uid = {"uid": uids[index]} if uids[index] else {}
        apps.series += [each._replace(labels=each.labels | own | uid) for each in part.series]


UIDS = ("0b1d5c9e-1111-4000-8000-000000000001", "7f3a2c10-2222-4000-8000-000000000002")


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    apps = Apps(UNTIL_S, 3 * DAY_S, 300)
    kills(apps)
    controllers(apps)
    apps.pod("plain", "api", **IDLE)
    apps.pod("plain", "web", **IDLE)
    copies(apps, "by-env", ({"env": "prod"}, {"env": "dev"}))
    copies(apps, "by-site", ({"site": "prod"}, {"site": "dev"}), UIDS)
    copies(apps, "by-instance", ({"instance": "prod"}, {"instance": "dev"}), UIDS, created_s=(1e9, 2e9))
    copies(apps, "replicas", ({"twin": "a"}, {"twin": "b"}), UIDS[:1] * 2)
    copies(apps, "shards", ({"instance": "a"}, {"instance": "b"}), UIDS)
    with Store(tmp_path_factory.mktemp("store")) as store:
        store.write(apps.series)
        yield store


def flags(url, namespace, since="2d"):
    return ["rightsize", f"--prometheus={url}", f"--since={since}", f"--until={format_time(UNTIL_S)}", "-n", namespace]


def rows(result):
    assert result.out, result.err
    return {row["workload"]["name"]: row for row in json.loads(result.out)["rows"]}


@pytest.mark.parametrize(
    ("name", "since", "count"),
    [
        ("long-ago", "2d", 0),
        ("dated", "14d", 0),
        ("undated", "14d", 0),
        ("before-errors", "2d", 1),
        ("after-errors", "2d", 2),
    ],
)
def test_only_kills_in_the_span_count(cgwatch, store, name, since, count):
    row = rows(cgwatch(*flags(store.url, "kills", since), f"deployment/{name}", "-ojson"))[name]
    assert (row["use"]["oom_kills"] or 0) == count
    assert row["harmed"] == bool(count)


def test_googles_managed_prometheus_is_asked_without_the_parameters_that_it_refuses(cgwatch, store):
    def answer(path, form):
        if unknown := sorted(form.keys() - {"query", "time", "start", "end", "step"}):
            message = f'Invalid JSON payload received. Unknown name "{unknown[0]}": Cannot bind query parameter.'
            return 400, [json.dumps({"error": {"code": 400, "message": message}}).encode()]
        return 200, [passed_on(store, path, form)]

    with stand_in(answer) as url:
        assert rows(cgwatch(*flags(url, "plain"), "-ojson")) == rows(cgwatch(*flags(store.url, "plain"), "-ojson"))


@pytest.mark.parametrize("label", ["env", "site", "instance"])
def test_clusters_never_merge_whichever_label_tells_them_apart(cgwatch, store, label):
    command = (*flags(store.url, f"by-{label}", "2h"), "-ojson")
    assert f"clusters dev, prod: choose one, as in --prometheus-label {label}=" in cgwatch(*command).err
    assert rows(cgwatch(*command, f"--prometheus-label={label}=dev"))["web"]["use"]["cpu_busy_cores"] == 0.1


@pytest.mark.parametrize("namespace", ["replicas", "shards"])
def test_one_cluster_that_is_scraped_twice_or_in_shards_is_one(cgwatch, store, namespace):
    assert rows(cgwatch(*flags(store.url, namespace, "2h"), "-ojson")).keys() == {"web"}


@pytest.mark.parametrize(("name", "kind"), [("web", "Rollout"), ("cart", "Canary")])
def test_any_controller_of_replica_sets_is_followed_into_its_past(cgwatch, store, name, kind):
    row = rows(cgwatch(*flags(store.url, "owners"), "-ojson"))[name]
    assert row["workload"]["kind"] == kind
    assert row["needed"]["cpu_request_cores"] > 0.6


def test_an_answer_of_600_mebibytes_is_refused_at_the_limit(cgwatch):
    sent = []

    def answer(*_):
        return 200, (sent.append(1) or b" " * (1 << 20) for _ in range(600))

    with stand_in(answer) as url:
        result = cgwatch(*flags(url, "plain"))
    assert "an answer of more than 64Mi" in result.err
    assert len(sent) < 100


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda body: body.replace(b'"namespace"', b'"tenant"'), "a series without the label `namespace`"),
        (lambda body: body.replace(b',"1"]', b',"x1"]'), "'x1' where a number belongs"),
        (lambda _: b'{"more":' + b"[" * 100_000, "not the API's JSON"),
    ],
)
def test_an_answer_of_the_wrong_shape_is_one_clear_line(cgwatch, store, spoil, words):
    with stand_in(lambda path, form: (200, [spoil(passed_on(store, path, form))])) as url:
        result = cgwatch(*flags(url, "plain"))
    assert result.status == 2
    assert words in result.err


EDITED = """\
# Owned by the shop team.
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web  # not the canary
  namespace: plain
spec:
  template:
    spec:
      containers:
        # app: keep an eye on this one
        - name: app
          resources: &small
            requests:
              cpu: "1"  # see the load test
              ephemeral-storage: 1Gi
        - name: helper
          resources: *small
# The end.
"""


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_a_patch_is_merged_into_a_file_and_keeps_its_comments(cgwatch, store, tmp_path, encoding, newline):
    path = tmp_path / "plain.deployment.web.yaml"
    path.write_text(EDITED, encoding, newline=newline)
    cgwatch(*flags(store.url, "plain"), "--patch-dir", tmp_path)
    text = path.read_text()
    comments = [line[line.index("#") :] for line in EDITED.splitlines() if "#" in line]
    assert [each for each in comments if each not in text] == []
    app, helper = yaml.safe_load(text)["spec"]["template"]["spec"]["containers"]
    assert app["resources"]["requests"]["cpu"] != "1"
    assert app["resources"]["requests"]["ephemeral-storage"] == "1Gi"
    assert helper["resources"] == {"requests": {"cpu": "1", "ephemeral-storage": "1Gi"}}
    cgwatch(*flags(store.url, "plain"), "--patch-dir", tmp_path)
    assert path.read_text() == text


@pytest.mark.parametrize("text", ["{", "kind: Service", "kind: Deployment\n---\nkind: Deployment"])
def test_any_other_file_is_left_alone(cgwatch, store, tmp_path, text):
    (tmp_path / "plain.deployment.web.yaml").write_text(text)
    assert "nothing was written" in cgwatch(*flags(store.url, "plain"), "--patch-dir", tmp_path).err
    assert [each.read_text() for each in tmp_path.iterdir()] == [text]


def test_patches_are_written_whole_or_not_at_all(store, tmp_path):
    """The limit on a file's size lets the first patch be written, and not the second."""
    (tmp_path / "plain.deployment.web.yaml").write_text(EDITED)
    done = subprocess.run(
        [sys.executable, "-B", "-m", "cgwatch", *flags(store.url, "plain"), "--patch-dir", tmp_path],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (len(EDITED) + 20,) * 2),
        capture_output=True,
        text=True,
    )
    assert [each.read_text() for each in tmp_path.iterdir()] == [EDITED]
    assert done.returncode == 2
    assert "File too large; nothing was written" in done.stderr

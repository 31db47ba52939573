"""With memory.oom.group the kernel counts each process of a container that it kills. We count one death."""

import json
from pathlib import Path
from urllib.request import urlopen

import pytest

from cgwatch.model.text import format_time
from tools.support.kept import KeptNode

RECORDINGS = Path(__file__).with_name("recordings")


@pytest.mark.parametrize(
    ("recording", "pod", "deaths"),
    [
        (RECORDINGS / "deaths.cgw", "leak", 1),  # the kernel counts 2
        (RECORDINGS / "deaths.cgw", "too-small", 4),  # 8
        (RECORDINGS / "second-limits.cgw", "pooled", 1),  # 7
        (RECORDINGS.parents[2] / "fixtures/recordings/jvm-heap-over-limit.cgw", "odd-numbers", 6),  # 5 came before
    ],
    ids=lambda each: getattr(each, "stem", each),
)
def test_top_and_the_evidence_count_deaths(cgwatch, recording, pod, deaths):
    rows = json.loads(cgwatch("top", "--from", recording, "-o", "json").out)["containers"]
    findings = json.loads(cgwatch("check", "--from", recording, "-o", "json").out)["findings"]

    assert [each["oom_kills"] for each in rows if (each["pod"], each["container"]) == (pod, "app")] == [deaths]
    assert [each["evidence"]["kills"] for each in findings if (each["pod"], each["reason"]) == (pod, "OOMKilled")] == [
        deaths
    ]


@pytest.mark.parametrize("counts", [[7], [1, 6]], ids=["in one sample", "across two samples"])
def test_metrics_history_and_rightsize_count_each_death_once(cgwatch, counts):
    with KeptNode() as node:
        node.deploy("web")
        for _ in range(2):  # the first has expired as a finding when the second comes
            node.live(1000)
            node.tick()
            for count in counts:
                node.count("web", oom_kills=count, oom_events=count == counts[0])
                node.tick()
        node.live(60)

        (row,) = json.loads(cgwatch("top", "--agent", node.url, "--since", "1h", "-o", "json").out)["containers"]
        span = ("--since", "1h", "--until", format_time(node.report.wall_s))
        (sized,) = json.loads(cgwatch("rightsize", "--agent", node.url, *span, "-o", "json").out)["rows"]
        scrape = urlopen(f"{node.url}/metrics").read().decode()

    assert row["oom_kills"] == sized["use"]["oom_kills"] == 2
    assert 'cgwatch_container_oom_kills_total{namespace="default",pod="web",container="app"} 2\n' in scrape

"""The chart's agent in the node's network namespace, behind TLS, scraped as the manual says."""

import re

import pytest
import yaml

from tools.lab.host import REPO, run, wait_for


@pytest.mark.slow
def test_links_are_checked_and_metrics_are_encrypted(cluster, agent, prometheus, tmp_path):
    key, certificate = tmp_path / "tls.key", tmp_path / "tls.crt"
    run(
        *("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=cgwatch"),
        *("-keyout", key, "-out", certificate, "-addext", f"subjectAltName=IP:{cluster.node.address}"),
    )
    values = {
        "links": {"enabled": True},
        "tls": {"secretName": "certificate"},
        "config": {"node": {"required-links": ["lo", "absent0"]}},
    }
    release = agent(values, ("create", "secret", "tls", "certificate", f"--cert={certificate}", f"--key={key}"))

    job = release.scrape_job() | {"tls_config": {"ca_file": str(certificate)}}
    job["relabel_configs"] += yaml.safe_load(re.search(r".*__scheme__.*", (REPO / "docs/install.md").read_text())[0])
    prometheus(netns=cluster.netns, jobs=[job]).wait_for('cgwatch_finding{reason="RequiredLinkDown"}', 300)

    (finding,) = wait_for(lambda: [f for f in release.api("/api/v1/report")["findings"] if f["pod"] is None])
    assert "absent0" in finding["message"]

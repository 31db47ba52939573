"""The alert rules, under promtool. No cluster is needed."""

import re
from pathlib import Path

import pytest
import yaml

from cgwatch.topics.catalog import REASONS
from tools.lab.chart import ALERTS, render
from tools.lab.host import REPO, run
from tools.lab.tools import require

CASES = Path(__file__).with_name("alert_cases.yaml")
RULES = [rule for group in yaml.safe_load(ALERTS.read_text())["groups"] for rule in group["rules"]]


def links(rule):
    link = rule["annotations"]["runbook_url"]
    reasons = re.search(r'reason=~?"(.*?)"', rule["expr"])
    if not reasons:
        return [link]
    return [link.replace("{{ $labels.reason | toLower }}", reason.lower()) for reason in reasons[1].split("|")]


LINKS = sorted({link for rule in RULES for link in links(rule)})


def test_the_cases_pass():
    require("promtool")
    run("promtool", "check", "rules", ALERTS)
    assert "SUCCESS" in run("promtool", "test", "rules", CASES).stdout


def test_every_rule_fires_in_some_case():
    text = CASES.read_text()
    fired = set(re.findall(r'alertname="(\w+)", severity="(\w+)"', text))
    fired |= set(re.findall(r"- alertname: (\w+)\n.*\n.*\n.*severity: (\w+)", text))
    assert fired == {(rule["alert"], rule["labels"]["severity"]) for rule in RULES}


def test_every_reason_that_can_be_a_warning_has_an_alert():
    covered = {link.partition("#")[2] for link in LINKS if "#cgwatch" not in link}
    assert covered == {reason.lower() for reason in REASONS} - {"cgroupv1"}


@pytest.mark.parametrize("link", LINKS)
def test_each_link_leads_to_its_entry(link):
    page, _, anchor = link.partition("#")
    headings = re.findall(r"^#+ (.*)", (REPO / page).read_text(), re.MULTILINE)
    assert page == "docs/findings.md"
    assert anchor in map(str.lower, headings)


def test_the_chart_ships_the_rules_with_links_to_the_users_copy_of_the_docs():
    resources = render({"prometheusRule": {"enabled": True, "docsUrl": "https://example.com/manual/"}})
    (shipped,) = (resource["spec"] for resource in resources if resource["kind"] == "PrometheusRule")
    expected = ALERTS.read_text().replace("runbook_url: docs/", "runbook_url: https://example.com/manual/")
    assert shipped == yaml.safe_load(expected)

"""Three days of a namespace with one workload of each kind of trouble."""

import numpy as np

from .apps import DAY_S, HOUR_S, MIB, Apps, sized

SPAN_S = 3 * DAY_S


def shop(until_s):
    apps = Apps(until_s, SPAN_S, interval_s=120)
    _use(apps)
    _harm(apps)
    _owners(apps)
    apps.pod("other", "idle", cores=0.3)
    return apps


def _use(apps):
    ages_s = apps.until_s - apps.times_s
    idle = {"resources": sized(("1", "2"), ("512Mi", "1Gi")), "cores": 0.001, "memory_bytes": 20 * MIB}
    for _ in range(3):
        apps.pod("shop", "idle", labels={"label_app_kubernetes_io_name": "idle"}, **idle)
    apps.pod("shop", "fine", stall=0.001)
    apps.pod("shop", "hungry", cores=0.6, memory_bytes=330 * MIB)
    apps.pod("shop", "young", times_s=apps.ago(2 * HOUR_S), **idle)
    apps.pod("shop", "gone", times_s=apps.ago(end_s=DAY_S), **idle)
    apps.pod("shop", "gaps", times_s=apps.times_s[ages_s % DAY_S < 16 * HOUR_S])
    start_up = np.where(ages_s > SPAN_S - 300, 900 * MIB, 200 * MIB)
    apps.pod("shop", "slow-start", resources=sized(memory=("2Gi", "4Gi")), memory_bytes=start_up)
    unseen = apps.pod("shop", "brief-peak", resources=sized(memory=("2Gi", "4Gi")), peak_bytes=1000 * MIB)
    apps.add("container_memory_cache", apps.times_s, 100 * MIB, **unseen, container="app")
    java = apps.pod("shop", "java", resources=sized(memory=("2Gi", "4Gi")))
    apps.add("jvm_memory_max_bytes", apps.times_s[-2:], 1024 * MIB, **java, area="heap")
    tomcat = apps.pod("shop", "tomcat", resources=sized(memory=("2Gi", "4Gi")))
    apps.add("kube_pod_container_info", apps.times_s[-2:], 1, **tomcat, container="app", image="docker.io/tomcat:10")
    meshed = apps.pod("shop", "meshed")
    apps.container(meshed, "logs", sidecar=True, **idle)
    apps.container(meshed, "istio-proxy", **idle)


def _harm(apps):
    ages_s = apps.until_s - apps.times_s
    held = {"resources": sized(("100m", "200m")), "cores": 0.1, "throttled": 0.5}
    apps.pod("shop", "throttled", stall=0.4, **held)
    apps.pod("shop", "throttled-plain", **held)
    apps.pod("shop", "scraped-twice", scrapers=("kubelet", "cadvisor"), **held)
    apps.pod("shop", "crashing", stall=0.4, restarts=(SPAN_S - ages_s) // (5 * HOUR_S), reason="Error", **held)
    apps.pod("shop", "cured", ("ReplicaSet", "cured-7c9b6d5d8f"), apps.ago(end_s=DAY_S), stall=0.4, **held)
    apps.pod("shop", "cured", times_s=apps.ago(DAY_S), resources=sized(("200m", "1100m")), cores=0.16, stall=0)
    seldom = apps.times_s[ages_s % (6 * HOUR_S) < 1800]  # the agent saw it all, and a little waiting throughout
    watched = apps.pod("shop", "cadvisor-gaps", times_s=seldom) | {"container": "app"}
    apps.add("cgwatch_container_cpu_usage_seconds_total", apps.times_s, 0.2 * (SPAN_S - ages_s), **watched)
    apps.add("cgwatch_container_memory_working_set_bytes", apps.times_s, 220 * MIB, **watched)
    apps.add("cgwatch_container_cpu_stalled_seconds_total", apps.times_s, 0.02 * (SPAN_S - ages_s), **watched)
    apps.pod("shop", "killed", restarts=(ages_s < DAY_S).astype(int) + (ages_s < 2 * DAY_S - 60))
    apps.pod("shop", "leak", memory_bytes=(100 + 200 * (1 - ages_s / SPAN_S)) * MIB)
    runs, run_s = divmod(SPAN_S - ages_s, 5 * HOUR_S)
    apps.pod("shop", "fast-leak", memory_bytes=(80 + 60 * run_s / HOUR_S) * MIB, restarts=runs)


def _owners(apps):
    now = apps.times_s[-2:]
    idle = {"resources": sized(("1", "2"), ("512Mi", "1Gi")), "cores": 0.001, "memory_bytes": 20 * MIB}
    apps.pod("shop", "scaled", **idle)
    hpa = {"namespace": "shop", "horizontalpodautoscaler": "by-cpu"}
    apps.add(
        "kube_horizontalpodautoscaler_info",
        now,
        1,
        **hpa,
        scaletargetref_kind="Deployment",
        scaletargetref_name="scaled",
    )
    apps.add("kube_horizontalpodautoscaler_spec_target_metric", now, 70, **hpa, metric_name="cpu")
    for name, chosen in (("vpa-auto", "Recreate"), ("vpa-off", "Off")):
        apps.pod("shop", name, **idle)
        for mode in ("Recreate", "Off"):
            target = {"namespace": "shop", "target_kind": "Deployment", "target_name": name, "update_mode": mode}
            apps.add(
                "kube_customresource_verticalpodautoscaler_spec_updatepolicy_updatemode",
                now,
                int(mode == chosen),
                **target,
            )
    apps.pod("shop", "db", ("StatefulSet", "db"), **idle | {"resources": sized(("2", "2"), ("1Gi", "1Gi"))})
    apps.pod("shop", "bare", ("<none>", "<none>"), **idle)
    for day in range(3):
        run = apps.ago(day * DAY_S + HOUR_S, day * DAY_S)
        pod = apps.pod("shop", "report", ("Job", f"report-{int(run[0]) // 60}"), run, **idle)
        apps.add("kube_pod_container_status_terminated_reason", run[-1:], 1, **pod, container="app", reason="Completed")

"""The series that cAdvisor, kube-state-metrics and the agents would have written of made-up pods."""

import numpy as np

from cgwatch.model.quantity import parse_quantity

from .store import Series

MIB = 1 << 20
HOUR_S, DAY_S = 3600, 86400


def sized(cpu=("250m", "1"), memory=("256Mi", "384Mi")):
    """From a request and a limit for each resource."""
    return {
        section: {name: pair[index] for name, pair in (("cpu", cpu), ("memory", memory)) if pair[index]}
        for index, section in enumerate(("requests", "limits"))
    }


class Apps:
    def __init__(self, until_s, span_s, interval_s=60):
        self.until_s, self.interval_s = until_s, interval_s
        self.times_s = np.arange(until_s - span_s, until_s + 1, interval_s)
        self.series = []

    def add(self, name, times_s, values, **labels):
        self.series.append(Series({"__name__": name} | labels, times_s, values))

    def ago(self, start_s=None, end_s=0):
        """The times of the samples from so long ago until so long ago."""
        ages_s = self.until_s - self.times_s
        return self.times_s[(ages_s <= (start_s or np.inf)) & (ages_s >= end_s)]

    def pod(self, namespace, name, owner=None, times_s=None, labels=None, **container):
        """A pod of the Deployment `name`, with one container. Returns the labels that name it."""
        times_s = self.times_s if times_s is None else times_s
        kind, owner_name = owner or ("ReplicaSet", f"{name}-5d8f7c9b6d")
        count = len(self.series)
        suffix = "".join("bcdfghjklmnpqrstvwxz"[count // 20**place % 20] for place in reversed(range(5)))
        pod = {"namespace": namespace, "pod": f"{owner_name}-{suffix}" if kind != "<none>" else name}
        self.add("kube_pod_owner", times_s, 1, **pod, owner_kind=kind, owner_name=owner_name)
        self.add("kube_pod_created", times_s[-2:], times_s[0], **pod)
        if labels:
            self.add("kube_pod_labels", times_s[-2:], 1, **pod, **labels)
        self.container(pod, times_s=times_s, **container)
        return pod

    def container(
        self,
        pod,
        container="app",
        times_s=None,
        *,
        resources=None,
        cores=0.2,
        memory_bytes=220 * MIB,
        throttled=0.0,
        stall=None,
        restarts=0,
        reason="OOMKilled",
        sidecar=False,
        scrapers=("kubelet",),
        peak_bytes=0,
    ):
        """Use, and the shares of time in `throttled` periods and in a `stall`, are numbers or arrays."""
        times_s = self.times_s if times_s is None else times_s
        own, resources = pod | {"container": container}, resources or sized()
        family = "kube_pod_init_container" if sidecar else "kube_pod_container"
        self.add(f"{family}_info", times_s[-2:], 1, **own, **({"restart_policy": "Always"} if sidecar else {}))
        for section, amounts in resources.items():
            for resource, amount in amounts.items():
                self.add(
                    f"{family}_resource_{section}", times_s, float(parse_quantity(amount)), **own, resource=resource
                )
        self.add(f"{family}_status_restarts_total", times_s, restarts, **own)
        restarts = np.broadcast_to(restarts, times_s.shape)
        self.add(f"{family}_status_last_terminated_reason", times_s[restarts > 0], 1, **own, reason=reason)

        def counter(rates, part):
            return np.cumsum(np.broadcast_to(rates, times_s.shape)[part] * float(self.interval_s))

        edges = [0, *np.flatnonzero(np.diff(restarts)) + 1, len(times_s)]
        for run, part in enumerate(map(slice, edges, edges[1:])):  # cAdvisor starts new series at each restart
            for job in scrapers:
                labels = own | {"job": job, "id": f"/kubepods/{pod['pod']}/{container}-{run}"}
                self.add("container_cpu_usage_seconds_total", times_s[part], counter(cores, part), **labels)
                sizes = np.broadcast_to(memory_bytes, times_s.shape)[part]
                self.add("container_memory_working_set_bytes", times_s[part], sizes, **labels)
                highest = np.maximum.accumulate(np.maximum(sizes, peak_bytes))
                self.add("container_memory_max_usage_bytes", times_s[part], highest, **labels)
                if "cpu" in resources["limits"]:
                    periods = counter(throttled * 10, part) if np.any(throttled) else 0
                    self.add("container_cpu_cfs_throttled_periods_total", times_s[part], periods, **labels)
            if stall is not None:  # and ours begins again at zero
                stalled = counter(stall, part)
                self.add("cgwatch_container_cpu_stalled_seconds_total", times_s[part], stalled, **own)

# cgwatch_finding is 2 for a warning and 3 when critical. Only critical alerts are meant to page, and a
# finding at `info` never alerts. Where a name comes in both severities, let the first inhibit the second.
# Dropping `instance` keeps an alert firing while its agent is replaced.
groups:
  - name: cgwatch-workloads
    rules:
      # In place of CPUThrottlingHigh: this follows the time that work waited, not the share of periods.
      - alert: CgwatchCPUStalled
        expr: max without (instance) (cgwatch_finding{reason="CPUThrottled"}) == 3
        for: 5m
        labels: {severity: critical}
        annotations: &stalled
          summary: "{{ $labels.namespace }}/{{ $labels.pod }} is waiting for CPU: {{ $labels.reason }}"
          description: kubectl cgwatch explain -n {{ $labels.namespace }} {{ $labels.pod }}
          runbook_url: docs/findings.md#{{ $labels.reason | toLower }}
      - alert: CgwatchCPUStalled
        expr: max without (instance) (cgwatch_finding{reason=~"CPUThrottled|CPUContended|GILBound"}) >= 2
        for: 15m
        labels: {severity: warning}
        annotations: *stalled

      - alert: CgwatchLimitDiffers
        expr: max without (instance) (cgwatch_finding{reason=~"ResizeNotLanded|LimitDrift"}) == 3
        for: 2m
        labels: {severity: critical}
        annotations: &differs
          summary: "The kernel does not enforce the {{ $labels.resource }} that {{ $labels.namespace }}/{{ $labels.pod }} declares"
          description: kubectl cgwatch verify -n {{ $labels.namespace }} {{ $labels.pod }}
          runbook_url: docs/findings.md#{{ $labels.reason | toLower }}
      - alert: CgwatchLimitDiffers
        expr: max without (instance) (cgwatch_finding{reason=~"ResizeNotLanded|LimitDrift"}) >= 2
        for: 10m
        labels: {severity: warning}
        annotations: *differs

      - alert: CgwatchResizeIncomplete
        expr: >-
          max without (instance) (
            cgwatch_finding{reason=~"ResizeDeferred|ResizeInfeasible|ResizeBlocked|ResizeStuck|RuntimeUnawareOfResize"}
          ) >= 2
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The resize of {{ $labels.namespace }}/{{ $labels.pod }} has not taken effect: {{ $labels.reason }}"
          description: kubectl cgwatch verify -n {{ $labels.namespace }} {{ $labels.pod }}
          runbook_url: docs/findings.md#{{ $labels.reason | toLower }}

      - alert: CgwatchMemoryShort
        expr: max without (instance) (cgwatch_finding{reason="OOMKilled"}) == 3
        for: 1m
        labels: {severity: critical}
        annotations: &memory
          summary: "{{ $labels.namespace }}/{{ $labels.pod }} is short of memory: {{ $labels.reason }}"
          description: kubectl cgwatch explain -n {{ $labels.namespace }} {{ $labels.pod }}
          runbook_url: docs/findings.md#{{ $labels.reason | toLower }}
      - alert: CgwatchMemoryShort
        expr: max without (instance) (cgwatch_finding{reason=~"OOMKilled|MemoryNearLimit"}) >= 2
        for: 5m
        labels: {severity: warning}
        annotations: *memory

      - alert: CgwatchRescued
        expr: max without (instance) (cgwatch_finding{reason="Rescued"}) >= 2
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pod }} needed a rescue, and its template still has the old limit"
          description: kubectl cgwatch explain -n {{ $labels.namespace }} {{ $labels.pod }}
          runbook_url: docs/findings.md#{{ $labels.reason | toLower }}

      # Only for a limit, a probe or a stall. Any other cause is `info`, and Kubernetes' usual alerts report it.
      - alert: CgwatchContainerDown
        expr: max without (instance) (cgwatch_finding{reason="ContainerDown"}) >= 2
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pod }} was evicted, or keeps dying of a limit, a probe or a stall"
          description: kubectl cgwatch explain -n {{ $labels.namespace }} {{ $labels.pod }}
          runbook_url: docs/findings.md#containerdown

      - alert: CgwatchStalled
        expr: max without (instance) (cgwatch_finding{reason=~"MemoryStalled|IOStalled"}) == 3
        for: 5m
        labels: {severity: critical}
        annotations: &waiting
          summary: "{{ $labels.namespace }}/{{ $labels.pod }} is waiting for {{ $labels.resource }}"
          description: kubectl cgwatch explain -n {{ $labels.namespace }} {{ $labels.pod }}
          runbook_url: docs/findings.md#{{ $labels.reason | toLower }}
      - alert: CgwatchStalled
        expr: max without (instance) (cgwatch_finding{reason=~"MemoryStalled|IOStalled"}) >= 2
        for: 15m
        labels: {severity: warning}
        annotations: *waiting

      - alert: CgwatchOutOfTasks
        expr: max without (instance) (cgwatch_finding{reason="PidsExhausted"}) == 3
        for: 2m
        labels: {severity: critical}
        annotations: &tasks
          summary: "{{ if $labels.pod }}{{ $labels.namespace }}/{{ $labels.pod }}{{ else }}Node {{ $labels.node }}{{ end }} is out of tasks, or soon will be"
          description: kubectl cgwatch check node/{{ $labels.node }}
          runbook_url: docs/findings.md#{{ $labels.reason | toLower }}
      - alert: CgwatchOutOfTasks
        expr: max without (instance) (cgwatch_finding{reason="PidsExhausted"}) >= 2
        for: 5m
        labels: {severity: warning}
        annotations: *tasks

      - alert: CgwatchWorkRefused
        expr: >-
          max without (instance) (
            cgwatch_finding{reason=~"AcceptQueueOverflow|DatagramsDropped|DescriptorsExhausted|PortsExhausted|ConntrackFull"}
          ) == 3
        for: 5m
        labels: {severity: critical}
        annotations: &refused
          summary: "{{ if $labels.pod }}{{ $labels.namespace }}/{{ $labels.pod }}{{ else }}Node {{ $labels.node }}{{ end }} drops work, or soon will: {{ $labels.reason }}"
          description: &where "kubectl cgwatch {{ if $labels.pod }}explain -n {{ $labels.namespace }} {{ $labels.pod }}{{ else }}check node/{{ $labels.node }}{{ end }}"
          runbook_url: docs/findings.md#{{ $labels.reason | toLower }}
      - alert: CgwatchWorkRefused
        expr: >-
          max without (instance) (
            cgwatch_finding{reason=~"AcceptQueueOverflow|DatagramsDropped|DescriptorsExhausted|PortsExhausted|ConntrackFull"}
          ) >= 2
        for: 10m
        labels: {severity: warning}
        annotations: *refused

      - alert: CgwatchWaiting
        expr: max without (instance) (cgwatch_finding{reason=~"PacketLoss|ThreadsStuck"}) == 3
        for: 5m
        labels: {severity: critical}
        annotations: &blocked
          summary: "{{ if $labels.pod }}{{ $labels.namespace }}/{{ $labels.pod }}{{ else }}Node {{ $labels.node }}{{ end }} is kept waiting: {{ $labels.reason }}"
          description: *where
          runbook_url: docs/findings.md#{{ $labels.reason | toLower }}
      - alert: CgwatchWaiting
        expr: max without (instance) (cgwatch_finding{reason=~"PacketLoss|ThreadsStuck|PeerNotAnswering|FileLockWait"}) >= 2
        for: 15m
        labels: {severity: warning}
        annotations: *blocked

      # From the kubelet and kube-state-metrics. A filesystem keeps up to 9% and a 64 MiB journal for itself.
      - alert: CgwatchVolumeNotGrown
        expr: >-
          max by (cluster, namespace, persistentvolumeclaim) (kubelet_volume_stats_capacity_bytes > 0)
          < 0.91 * max by (cluster, namespace, persistentvolumeclaim) (kube_persistentvolumeclaim_resource_requests_storage_bytes)
          - 64 * 2^20
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The filesystem of {{ $labels.namespace }}/{{ $labels.persistentvolumeclaim }} is smaller than its claim"
          description: kubectl cgwatch verify -n {{ $labels.namespace }} pvc/{{ $labels.persistentvolumeclaim }}
          runbook_url: docs/findings.md#volumeresizenotlanded

  - name: cgwatch-nodes
    rules:
      - alert: CgwatchNodeBroken
        expr: >-
          max without (instance) (
            cgwatch_finding{reason=~"CgroupDriverMismatch|CgroupControllerMissing|LimitsNotEnforced|CgroupLeak|RequiredLinkDown"}
          ) == 3
        for: 5m
        labels: {severity: critical}
        annotations: &broken
          summary: "Node {{ $labels.node }} has a fault: {{ $labels.reason }}"
          description: kubectl cgwatch check -A --scope node
          runbook_url: docs/findings.md#{{ $labels.reason | toLower }}
      - alert: CgwatchNodeBroken
        expr: >-
          max without (instance) (
            cgwatch_finding{reason=~"CgroupDriverMismatch|CgroupControllerMissing|LimitsNotEnforced|CgroupLeak|RequiredLinkDown"}
          ) >= 2
        for: 15m
        labels: {severity: warning}
        annotations: *broken

      - alert: CgwatchNodeDaemonStarved
        expr: max without (instance) (cgwatch_finding{reason="NodeDaemonStarved"}) >= 2
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The kubelet or the runtime on {{ $labels.node }} is short of {{ $labels.resource }}"
          description: kubectl cgwatch check node/{{ $labels.node }}
          runbook_url: docs/findings.md#{{ $labels.reason | toLower }}

      - alert: CgwatchAgentDown
        expr: max without (instance) (up{job="cgwatch"}) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The agent on {{ $labels.node }} does not answer, so the node is unmonitored"
          description: kubectl cgwatch nodes
          runbook_url: docs/findings.md#cgwatchagentdown
      - alert: CgwatchAgentImpaired
        expr: >-
          max without (instance, check) (cgwatch_pod_data_stale == 1 or cgwatch_check_success == 0 or cgwatch_config_valid == 0
          or cgwatch_history_ok == 0)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The agent on {{ $labels.node }} has stale pods, a failing check, a refused configuration or no history"
          description: kubectl cgwatch check node/{{ $labels.node }}
          runbook_url: docs/findings.md#cgwatchagentimpaired
      # An agent that never started is no scrape target. This needs kube-state-metrics.
      - alert: CgwatchAgentsMissing
        expr: max by (cluster, namespace, daemonset) (kube_daemonset_status_number_unavailable{daemonset=~".*cgwatch.*"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Nodes without a ready agent: {{ $value }}"
          description: kubectl cgwatch nodes
          runbook_url: docs/findings.md#cgwatchagentsmissing

  - name: cgwatch-controller
    rules:
      - alert: CgwatchTaintsHeldBack
        expr: max without (instance, node) (cgwatch_controller_held_nodes{guard=~"cap|pool-cap|hourly-limit|last-node"}) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The {{ $labels.guard }} guard keeps {{ $value }} nodes with {{ $labels.cause }} in service"
          description: kubectl cgwatch nodes
          runbook_url: docs/findings.md#cgwatchtaintsheldback
      - alert: CgwatchDaemonSetMissing
        expr: max without (instance, node) (cgwatch_controller_daemonset_missing_nodes) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Nodes without {{ $labels.daemonset }}: {{ $value }}"
          description: kubectl cgwatch nodes
          runbook_url: docs/findings.md#requireddaemonsetmissing
      - alert: CgwatchStartupTimedOut
        expr: sum without (instance, node) (increase(cgwatch_controller_startup_timeouts_total[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A new node was released from its start-up taint without having become fit
          description: kubectl cgwatch nodes
          runbook_url: docs/findings.md#cgwatchstartuptimedout
      - alert: CgwatchControllerLeaderless
        expr: >-
          max without (instance, node) (up{job="cgwatch-controller"})
          unless max without (instance, node) (cgwatch_controller_leader) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: No controller leads, so no taint is added or lifted, start-up taints included
          description: kubectl -n cgwatch logs -l app.kubernetes.io/component=controller
          runbook_url: docs/findings.md#cgwatchcontrollerleaderless
      - alert: CgwatchControllerHindered
        expr: max without (instance, node) (cgwatch_controller_problems) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The controller cannot do its work: {{ $labels.problem }}"
          description: kubectl -n cgwatch logs -l app.kubernetes.io/component=controller
          runbook_url: docs/findings.md#cgwatchcontrollerhindered

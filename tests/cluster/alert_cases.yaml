# For `promtool test rules`. Each case gives series that must fire beside series that must not.
rule_files: [../../daemonset/chart/files/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: a stall pages when critical, warns when it lasts, and outlives its agent
    interval: 1m
    input_series:
      - {series: 'cgwatch_finding{reason="CPUThrottled", namespace="shop", pod="web", instance="a"}', values: 3x2 stale}
      - {series: 'cgwatch_finding{reason="CPUThrottled", namespace="shop", pod="web", instance="b"}', values: _x3 3x4 stale}
      - {series: 'cgwatch_finding{reason="CPUContended", pod="crowded"}', values: 2x20}
      - {series: 'cgwatch_finding{reason="CPUThrottled", pod="wavering"}', values: 2 3 2 3 2 3 2 3 2 3 2 3 2 3 2 3 2}
      - {series: 'cgwatch_finding{reason="CPUThrottled", pod="harmless"}', values: 1x20}
    alert_rule_test:
      - {alertname: CgwatchCPUStalled, eval_time: 4m, exp_alerts: []}
      - alertname: CgwatchCPUStalled
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, reason: CPUThrottled, namespace: shop, pod: web}
            exp_annotations:
              summary: "shop/web is waiting for CPU: CPUThrottled"
              description: kubectl cgwatch explain -n shop web
              runbook_url: docs/findings.md#cputhrottled
    promql_expr_test:
      - expr: &firing count by (alertname, severity, pod, node, persistentvolumeclaim, daemonset, guard, problem) (ALERTS{alertstate="firing"})
        eval_time: 16m
        exp_samples:
          - {labels: '{alertname="CgwatchCPUStalled", severity="warning", pod="crowded"}', value: 1}
          - {labels: '{alertname="CgwatchCPUStalled", severity="warning", pod="wavering"}', value: 1}

  - name: a container that is down alerts only for a limit, a probe or a stall
    interval: 1m
    input_series:
      - {series: 'cgwatch_finding{reason="ContainerDown", pod="probed"}', values: 2x5}
      - {series: 'cgwatch_finding{reason="ContainerDown", pod="no-image"}', values: 1x5}
    promql_expr_test:
      - expr: *firing
        eval_time: 3m
        exp_samples:
          - {labels: '{alertname="CgwatchContainerDown", severity="warning", pod="probed"}', value: 1}

  - name: resizes
    interval: 1m
    input_series:
      - {series: 'cgwatch_finding{reason="ResizeNotLanded", pod="capped"}', values: 3x10}
      - {series: 'cgwatch_finding{reason="LimitDrift", pod="edited"}', values: 2x10}
      - {series: 'cgwatch_finding{reason="ResizeBlocked", pod="full"}', values: 2x10}
      - {series: 'cgwatch_finding{reason="ResizeDeferred", pod="waiting"}', values: 1x10}
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="CgwatchLimitDiffers", severity="critical", pod="capped"}', value: 1}
          - {labels: '{alertname="CgwatchLimitDiffers", severity="warning", pod="capped"}', value: 1}
          - {labels: '{alertname="CgwatchLimitDiffers", severity="warning", pod="edited"}', value: 1}
          - {labels: '{alertname="CgwatchResizeIncomplete", severity="warning", pod="full"}', value: 1}

  - name: a rescue warns while it is recent
    interval: 1m
    input_series:
      - {series: 'cgwatch_finding{reason="Rescued", pod="recent"}', values: 2x2}
      - {series: 'cgwatch_finding{reason="Rescued", pod="old"}', values: 1x2}
    promql_expr_test:
      - expr: *firing
        eval_time: 2m
        exp_samples:
          - {labels: '{alertname="CgwatchRescued", severity="warning", pod="recent"}', value: 1}

  - name: only repeated kills page
    interval: 1m
    input_series:
      - {series: 'cgwatch_finding{reason="OOMKilled", pod="looping"}', values: _x4 3x1}
      - {series: 'cgwatch_finding{reason="OOMKilled", pod="once"}', values: 2x5}
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="CgwatchMemoryShort", severity="critical", pod="looping"}', value: 1}
          - {labels: '{alertname="CgwatchMemoryShort", severity="warning", pod="once"}', value: 1}

  - name: memory, disk, tasks and the node's daemons
    interval: 1m
    input_series:
      - {series: 'cgwatch_finding{reason="MemoryStalled", pod="thrashing"}', values: _x9 3x7}
      - {series: 'cgwatch_finding{reason="IOStalled", pod="database"}', values: 2x16}
      - {series: 'cgwatch_finding{reason="IOStalled", pod="job"}', values: 1x16}
      - {series: 'cgwatch_finding{reason="PidsExhausted", pod="full"}', values: _x12 3x4}
      - {series: 'cgwatch_finding{reason="PidsExhausted", node="crowded"}', values: 2x16}
      - {series: 'cgwatch_finding{reason="NodeDaemonStarved", node="capped"}', values: 2x16}
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="CgwatchStalled", severity="critical", pod="thrashing"}', value: 1}
          - {labels: '{alertname="CgwatchStalled", severity="warning", pod="database"}', value: 1}
          - {labels: '{alertname="CgwatchOutOfTasks", severity="critical", pod="full"}', value: 1}
          - {labels: '{alertname="CgwatchOutOfTasks", severity="warning", node="crowded"}', value: 1}
          - {labels: '{alertname="CgwatchNodeDaemonStarved", severity="warning", node="capped"}', value: 1}

  - name: sockets, descriptors and blocked threads
    interval: 1m
    input_series:
      - {series: 'cgwatch_finding{reason="AcceptQueueOverflow", pod="web"}', values: _x9 3x7}
      - {series: 'cgwatch_finding{reason="DescriptorsExhausted", pod="cache"}', values: 1x16}
      - {series: 'cgwatch_finding{reason="ConntrackFull", node="crowded"}', values: 2x16}
      - {series: 'cgwatch_finding{reason="ThreadsStuck", pod="uploads"}', values: _x9 3x7}
      - {series: 'cgwatch_finding{reason="PeerNotAnswering", pod="client"}', values: 2x16}
      - {series: 'cgwatch_finding{reason="PeerNotAnswering", pod="patient"}', values: _x9 2x7}
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="CgwatchWorkRefused", severity="critical", pod="web"}', value: 1}
          - {labels: '{alertname="CgwatchWorkRefused", severity="warning", node="crowded"}', value: 1}
          - {labels: '{alertname="CgwatchWaiting", severity="critical", pod="uploads"}', value: 1}
          - {labels: '{alertname="CgwatchWaiting", severity="warning", pod="client"}', value: 1}

  - name: a claim that outgrew its filesystem, but not overhead or a share of a larger one
    interval: 1m
    input_series:
      - {series: 'kube_persistentvolumeclaim_resource_requests_storage_bytes{persistentvolumeclaim="grown"}', values: 20e9x30}
      - {series: 'kubelet_volume_stats_capacity_bytes{persistentvolumeclaim="grown"}', values: 9.8e9x30}
      - {series: 'kube_persistentvolumeclaim_resource_requests_storage_bytes{persistentvolumeclaim="small"}', values: 100e6x30}
      - {series: 'kubelet_volume_stats_capacity_bytes{persistentvolumeclaim="small"}', values: 86e6x30}
      - {series: 'kube_persistentvolumeclaim_resource_requests_storage_bytes{persistentvolumeclaim="nfs"}', values: 1e9x30}
      - {series: 'kubelet_volume_stats_capacity_bytes{persistentvolumeclaim="nfs"}', values: 1e12x30}
      - {series: 'kube_persistentvolumeclaim_resource_requests_storage_bytes{persistentvolumeclaim="unmeasured"}', values: 1e9x30}
      - {series: 'kubelet_volume_stats_capacity_bytes{persistentvolumeclaim="unmeasured"}', values: 0x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="CgwatchVolumeNotGrown", severity="warning", persistentvolumeclaim="grown"}', value: 1}

  - name: broken nodes
    interval: 1m
    input_series:
      - {series: 'cgwatch_finding{reason="CgroupDriverMismatch", node="mismatched"}', values: _x10 3x5}
      - {series: 'cgwatch_finding{reason="CgroupLeak", node="leaking"}', values: 2x15}
      - {series: 'cgwatch_finding{reason="CgroupV1", node="old"}', values: 1x15}
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="CgwatchNodeBroken", severity="critical", node="mismatched"}', value: 1}
          - {labels: '{alertname="CgwatchNodeBroken", severity="warning", node="leaking"}', value: 1}

  - name: nodes without an agent
    interval: 1m
    input_series:
      - {series: 'up{job="cgwatch", node="silent"}', values: 0x30}
      - {series: 'up{job="cgwatch", node="replaced", instance="old"}', values: 0x30}
      - {series: 'up{job="cgwatch", node="replaced", instance="new"}', values: 1x30}
      - {series: 'kube_daemonset_status_number_unavailable{daemonset="cgwatch"}', values: 2x30}
      - {series: 'kube_daemonset_status_number_unavailable{daemonset="cni"}', values: 2x30}
      - {series: 'cgwatch_controller_daemonset_missing_nodes{daemonset="kube-system/cni"}', values: 2x30}
      - {series: 'cgwatch_controller_daemonset_missing_nodes{daemonset="kube-system/csi"}', values: 0x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="CgwatchAgentDown", severity="warning", node="silent"}', value: 1}
          - {labels: '{alertname="CgwatchAgentsMissing", severity="warning", daemonset="cgwatch"}', value: 1}
          - {labels: '{alertname="CgwatchDaemonSetMissing", severity="warning", daemonset="kube-system/cni"}', value: 1}

  - name: an agent that cannot see
    interval: 1m
    input_series:
      - {series: 'cgwatch_pod_data_stale{node="cut-off"}', values: 1x15}
      - {series: 'cgwatch_check_success{node="failing", check="cpu"}', values: 0x15}
      - {series: 'cgwatch_config_valid{node="misconfigured"}', values: 0x15}
      - {series: 'cgwatch_history_ok{node="disk-full"}', values: 0x15}
      - {series: 'cgwatch_history_ok{node="well"}', values: 1x15}
      - {series: 'cgwatch_pod_data_stale{node="well"}', values: 0x15}
      - {series: 'cgwatch_check_success{node="well", check="cpu"}', values: 1x15}
      - {series: 'cgwatch_config_valid{node="well"}', values: 1x15}
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="CgwatchAgentImpaired", severity="warning", node="cut-off"}', value: 1}
          - {labels: '{alertname="CgwatchAgentImpaired", severity="warning", node="disk-full"}', value: 1}
          - {labels: '{alertname="CgwatchAgentImpaired", severity="warning", node="failing"}', value: 1}
          - {labels: '{alertname="CgwatchAgentImpaired", severity="warning", node="misconfigured"}', value: 1}

  - name: a controller that leads, and is held back
    interval: 1m
    input_series:
      - {series: 'up{job="cgwatch-controller", instance="a"}', values: 1x10}
      - {series: 'up{job="cgwatch-controller", instance="b"}', values: 1x10}
      - {series: 'cgwatch_controller_leader{job="cgwatch-controller", instance="a"}', values: 1x10}
      - {series: 'cgwatch_controller_leader{job="cgwatch-controller", instance="b"}', values: 0x10}
      - {series: 'cgwatch_controller_held_nodes{guard="cap"}', values: 4x10}
      - {series: 'cgwatch_controller_held_nodes{guard="paused"}', values: 4x10}
      - {series: 'cgwatch_controller_problems{problem="not-tolerated"}', values: 1x10}
      - {series: cgwatch_controller_startup_timeouts_total, values: 0x8 1 1}
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="CgwatchTaintsHeldBack", severity="critical", guard="cap"}', value: 1}
          - {labels: '{alertname="CgwatchControllerHindered", severity="warning", problem="not-tolerated"}', value: 1}
          - {labels: '{alertname="CgwatchStartupTimedOut", severity="warning"}', value: 1}

  - name: no leader
    interval: 1m
    input_series:
      - {series: 'up{job="cgwatch-controller", instance="a"}', values: 0x5}
      - {series: 'up{job="cgwatch-controller", instance="b"}', values: 1x5}
      - {series: 'cgwatch_controller_leader{job="cgwatch-controller", instance="b"}', values: 0x5}
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="CgwatchControllerLeaderless", severity="warning"}', value: 1}

{{- if .Values.podMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "cgwatch.metadata" (list . "agent") | nindent 2 }}
    {{- with .Values.podMonitor.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: cgwatch
      app.kubernetes.io/instance: {{ .Release.Name | quote }}
  podMetricsEndpoints:
    {{- range $port, $job := dict "metrics" "cgwatch" "controller" "cgwatch-controller" }}
    - port: {{ $port }}
      interval: {{ $.Values.podMonitor.interval }}
      {{- if and $.Values.tls.secretName (eq $port "metrics") }}
      scheme: https
      tlsConfig: {{ toJson $.Values.podMonitor.tlsConfig }}
      {{- end }}
      # namespace, pod and container name the workload, never the agent that reports on it.
      honorLabels: true
      relabelings:
        - {action: labeldrop, regex: namespace|pod|container}
        - {targetLabel: job, replacement: {{ $job }}}
        - {targetLabel: node, sourceLabels: [__meta_kubernetes_pod_node_name]}
    {{- end }}
{{- end }}
{{- if .Values.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "cgwatch.metadata" (list . "agent") | nindent 2 }}
    {{- with .Values.prometheusRule.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  {{- .Files.Get "files/alerts.yaml" | replace "runbook_url: docs/" (printf "runbook_url: %s/" (trimSuffix "/" .Values.prometheusRule.docsUrl)) | nindent 2 }}
{{- end }}
{{- if .Values.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "cgwatch.metadata" (list . "dashboard") | nindent 2 }}
    {{- with .Values.dashboard.labels }}{{ toYaml . | nindent 4 }}{{ end }}
data:
  cgwatch.json: |
    {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}

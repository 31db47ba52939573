{{- /*
This runs after the release is deleted. The writers have lost their roles by then, so even one
on an unreachable node can put nothing back, and there is no pod to wait for. The burst writer
resets its own values when it is told to stop.
*/}}
{{- define "cgwatch.undoHook" -}}
annotations:
  helm.sh/hook: post-delete
  helm.sh/hook-weight: {{ quote . }}
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}
{{- if include "cgwatch.writesConditions" . }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "cgwatch.metadata" (list . "undo") | nindent 2 }}
  {{- include "cgwatch.undoHook" 0 | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "cgwatch.clusterMetadata" (list . "undo") | nindent 2 }}
  {{- include "cgwatch.undoHook" 0 | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, patch]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "cgwatch.clusterMetadata" (list . "undo") | nindent 2 }}
  {{- include "cgwatch.undoHook" 1 | nindent 2 }}
{{ include "cgwatch.binding" (list . "ClusterRole" "-undo") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "cgwatch.metadata" (list . "undo") | nindent 2 }}
  {{- include "cgwatch.undoHook" 0 | nindent 2 }}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, delete]}
  - {apiGroups: [""], resources: [configmaps], verbs: [get, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "cgwatch.metadata" (list . "undo") | nindent 2 }}
  {{- include "cgwatch.undoHook" 1 | nindent 2 }}
{{ include "cgwatch.binding" (list . "Role" "-undo") }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "cgwatch.metadata" (list . "undo") | nindent 2 }}
  {{- include "cgwatch.undoHook" 2 | nindent 2 }}
spec:
  backoffLimit: 3
  # Less than the five minutes that Helm waits.
  activeDeadlineSeconds: 280
  # A Job cannot be changed, so one that stayed would fail the next `kubectl apply`.
  ttlSecondsAfterFinished: 600
  template:
    metadata:
      labels:
        {{- include "cgwatch.selector" (list . "undo") | nindent 8 }}
    spec:
      serviceAccountName: {{ include "cgwatch.name" . }}-undo
      {{- include "cgwatch.podBasics" . | nindent 6 }}
      {{- /* The quota is gone by then. */}}
      {{- if not (include "cgwatch.needsPriorityQuota" .) }}
      priorityClassName: {{ .Values.priorityClassName | quote }}
      {{- end }}
      {{- /* The scheduler prefers an empty node, and on a broken one the job might never start. */}}
      {{- include "cgwatch.placement" (list . (get (.Values.config.controller | default dict) "taint-last-node")) | nindent 6 }}
      restartPolicy: Never
      containers:
        - name: undo
          {{- include "cgwatch.image" . | nindent 10 }}
          args:
            - undo
            - --namespace={{ .Release.Namespace }}
            # Without Helm this is no hook, and runs as soon as it is applied.
            - --unless-installed={{ include "cgwatch.name" . }}
            {{- range include "cgwatch.taintKeys" (list . true) | fromJsonArray }}
            - {{ print "--taint=" . | quote }}
            {{- end }}
          resources:
            {{- toYaml .Values.isolation.resources | nindent 12 }}
          {{- include "cgwatch.securityContext" (dict "anyUser" (include "cgwatch.onOpenShift" .)) | nindent 10 }}
{{- end }}

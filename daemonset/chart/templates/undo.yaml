{{- /*
A job runs `cgwatch undo` after the release is deleted, and after an upgrade that turns isolation off.
The writers have lost their roles by then, so even one on an unreachable node can put nothing back,
and there is no pod to wait for. The burst writer resets its own values when it is told to stop.
*/}}
{{- define "cgwatch.undoHook" -}}
annotations:
  helm.sh/hook: {{ first . }}
  helm.sh/hook-weight: {{ last . | quote }}
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}
{{- /* Takes (list $ COMPONENT HOOK CONFIG), where CONFIG holds the settings under which the taints were added. */}}
{{- define "cgwatch.undoJob" }}
{{- $component := index . 1 }}
{{- $hook := index . 2 }}
{{- $former := dict "Values" (dict "config" (last .) "isolation" (first .).Values.isolation) }}
{{- with first . }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "cgwatch.metadata" (list . $component) | nindent 2 }}
  {{- include "cgwatch.undoHook" (list $hook 0) | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "cgwatch.clusterMetadata" (list . $component) | nindent 2 }}
  {{- include "cgwatch.undoHook" (list $hook 0) | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, patch]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "cgwatch.clusterMetadata" (list . $component) | nindent 2 }}
  {{- include "cgwatch.undoHook" (list $hook 1) | nindent 2 }}
{{ include "cgwatch.binding" (list . "ClusterRole" (print "-" $component)) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "cgwatch.metadata" (list . $component) | nindent 2 }}
  {{- include "cgwatch.undoHook" (list $hook 0) | nindent 2 }}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, delete]}
  - {apiGroups: [""], resources: [configmaps], verbs: [get, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "cgwatch.metadata" (list . $component) | nindent 2 }}
  {{- include "cgwatch.undoHook" (list $hook 1) | nindent 2 }}
{{ include "cgwatch.binding" (list . "Role" (print "-" $component)) }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "cgwatch.metadata" (list . $component) | nindent 2 }}
  {{- include "cgwatch.undoHook" (list $hook 2) | nindent 2 }}
spec:
  backoffLimit: 3
  # Less than the five minutes that Helm waits.
  activeDeadlineSeconds: 280
  # A Job cannot be changed, so one that stayed would fail the next `kubectl apply`.
  ttlSecondsAfterFinished: 600
  template:
    metadata:
      labels:
        {{- include "cgwatch.selector" (list . $component) | nindent 8 }}
    spec:
      serviceAccountName: {{ include "cgwatch.name" . }}-{{ $component }}
      {{- include "cgwatch.podBasics" . | nindent 6 }}
      {{- /* The quota is gone by then. */}}
      {{- if not (include "cgwatch.needsPriorityQuota" .) }}
      priorityClassName: {{ .Values.priorityClassName | quote }}
      {{- end }}
      {{- /* The scheduler prefers an empty node, and on a broken one the job might never start. */}}
      {{- include "cgwatch.placement" (list $former (include "cgwatch.isOn" (list (index ($former.Values.config.controller | default dict) "taint-last-node") false))) | nindent 6 }}
      restartPolicy: Never
      containers:
        - name: undo
          {{- include "cgwatch.image" . | nindent 10 }}
          args:
            - undo
            - --namespace={{ .Release.Namespace }}
            {{- if eq $hook "post-delete" }}
            # Without Helm this is no hook, and runs as soon as it is applied.
            - --unless-installed={{ include "cgwatch.name" . }}
            {{- else if include "cgwatch.writesConditions" . }}
            - --keep-conditions
            {{- end }}
            {{- range include "cgwatch.taintKeys" (list $former true) | fromJsonArray }}
            - {{ print "--taint=" . | quote }}
            {{- end }}
          resources:
            {{- toYaml .Values.isolation.resources | nindent 12 }}
          {{- include "cgwatch.securityContext" (dict "anyUser" (include "cgwatch.onOpenShift" .)) | nindent 10 }}
{{- end }}
{{- end }}
{{- if include "cgwatch.writesConditions" . }}
{{- include "cgwatch.undoJob" (list . "undo" "post-delete" .Values.config) }}
{{- end }}
{{- with include "cgwatch.isolationEnds" . }}
{{- include "cgwatch.undoJob" (list $ "lift" "post-upgrade" (fromJson .)) }}
{{- end }}

{{- define "cgwatch.name" -}}
{{ ternary .Release.Name (printf "%s-cgwatch" .Release.Name) (contains "cgwatch" .Release.Name) | trunc 50 | trimSuffix "-" }}
{{- end }}

{{/* These three take (list $ COMPONENT). */}}
{{- define "cgwatch.selector" -}}
app.kubernetes.io/name: cgwatch
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "cgwatch.clusterMetadata" -}}
name: {{ include "cgwatch.name" (first .) }}{{ if ne (last .) "agent" }}-{{ last . }}{{ end }}
labels:
  {{- include "cgwatch.selector" . | nindent 2 }}
{{- end }}

{{- define "cgwatch.metadata" -}}
namespace: {{ (first .).Release.Namespace | quote }}
{{ include "cgwatch.clusterMetadata" . }}
{{- end }}

{{/* The body of a binding of the role NAME to the account NAME. Takes (list $ KIND SUFFIX). */}}
{{- define "cgwatch.binding" -}}
{{- $name := print (include "cgwatch.name" (first .)) (last .) -}}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ index . 1 }}
  name: {{ $name }}
subjects:
  - kind: ServiceAccount
    name: {{ $name }}
    namespace: {{ (first .).Release.Namespace | quote }}
{{- end }}

{{- define "cgwatch.writesEvents" -}}
{{ if or .Values.events.enabled .Values.isolation.enabled (include "cgwatch.rescues" .) }}true{{ end }}
{{- end }}

{{/* After an upgrade with --reuse-values, the section `rescue` may be missing. */}}
{{- define "cgwatch.rescues" -}}
{{ if (.Values.rescue).enabled }}true{{ end }}
{{- end }}

{{- define "cgwatch.resizesPods" -}}
{{ if and (.Values.rescue).enabled (not (.Values.rescue).dryRun) }}true{{ end }}
{{- end }}

{{- define "cgwatch.writesConditions" -}}
{{ if or .Values.conditions.enabled .Values.isolation.enabled }}true{{ end }}
{{- end }}

{{/*
In the upgrade that turns isolation off, the settings until now, as JSON. Else empty.
It asks the cluster, so that no other upgrade needs a job that may patch nodes.
*/}}
{{- define "cgwatch.isolationEnds" -}}
{{- if and .Release.IsUpgrade (not .Values.isolation.enabled) -}}
{{- if lookup "apps/v1" "Deployment" .Release.Namespace (print (include "cgwatch.name" .) "-controller") -}}
{{ lookup "v1" "ConfigMap" .Release.Namespace (include "cgwatch.name" .) | dig "data" "config.yaml" "" | fromYaml | toJson }}
{{- end -}}
{{- end -}}
{{- end }}

{{- define "cgwatch.conditionTypes" -}}
["CgroupDriverMismatch", "CgroupControllerMissing", "LimitsNotEnforced", "CgroupLeak", "RequiredLinkDown"]
{{- end }}

{{- define "cgwatch.image" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
{{- end }}

{{/* The user of the image. No workload is likely to share it, so with hostPID the agent can signal none. */}}
{{- define "cgwatch.uid" }}19780{{ end }}

{{/* Takes (dict "root" BOOL "capabilities" LIST "anyUser" BOOL). With anyUser, OpenShift chooses the user. */}}
{{- define "cgwatch.securityContext" -}}
securityContext:
  runAsNonRoot: {{ not .root }}
  {{- if not .anyUser }}
  runAsUser: {{ if .root }}0{{ else }}{{ include "cgwatch.uid" . }}{{ end }}
  runAsGroup: {{ include "cgwatch.uid" . }}
  {{- end }}
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  seccompProfile: {type: RuntimeDefault}
  capabilities:
    drop: [ALL]
    {{- with .capabilities }}
    add: {{ toJson . }}
    {{- end }}
{{- end }}

{{- define "cgwatch.podBasics" -}}
enableServiceLinks: false
{{- with .Values.imagePullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
{{- end }}

{{/*
Takes (dict "port" NAME "scheme" SCHEME).
The timeouts are long because a node in trouble is slow, and that is when we are needed.
*/}}
{{- define "cgwatch.probes" -}}
startupProbe:
  httpGet: {path: /healthz, port: {{ .port }}, scheme: {{ .scheme }}}
  periodSeconds: 3
  timeoutSeconds: 3
  failureThreshold: 200
livenessProbe:
  httpGet: {path: /healthz, port: {{ .port }}, scheme: {{ .scheme }}}
  periodSeconds: 30
  timeoutSeconds: 10
readinessProbe:
  httpGet: {path: /readyz, port: {{ .port }}, scheme: {{ .scheme }}}
  periodSeconds: 10
  timeoutSeconds: 10
{{- end }}

{{/*
Where the controller and the uninstall job run. Tolerating everything would let them be sent to a
dead node. Takes (list $ ON_BROKEN_NODES): whether to go to those that cgwatch tainted for a fault.
*/}}
{{- define "cgwatch.placement" -}}
{{- $values := (first .).Values -}}
{{- $keys := include "cgwatch.taintKeys" . | fromJsonArray -}}
nodeSelector: {{ merge (dict "kubernetes.io/os" "linux") $values.isolation.nodeSelector | toJson }}
tolerations:
  {{- range $keys }}
  - {key: {{ quote . }}, operator: Exists}
  {{- end }}
  {{- range $values.isolation.tolerations }}
  - {{ toJson . }}
  {{- end }}
{{- end }}

{{/* The keys of the controller's taints, as JSON. Takes (list $ WITH_FAULTS); without, the start-up taint's alone. */}}
{{- define "cgwatch.taintKeys" -}}
{{- $controller := (first .).Values.config.controller | default dict -}}
{{- $keys := list "cgwatch/starting" -}}
{{- $rules := list ($controller.startup | default dict) -}}
{{- if last . -}}
{{- $keys = concat $keys (list "cgwatch/unhealthy" "cgwatch/daemonset-missing") -}}
{{- range list $controller.rules (index $controller "daemon-sets") -}}
{{- $rules = concat $rules (include "cgwatch.items" . | fromJsonArray) -}}
{{- end -}}
{{- end -}}
{{- range $rules -}}
{{- with .key }}{{ $keys = append $keys . }}{{ end -}}
{{- end -}}
{{ uniq $keys | toJson }}
{{- end }}

{{/* The agents' affinity, as JSON: the user's, and in each of its terms no virtual node. */}}
{{- define "cgwatch.agentAffinity" -}}
{{- $virtual := dict "eks.amazonaws.com/compute-type" "fargate" "type" "virtual-kubelet" "liqo.io/type" "virtual-node" "node.kubernetes.io/instance-type" "eklet" -}}
{{- $real := list -}}
{{- range $key, $value := $virtual -}}
{{- $real = append $real (dict "key" $key "operator" "NotIn" "values" (list $value)) -}}
{{- end -}}
{{- $affinity := deepCopy (.Values.affinity | default dict) -}}
{{- $nodes := $affinity.nodeAffinity | default dict -}}
{{- $terms := list -}}
{{- range ($nodes.requiredDuringSchedulingIgnoredDuringExecution | default dict).nodeSelectorTerms | default (list dict) -}}
{{- $terms = append $terms (set . "matchExpressions" (concat (.matchExpressions | default list) $real)) -}}
{{- end -}}
{{- $_ := set $nodes "requiredDuringSchedulingIgnoredDuringExecution" (dict "nodeSelectorTerms" $terms) -}}
{{ set $affinity "nodeAffinity" $nodes | toJson }}
{{- end }}

{{/*
Annotates a pod with a digest of the settings that it reads only when it starts, so that changing one restarts it.
Takes the settings.
*/}}
{{- define "cgwatch.restartOn" -}}
cgwatch/startup-settings: {{ toJson . | sha256sum | trunc 16 | quote }}
{{- end }}

{{/* A release of an older chart, upgraded with --reuse-values, has none of the values that were added since. */}}
{{- define "cgwatch.onOpenShift" -}}
{{ if (.Values.openshift | default dict).enabled }}true{{ end }}
{{- end }}

{{/* GKE admits pods of the system's priority classes only to a namespace that has a quota for them. */}}
{{- define "cgwatch.needsPriorityQuota" -}}
{{- $wanted := or .Values.priorityQuota (contains "-gke." .Capabilities.KubeVersion.Version) -}}
{{ if and $wanted (hasPrefix "system-" (.Values.priorityClassName | default "")) (ne .Release.Namespace "kube-system") }}true{{ end }}
{{- end }}

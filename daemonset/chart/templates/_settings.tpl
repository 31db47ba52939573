{{/* The settings file, as YAML. */}}
{{- define "cgwatch.settings" }}
{{- include "cgwatch.refuseBadValues" . }}
{{- $config := deepCopy .Values.config }}
{{- /* A switch of the chart grants the right and turns the writing on, so the two cannot disagree. */}}
{{- $switches := dict "events" (include "cgwatch.writesEvents" .) "conditions" (include "cgwatch.writesConditions" .) "rescue" (include "cgwatch.rescues" .) }}
{{- range $section, $on := $switches }}
{{- if hasKey (get $config $section | default dict) "enabled" }}
{{- fail (printf "set %s.enabled, not config.%s.enabled: the agent also needs the right to write them" $section $section) }}
{{- end }}
{{- if $on }}
{{- $config = merge $config (dict $section (dict "enabled" true)) }}
{{- end }}
{{- end }}
{{- if hasKey (get $config "rescue" | default dict) "dry-run" }}
{{- fail "set rescue.dryRun, not config.rescue.dry-run: it also decides whether the agent may change pods" }}
{{- end }}
{{- if and (.Values.rescue).enabled (.Values.rescue).dryRun }}
{{- $config = merge $config (dict "rescue" (dict "dry-run" true)) }}
{{- end }}
{{- if .Values.isolation.enabled }}
{{- /* A node without an agent is reported, so that it does not pass for healthy. */}}
{{- $controller := get $config "controller" | default dict }}
{{- $required := include "cgwatch.items" (index $controller "daemon-sets") | fromJsonArray }}
{{- $agent := dict "name" (include "cgwatch.name" .) "report-only" true }}
{{- $listed := false }}
{{- range $required }}
{{- if and (eq .name $agent.name) (eq (.namespace | default $.Release.Namespace) $.Release.Namespace) }}
{{- $listed = true }}
{{- end }}
{{- end }}
{{- if not $listed }}
{{- $config = set $config "controller" (set $controller "daemon-sets" (append $required $agent)) }}
{{- end }}
{{- end }}
{{- toYaml $config }}
{{- end }}

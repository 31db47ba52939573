{{/* Where history is kept, as JSON. A release that is upgraded with --reuse-values may have no such values. */}}
{{- define "cgwatch.history" -}}
{{- $values := .Values.history | default dict -}}
{{- $enabled := ne (toString $values.enabled) "false" -}}
{{- $settings := .Values.config.history | default dict -}}
{{- if $settings.dir }}{{ fail "set history.hostPath, not config.history.dir: the directory must be mounted too" }}{{ end -}}
{{- $size := get $settings "max-size" | default "256Mi" -}}
{{- if not (regexMatch "^[0-9]+[MG]i?$" $size) }}{{ fail "config.history.max-size must be a whole number of Mi or Gi" }}{{ end -}}
{{- $mebibytes := mul (regexFind "[0-9]+" $size | atoi) (ternary 1024 1 (contains "G" $size)) -}}
{{- $hostPath := "" -}}
{{- /* In a directory of its own, since all that is in it changes owner. */ -}}
{{- if and $enabled $values.hostPath -}}
{{- $hostPath = printf "%s/%s.%s" $values.hostPath .Release.Namespace (include "cgwatch.name" .) | clean -}}
{{- end -}}
{{- /* The kubelet evicts a pod that passes its volume's limit, so that lies well above the agent's own. */ -}}
{{- $limit := printf "%dMi" (add (mul 2 $mebibytes) 32) -}}
{{ dict "enabled" $enabled "hostPath" $hostPath "size" $size "sizeLimit" $limit "age" (get $settings "max-age" | default "7d") | toJson }}
{{- end }}

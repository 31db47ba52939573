{{/*
Where history is kept, as JSON. A release of an older chart that is upgraded with --reuse-values
has an empty hostPath and none of the newer values, and gets today's defaults.
*/}}
{{- define "cgwatch.history" -}}
{{- $values := .Values.history | default dict -}}
{{- $erase := eq (toString $values.erase) "true" -}}
{{- $enabled := and (ne (toString $values.enabled) "false") (not $erase) -}}
{{- $settings := .Values.config.history | default dict -}}
{{- if $settings.dir }}{{ fail "set history.hostPath, not config.history.dir: the directory must be mounted too" }}{{ end -}}
{{- $size := ternary "256Mi" (get $settings "max-size") (or (not (hasKey $settings "max-size")) (kindIs "invalid" (get $settings "max-size"))) -}}
{{- if not (regexMatch "^[0-9]{1,7}[MG]i?$" $size) }}{{ fail "config.history.max-size must be a whole number of Mi or Gi" }}{{ end -}}
{{- $bytes := mul (regexFind "[0-9]+" $size | atoi) (get (dict "M" 1000000 "Mi" 1048576 "G" 1000000000 "Gi" 1073741824) (regexFind "[MG]i?" $size)) -}}
{{- if or (lt $bytes 16777216) (gt $bytes 1099511627776) }}{{ fail "config.history.max-size must be from 16Mi to 1024Gi" }}{{ end -}}
{{- $hostPath := "" -}}
{{- /* In a directory of its own, since all that is in it changes owner. */ -}}
{{- if or $erase (and $enabled (ne (toString $values.persistent) "false")) -}}
{{- $hostPath = printf "%s/%s.%s" ($values.hostPath | default "/var/lib/cgwatch") .Release.Namespace (include "cgwatch.name" .) | clean -}}
{{- end -}}
{{- /* The kubelet evicts a pod that passes its volume's limit, so that lies well above the agent's own. */ -}}
{{- $limit := printf "%dMi" (add (div $bytes 524288) 32) -}}
{{ dict "enabled" $enabled "erase" $erase "hostPath" $hostPath "size" $size "sizeLimit" $limit "age" (get $settings "max-age" | default "7d") | toJson }}
{{- end }}

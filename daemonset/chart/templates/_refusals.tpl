{{/*
Fails on the values that cgwatch would refuse when it starts, beyond the types that values.schema.json checks.
A running pod ignores a bad edit, so without this an upgrade would pass and the pods would fail at their next restart.
tests/cluster/test_chart_refusals.py holds these checks to those of the programs.
*/}}
{{- define "cgwatch.refuseBadValues" -}}
{{- $config := .Values.config -}}
{{- if eq (int .Values.ports.metrics) (int .Values.ports.api) }}{{ fail "ports.metrics and ports.api must differ" }}{{ end -}}
{{- if and .Values.burst.enabled (not .Values.burst.namespaces) -}}
{{- fail "burst.enabled needs burst.namespaces: the namespaces whose pods may ask, or * for all" -}}
{{- end -}}
{{- range $key := list "pods" "kubeconfig" "tls-cert" "tls-key" -}}
{{- with get $config $key -}}
{{- if not (regexMatch "^/(host|etc/cgwatch-tls)/" .) -}}
{{- fail (printf "config.%s names a file that the pods do not have; for TLS, set tls.secretName" $key) -}}
{{- end -}}
{{- end -}}
{{- end -}}
{{- if and (get $config "tls-key") (not (get $config "tls-cert")) }}{{ fail "config.tls-key needs config.tls-cert" }}{{ end -}}
{{- include "cgwatch.refuseNumbers" $config -}}
{{- include "cgwatch.refuseMuteRules" $config.mute -}}
{{- include "cgwatch.refuseNodeSettings" ($config.node | default dict) -}}
{{- include "cgwatch.refuseControllerSettings" ($config.controller | default dict) -}}
{{- with get ($config.resize | default dict) "quota-tuner-nodes" -}}
{{- if ne . "*" }}{{ include "cgwatch.refuseSelector" (list "resize.quota-tuner-nodes" .) }}{{ end -}}
{{- end -}}
{{- end }}

{{/* A setting that holds one item or a list of them, as a JSON list. */}}
{{- define "cgwatch.items" -}}
{{ ternary . (ternary list (list .) (kindIs "invalid" .)) (kindIs "slice" .) | toJson }}
{{- end }}

{{/* "true" if a switch is on, however it is spelt. Takes (list VALUE DEFAULT). */}}
{{- define "cgwatch.isOn" -}}
{{- $text := first . | toString | lower -}}
{{ if or (has $text (list "true" "1")) (and (last .) (not (has $text (list "false" "0")))) }}true{{ end }}
{{- end }}

{{/* A number as it is, and a duration such as 1h30m in seconds. */}}
{{- define "cgwatch.number" -}}
{{- $text := toString . | nospace -}}
{{- if regexMatch "[smhd]" $text -}}
{{- $unitsInSeconds := dict "us" 0.000001 "ms" 0.001 "" 1 "s" 1 "m" 60 "h" 3600 "d" 86400 -}}
{{- $seconds := 0.0 -}}
{{- range regexFindAll "[0-9.]+[a-z]*" $text -1 -}}
{{- $seconds = addf $seconds (mulf (regexFind "[0-9.]+" .) (get $unitsInSeconds (regexFind "[a-z]+" .))) -}}
{{- end -}}
{{ $seconds }}
{{- else -}}
{{ $text }}
{{- end -}}
{{- end }}

{{- define "cgwatch.refuseNumbers" -}}
{{- $config := . -}}
{{- $percent := list 1 100 -}}
{{- /* The least and the most of each setting; nil where there is no most. */ -}}
{{- $ranges := dict
  "interval" (list "100ms" "1m") "calm-interval" (list "0s" "10s") "history.max-age" (list "1h" nil)
  "rescue.lead" (list "1s" "1m") "rescue.reserve-percent" (list 1 100)
  "rescue.memory-budget-percent" (list 0 100) "rescue.cpu-budget-percent" (list 0 100)
  "burst.max-percent" (list 0 100) "burst.busy-percent" (list 10 100) "controller.lease-duration" (list "2s" "10m")
  "cpu.window" (list "10s" "5m") "cpu.warning-percent" $percent "cpu.critical-percent" $percent "cpu.contended-percent" $percent
  "memory.warning-percent" $percent "memory.critical-percent" $percent
  "io.warning-percent" $percent "io.critical-percent" $percent "io.busy-percent" $percent
  "node.leftover-cgroups" (list 1 nil) "node.dying-cgroups" (list 1 nil)
-}}
{{- range $key, $range := $ranges -}}
{{- $value := $config -}}
{{- range splitList "." $key }}{{ $value = index ($value | default dict) . }}{{ end -}}
{{- if not (kindIs "invalid" $value) -}}
{{- $number := include "cgwatch.number" $value | float64 -}}
{{- if lt $number (include "cgwatch.number" (first $range) | float64) -}}
{{- fail (printf "config.%s must be at least %v" $key (first $range)) -}}
{{- else if and (last $range) (gt $number (include "cgwatch.number" (last $range | default 0) | float64)) -}}
{{- fail (printf "config.%s must be at most %v" $key (last $range)) -}}
{{- end -}}
{{- end -}}
{{- end -}}
{{- range $topic := list "cpu" "memory" "io" -}}
{{- $section := get $config $topic | default dict -}}
{{- $warning := get $section "warning-percent" | default 10 | float64 -}}
{{- $critical := get $section "critical-percent" | default 50 | float64 -}}
{{- if lt $critical $warning -}}
{{- fail (printf "config.%s.critical-percent (%v) must not be below warning-percent (%v)" $topic $critical $warning) -}}
{{- end -}}
{{- end -}}
{{- end }}

{{/* Takes (list KEY TEXT). */}}
{{- define "cgwatch.refuseSelector" -}}
{{- $term := `\s*(!\s*W+|W+(\s*(==?|!=)\s*W*|\s+(in|notin)\s*\([^()]*\))?)\s*` | replace "W" "[A-Za-z0-9._/-]" -}}
{{- if not (regexMatch (printf "^(%s(,|$))*$" $term) (last . | trim)) -}}
{{- fail (printf "config.%s: %q is not a label selector such as app=web,tier in (a,b),!canary" (first .) (last .)) -}}
{{- end -}}
{{- end }}

{{- define "cgwatch.refuseMuteRules" -}}
{{- range include "cgwatch.items" . | fromJsonArray -}}
{{- if not . }}{{ fail "config.mute: a rule needs a namespace, a selector or reasons" }}{{ end -}}
{{- range $key, $value := . -}}
{{- if or (not $value) (not (toString $value | trim)) -}}
{{- fail (printf "config.mute: %s is empty; give it a value, or leave the key out to match all" $key) -}}
{{- end -}}
{{- end -}}
{{- with .selector }}{{ include "cgwatch.refuseSelector" (list "mute.selector" .) }}{{ end -}}
{{- end -}}
{{- end }}

{{- define "cgwatch.refuseNodeSettings" -}}
{{- range include "cgwatch.items" (index . "required-links") | fromJsonArray -}}
{{- if not (regexMatch `^[^/\pZ\pC]+$` .) }}{{ fail (printf "config.node.required-links: %q cannot name a link" .) }}{{ end -}}
{{- end -}}
{{- range include "cgwatch.items" (index . "required-routes") | fromJsonArray -}}
{{- if and (ne . "default") (not (include "cgwatch.isNetwork" .)) -}}
{{- fail (printf "config.node.required-routes: %q is not `default` or a network like 10.0.0.0/8" .) -}}
{{- end -}}
{{- end -}}
{{- end }}

{{/* "true" for an IPv4 or IPv6 network in which no bit is set after the prefix. */}}
{{- define "cgwatch.isNetwork" -}}
{{- $address := splitList "/" . | first -}}
{{- $bits := "" -}}
{{- $width := ternary 128 32 (contains ":" $address) -}}
{{- if regexMatch `^((0|[1-9][0-9]{0,2})\.){3}(0|[1-9][0-9]{0,2})$` $address -}}
{{- range splitList "." $address }}{{ $bits = printf "%s%08b" $bits (atoi .) }}{{ end -}}
{{- else if regexMatch (`^(G(:G){7}|(G(:G)*)?::(G(:G)*)?)$` | replace "G" "[0-9a-fA-F]{1,4}") $address -}}
{{- $zeros := max 1 (sub 8 (regexFindAll "[^:]+" $address -1 | len)) | int -}}
{{- range splitList ":" (replace "::" (print ":" (repeat $zeros "0:")) $address) | compact -}}
{{- $bits = printf "%s%016b" $bits (print "0x" . | int) -}}
{{- end -}}
{{- end -}}
{{- $prefix := ternary (splitList "/" . | last | atoi) $width (contains "/" .) -}}
{{- if and (regexMatch "^[^/]+(/[0-9]{1,3})?$" .) (eq (len $bits) $width) (le $prefix $width) -}}
{{ if not (contains "1" (substr $prefix $width $bits)) }}true{{ end }}
{{- end -}}
{{- end }}

{{- define "cgwatch.refuseControllerSettings" -}}
{{- $label := "[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?" -}}
{{- $domain := printf `%s(\.%s)*` $label $label -}}
{{- $startup := .startup | default dict -}}
{{- $rules := include "cgwatch.items" .rules | fromJsonArray -}}
{{- $daemonSets := include "cgwatch.items" (index . "daemon-sets") | fromJsonArray -}}
{{- if and (include "cgwatch.isOn" (list $startup.enabled false)) (include "cgwatch.isOn" (list (index . "dry-run") true)) -}}
{{- fail "config.controller.startup.enabled: a dry run would never lift start-up taints. Set dry-run to false, with paused to add none" -}}
{{- end -}}
{{- range $key, $limit := pick . "max-tainted" "max-tainted-per-pool" "max-per-hour" -}}
{{- if not (regexMatch `^(null|"?([1-9][0-9]{0,8}|([1-9][0-9]?|100)%)"?)$` (toJson $limit)) -}}
{{- fail (printf "config.controller.%s must be a count from 1, or a percentage from 1%% to 100%%" $key) -}}
{{- end -}}
{{- end -}}
{{- range prepend $daemonSets . -}}
{{- if and (kindIs "string" .namespace) (not (regexMatch (printf "^%s$" $label) (toString .namespace))) -}}
{{- fail (printf "config.controller: %q is not the name of a namespace" .namespace) -}}
{{- end -}}
{{- end -}}
{{- range concat $rules $daemonSets (list $startup) -}}
{{- if kindIs "string" .key -}}
{{- if or (not (regexMatch (printf "^(%s/)?[A-Za-z0-9]([A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?$" $domain) .key)) (regexMatch "^[^/]{254}" .key) -}}
{{- fail (printf "config.controller: %q is not a taint key such as example.com/broken" .key) -}}
{{- else if regexMatch `^((node|node-role|node\.cloudprovider)\.kubernetes\.io/|karpenter\.sh/|CriticalAddonsOnly|ToBeDeletedByClusterAutoscaler)` .key -}}
{{- fail (printf "config.controller: the taint %s belongs to Kubernetes or an autoscaler; choose a key of your own" .key) -}}
{{- end -}}
{{- end -}}
{{- end -}}
{{- $faultKeys := ternary (list "cgwatch/unhealthy") list (kindIs "invalid" .rules) -}}
{{- range $rules -}}
{{- $faultKeys = append $faultKeys (.key | default "cgwatch/unhealthy") -}}
{{- $brokenWhenTrue := include "cgwatch.isOn" (list (index . "broken-when") true) -}}
{{- if not .condition -}}
{{- fail "config.controller.rules: a rule needs the type of a condition" -}}
{{- else if and (eq .condition "Ready") $brokenWhenTrue -}}
{{- fail "config.controller.rules: Ready is true on a healthy node: set broken-when to false" -}}
{{- else if and (has .condition (include "cgwatch.conditionTypes" . | fromJsonArray)) (not $brokenWhenTrue) -}}
{{- fail (printf "config.controller.rules: %s is false on a healthy node: set broken-when to true" .condition) -}}
{{- end -}}
{{- end -}}
{{- range $daemonSets -}}
{{- if or (not (regexMatch (printf "^%s$" $domain) .name)) (gt (len .name) 253) -}}
{{- fail (printf "config.controller.daemon-sets: %q is not the name of a DaemonSet; its namespace has a key of its own" .name) -}}
{{- end -}}
{{- if not (include "cgwatch.isOn" (list (index . "report-only") false)) -}}
{{- $faultKeys = append $faultKeys (.key | default "cgwatch/daemonset-missing") -}}
{{- end -}}
{{- end -}}
{{- if has ($startup.key | default "cgwatch/starting") $faultKeys -}}
{{- fail "config.controller: a rule has the key of the start-up taint, and needs another" -}}
{{- end -}}
{{- end }}

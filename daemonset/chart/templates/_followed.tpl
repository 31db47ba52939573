{{/* The settings that a running agent follows. Written by `python -m tools.generate.chart_settings`. */}}
{{- define "cgwatch.followedSettings" -}}
["burst", "controller", "cpu", "io", "memory", "mute", "node", "resize"]
{{- end }}

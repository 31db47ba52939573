apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "cgwatch.metadata" (list . "agent") | nindent 2 }}
data:
  config.yaml: |
    {{- include "cgwatch.settings" . | nindent 4 }}

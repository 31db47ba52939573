{{- if include "cgwatch.needsPriorityQuota" . }}
apiVersion: v1
kind: ResourceQuota
metadata:
  {{- include "cgwatch.metadata" (list . "agent") | nindent 2 }}
spec:
  hard: {pods: 100k}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [{{ .Values.priorityClassName | quote }}]}
{{- end }}

{{- if .Values.isolation.enabled }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "cgwatch.metadata" (list . "controller") | nindent 2 }}
spec:
  replicas: 2
  selector:
    matchLabels:
      {{- include "cgwatch.selector" (list . "controller") | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "cgwatch.selector" (list . "controller") | nindent 8 }}
      annotations:
        {{- $config := .Values.config }}
        {{- include "cgwatch.restartOn" (list (pick $config "kubeconfig" "log-level") (pick ($config.controller | default dict) "lease-duration")) | nindent 8 }}
    spec:
      serviceAccountName: {{ include "cgwatch.name" . }}-controller
      {{- include "cgwatch.podBasics" . | nindent 6 }}
      priorityClassName: {{ .Values.priorityClassName | quote }}
      {{- include "cgwatch.placement" (list . true) | nindent 6 }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    {{- include "cgwatch.selector" (list . "controller") | nindent 20 }}
      containers:
        - name: controller
          {{- include "cgwatch.image" . | nindent 10 }}
          args:
            - controller
            - --config=/etc/cgwatch/config.yaml
            - --namespace={{ .Release.Namespace }}
            - --listen=:{{ .Values.ports.metrics }}
          ports:
            - {name: controller, containerPort: {{ .Values.ports.metrics }}}
          {{- include "cgwatch.probes" (dict "port" "controller" "scheme" "HTTP") | nindent 10 }}
          resources:
            {{- toYaml .Values.isolation.resources | nindent 12 }}
          {{- include "cgwatch.securityContext" (dict "anyUser" (include "cgwatch.onOpenShift" .)) | nindent 10 }}
          volumeMounts:
            - {name: config, mountPath: /etc/cgwatch, readOnly: true}
      volumes:
        - name: config
          configMap: {name: {{ include "cgwatch.name" . }}}
{{- end }}

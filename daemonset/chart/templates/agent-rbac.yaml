apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "cgwatch.metadata" (list . "agent") | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "cgwatch.clusterMetadata" (list . "agent") | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [nodes], verbs: [get]}
  {{- if include "cgwatch.onOpenShift" . }}
  - {apiGroups: [security.openshift.io], resources: [securitycontextconstraints], resourceNames: [privileged], verbs: [use]}
  {{- end }}
  {{- if include "cgwatch.writesEvents" . }}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  {{- end }}
  {{- if include "cgwatch.writesConditions" . }}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  {{- end }}
  {{- if include "cgwatch.resizesPods" . }}
  - {apiGroups: [""], resources: [pods, pods/resize], verbs: [patch]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "cgwatch.clusterMetadata" (list . "agent") | nindent 2 }}
{{ include "cgwatch.binding" (list . "ClusterRole" "") }}

# Bind this to those who use `kubectl cgwatch`.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "cgwatch.metadata" (list . "user") | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [get, list]}
  # kubectl asks with get over WebSockets, and with create over SPDY.
  - {apiGroups: [""], resources: [pods/portforward], verbs: [get, create]}

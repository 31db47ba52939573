---
# Source: cgwatch/templates/agent-rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  namespace: "cgwatch"
  name: cgwatch
  labels:
    app.kubernetes.io/name: cgwatch
    app.kubernetes.io/instance: "cgwatch"
    app.kubernetes.io/component: agent
---
# Source: cgwatch/templates/config.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  namespace: "cgwatch"
  name: cgwatch
  labels:
    app.kubernetes.io/name: cgwatch
    app.kubernetes.io/instance: "cgwatch"
    app.kubernetes.io/component: agent
data:
  config.yaml: |
    {}

---
# Source: cgwatch/templates/agent-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: cgwatch
  labels:
    app.kubernetes.io/name: cgwatch
    app.kubernetes.io/instance: "cgwatch"
    app.kubernetes.io/component: agent
rules:
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [nodes], verbs: [get]}
---
# Source: cgwatch/templates/agent-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: cgwatch
  labels:
    app.kubernetes.io/name: cgwatch
    app.kubernetes.io/instance: "cgwatch"
    app.kubernetes.io/component: agent
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: cgwatch
subjects:
  - kind: ServiceAccount
    name: cgwatch
    namespace: "cgwatch"

---
# Source: cgwatch/templates/user-role.yaml
# Bind this to those who use `kubectl cgwatch`.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  namespace: "cgwatch"
  name: cgwatch-user
  labels:
    app.kubernetes.io/name: cgwatch
    app.kubernetes.io/instance: "cgwatch"
    app.kubernetes.io/component: user
rules:
  - {apiGroups: [""], resources: [pods], verbs: [get, list]}
  # kubectl asks with get over WebSockets, and with create over SPDY.
  - {apiGroups: [""], resources: [pods/portforward], verbs: [get, create]}

---
# Source: cgwatch/templates/agent.yaml
apiVersion: apps/v1
kind: DaemonSet
metadata:
  namespace: "cgwatch"
  name: cgwatch
  labels:
    app.kubernetes.io/name: cgwatch
    app.kubernetes.io/instance: "cgwatch"
    app.kubernetes.io/component: agent
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: cgwatch
      app.kubernetes.io/instance: "cgwatch"
      app.kubernetes.io/component: agent
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: cgwatch
        app.kubernetes.io/instance: "cgwatch"
        app.kubernetes.io/component: agent
      annotations:
        kubectl.kubernetes.io/default-container: agent
        cgwatch/startup-settings: "44136fa355b3678a"
    spec:
      serviceAccountName: cgwatch
      enableServiceLinks: false
      priorityClassName: "system-node-critical"
      hostPID: true
      nodeSelector: {"kubernetes.io/os":"linux"}
      tolerations: [{"operator":"Exists"}]
      affinity: {"nodeAffinity":{"requiredDuringSchedulingIgnoredDuringExecution":{"nodeSelectorTerms":[{"matchExpressions":[{"key":"eks.amazonaws.com/compute-type","operator":"NotIn","values":["fargate"]},{"key":"liqo.io/type","operator":"NotIn","values":["virtual-node"]},{"key":"node.kubernetes.io/instance-type","operator":"NotIn","values":["eklet"]},{"key":"type","operator":"NotIn","values":["virtual-kubelet"]}]}]}}}
      initContainers:
        # The kubelet makes the directory for root, and an earlier agent may have had another uid.
        # If the node refuses this, the agent still starts, and says that its history is in memory.
        - name: own-history
          image: "cgwatch:0.2.0"
          imagePullPolicy: IfNotPresent
          terminationMessagePolicy: FallbackToLogsOnError
          command: [sh, -c, "chown --recursive --no-dereference 19780:19780 /var/lib/cgwatch || true"]
          resources:
            limits:
              memory: 192Mi
            requests:
              cpu: 50m
              memory: 80Mi
          securityContext:
            runAsNonRoot: false
            runAsUser: 0
            runAsGroup: 19780
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile: {type: RuntimeDefault}
            capabilities:
              drop: [ALL]
              add: ["CHOWN"]
          volumeMounts:
            - {name: history, mountPath: /var/lib/cgwatch}
      containers:
        - name: agent
          image: "cgwatch:0.2.0"
          imagePullPolicy: IfNotPresent
          terminationMessagePolicy: FallbackToLogsOnError
          args:
            - run
            - --config=/etc/cgwatch/config.yaml
            - --root=/host
            - --proc-root=/proc
            - --node-name=$(NODE_NAME)
            - --listen=:19780
            - --api-listen=127.0.0.1:19781
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            - {name: CGWATCH_HISTORY_DIR, value: /var/lib/cgwatch}
          ports:
            - {name: metrics, containerPort: 19780}
            - {name: api, containerPort: 19781}
          startupProbe:
            httpGet: {path: /healthz, port: metrics, scheme: HTTP}
            periodSeconds: 3
            timeoutSeconds: 3
            failureThreshold: 200
          livenessProbe:
            httpGet: {path: /healthz, port: metrics, scheme: HTTP}
            periodSeconds: 30
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: metrics, scheme: HTTP}
            periodSeconds: 10
            timeoutSeconds: 10
          resources:
            limits:
              memory: 192Mi
            requests:
              cpu: 50m
              memory: 80Mi
          securityContext:
            runAsNonRoot: true
            runAsUser: 19780
            runAsGroup: 19780
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile: {type: RuntimeDefault}
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: config, mountPath: /etc/cgwatch, readOnly: true}
            - {name: cgroup, mountPath: /host/sys/fs/cgroup, readOnly: true}
            - {name: history, mountPath: /var/lib/cgwatch}
      volumes:
        - name: config
          configMap: {name: cgwatch}
        - name: cgroup
          hostPath: {path: /sys/fs/cgroup, type: Directory}
        - name: history
          hostPath: {path: "/var/lib/cgwatch/cgwatch.cgwatch", type: DirectoryOrCreate}

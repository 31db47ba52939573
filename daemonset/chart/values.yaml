# With these defaults cgwatch writes nothing but its own history. docs/security.md says what each switch gives away.

image:
  # No image is published: build and push your own, as docs/install.md shows.
  repository: cgwatch
  # The chart's appVersion when empty.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The settings file of docs/configuration.md. Running pods pick up a change, or are restarted for it.
config: {}

# The agent's pods. There is no CPU limit: a throttled agent would be late when it matters.
# The request is its weight on a saturated node: it is several times what the agent uses, so that it can start there.
resources:
  requests: {cpu: 50m, memory: 80Mi}
  limits: {memory: 192Mi}
priorityClassName: system-node-critical
# A ResourceQuota that admits that class to this namespace. On GKE, which needs one, it is made unasked.
priorityQuota: false
nodeSelector: {}
# Whatever it says, the agents keep off virtual nodes, such as those of Fargate.
affinity: {}
# Where SELinux keeps containers from the node's cgroups and processes: {type: spc_t}.
seLinuxOptions: {}
tolerations:
  - operator: Exists
podAnnotations: {}
podLabels: {}
# With links.enabled these are ports of the node. The API listens on loopback only.
ports:
  metrics: 19780
  api: 19781
# Serve the agent's metrics over TLS, from a Secret of the type kubernetes.io/tls.
tls:
  secretName: ""

# Days of history on each node's disk. config.history.max-size and max-age bound it (256Mi, 7d).
history:
  # When false, the agent keeps one hour in memory.
  enabled: true
  # A directory of the node, where history outlives upgrades, reboots and an uninstall.
  hostPath: /var/lib/cgwatch
  # When false, history is in an emptyDir and goes with the agent's pod. For nodes that refuse every directory.
  persistent: true
  # Delete this release's history on every node, and write no more. Set it before you uninstall.
  erase: false

# Let the agent use the SecurityContextConstraints `privileged`, as spc_t, and leave the other pods' user to OpenShift.
openshift:
  enabled: false

# Write Events on pods and nodes.
events:
  enabled: false

# Write node conditions.
conditions:
  enabled: false
  # Holds each agent to its own conditions on its own node. Needs Kubernetes 1.30.
  admissionPolicy: true

# Run the controller, which turns conditions into taints. Implies events and conditions.
# It is a dry run until config.controller says otherwise.
isolation:
  enabled: false
  resources:
    requests: {cpu: 10m, memory: 64Mi}
    limits: {memory: 256Mi}
  nodeSelector: {}
  # Beyond those for cgwatch's own taints. The uninstall job is placed by these two values as well.
  tolerations: []

# Raise a limit before an OOM kill or a failed start, in pods that have the annotation cgwatch/rescue-memory or
# cgwatch/rescue-cpu. Implies events. An admission policy confines the agents. See docs/rescue.md.
rescue:
  enabled: false
  # Only report what it would do. The agents then get no right to change pods.
  dryRun: false

# Read processes' executables, maps and environments, as root.
inspection:
  enabled: false
  # The kubelet's and the runtime's configuration. Each path must exist on every node.
  hostPaths: []
  # - {path: /var/lib/kubelet/config.yaml, type: File}
  # - {path: /etc/containerd, type: Directory}

# Set CPU burst for pods that ask, from a second container that can write to every cgroup.
burst:
  enabled: false
  # The namespaces that may ask; "*" for all.
  namespaces: []
  resources:
    # It races the kubelet on a resize, and on a busy node its request decides who wins.
    requests: {cpu: 50m, memory: 48Mi}
    limits: {memory: 128Mi}

# Check the links and routes that config.node requires, from the node's network namespace.
links:
  enabled: false

# For the Prometheus Operator. `labels` are those that your Prometheus selects by.
podMonitor:
  enabled: false
  interval: 30s
  labels: {}
  # Used with tls.secretName.
  tlsConfig: {}
prometheusRule:
  enabled: false
  # Where your copy of the docs/ directory is served, for the alerts' runbook links.
  docsUrl: docs
  labels: {}

# A ConfigMap for Grafana's dashboard sidecar.
dashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"

# Admit nothing but scrapes.
networkPolicy:
  enabled: false
  # NetworkPolicy peers that may scrape; anyone when empty.
  metricsFrom: []

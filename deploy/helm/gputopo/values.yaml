image:
  # Build it from deploy/Containerfile.
  repository: gputopo
  # Empty means the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# nvidia or amd. A cluster that has both takes two releases, each with an agent.nodeSelector.
vendor: nvidia

nvidia:
  # This runtime adds the driver's libraries and devices to a pod that requests no GPU.
  # Empty if it is the nodes' default.
  runtimeClassName: nvidia

# KFD hides a GPU from a container whose device cgroup denies the render node, and a hostPath
# mount does not change the cgroup. Choose exactly one grant; the first is the narrowest.
amd:
  # A device plugin's shareable resource that carries every /dev/dri/renderD*. Not amd.com/gpu,
  # which would take a GPU away from jobs.
  deviceResource: ""
  # A runtime class that honours AMD_VISIBLE_DEVICES.
  runtimeClassName: ""
  # Needs nothing installed. The agent then runs as an ordinary user, and reads the kernel's log only
  # where kernel.dmesg_restrict is 0.
  privileged: false

state:
  # Where on each node the agent remembers its hardware, faults and events. Empty means inside the
  # pod, so that all is forgotten when the pod is replaced.
  directory: /var/lib/gputopo-pods

kernelLog:
  # Some fatal errors appear only there. Reading it takes CAP_SYSLOG, which Kubernetes gives only to
  # user 0, so the agent runs as that user, with no other capability.
  enabled: true

# The text of an expectations file, for every agent.
expectations: ""

# "[::]" for an IPv6 cluster.
bindAddress: 0.0.0.0

tls:
  # false serves plaintext to whoever the network policy admits.
  enabled: true
  # Secrets with tls.crt, tls.key and ca.crt. Empty means NAME-agent-tls and NAME-client-tls.
  agentSecret: ""
  clientSecret: ""
  # What the aggregator serves with. Empty means the agents' secret, or with cert-manager
  # NAME-aggregator-tls.
  aggregatorSecret: ""
  certManager:
    # Has cert-manager fill and renew the secrets.
    enabled: false
    # An issuer that fills in ca.crt. Empty creates an authority for this release alone.
    issuerRef: {}

agent:
  port: 9470
  extraArgs: []
  resources:
    requests: {cpu: 50m, memory: 128Mi}
    # The vendors' libraries take far more than the agent does.
    limits: {cpu: "1", memory: 1Gi}
  nodeSelector: {}
  affinity: {}
  # A node that is tainted as broken is the one whose GPUs someone wants to see.
  tolerations:
    - operator: Exists
  priorityClassName: ""
  maxUnavailable: 10%

aggregator:
  enabled: true
  replicas: 2
  port: 9472
  # The text of a `topoctl serve --groups` file: the site's racks and leaf switches.
  groups: ""
  extraArgs: []
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {cpu: "2", memory: 1Gi}
  nodeSelector: {}
  affinity: {}
  tolerations: []
  priorityClassName: ""

metrics:
  enabled: true
  port: 9471
  serviceMonitor:
    # Needs the Prometheus operator. It scrapes with the client secret.
    enabled: false
    interval: 30s
    labels: {}

# Node labels through Node Feature Discovery.
featureFile:
  enabled: false
  directory: /etc/kubernetes/node-feature-discovery/features.d
  # The directory is root's, so the agent runs as user 0. Set false once
  # group 65532 may write to it.
  asRoot: true

# Each list holds NetworkPolicy peers, and an empty one admits nobody.
networkPolicy:
  enabled: true
  # Besides the aggregator.
  agentClients: []
  aggregatorClients:
    - podSelector: {}
  metricsClients:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: monitoring}

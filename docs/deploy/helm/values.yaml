# An image that was built from docs/deploy/Dockerfile, with its tag.
image: ""

# The name of a Secret with MQ_CLUSTER_SECRET, MQ_ADMIN_USER and MQ_ADMIN_PASSWORD.
secret: ""

# 3 to 9. To change it later, see "Kubernetes" in docs/cluster.md.
nodes: 3

# Further settings by their names, such as `store-memory: 64MiB`.
settings: {}

storage:
  size: 20Gi
  # Empty for the default class.
  className: ""

resources:
  requests:
    cpu: "1"
    memory: 512Mi

# No two nodes share a value of this label. Empty lets them share a machine, which is only for trying.
spreadBy: kubernetes.io/hostname

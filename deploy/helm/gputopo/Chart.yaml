apiVersion: v2
name: gputopo
description: A GPU topology agent on every node, and one gRPC view of the cluster
type: application
version: 0.1.0
appVersion: 0.1.0

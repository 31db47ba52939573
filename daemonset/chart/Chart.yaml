apiVersion: v2
name: cgwatch
description: Reports the limits that the kernel enforces, and why they differ from what Kubernetes declared
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.27.0-0"

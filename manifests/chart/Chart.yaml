apiVersion: v2
name: gpuslice
description: Share GPUs between Kubernetes pods by memory and compute
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.31.0-0"

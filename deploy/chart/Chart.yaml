apiVersion: v2
name: gpuledger
description: A GPU cost-attribution and waste warehouse, with its agent and its Kubernetes poll
version: 0.2.0
kubeVersion: ">=1.27.0-0"

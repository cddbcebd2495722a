apiVersion: v2
name: fabricmgr
description: Share NVIDIA NVL72 racks between tenants
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.25.0-0"

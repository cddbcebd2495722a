apiVersion: v2
name: fabricmgr
description: Share NVIDIA NVL72 racks between tenants
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.25.0-0"

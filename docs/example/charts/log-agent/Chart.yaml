apiVersion: v2
name: log-agent
version: 1.0.0
description: Stands in for a real chart, and has only a ConfigMap

apiVersion: v1
kind: Namespace
metadata: {name: tools}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: shared, namespace: tools}
data: {values.yaml: "region: north", count: "3"}
---
apiVersion: v1
kind: Secret
metadata: {name: shared, namespace: tools}
stringData: {motto: nothing-to-hide}

apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: issuers.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Issuer, plural: issuers}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec: {type: object, properties: {domain: {type: string}, size: {type: integer}, days: {type: integer}}}
---
apiVersion: v1
kind: List
items:
  - apiVersion: example.com/v1
    kind: Issuer
    metadata: {name: default}
    spec: {domain: "ca.${vars.domain}", size: "${vars.size}", days: 90}
  - apiVersion: v1
    kind: ConfigMap
    metadata: {name: issuer-notes}
    data: {template: "{{ stays text }}"}

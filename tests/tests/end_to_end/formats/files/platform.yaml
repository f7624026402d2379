name: platform

addons:
  web:
    chart: ./charts/web
    namespace: shop
    dependsOn: [issuers]
    test: true
    valuesFiles: [values.yaml]
    values:
      title: Hello from ${cluster.name}
      size: ${vars.size}
      port: null
    overrides:
      - clusters: {env: [staging, prod]}
        timeout: 3m
        values: {tier: "${labels.env}"}
      - clusters: {name: prod}
        test: false
        values: {limits: {memory: 2Gi}, hosts: ["www.${vars.domain}"]}
      - clusters: {env: nowhere}
        chart: ./charts/tool
  issuers:
    manifests: ./issuers.yaml

waves:
  - {name: canary, clusters: {env: dev}, soak: 1s, atOnce: 1}
  - {name: staging, clusters: {env: staging}, approve: true, maxUnreachable: 1}
  - {name: prod, approve: true, atOnce: 50%}
  - {name: nightly, clusters: {env: nowhere}, window: "Mon-Thu 22:00-02:00 UTC", alarms: [checkout-5xx], maxFailed: 1}

deadline: 1h
onFailure: rollback

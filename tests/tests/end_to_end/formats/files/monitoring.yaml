name: monitoring

addons:
  agent:
    chart: ./charts/agent
    values: {cluster: "${cluster.name}"}
    overrides:
      - {clusters: {env: staging}, values: {fail: null}}

waves:
  - {name: canary, clusters: {env: dev}}
  - {name: staging, clusters: {env: staging}}
  - {name: prod}

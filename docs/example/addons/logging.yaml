addons:
  log-agent:
    chart: ../charts/log-agent
    clusters: "!legacy"
    namespace: logging
    namespaceLabels: {pod-security.kubernetes.io/enforce: privileged}
    values:
      cluster: ${cluster.name}
      account: ${vars.account}

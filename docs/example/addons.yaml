name: platform

include: [addons/*.yaml]

# Every chart gets these files, if they exist. A later one wins over an earlier one.
defaults:
  valuesFiles:
    - {path: "values/${addon.name}/common.yaml", optional: true}
    - {path: "values/${addon.name}/env/${labels.env}.yaml", optional: true}
    - {path: "values/${addon.name}/cluster/${cluster.name}.yaml", optional: true}

waves:
  - {name: dev, clusters: env=dev}
  - {name: staging, clusters: env=staging, approve: true, soak: 30m}
  - {name: prod-eu, clusters: "env=prod, area=eu", approve: true, soak: 1h, atOnce: 2}
  - {name: prod, atOnce: 25%, window: Mon-Thu 09:00-16:00 Europe/Berlin}

onFailure: rollback

name: tools

addons:
  # Each field is written out with the value that it would have anyway, or with an empty one.
  defaults:
    chart: ./charts/tool
    namespace: defaults
    releaseName: defaults
    values: {level: 1, replicas: 0}
    valuesFiles: []
    valuesFrom: []
    patches: []
    dependsOn: []
    wait: false
    test: false
    timeout:
    disableHooks: false
    adopt: false
    crds: CreateReplace
    deletionPolicy: Delete
    driftDetection: {}
    upgrade: {}
    overrides:
      - clusters: {env: staging}
        driftDetection: {mode: warn, ignore: []}
        valuesFrom: [{kind: ConfigMap, name: shared, namespace: tools, valuesKey: "", targetPath: "", optional: false}]
      - clusters: {env: prod}
        patches:
          - target: {group: "", version: "", kind: Service, name: "", namespace: "", labelSelector: "", annotationSelector: ""}
            patch: "[{op: remove, path: /spec}]"
        driftDetection: {ignore: [{paths: [], target: {}}, {paths: [""], target: {kind: "", namespace: "", name: none}}]}
        upgrade: {remediation: null}

  # Each field has another value than its default.
  tuned:
    chart: ./charts/tool
    version: 1.0.0
    clusters: {env: dev}
    namespace: tools
    releaseName: tuned.v1
    values: {}
    valuesFrom:
      - {kind: ConfigMap, name: shared, namespace: tools}
      - {kind: Secret, name: shared, namespace: tools, valuesKey: motto, targetPath: site.motto}
      - {kind: ConfigMap, name: shared, namespace: tools, valuesKey: count, targetPath: count, helmFlag: set}
      - {kind: ConfigMap, name: shared, namespace: tools, valuesKey: count, targetPath: "ids[0]", helmFlag: set-literal}
      - {kind: Secret, name: absent, optional: true}
    patches:
      - patch: |
          apiVersion: v1
          kind: ConfigMap
          metadata: {name: tuned.v1, labels: {patched: "yes"}}
      - target: {group: apps, version: v1, kind: Deployment, name: .*, namespace: tools, labelSelector: app=none, annotationSelector: "!helm.sh/hook"}
        patch: |
          - {op: add, path: /spec/paused, value: true}
    dependsOn: [defaults, adopted]
    wait: true
    test: true
    timeout: 90s
    disableHooks: true
    crds: Create
    deletionPolicy: Orphan
    driftDetection:
      mode: disabled
      ignore: [{paths: [/data/version], target: {kind: ConfigMap, namespace: tools, name: tuned.*}}, {paths: [/metadata/labels]}]
    upgrade: {remediation: {strategy: rollback}}
    overrides:
      # A mapping is merged, so the rules above stay.
      - {clusters: {name: dev}, driftDetection: {mode: enabled}}

  adopted:
    chart: ./charts/tool
    clusters: {env: dev}
    namespace: tools
    releaseName: by-helm
    adopt: true
    storageNamespace: default
    crds: Skip
    driftDetection: {mode: disabled}

  retired: {chart: ./charts/tool, clusters: {env: dev}, namespace: tools}

waves:
  - {name: canary, clusters: {env: dev}}
  - {name: rest, approve: true}

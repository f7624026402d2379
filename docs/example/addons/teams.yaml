addons:
  quotas:
    kustomize: ../quotas/${labels.env}
    namespace: teams

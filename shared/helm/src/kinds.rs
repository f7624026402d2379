//! The order in which Helm installs and uninstalls kinds.

/// Helm's own list. Any other kind comes after these, in alphabetical order.
const INSTALL_ORDER: [&str; 33] = [
    "PriorityClass",
    "Namespace",
    "NetworkPolicy",
    "ResourceQuota",
    "LimitRange",
    "PodSecurityPolicy",
    "PodDisruptionBudget",
    "ServiceAccount",
    "Secret",
    "ConfigMap",
    "StorageClass",
    "PersistentVolume",
    "PersistentVolumeClaim",
    "CustomResourceDefinition",
    "ClusterRole",
    "ClusterRoleBinding",
    "Role",
    "RoleBinding",
    "Service",
    "DaemonSet",
    "Pod",
    "ReplicationController",
    "ReplicaSet",
    "Deployment",
    "HorizontalPodAutoscaler",
    "StatefulSet",
    "Job",
    "CronJob",
    "IngressClass",
    "Ingress",
    "APIService",
    "MutatingWebhookConfiguration",
    "ValidatingWebhookConfiguration",
];

/// Kubernetes' own API groups that have a dot in their name. Others that end in `k8s.io` come from CRDs.
const BUILT_IN_GROUPS: [&str; 17] = [
    "admissionregistration.k8s.io",
    "apiextensions.k8s.io",
    "apiregistration.k8s.io",
    "authentication.k8s.io",
    "authorization.k8s.io",
    "certificates.k8s.io",
    "coordination.k8s.io",
    "discovery.k8s.io",
    "events.k8s.io",
    "flowcontrol.apiserver.k8s.io",
    "networking.k8s.io",
    "node.k8s.io",
    "rbac.authorization.k8s.io",
    "resource.k8s.io",
    "scheduling.k8s.io",
    "storage.k8s.io",
    "storagemigration.k8s.io",
];

/// Sorting by this gives the order of installing.
pub fn install_rank(kind: &str) -> (usize, String) {
    (INSTALL_ORDER.iter().position(|known| *known == kind).unwrap_or(INSTALL_ORDER.len()), kind.into())
}

/// Sorting by this gives the order of uninstalling. As in Helm, a Service goes before the workloads behind it.
pub fn uninstall_rank(kind: &str) -> (usize, String) {
    let (rank, _) = install_rank(if kind == "Service" { "IngressClass" } else { kind });
    (INSTALL_ORDER.len() - rank, kind.into())
}

/// Whether it is one of the common kinds that have no namespace. For any other kind, only a cluster can tell.
pub fn is_cluster_wide(kind: &str) -> bool {
    matches!(
        kind,
        "APIService"
            | "CSIDriver"
            | "ClusterRole"
            | "ClusterRoleBinding"
            | "CustomResourceDefinition"
            | "IngressClass"
            | "MutatingWebhookConfiguration"
            | "Namespace"
            | "PersistentVolume"
            | "PriorityClass"
            | "RuntimeClass"
            | "StorageClass"
            | "ValidatingWebhookConfiguration"
    )
}

/// Whether only a CRD, or an extension API server, can serve the group.
pub fn is_custom_group(group: &str) -> bool {
    group.contains('.') && !BUILT_IN_GROUPS.contains(&group)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_workload_needs_comes_before_it_and_goes_after_it() {
        let mut kinds = ["Widget", "Deployment", "Gadget", "Service", "Namespace", "Role", "Ingress"];
        kinds.sort_by_key(|kind| install_rank(kind));
        assert_eq!(kinds, ["Namespace", "Role", "Service", "Deployment", "Ingress", "Gadget", "Widget"]);
        kinds.sort_by_key(|kind| uninstall_rank(kind));
        assert_eq!(kinds, ["Gadget", "Widget", "Ingress", "Service", "Deployment", "Role", "Namespace"]);
    }
}

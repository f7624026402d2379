//! Upgrades and charts through the emulated stack and through `podless run`.

mod aws;
mod embedded;

const CLUSTER: &str = "e2e";
const NAMESPACE: &str = "openshift-managed-upgrade-operator";
const REFRESH: &[&str] = &["upgrades", "refresh", "--cluster", CLUSTER];

//! The list of charts that a person writes.

use std::collections::BTreeSet;

use anyhow::{Context, bail, ensure};
use podless_bundles::Minor;
use podless_core::{
    cluster::is_dns_label,
    util::{graph::find_cycle, yaml},
};
use podless_helm::registry::Address;
use serde::Deserialize;

pub const BUNDLE_REPOSITORY: &str = "eks-anywhere-packages-bundles";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct List {
    /// Where bundles and mirrored charts go.
    pub registry: String,
    #[serde(default = "bundle_repository")]
    pub bundle_repository: String,
    /// As text, so that `1.30` stays `1.30`.
    kubernetes: Vec<String>,
    pub charts: Vec<Item>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Item {
    pub name: String,
    pub from: String,
    /// The chart's name in an HTTP repository, if it is not `name`.
    pub chart: Option<String>,
    /// The first is the latest.
    #[serde(default)]
    pub versions: Vec<String>,
    #[serde(default)]
    pub dependencies: Vec<String>,
    #[serde(default)]
    pub workload_only: bool,
    /// Only for these versions; for all if empty.
    #[serde(default)]
    kubernetes: Vec<String>,
}

fn bundle_repository() -> String {
    BUNDLE_REPOSITORY.into()
}

impl List {
    /// Everything that can be wrong without asking a registry is found here, before anything is pushed.
    pub fn parse(text: &str) -> anyhow::Result<Self> {
        let list: Self = yaml::parse(text)?;
        Address::parse(&list.registry, &list.bundle_repository).context("registry")?;
        ensure!(!list.kubernetes.is_empty(), "kubernetes: list at least one version, such as 1.34");
        ensure!(!list.charts.is_empty(), "charts: list at least one");
        for text in list.kubernetes.iter().chain(list.charts.iter().flat_map(|item| &item.kubernetes)) {
            ensure!(Minor::parse(text).is_some(), "kubernetes: {text:?} is not a version such as 1.34");
        }
        for Item { name, versions, kubernetes, .. } in &list.charts {
            ensure!(
                is_dns_label(name) && name.len() <= 53,
                "{name:?}: a name has up to 53 lower-case letters, digits and hyphens"
            );
            ensure!(BTreeSet::from_iter(versions).len() == versions.len(), "{name}: a version is listed twice");
            ensure!(
                minors(kubernetes).is_subset(&list.minors()),
                "{name}: its `kubernetes` names a version that the list's does not"
            );
        }
        for minor in list.minors() {
            list.check_graph(minor)?;
        }
        Ok(list)
    }

    pub fn minors(&self) -> BTreeSet<Minor> {
        minors(&self.kubernetes)
    }

    fn check_graph(&self, minor: Minor) -> anyhow::Result<()> {
        let items: Vec<_> = self.charts.iter().filter(|item| item.is_for(minor)).collect();
        let called = |name: &str| items.iter().filter(|item| item.name == name).copied().collect::<Vec<_>>();
        for Item { name, dependencies, .. } in &items {
            ensure!(called(name).len() == 1, "{name} is listed twice for {minor}");
            if let Some(unknown) = dependencies.iter().find(|needed| called(needed).is_empty()) {
                bail!("{name} depends on {unknown}, which is not listed for {minor}");
            }
        }
        let needs =
            |name: &&str| called(name).into_iter().flat_map(|item| &item.dependencies).map(String::as_str).collect();
        match find_cycle(items.iter().map(|item| item.name.as_str()), needs) {
            Some(path) => bail!("dependency cycle: {}", path.join(" -> ")),
            None => Ok(()),
        }
    }
}

impl Item {
    pub fn is_for(&self, minor: Minor) -> bool {
        self.kubernetes.is_empty() || minors(&self.kubernetes).contains(&minor)
    }
}

fn minors(texts: &[String]) -> BTreeSet<Minor> {
    texts.iter().filter_map(|text| Minor::parse(text)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(charts: &str) -> anyhow::Result<List> {
        List::parse(&format!("registry: r.example/team\nkubernetes: [1.30, v1.34]\ncharts: [{charts}]\n"))
    }

    #[test]
    fn versions_stay_as_they_were_typed() {
        let list = parse("{name: a, from: x, versions: [1.10, 1e3, on, 007], kubernetes: [1.30]}, {name: a, from: y, kubernetes: [1.34]}").unwrap();
        assert_eq!(list.minors().iter().map(Minor::to_string).collect::<Vec<_>>(), ["v1-30", "v1-34"]);
        assert_eq!(list.charts[0].versions, ["1.10", "1e3", "on", "007"]);
    }

    #[test]
    fn mistakes_are_named() {
        for (charts, message) in [
            ("{name: a, from: x, version: 1}", "line 3"),
            ("{name: A, from: x}", "lower-case"),
            ("{name: a, from: x}, {name: a, from: y}", "a is listed twice for v1-30"),
            ("{name: a, from: x, versions: [1, 1]}", "a: a version is listed twice"),
            ("{name: a, from: x, kubernetes: [1.3]}", "a version that the list's does not"),
            (
                "{name: a, from: x, dependencies: [b]}, {name: b, from: x, kubernetes: [1.30]}",
                "b, which is not listed for v1-34",
            ),
            (
                "{name: a, from: x, dependencies: [b]}, {name: b, from: x, dependencies: [a]}",
                "dependency cycle: a -> b -> a",
            ),
        ] {
            let error = format!("{:#}", parse(charts).err().unwrap());
            assert!(error.contains(message), "{charts}: {error}");
        }
    }
}

//! Finding the objects that a command is about.

use std::{fmt, sync::LazyLock};

use anyhow::bail;
use clap::Args;
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinitionNames;
use podless_core::{
    Condition, Error, Key, Ports, Report, Settings, Watch,
    format::FormatError,
    store::{Damaged, Outcome, Record},
};
use podless_sets::{PACKAGES, cluster_key};

use crate::{backend, reconcilers};

pub const READS_AT_ONCE: usize = 16;
/// The state that is shown for a record that cannot be read.
pub const UNREADABLE: &str = "unreadable";

/// A kind as it was typed, and perhaps a name.
#[derive(Clone, Debug)]
pub struct Named {
    kind: String,
    name: Option<String>,
}

impl Named {
    /// `KIND/NAME`
    pub fn object(text: &str) -> Result<Self, &'static str> {
        Self::kind_or_object(text)
            .ok()
            .filter(|named| named.name.is_some())
            .ok_or("expected KIND/NAME, such as package/web")
    }

    pub fn kind_or_object(text: &str) -> Result<Self, &'static str> {
        let (kind, name) = text.split_once('/').map_or((text, None), |(kind, name)| (kind, Some(name)));
        // `kubectl -o name` adds the group.
        let kind = kind.split('.').next().unwrap_or(kind);
        if kind.is_empty() || name.is_some_and(|name| name.is_empty() || name.contains('/')) {
            return Err("expected KIND or KIND/NAME, such as package/web");
        }
        Ok(Self { kind: kind.to_lowercase(), name: name.map(Into::into) })
    }

    /// As with kubectl, a kind may be typed in any case, in the plural, or by a short name.
    fn is_kind(&self, kind: &str) -> bool {
        static NAMES: LazyLock<Vec<CustomResourceDefinitionNames>> =
            LazyLock::new(|| reconcilers::all().iter().flat_map(|one| one.crds()).map(|crd| crd.spec.names).collect());
        let mut short =
            NAMES.iter().filter(|names| names.kind == kind).flat_map(|names| names.short_names.iter().flatten());
        let kind = kind.to_lowercase();
        let plurals = [format!("{kind}s"), format!("{kind}es"), format!("{}ies", kind.trim_end_matches('y'))];
        self.kind == kind || plurals.contains(&self.kind) || short.any(|name| *name == self.kind)
    }

    /// Whether the reconciler's records are worth reading. One that declares no kind may have any.
    fn concerns(&self, reconciler: &str) -> bool {
        let known = reconcilers::only(reconcilers::all(), &[reconciler.into()]);
        let watches: Vec<Watch> = known.iter().flat_map(|known| known.watches(&Settings::default())).collect();
        let is_for_set = reconciler == PACKAGES && self.is_kind(&cluster_key("", "").object.kind);
        watches.is_empty() || is_for_set || watches.iter().any(|watch| self.is_kind(&watch.resource.kind))
    }
}

impl fmt::Display for Named {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.kind, self.name.as_deref().unwrap_or("*"))
    }
}

#[derive(Args)]
pub struct Selector {
    /// Only this cluster. An object needs it only if several have its name
    #[arg(long, value_name = "NAME")]
    pub cluster: Option<String>,
    /// Only this namespace. An object needs it only if several have its name
    #[arg(short, long)]
    pub namespace: Option<String>,
}

impl Selector {
    /// The records here, by cluster, reconciler, kind, namespace and name.
    pub async fn records(&self, ports: &Ports, named: Option<&Named>) -> anyhow::Result<Vec<Record>> {
        let read = async |reconciler: &str, cluster: &str| records_of(ports, reconciler, cluster).await;
        self.gather(ports, named, read, |record| &record.key).await
    }

    /// The one record of that name.
    pub async fn record(&self, ports: &Ports, named: &Named) -> anyhow::Result<Record> {
        let found = one(self.records(ports, Some(named)).await?, named, |record| &record.key)?;
        found.ok_or_else(|| anyhow::anyhow!("podless knows no {named}; if it is new, the next scan will find it"))
    }

    /// Reads what each reconciler keeps for each cluster, and picks what is here and has that name.
    pub async fn gather<T>(
        &self,
        ports: &Ports,
        named: Option<&Named>,
        read: impl AsyncFn(&str, &str) -> Result<Vec<T>, Error>,
        key_of: fn(&T) -> &Key,
    ) -> anyhow::Result<Vec<T>> {
        let mut partitions = Vec::new();
        for cluster in backend::clusters(ports, self.cluster.as_deref()).await? {
            partitions.extend(cluster.reconcilers.into_iter().map(|reconciler| (reconciler, cluster.name.clone())));
        }
        for reconciler in reconcilers::all() {
            if self.cluster.is_none() && !reconcilers::serves_clusters(reconciler.as_ref()) {
                partitions.push((reconciler.name().into(), String::new()));
            }
        }
        partitions.retain(|(reconciler, _)| named.is_none_or(|named| named.concerns(reconciler)));

        let is_wanted = |Key { object, .. }: &Key| {
            self.namespace.as_ref().is_none_or(|namespace| *namespace == object.namespace)
                && named.is_none_or(|named| {
                    named.name.as_ref().is_none_or(|name| *name == object.name) && named.is_kind(&object.kind)
                })
        };
        let reads = stream::iter(&partitions).map(async |(reconciler, cluster)| {
            let mut found = read(reconciler, cluster).await?;
            found.retain(|item| is_wanted(key_of(item)));
            Ok::<_, Error>(found)
        });
        Ok(reads.buffered(READS_AT_ONCE).try_concat().await?)
    }
}

/// One reconciler's records for one cluster, with a stand-in for each that cannot be read.
pub async fn records_of(ports: &Ports, reconciler: &str, cluster: &str) -> Result<Vec<Record>, Error> {
    let rows = ports.table.all_records(reconciler, cluster).await?.into_iter();
    Ok(rows.filter_map(|row| row.map_or_else(|damaged| stand_in(&damaged, ports), Some)).collect())
}

/// Shows a row that cannot be read in its record's place.
fn stand_in(Damaged { address, error }: &Damaged, ports: &Ports) -> Option<Record> {
    let key = Key::at(address)?;
    let remedy = match error {
        FormatError::Newer(_) => "Use the newer podless.",
        FormatError::Malformed(_) if key.cluster.is_empty() => "Submit its document again.",
        FormatError::Malformed(_) => "The next scan rebuilds it; `podless wake` does so at once.",
    };
    let report = Report::new(Condition::Stalled, UNREADABLE, &format!("its record cannot be read: {error}"));
    let last = Outcome { at: ports.now(), report: Report { remedy: remedy.into(), ..report }, next: None, error: None };
    Some(Record { condition: Condition::Stalled, last: Some(last), ..Record::new(key) })
}

/// Refuses to choose among several.
pub fn one<T>(mut found: Vec<T>, named: &Named, key_of: fn(&T) -> &Key) -> anyhow::Result<Option<T>> {
    if found.len() > 1 {
        let place = |Key { cluster, object, .. }: &Key| match object.namespace.as_str() {
            "" => format!("\n  --cluster {cluster}"),
            namespace => format!("\n  --cluster {cluster} -n {namespace}"),
        };
        bail!("there is more than one {named}; choose with{}", found.iter().map(key_of).map(place).collect::<String>());
    }
    Ok(found.pop())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kind_may_be_typed_as_for_kubectl() {
        for (typed, kind, same) in [
            ("Package/web", "Package", true),
            ("packages/web", "Package", true),
            ("package.packages.eks.amazonaws.com/web.1", "Package", true),
            ("networkpolicies", "NetworkPolicy", true),
            ("pbc/dev", "PackageBundleController", true),
            ("pbc", "Package", false),
            ("package", "PackageBundle", false),
        ] {
            assert_eq!(Named::kind_or_object(typed).unwrap().is_kind(kind), same, "{typed}");
        }
        assert!(["web", "/web", "package/", "package/ns/web"].iter().all(|typed| Named::object(typed).is_err()));
    }

    proptest::proptest! {
        #[test]
        fn an_object_comes_back_as_it_is_shown(text in "[aB.é/]{0,8}") {
            if let Ok(named) = Named::object(&text) {
                assert_eq!(Named::object(&named.to_string()).unwrap().to_string(), named.to_string());
            }
        }
    }
}

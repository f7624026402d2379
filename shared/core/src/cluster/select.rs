//! Lists that the API server narrows. Their results are no inputs, and an empty namespace stands for every one.

use kube::api::{ApiResource, ListParams, VersionMatch};

use super::{Cluster, ClusterError, Object, checked, typed};

/// How recent a list must be. For the latest, an API server may have to decode every object of the kind from etcd.
#[derive(Clone, Copy, Debug)]
pub enum Freshness<'a> {
    Latest,
    /// No older than this resource version, which must be that of an object of the same kind.
    Since(&'a str),
    /// Whatever the API server's cache holds.
    Cached,
}

impl Cluster {
    /// The objects that have all these labels.
    pub async fn matching<K: Object>(
        &self,
        namespace: &str,
        labels: &[(&str, &str)],
        freshness: Freshness<'_>,
    ) -> Result<Vec<K>, ClusterError> {
        let term = |(label, value): &(&str, &str)| {
            label
                .split('/')
                .chain(Some(*value).filter(|value| !value.is_empty()))
                .try_for_each(|part| checked(part).map(drop))?;
            Ok(format!("{label}={value}"))
        };
        let selector = labels.iter().map(term).collect::<Result<Vec<_>, ClusterError>>()?.join(",");
        self.select(namespace, ListParams::default().labels(&selector), freshness).await
    }

    /// The objects whose `field` has none of these values; or all, if the kind's CRD does not make it selectable.
    pub async fn excepting<K: Object>(
        &self,
        namespace: &str,
        field: &'static str,
        values: &[&'static str],
        freshness: Freshness<'_>,
    ) -> Result<Vec<K>, ClusterError> {
        let selector = values.iter().map(|value| format!("{field}!={value}")).collect::<Vec<_>>().join(",");
        match self.select(namespace, ListParams::default().fields(&selector), freshness).await {
            Err(error) if error.code() == Some(400) => self.select(namespace, ListParams::default(), freshness).await,
            selected => selected,
        }
    }

    async fn select<K: Object>(
        &self,
        namespace: &str,
        params: ListParams,
        freshness: Freshness<'_>,
    ) -> Result<Vec<K>, ClusterError> {
        let params = match freshness {
            Freshness::Latest => params,
            Freshness::Since(version) => params.at(version).matching(VersionMatch::NotOlderThan),
            Freshness::Cached => params.match_any(),
        };
        let mut found = Vec::new();
        let keep = |object| typed(object).map(|object| found.push(object));
        self.page(&ApiResource::erase::<K>(&()), namespace, params, K::metadata_api(), keep).await?;
        Ok(found)
    }
}

//! A chart's group: finding it, and keeping its count.

use podless_core::{Cluster, ClusterError, cluster::Freshness};

use crate::{
    api::{Chart, ChartGroup},
    decide::{self, Ownership},
};

fn namespace(chart: &Chart) -> &str {
    chart.metadata.namespace.as_deref().unwrap_or_default()
}

/// The group that owns the chart's namespace, if it is also the one that the chart's spec names.
pub async fn own(cluster: &Cluster, chart: &Chart) -> Result<Option<ChartGroup>, ClusterError> {
    Ok(cluster.get::<ChartGroup>("", namespace(chart)).await?.filter(|group| group.is_named_by(chart)))
}

pub async fn ownership(cluster: &Cluster, chart: &Chart) -> Result<Ownership, ClusterError> {
    // A namespace is how a group's charts are deleted together, so only the CRD says nothing of the packages.
    if cluster.went_with_crd(chart).await? {
        return Ok(Ownership::Other("the chart went with its CRD"));
    }
    let charts = cluster.list_labelled("", &[], Freshness::Latest).await?;
    Ok(decide::ownership(chart, &cluster.list("").await?, &charts))
}

/// Returns whether the count needed no change.
///
/// A step that writes must count once more before it goes on. Its list may have been overtaken by a chart whose own
/// step found the old count right, and so wrote nothing that this write could conflict with.
pub async fn recount(cluster: &Cluster, chart: &Chart) -> Result<bool, ClusterError> {
    // Any write to a deleting group makes an aggregated API server remove it.
    let Some(mut group) = own(cluster, chart).await?.filter(|group| group.metadata.deletion_timestamp.is_none()) else {
        return Ok(true);
    };
    let count = decide::count(&group, &cluster.list(namespace(chart)).await?);
    if count == group.chart_count() {
        return Ok(true);
    }
    match cluster
        .update_status(&mut group, |group| group.status.get_or_insert_default().chart_count = Some(count))
        .await
    {
        Ok(()) => Ok(false),
        Err(error) if error.code() == Some(404) => Ok(true),
        Err(error) => Err(error),
    }
}

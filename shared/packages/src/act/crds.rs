//! Applies the files of a chart's `crds/`.

use podless_core::{Cluster, Obstacle};
use podless_helm::{
    crd,
    manifest::{CRD, ObjectError, condition, items, text},
};

use crate::observe::Change;

/// Returns the CRDs that Helm would not find yet.
pub async fn apply(cluster: &Cluster, changes: Vec<Change>) -> Result<Vec<Obstacle>, ObjectError> {
    let mut crds = Vec::new();
    for Change { object, live, .. } in changes {
        // Two subcharts may have the same CRD, and the first copy outdates what was read.
        let is_fresh = object.reference.kind == CRD && crds.iter().all(|(earlier, _)| *earlier != object.reference);
        let applied = match live.filter(|live| is_fresh && crd::is_current(&object.body, live)) {
            Some(live) => live,
            None => object.apply(cluster).await?,
        };
        if condition(&applied, "NamesAccepted", "False").is_some() {
            return Err(ObjectError::NamesTaken(object.reference.name));
        }
        crds.extend((object.reference.kind == CRD).then_some((object.reference, applied)));
    }
    // Helm goes by this list, which lags behind a CRD's being established.
    let served = cluster.served_kinds().await?;
    crds.retain(|(_, crd)| {
        let (group, kind) = (text(&crd["spec"]["group"]), text(&crd["spec"]["names"]["kind"]));
        let versions = items(&crd["spec"]["versions"]).filter(|version| version["served"] == true).count();
        condition(crd, "Established", "True").is_none()
            || !served.is_empty() && served.versions_of(group, kind).count() < versions
    });
    Ok(crds.into_iter().map(|(object, _)| Obstacle { object, problem: "it is not served yet".into() }).collect())
}

//! When a CRD may lose a field or a version. The API server then drops that from every resource.

use podless_helm::{
    chart::{Identity, plain},
    crd::{self, Writer},
    manifest::{CRD, is_helm_manager, items, text},
};
use serde_json::Value;

use crate::facts::{Context, Found, Options};

pub const NEWER_CRD: &str =
    "it was left as it is, since this chart's copy lacks a field or a version; to use that copy, apply it by hand";

#[derive(Debug, PartialEq)]
pub(crate) enum Loss {
    /// Nothing is lost, or a higher version of the chart that wrote the CRD takes it away.
    Allowed,
    /// No version says which copy is newer, so it is applied unless what it lacks is in use.
    IfUnused,
    /// The live copy is the newer one, or may be.
    StepBack,
}

pub(crate) fn loss(context: &Context, options: &Options, found: &Found) -> Loss {
    let live = found.live.as_ref().filter(|_| found.kind() == CRD);
    if !live.is_some_and(|live| crd::loses(live, &found.object.body)) || outranks(context, found) {
        return Loss::Allowed;
    }
    let adopts_manifests =
        options.adopts && context.chart.as_ref().is_some_and(|chart| chart.version == plain::VERSION);
    let is_unversioned = if found.written_by.is_some() { found.written_by == context.chart } else { adopts_manifests };
    if is_unversioned && !options.is_return { Loss::IfUnused } else { Loss::StepBack }
}

pub(crate) fn is_same_chart(context: &Context, found: &Found) -> bool {
    context.chart.as_ref().zip(found.written_by.as_ref()).is_some_and(|(chart, writer)| chart.name == writer.name)
}

/// Whether the chart is a higher version of the one that last wrote the CRD.
pub(crate) fn outranks(context: &Context, found: &Found) -> bool {
    context.chart.as_ref().zip(found.written_by.as_ref()).is_some_and(|(chart, writer)| chart.succeeds(writer))
}

/// The chart that last wrote a live CRD. `recent` gives the chart and the CRDs of each recent revision, oldest first.
pub(crate) fn writer<'a>(live: &Value, recent: impl FnOnce() -> &'a [(Identity, Vec<Value>)]) -> Option<Identity> {
    let wrote_versions = |entry: &&Value| entry["fieldsV1"]["f:spec"].get("f:versions").is_some();
    let managers: Vec<_> = items(&live["metadata"]["managedFields"]).filter(wrote_versions).collect();
    if !managers.is_empty() && !managers.iter().any(|entry| is_helm_manager(text(&entry["manager"]))) {
        return None;
    }
    // Without a note, a revision of this release may have written it only if its own copy has all that the CRD has.
    let covers = |copy: &Value| copy["metadata"]["name"] == live["metadata"]["name"] && !crd::loses(live, copy);
    match crd::noted_writer(live) {
        Writer::Chart(chart) => Some(chart),
        Writer::Unknown => None,
        Writer::NotAnnotated => Some(recent().iter().rfind(|(_, crds)| crds.iter().any(covers))?.0.clone()),
    }
}

//! What to do with each object that the release no longer has. Nothing else decides what is deleted.

use podless_helm::{
    crd,
    kinds::{is_custom_group, uninstall_rank},
    manifest::{CRD, HELM_MANAGER, RESOURCE_POLICY, is_kept},
};
use serde_json::{Value, json};

use crate::{
    facts::{Context, Found, Options, Survey},
    operation::{Keep, ObjectOperation},
    rules::{
        claim::TAKEN_OVER,
        kinds::{holds_data, is_deleting},
    },
};

/// For a release whose records are gone, and whose objects are known from elsewhere.
pub fn plan_removal(survey: Survey) -> Vec<ObjectOperation> {
    operations(&survey.context, &Options::default(), survey.unwanted)
}

/// Custom resources and their CRDs go first, and are gone before their operator goes, so that it can release its finalizers.
pub fn operations(context: &Context, options: &Options, mut unwanted: Vec<Found>) -> Vec<ObjectOperation> {
    let is_custom = |found: &Found| is_custom_group(found.object.group()) || found.kind() == CRD;
    unwanted.sort_by_cached_key(|found| uninstall_rank(found.kind()));
    let (custom, others): (Vec<_>, Vec<_>) = unwanted.into_iter().partition(is_custom);
    let [mut operations, others] = [custom, others]
        .map(|group| group.into_iter().filter_map(|found| one(context, options, found)).collect::<Vec<_>>());
    let deletes = |operations: &[ObjectOperation]| operations.iter().any(|it| !matches!(it, ObjectOperation::Keep(_)));
    if deletes(&operations) && deletes(&others) {
        operations.push(ObjectOperation::AwaitDeletion);
    }
    operations.extend(others);
    if context.chart.is_none() && deletes(&operations) {
        operations.push(ObjectOperation::AwaitDeletion);
    }
    operations
}

fn one(context: &Context, options: &Options, mut found: Found) -> Option<ObjectOperation> {
    let live = found.live.take()?;
    let is_moved = |crd: &Value| crd["kind"] == found.kind() && crd["metadata"]["name"] == found.object.reference.name;
    let (is_upgrade, was_deployed) = (context.chart.is_some(), found.deployed.is_some());
    let why = match found.kind() {
        _ if context.other_owner(&live).is_some() => return None,
        // It has been applied from `crds/`, where the chart has moved it.
        CRD if !context.owns(&live) && is_kept(&live) => return None,
        _ if options.crds.iter().any(is_moved) && (!context.owns(&live) || is_kept(&live)) => return None,
        _ if options.crds.iter().any(is_moved) => "it has moved to the chart's crds/, so no uninstall deletes it",
        _ if !context.owns(&live) && (!was_deployed || is_deleting(&live)) => return None,
        _ if is_deleting(&live) => return Some(ObjectOperation::Deleting(found.object.outline())),
        "Namespace" if !context.owns(&live) => "the release did not make it",
        _ if !context.owns(&live) => "it does not have the release's marks; delete it if it is not needed",
        _ if live["metadata"]["annotations"][TAKEN_OVER] == "true" => "it was there before the release took it over",
        // As in Helm, an upgrade goes by the live object's annotation, and an uninstall by the manifest's.
        _ if is_upgrade && (is_kept(&live) || holds_data(&live)) => {
            "it is no longer in the release; delete it if it is not needed"
        }
        _ if !is_upgrade && was_deployed && is_kept(&found.object.body) => "the chart asks to keep it",
        // An earlier upgrade has kept it, and said so then.
        _ if !is_upgrade && !was_deployed && is_kept(&live) => return None,
        _ if !is_upgrade && found.is_shared => "another release is installed in it",
        _ => return Some(ObjectOperation::Delete(found.object.outline(), live)),
    };
    let mut mark = json!({"metadata": {"annotations": {RESOURCE_POLICY: "keep"}}});
    if found.kind() == CRD {
        crd::note_writer(&mut mark, found.written_by.as_ref());
    }
    let mark = (context.owns(&live) && !is_kept(&live)).then_some((HELM_MANAGER, mark));
    Some(ObjectOperation::Keep(Keep { object: found.object.outline(), live, why: why.into(), mark }.into()))
}

/// The objects that only failed attempts have made.
pub fn leftovers(context: &Context, unwanted: &[Found]) -> Vec<Value> {
    let is_left =
        |found: &&Found| found.deployed.is_none() && found.live.as_ref().is_some_and(|live| context.owns(live));
    unwanted.iter().filter(is_left).map(|found| found.object.outline().body).collect()
}

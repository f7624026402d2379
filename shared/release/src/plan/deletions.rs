//! What to do with each object that the release no longer has. Nothing else decides what is deleted.

use podless_helm::{
    crd,
    hook::is_hook,
    kinds::{is_custom_group, uninstall_rank},
    manifest::{CRD, HELM_MANAGER, RESOURCE_POLICY, is_kept, items},
    object::Object,
};
use serde_json::{Value, json};

use crate::{
    facts::{Context, Found, KEPT, Moving, Options, Survey},
    operation::{Keep, ObjectOperation, Write},
    rules::{
        claim::TAKEN_OVER,
        kinds::{RETENTION, holds_data, is_data, is_deleting},
    },
};

const HOLDS_DATA: &str = "it may hold data";

/// For objects that no attempt deals with: those of a release whose records are gone, and those that were dropped.
pub fn plan_removal(survey: Survey, options: &Options) -> Vec<ObjectOperation> {
    operations(&survey.context, options, survey.unwanted)
}

/// Returns the outlines of the objects whose deletion must wait, and the other objects. A CRD is never deleted anyway.
pub fn defer(context: &Context, options: &Options, unwanted: Vec<Found>) -> (Vec<Value>, Vec<Found>) {
    let waits = |found: &Found| {
        let is_own = found.live.as_ref().is_some_and(|live| context.owns(live));
        options.defers_deletions && context.chart.is_some() && is_own && found.kind() != CRD
    };
    let (deferred, others): (Vec<_>, _) = unwanted.into_iter().partition(waits);
    (deferred.iter().map(|found| found.object.outline().body).collect(), others)
}

/// Custom resources and their CRDs go first, and are gone before their operator goes, so that it can release its finalizers.
pub fn operations(context: &Context, options: &Options, mut unwanted: Vec<Found>) -> Vec<ObjectOperation> {
    let is_custom = |found: &Found| is_custom_group(found.object.group()) || found.kind() == CRD;
    unwanted.sort_by_cached_key(|found| uninstall_rank(found.kind()));
    let (custom, others): (Vec<_>, Vec<_>) = unwanted.into_iter().partition(is_custom);
    let each = |mut found: Found| {
        let claims = std::mem::take(&mut found.claims);
        let last = one(context, options, found);
        let first = match &last {
            Some(ObjectOperation::Delete(object, live)) if options.keeps_data => spare_claims(object, live, claims),
            _ => Vec::new(),
        };
        first.into_iter().chain(last)
    };
    let [mut operations, others] = [custom, others].map(|group| group.into_iter().flat_map(each).collect::<Vec<_>>());
    let deletes = |operations: &[ObjectOperation]| {
        operations.iter().any(|it| matches!(it, ObjectOperation::Delete(..) | ObjectOperation::Deleting(_)))
    };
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
    if let Some(body) = found.heir.take().filter(|_| context.owns(&live) && !is_deleting(&live)) {
        return Some(ObjectOperation::Write(hand_back(found, body, live).into()));
    }
    let is_moved = |crd: &Value| crd["kind"] == found.kind() && crd["metadata"]["name"] == found.object.reference.name;
    let (is_upgrade, was_deployed) = (context.chart.is_some(), found.deployed.is_some());
    let is_own = context.owns(&live) || options.crds.iter().any(is_moved);
    let is_spared = !is_upgrade && options.keeps_data && is_data(&live) && is_own;
    let why = match found.kind() {
        _ if context.other_owner(&live).is_some() => return None,
        CRD if is_spared && !is_deleting(&live) => HOLDS_DATA,
        // The chart has made a hook of it.
        _ if !context.owns(&live) && is_hook(&live) => return None,
        // It has been applied from `crds/`, where the chart has moved it.
        CRD if !context.owns(&live) && is_kept(&live) => return None,
        _ if options.crds.iter().any(is_moved) && (!context.owns(&live) || is_kept(&live)) => return None,
        _ if options.crds.iter().any(is_moved) => "it has moved to the chart's crds/, so no uninstall deletes it",
        _ if !context.owns(&live) && (!was_deployed || is_deleting(&live)) => return None,
        // Someone else has deleted it, and it may not go for as long as another add-on uses it.
        _ if is_spared && is_deleting(&live) => return None,
        _ if is_deleting(&live) => return Some(ObjectOperation::Deleting(found.object.outline())),
        "Namespace" if !context.owns(&live) => "the release did not make it",
        _ if !context.owns(&live) => "it does not have the release's marks; delete it if it is not needed",
        _ if live["metadata"]["annotations"][TAKEN_OVER] == "true" => "it was there before the release took it over",
        _ if is_spared => HOLDS_DATA,
        _ if matches!(&options.moving, Moving::These(keys) if keys.contains(&found.object.key())) => {
            "the file has moved it to an add-on that the hot fix leaves as it is"
        }
        _ if matches!(options.moving, Moving::Unknown) => "it may have moved to an add-on that cannot be rendered",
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
    let is_left_behind = !is_upgrade && options.keeps_data;
    if is_left_behind {
        mark["metadata"]["annotations"][KEPT] = "true".into();
    }
    let mark = (context.owns(&live) && (!is_kept(&live) || is_left_behind)).then_some((HELM_MANAGER, mark));
    let keep = Keep { object: found.object.outline(), live, why: why.into(), is_abandoned: is_spared, mark };
    Some(ObjectOperation::Keep(keep.into()))
}

/// `body` is what another release renders, with that release's marks.
fn hand_back(found: Found, body: Value, live: Value) -> Write {
    let (earlier, mut object) = (found.earlier().cloned().collect(), found.object);
    object.body = body.clone();
    Write { object, rendered: body, live: Some(live), earlier, ..Write::default() }
}

/// What must come before a `StatefulSet` is deleted, so that Kubernetes does not delete its claims with it.
fn spare_claims(set: &Object, live: &Value, claims: Vec<(Object, Value)>) -> Vec<ObjectOperation> {
    let retain = json!({"spec": {RETENTION: {"whenDeleted": "Retain"}}});
    let keep = |(object, claim): (Object, Value)| {
        let owners = || items(&claim["metadata"]["ownerReferences"]);
        let others: Vec<_> = owners().filter(|owner| owner["uid"] != live["metadata"]["uid"]).collect();
        // The controller may be adding the reference just now, so the patch is sent even if none was seen.
        let may_be_owned = holds_data(live) || others.len() < owners().count();
        let mark = may_be_owned.then(|| (HELM_MANAGER, json!({"metadata": {"ownerReferences": others}})));
        ObjectOperation::Keep(Keep { object, live: claim, why: HOLDS_DATA.into(), is_abandoned: true, mark }.into())
    };
    let patch = holds_data(live).then(|| ObjectOperation::Patch(set.clone(), retain));
    patch.into_iter().chain(claims.into_iter().map(keep)).collect()
}

/// The objects that only failed attempts have made.
pub fn leftovers(context: &Context, unwanted: &[Found]) -> Vec<Value> {
    let is_left =
        |found: &&Found| found.deployed.is_none() && found.live.as_ref().is_some_and(|live| context.owns(live));
    unwanted.iter().filter(is_left).map(|found| found.object.outline().body).collect()
}

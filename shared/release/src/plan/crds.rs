//! What to do with the objects of a chart's `crds/`. They are applied before the chart is rendered, and never deleted.

use podless_helm::{
    crd,
    manifest::{CRD, RESOURCE_POLICY, condition, set_metadata},
};

use crate::{
    error::Refusal,
    facts::{Found, Options, Survey},
    operation::{Action, Keep, ObjectOperation, Write},
    rules::crds::{self, Loss, NEWER_CRD},
};

const OTHER_COPY: &str =
    "it was left as it is, since a higher version or another chart wrote it, and it has every field";

/// With `creates_only`, no CRD that exists is changed.
pub fn plan_crds(survey: Survey, options: &Options, creates_only: bool) -> (Vec<ObjectOperation>, Vec<Refusal>) {
    let (context, mut operations, mut refusals) = (&survey.context, Vec::new(), Vec::new());
    let (mut awaited, mut ends_step) = (Vec::new(), false);
    for found in survey.wanted.into_iter().filter(|found| found.live.is_none() || !creates_only) {
        let is_crd = found.kind() == CRD;
        let is_outranked =
            found.written_by.is_some() && found.written_by != context.chart && !crds::outranks(context, &found);
        let other_owner = found.live.as_ref().and_then(|live| context.other_owner(live));
        let loss = crds::loss(context, options, &found);
        let Found { mut object, live, in_use, manager, .. } = found;
        let why = other_owner.map(|release| format!("it belongs to release {release}"));
        // Another chart's copy that has all of this one's fields is as good.
        let is_enough = is_crd && is_outranked && live.as_ref().is_some_and(|live| !crd::loses(&object.body, live));
        let differs = live.as_ref().is_some_and(|live| live["spec"]["versions"] != object.body["spec"]["versions"]);
        let why = why.or((loss == Loss::StepBack).then(|| NEWER_CRD.into()));
        if let Some(why) = why.or((is_enough && differs).then(|| OTHER_COPY.into())) {
            let keep = Keep { object: object.outline(), live: live.unwrap_or_default(), why, ..Keep::default() };
            operations.push(ObjectOperation::Keep(keep.into()));
            continue;
        }
        let reference = &object.reference;
        refusals.extend(in_use.map(|used| Refusal::CrdInUse { object: reference.clone(), used }));
        refusals.extend(manager.map(|manager| Refusal::Managed { object: reference.clone(), manager }));
        let rendered = object.body.clone();
        // Real Helm would delete a CRD that the chart has moved here from its templates.
        set_metadata(&mut object.body, "annotations", RESOURCE_POLICY, "keep");
        crd::note_writer(&mut object.body, context.chart.as_ref());

        let is_new_version =
            |live| crd::served_versions(&object.body).any(|it| crd::served_versions(live).all(|old| old != it));
        let is_established = live.as_ref().is_some_and(|live| condition(live, "Established", "True").is_some());
        if is_crd && (!is_established || live.as_ref().is_some_and(is_new_version)) {
            awaited.push(object.outline());
        }
        let is_current = is_crd && live.as_ref().is_some_and(|live| crd::is_current(&object.body, live));
        if !is_enough && !is_current {
            ends_step |= is_crd && live.is_none();
            let action = if live.is_some() { Action::Change } else { Action::Create };
            let write = Write { action, object, rendered, live, ..Write::default() };
            operations.push(ObjectOperation::Write(write.into()));
        }
    }
    operations.extend((!awaited.is_empty()).then_some(ObjectOperation::AwaitCrds { crds: awaited, ends_step }));
    (operations, refusals)
}

//! Which hooks of an event run.

use podless_helm::{
    hook::{DeletePolicy, Event, is_hook},
    manifest::{CRD, ObjectError, text},
};

use crate::{
    attempt::{Attempt, HookSlot},
    error::Refusal,
    facts::{Context, Found, Options},
    operation::{Keep, ObjectOperation, Operation},
    progress::{ATTEMPT, HookId},
    rules::{
        crds::{self, Loss, NEWER_CRD},
        kinds::holds_data,
    },
};

pub fn operations(
    context: &Context,
    options: &Options,
    attempt: &Attempt,
    surveyed: &[(HookId, Found)],
    event: Event,
    refusals: &mut Vec<Refusal>,
) -> Result<Vec<Operation>, ObjectError> {
    if options.skips_hooks && event != Event::Test || attempt.slots(event)?.is_empty() {
        return Ok(Vec::new());
    }
    let mut operations = Vec::new();
    for slot in attempt.slots_left(event)? {
        let found = surveyed.iter().find(|(id, _)| *id == slot.id).map(|(_, found)| found);
        let is_ours = |live: &serde_json::Value| {
            text(&live["metadata"]["annotations"][ATTEMPT]) == attempt.progress.token(slot.id)
        };
        let Some((found, live)) =
            found.and_then(|found| Some((found, found.live.as_ref().filter(|live| !is_ours(live))?)))
        else {
            operations.push(Operation::RunHook(slot));
            continue;
        };
        if let Some(why) = reason_to_leave(context, options, attempt, &slot, found) {
            let keep = Keep { object: found.object.outline(), live: live.clone(), why, ..Keep::default() };
            operations.push(Operation::Objects(vec![ObjectOperation::Keep(keep.into())]));
            continue;
        }
        let object = found.object.reference.clone();
        // The hook would delete or overwrite it, and whoever made it did not mean it for a hook.
        let is_foreign = !found.has_run && !is_hook(live) && !context.owns(live) && !options.adopts;
        refusals.extend(match context.other_owner(live) {
            Some(release) => Some(Refusal::OtherRelease { object, release }),
            None => (is_foreign && found.kind() != CRD).then_some(Refusal::Unowned(object)),
        });
        operations.push(Operation::RunHook(slot));
    }
    operations.push(Operation::EndHooks(event));
    Ok(operations)
}

/// For a hook whose object exists already.
fn reason_to_leave(
    context: &Context,
    options: &Options,
    attempt: &Attempt,
    slot: &HookSlot,
    found: &Found,
) -> Option<String> {
    if found.kind() == CRD {
        let other_owner = found.live.as_ref().and_then(|live| context.other_owner(live));
        let is_older = crds::loss(context, options, found) == Loss::StepBack || found.in_use.is_some();
        return other_owner
            .map(|release| format!("it belongs to release {release}"))
            .or(is_older.then(|| NEWER_CRD.into()));
    }
    // What the chart deletes after use holds nothing for long.
    (holds_data(&slot.body) && !attempt.deletes(slot, DeletePolicy::Succeeded))
        .then(|| "it is a hook that Helm would delete and create again; to have that, delete it".into())
}

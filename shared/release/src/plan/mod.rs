//! From an attempt and a survey to every operation, in order. Nothing here reads or writes.
//!
//! The order is: the record, the hooks before, the CRDs, the other objects, the deletions, the hooks after.

use std::sync::Arc;

use podless_helm::{
    manifest::{self, ObjectError, RESOURCE_POLICY, identity, set_metadata},
    records::{ADOPTING_LABEL, Content, Mark, Packed, RECORD_LIMIT, RECORD_SLACK},
};
use serde_json::Value;

use crate::{
    attempt::Attempt,
    error::{Error, Refusal},
    facts::{Options, Survey},
    operation::{Action, ObjectOperation, Operation, Plan},
    progress::Verb,
};

mod crds;
mod deletions;
mod hooks;
#[cfg(test)]
mod tests;
mod writes;

pub use crds::plan_crds;
pub use deletions::plan_removal;
use writes::Writes;

/// For an attempt that is resumed, it lists only what is left.
pub fn plan(mut attempt: Attempt, survey: Survey, options: &Options) -> Result<Plan, Error> {
    let Survey { context, has_objects, wanted, mut unwanted, hooks } = survey;
    let (verb, (before, after), is_applied) = (attempt.verb(), attempt.verb().events(), attempt.progress.is_applied);
    let mut refusals = Vec::new();
    let mut hooks_of = |event| hooks::operations(&context, options, &attempt, &hooks, event, &mut refusals);
    let first = if is_applied { Vec::new() } else { hooks_of(before)? };
    let last = after.map(&mut hooks_of).transpose()?.unwrap_or_default();

    // An object that the chart has made a hook of is replaced by that hook before anything is deleted.
    let is_hook_first = |body: &Value| {
        let is_it = |hook: &Value| identity(hook, &context.namespace) == identity(body, &context.namespace);
        first.iter().any(|operation| matches!(operation, Operation::RunHook(slot) if is_it(&slot.body)))
    };
    unwanted.retain(|found| !verb.makes_revision() || !is_hook_first(&found.object.body));

    let hook_bodies = attempt.content.hook_objects()?;
    let is_in_chart = wanted.iter().any(|it| it.kind() == "Namespace" && it.object.reference.name == context.namespace);
    let has_pods_first =
        first.iter().any(|operation| matches!(operation, Operation::RunHook(slot) if slot.is_awaited()));
    let mut writes = Writes::new(&context, options, wanted, &hook_bodies, has_pods_first);
    refusals.append(&mut writes.refusals);
    attempt.progress.is_client_side |= writes.is_client_side;

    let mut operations = Vec::new();
    if !attempt.is_resumed() {
        if options.creates_namespace && context.is_new {
            operations.push(Operation::CreateNamespace { is_in_chart });
        }
        let mut record = None;
        if verb.makes_revision() {
            attempt.progress.leftovers = deletions::leftovers(&context, &unwanted);
            let packed = Packed::new(recorded(&attempt.content, &writes, &context.namespace)?)?;
            refusals.extend((packed.size() > RECORD_LIMIT - RECORD_SLACK).then(|| Refusal::TooLarge(packed.size())));
            attempt.content = Arc::clone(&record.insert(packed).content);
        }
        // Until it has succeeded, deleting the release's owner backs out of taking objects over.
        let takes_over =
            |it: &ObjectOperation| matches!(it, ObjectOperation::Write(it) if it.action == Action::TakeOver);
        if let Some(labels) =
            attempt.labels.as_mut().filter(|_| verb == Verb::Install && writes.operations.iter().any(takes_over))
        {
            labels.insert(ADOPTING_LABEL.into(), "true".into());
        }
        if let Some(labels) = attempt.labels.as_mut().filter(|_| options.awaits_jobs && writes.holds_jobs) {
            labels.extend([Mark::JobsHeld.on(attempt.content.version)]);
        }
        operations.push(Operation::Begin(record));
    }
    operations.push(Operation::Objects(writes.kept));
    operations.extend(first);
    if !is_applied && verb != Verb::Test {
        if !has_objects {
            operations.push(Operation::LookAgain);
            return Ok(Plan { attempt, operations, refusals });
        }
        let (dropped, unwanted) = deletions::defer(&context, options, unwanted);
        attempt.progress.dropped = dropped;
        writes.operations.extend(deletions::operations(&context, options, unwanted));
        operations.push(Operation::Objects(writes.operations));
        operations.extend((!last.is_empty()).then_some(Operation::MarkApplied));
    }
    operations.extend(last);
    operations.push(Operation::Finish);
    Ok(Plan { attempt, operations, refusals })
}

/// Real Helm goes by the record alone, so that must not give the release what is someone else's.
fn recorded(content: &Content, writes: &Writes, namespace: &str) -> Result<Content, ObjectError> {
    let mut content = content.clone();
    let is_among =
        |bodies: &[Value], body: &Value| bodies.iter().any(|it| identity(it, namespace) == identity(body, namespace));
    if !writes.left_out.is_empty() || !writes.shared.is_empty() {
        content.set_manifest(manifest::rewrite(content.manifest(), |body| {
            let mut body = Some(body).filter(|body| !is_among(&writes.left_out, body))?.clone();
            if is_among(&writes.shared, &body) {
                set_metadata(&mut body, "annotations", RESOURCE_POLICY, "keep");
            }
            Some(body)
        })?);
    }
    Ok(content)
}

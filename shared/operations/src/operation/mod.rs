//! One step for one Operation.

use kube::{ResourceExt, api::DeleteParams};
use podless_core::{Failure, Id, Next};

use crate::{
    api::{
        AppDeployment, AppDeploymentSpec, OPERATION_FINALIZER, Operation, OperationPhase as Phase, OperationSpec,
        OperationStatus,
    },
    cache_key, names,
    run::Run,
    validate,
};

mod plan;

use plan::{Action, Diff};

const FAILED: &str = "ReconcileFailed";

pub async fn step(run: &mut Run<'_, OperationSpec>) -> Result<Next, Failure> {
    let mut status = run.object.status();
    run.report(status.phase, "");
    if run.object.is_terminating() {
        return tear_down(run, status).await;
    }
    run.hold(OPERATION_FINALIZER).await?;
    if run.expire_at(run.object.spec.expire_at.clone()).await?.is_break() {
        return Ok(Next::Now);
    }
    if let Err(invalid) = validate::operation(&run.object.spec, "spec") {
        return run.refuse(FAILED, &invalid).await;
    }

    let children = run.children().await?;
    status.cache_key = cache_key(&run.object.spec.applications);
    match plan::decide(&run.object, &children) {
        Action::Begin => {
            if status.operation_id.is_empty() {
                status.operation_id = Id::random().to_string();
            }
            enter(run, status, Phase::Reconciling).await
        }
        Action::Apply(diff) => {
            run.save(status).await?;
            wait_for(run, Phase::Reconciling, &diff.unready);
            let applied = apply(run, diff).await;
            run.or_warn(FAILED, applied).await
        }
        Action::Finish => {
            run.cluster.update(&mut run.object, Operation::stamp).await?;
            enter(run, status, Phase::Reconciled).await
        }
        Action::Rest => Ok(Next::Settled),
    }
}

/// Needs no valid spec, so an Operation can always be deleted.
async fn tear_down(run: &mut Run<'_, OperationSpec>, status: OperationStatus) -> Result<Next, Failure> {
    match status.phase {
        _ if !run.is_held(OPERATION_FINALIZER) => Ok(Next::Settled),
        Phase::Deleted => run.release(OPERATION_FINALIZER).await,
        Phase::Deleting => {
            let children: Vec<AppDeployment> = run.children().await?;
            if children.is_empty() {
                return enter(run, status, Phase::Deleted).await;
            }
            let prefix = format!("{}-", status.operation_id);
            let left: Vec<_> = children.iter().map(|child| child.name_any().replacen(&prefix, "", 1)).collect();
            wait_for(run, Phase::Deleting, &left);
            let delete = plan::next_to_go(children.iter().collect(), run.object.spec.teardown_order);
            apply(run, Diff { delete, ..Diff::default() }).await
        }
        Phase::New | Phase::Reconciling | Phase::Reconciled => enter(run, status, Phase::Deleting).await,
    }
}

async fn apply(run: &Run<'_, OperationSpec>, diff: Diff<'_>) -> Result<Next, Failure> {
    // An update or a deletion can be complete at once, and then no change would come to wake us.
    let next = if diff.update.is_empty() && diff.delete.is_empty() { Next::Settled } else { Next::Now };
    // A child may start as soon as it is written, and must not find a dependency still ready for its old spec.
    for (child, spec) in diff.update {
        run.respecify(&mut child.clone(), &spec).await?;
    }
    for child in &diff.create {
        run.cluster.create(child).await?;
    }
    for child in diff.delete {
        run.cluster.delete(child, DeleteParams::background()).await?;
    }
    Ok(next)
}

async fn enter(run: &mut Run<'_, OperationSpec>, status: OperationStatus, phase: Phase) -> Result<Next, Failure> {
    run.save(OperationStatus { phase, ..status }).await?;
    run.report(phase, "");
    Ok(Next::Now)
}

fn wait_for(run: &Run<'_, OperationSpec>, phase: Phase, applications: &[String]) {
    let detail =
        if applications.is_empty() { String::new() } else { format!("waiting for {}", applications.join(", ")) };
    run.report(phase, &detail);
    for application in applications {
        run.waits_for::<AppDeploymentSpec>(&names::deployment(&run.object.status().operation_id, application), "");
    }
}

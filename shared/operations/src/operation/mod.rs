//! One step for one Operation.

use kube::api::DeleteParams;
use podless_core::{ClusterError, Failure, Id, Next};

use crate::{
    api::{
        AppDeployment, AppDeploymentSpec, OPERATION_FINALIZER, Operation, OperationPhase as Phase, OperationSpec,
        OperationStatus, RequirementSpec, Spec,
    },
    cache_key,
    expiry::Expiry,
    names,
    removal::KEPT,
    revision::Revised,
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
    let mut expire_at = run.object.spec.expire_at.clone();
    if Expiry::of(expire_at.as_deref(), run.step.now()) == Expiry::Reached {
        expire_at = template(run).await?.map_or(expire_at, |template| template.expire_at);
    }
    if run.expire_at(expire_at).await?.is_break() {
        return Ok(Next::Now);
    }
    if let Err(invalid) = validate::operation(&run.object.spec, "spec") {
        return run.refuse(FAILED, &invalid).await;
    }

    let children = run.children().await?;
    status.cache_key = cache_key(&run.object.spec.applications);
    let action = plan::decide(&run.object, &children);
    let is_final =
        matches!(&action, Action::Inherit(_)) || matches!(&action, Action::Apply(diff) if !diff.delete.is_empty());
    if is_final && template(run).await?.is_some_and(|template| template.revision() != run.object.spec.revision()) {
        enter(run, status, Phase::Reconciling).await?;
        run.report(Phase::Reconciling, "waiting for its Requirement to hand down a newer template");
        return Ok(Next::Settled);
    }
    match action {
        Action::Begin => {
            if status.operation_id.is_empty() {
                // If the status was lost, a new id would have every child torn down.
                let known = children.first().map(|child| child.spec.op_id.clone()).filter(|id| !id.is_empty());
                status.operation_id = known.unwrap_or_else(|| Id::random().to_string());
            }
            enter(run, status, Phase::Reconciling).await
        }
        Action::Inherit(inherited) => {
            for (child, spec) in inherited {
                let accept = |child: &mut AppDeployment| {
                    child.spec = spec;
                    child.stamp();
                };
                run.cluster.update(&mut child.clone(), accept).await?;
            }
            Ok(Next::Now)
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
        Action::Rest => run.rest().await,
    }
}

/// The template of the Requirement that owns the Operation. The Operation's spec is a copy, which may be out of date.
async fn template(run: &Run<'_, OperationSpec>) -> Result<Option<OperationSpec>, Failure> {
    let Some(owner) = run.object.controller().filter(|owner| owner.kind == RequirementSpec::KIND) else {
        return Ok(None);
    };
    let requirement = run.get::<RequirementSpec>(&owner.name).await?;
    Ok(requirement.filter(|requirement| requirement.owns(&run.object)).map(|requirement| requirement.spec.template))
}

/// Needs no valid spec, so an Operation can always be deleted.
async fn tear_down(run: &mut Run<'_, OperationSpec>, status: OperationStatus) -> Result<Next, Failure> {
    match status.phase {
        // With `--cascade=orphan` the children are to stay, and Kubernetes is about to disown them.
        _ if !run.is_held(OPERATION_FINALIZER) || run.is_held("orphan") => Ok(Next::Settled),
        Phase::Deleted => run.release(OPERATION_FINALIZER).await,
        Phase::Deleting => {
            let children: Vec<AppDeployment> = match run.children().await {
                // They have gone with their CRD, and waiting for it would block the deletion for good.
                Err(ClusterError::NotServed(_)) => Vec::new(),
                children => children?,
            };
            if children.is_empty() {
                return enter(run, status, Phase::Deleted).await;
            }
            if run.object.went_with_a_crd(run.cluster).await? {
                return disown(run, children).await;
            }
            wait_for(run, Phase::Deleting, &children.iter().map(AppDeployment::application).collect::<Vec<_>>());
            apply(run, plan::removal(&run.object, &children)).await
        }
        Phase::New | Phase::Reconciling | Phase::Reconciled => enter(run, status, Phase::Deleting).await,
    }
}

/// Lets the children stand alone, since the garbage collector would delete them once the Operation has gone.
async fn disown(run: &Run<'_, OperationSpec>, children: Vec<AppDeployment>) -> Result<Next, Failure> {
    run.warn(KEPT, "a CRD was deleted; the applications stay, and deleting their AppDeployments tears them down").await;
    for mut child in children {
        run.cluster.update(&mut child, |child| child.metadata.owner_references = None).await?;
    }
    Ok(Next::Now)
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

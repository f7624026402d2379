//! One step for one `AppDeployment`.

use kube::{ResourceExt, api::DeleteParams};
use podless_core::{ClusterError, Failure, Next, util::text::describe};

use crate::{
    api::{
        AppDeployment, AppDeploymentPhase as Phase, AppDeploymentSpec, AppDeploymentStatus, DEPLOYMENT_FINALIZER, Job,
        Operation,
    },
    names::{self, Stage},
    removal::KEPT,
    run::Run,
    validate,
};

mod job;
mod plan;
mod retry;

use job::Seen;
use plan::{Provision, Teardown, Wait};
use retry::Setback;

const INVALID: &str = "InvalidApplication";
const NOT_CREATED: &str = "FailedCreateJob";

impl AppDeployment {
    /// The application's name, unless that was cut to make the object's.
    pub(crate) fn application(&self) -> String {
        self.name_any().replacen(&format!("{}-", self.spec.op_id), "", 1)
    }

    /// The names of the objects that this one depends on.
    pub(crate) fn dependency_names(&self) -> impl Iterator<Item = String> {
        self.spec.dependencies.iter().map(|application| names::deployment(&self.spec.op_id, application))
    }
}

pub async fn step(run: &mut Run<'_, AppDeploymentSpec>) -> Result<Next, Failure> {
    run.report(run.object.status().phase, "");
    if run.object.is_terminating() {
        return if run.is_held(DEPLOYMENT_FINALIZER) { tear_down(run).await } else { run.rest().await };
    }
    if let Err(invalid) = validate::deployment(&run.object.spec) {
        return run.refuse(INVALID, &invalid).await;
    }
    run.hold(DEPLOYMENT_FINALIZER).await?;
    provision(run).await
}

async fn provision(run: &mut Run<'_, AppDeploymentSpec>) -> Result<Next, Failure> {
    let phase = run.object.status().phase;
    if run.object.is_inherited() && run.object.controller().is_none_or(|owner| owner.kind != Operation::KIND) {
        // Without a stamp, no later edit would be noticed. An Operation stamps its own children.
        run.cluster.update(&mut run.object, AppDeployment::stamp).await?;
    }
    let job = read_job(run, Stage::Provision).await?;
    let unmet = if phase == Phase::Pending { unmet_dependencies(run).await? } else { Vec::new() };
    match plan::provision(&run.object, Seen::of(job.as_ref(), &run.object), unmet.is_empty()) {
        Provision::Enter(phase) => enter(run, phase).await,
        Provision::Begin => {
            run.cluster.update(&mut run.object, AppDeployment::stamp).await?;
            enter(run, Phase::Deploying).await
        }
        Provision::Stop(job) => stop(run, job).await,
        Provision::Create => {
            if let Some(setback) = Setback::recall(run)?.filter(|setback| setback.holds(run)) {
                return Ok(setback.wait(run));
            }
            let created = create(run, Stage::Provision).await;
            run.or_warn(NOT_CREATED, created).await
        }
        Provision::Retry(job) => retry::after_failure(run, job).await,
        Provision::Discard(job) => {
            run.cluster.delete(job, DeleteParams::background()).await?;
            run.rest().await
        }
        Provision::Wait(why) => {
            wait(run, why, &unmet);
            run.rest().await
        }
    }
}

async fn tear_down(run: &mut Run<'_, AppDeploymentSpec>) -> Result<Next, Failure> {
    let jobs = [read_job(run, Stage::Provision).await?, read_job(run, Stage::Teardown).await?];
    let [up, down] = jobs.each_ref().map(|job| Seen::of(job.as_ref(), &run.object));
    let (reason, message) = match plan::teardown(&run.object, up, down) {
        Teardown::Enter(phase) => return enter(run, phase).await,
        Teardown::Stop(job) => return stop(run, job).await,
        Teardown::Wait(why) => return Ok(wait(run, why, &[])),
        Teardown::Release => {
            for job in [up, down].into_iter().filter_map(Seen::ours) {
                run.cluster.delete(job, DeleteParams::background()).await?;
            }
            return run.release(DEPLOYMENT_FINALIZER).await;
        }
        Teardown::Create if run.object.went_with_a_crd(run.cluster).await? => (KEPT, "a CRD was deleted".into()),
        Teardown::Create => match create(run, Stage::Teardown).await {
            Err(error) if is_final(&error) => (NOT_CREATED, format!("spec.teardown: {error}")),
            created => return run.or_warn(NOT_CREATED, created).await,
        },
        Teardown::Skip(invalid) => (INVALID, invalid.to_string()),
        Teardown::GiveUp(job) => ("TeardownJobFailed", explain(run, job).await),
    };
    let message = format!("{message}; the application is deleted without its teardown");
    run.warn(reason, &message).await;
    enter(run, Phase::Deleted).await?;
    run.report(Phase::Deleted, &message);
    Ok(Next::Now)
}

/// Whether the API server will never accept the Job, so that retrying would block the deletion for good.
fn is_final(error: &ClusterError) -> bool {
    match error.code() {
        // An admission webhook or policy that denies it can be mended.
        Some(400 | 422) => !error.to_string().contains(" denied "),
        Some(403) => error.to_string().contains("because it is being terminated"),
        _ => false,
    }
}

async fn read_job(run: &Run<'_, AppDeploymentSpec>, stage: Stage) -> Result<Option<Job>, ClusterError> {
    run.get(&names::job(stage, &run.object.name_any())).await
}

async fn unmet_dependencies(run: &Run<'_, AppDeploymentSpec>) -> Result<Vec<String>, ClusterError> {
    let mut unmet = Vec::new();
    for application in &run.object.spec.dependencies {
        let dependency: Option<AppDeployment> =
            run.get(&names::deployment(&run.object.spec.op_id, application)).await?;
        if !dependency.is_some_and(|dependency| dependency.is_ready()) {
            unmet.push(application.clone());
        }
    }
    Ok(unmet)
}

async fn create(run: &Run<'_, AppDeploymentSpec>, stage: Stage) -> Result<Next, ClusterError> {
    match run.cluster.create(&job::build(&run.object, stage)).await {
        Ok(_) => Ok(wait(run, Wait::Running, &[])),
        // Another application with the same Job name was quicker.
        Err(error) if error.is_already_exists() => Ok(Next::Now),
        Err(error) => Err(error),
    }
}

/// In the foreground, so that the Job stays in sight until its pods have ended.
async fn stop(run: &Run<'_, AppDeploymentSpec>, job: &Job) -> Result<Next, Failure> {
    run.cluster.delete(job, DeleteParams::foreground()).await?;
    Ok(Next::Now)
}

async fn explain(run: &Run<'_, AppDeploymentSpec>, job: &Job) -> String {
    let (namespace, uid) = (job.namespace(), job.uid().unwrap_or_default());
    let pods = run.cluster.search(namespace.as_deref(), "batch.kubernetes.io/controller-uid", &uid).await;
    let pods = pods.unwrap_or_else(|error| {
        tracing::warn!(error = describe(&error), "the pods of a failed Job cannot be read");
        Vec::new()
    });
    format!("Job {} failed: {}", job.name_any(), job::cause(job, &pods))
}

async fn enter(run: &mut Run<'_, AppDeploymentSpec>, phase: Phase) -> Result<Next, Failure> {
    run.save(AppDeploymentStatus { phase, last_failure: String::new(), ..run.object.status() }).await?;
    run.report(phase, "");
    Ok(Next::Now)
}

fn wait(run: &Run<'_, AppDeploymentSpec>, why: Wait, unmet: &[String]) -> Next {
    let status = run.object.status();
    let detail = match why {
        Wait::Nothing => String::new(),
        Wait::Dependencies => format!("waiting for {}", unmet.join(", ")),
        Wait::Running if status.last_failure.is_empty() => "its Job is running".into(),
        Wait::Running => format!("its Job is running again, after {}", status.last_failure),
        Wait::Busy => "waiting for an earlier Job to go".into(),
    };
    match (why, Setback::recall(run)) {
        (Wait::Running, Ok(Some(setback))) if status.phase == Phase::Deploying => setback.report(run, &detail),
        _ => run.report(status.phase, &detail),
    }
    for application in unmet {
        run.waits_for::<AppDeploymentSpec>(&names::deployment(&run.object.spec.op_id, application), "");
    }
    Next::Settled
}

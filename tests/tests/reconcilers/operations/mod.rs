//! The four kinds one step at a time, with a real API server, Job controller and garbage collector.

use std::collections::BTreeSet;

use anyhow::ensure;
use k8s_openapi::api::batch::v1::Job;
use kube::api::{ListParams, Patch, PatchParams};
use podless_core::{Key, Next};
use podless_operations::{
    Operations,
    api::{AppDeploymentSpec as App, OperationPhase, OperationSpec as Op, RequirementPhase, RequirementSpec, Spec},
};
use podless_testbed::{
    ControlPlane, Fault, Result, Stepped, Stepper, eventually,
    operations::{Site, job},
};
use serde_json::{Value, json};

mod crashes;
mod deployments;
mod engine;
mod invalid;
mod lifecycle;
mod ours;
mod pools;
mod removal;
mod requirements;
mod safeguards;

use {deployments::*, invalid::*, lifecycle::*, pools::*, requirements::*, safeguards::*};

podless_testbed::on_both_crds!("operations":
    a_new_operation_gets_its_finalizer_id_and_key,
    children_are_created_updated_and_deleted,
    ready_children_make_an_operation_reconciled,
    an_expired_object_is_deleted,
    a_deleted_operation_outlasts_its_children,
    #[full] each_validation_rule_is_named_and_starts_no_job,
    an_application_waits_for_its_dependencies,
    a_provision_job_is_created_replaced_and_removed,
    a_teardown_runs_once_however_it_ends,
    cache_keys_match_the_vectors_in_any_order,
    a_new_cache_fills_and_an_expired_one_goes,
    a_pool_is_trimmed_and_topped_up,
    an_uncached_requirement_gets_its_own_operation,
    #[full] the_first_cached_requirement_starts_a_pool,
    the_second_cached_requirement_takes_a_member_and_the_pool_refills,
    an_edited_template_is_provisioned_again,
    #[full] a_requirement_that_misses_the_cache_gets_its_own_operation,
    namesakes_leave_each_others_children_alone,
    an_operation_asks_to_be_woken_at_its_expiry,
    a_crash_after_every_write_repeats_no_job,
    an_empty_teardown_needs_no_job,
    #[full] applications_with_the_same_job_name_take_turns,
    #[full] a_failing_job_is_retried_ever_more_slowly_and_says_why,
    a_running_provision_is_stopped_before_the_teardown,
    a_teardown_that_cannot_run_does_not_block_deletion,
    a_deleted_namespace_is_not_held_up,
    a_failing_operation_still_expires_on_time,
    a_change_without_an_owner_wakes_the_owner,
    a_member_that_was_just_taken_is_not_trimmed,
    a_member_with_another_teardown_is_not_taken,
    an_invalid_object_gets_one_event_and_can_be_deleted,
    an_expiry_that_was_put_off_tears_nothing_down,
    an_expired_object_is_deleted_only_as_it_was_read,
    an_application_that_was_put_back_is_not_torn_down,
    a_deletion_follows_the_last_edit_and_its_own_options,
    a_job_that_lost_one_pod_goes_on,
    a_renamed_application_is_torn_down_first,
    #[always] what_the_original_provisioned_is_taken_as_it_stands,
    #[full] a_requirement_is_not_ready_while_an_application_is_not,
    #[always] a_settled_object_writes_nothing_whatever_its_crd_drops,
    #[full] samples_are_accepted_as_they_come_from_upstream,
);

/// What the Job controller says of a Job that has failed.
const SPENT: &str = "Job has reached the specified backoff limit";

/// A namespace, and an engine that steps only when told to.
struct Bench {
    site: Site,
    stepper: Stepper,
}

impl Bench {
    async fn new(plane: &ControlPlane) -> Result<Self> {
        Ok(Self { site: Site::new(plane).await?, stepper: Stepper::new(Operations::default(), plane, "c", &[]).await? })
    }

    fn key<S: Spec>(&self, name: &str) -> Key {
        self.stepper.key(S::KIND, &self.site.namespace, name)
    }

    async fn step<S: Spec>(&self, name: &str) -> Result<Stepped> {
        self.stepper.step(&self.key::<S>(name)).await
    }

    /// Steps until the object waits for something else. A failed step is an error.
    async fn settle<S: Spec>(&self, name: &str) -> Result<Next> {
        self.stepper.settle(&self.key::<S>(name)).await?.next.map_err(anyhow::Error::msg)
    }

    /// Creates an object and settles it.
    async fn start<S: Spec>(&self, name: &str, spec: Value) -> Result<Next> {
        self.site.create::<S>(name, spec).await?;
        self.settle::<S>(name).await
    }

    /// The keys of this namespace that a scan pokes or whose timer is due, which is all that podless relies on.
    async fn due(&self) -> Result<BTreeSet<Key>> {
        let (records, now) = (self.stepper.ports.table.records(Operations::NAME, "c").await?, self.stepper.ports.now());
        let timed = records.into_iter().filter(|record| record.due.is_some_and(|due| due <= now));
        let keys = self.stepper.scan().await?.into_iter().chain(timed.map(|record| record.key));
        Ok(keys.filter(|key| key.object.namespace == self.site.namespace).collect())
    }

    /// Steps whatever is due and lets every pod succeed, until `goal` holds.
    async fn run_until(&self, goal: impl AsyncFn() -> Result<()>) -> Result<()> {
        let turn = || async {
            for key in self.due().await? {
                self.stepper.settle(&key).await?;
            }
            self.site.kubelet.succeed_all().await?;
            goal().await
        };
        eventually("the goal", turn).await
    }

    /// Runs one step, and kills it as soon as its first write is applied.
    async fn crash(&self, key: &Key) -> Result<bool> {
        self.stepper.proxy.spoil(|call| call.is_write().then_some(Fault::StallAfter));
        let killed = self.stepper.step_until(key, self.stepper.proxy.stalled()).await?.is_none();
        self.stepper.proxy.mend();
        if killed {
            self.stepper.outlast_lease();
        }
        Ok(killed)
    }

    fn refuse(&self, method: &'static str, path: &'static str) {
        self.stepper
            .proxy
            .spoil(move |call| (call.method == method && call.path.contains(path)).then_some(Fault::Refuse(500)));
    }

    async fn jobs(&self) -> Result<Vec<Job>> {
        Ok(self.site.api::<Job>().list(&ListParams::default()).await?.items)
    }

    /// Ends the Job with its pod. Its retries are taken away first, since Kubernetes waits for minutes between them.
    async fn end_job(&self, name: &str, code: i32) -> Result<()> {
        if code == 0 {
            return self.end_pod(name, code).await;
        }
        let jobs = self.site.api::<Job>();
        jobs.patch(name, &PatchParams::default(), &Patch::Merge(json!({"spec": {"backoffLimit": 0}}))).await?;
        self.end_pod(name, code).await?;
        let failed = || async {
            let conditions = jobs.get(name).await?.status.and_then(|status| status.conditions).unwrap_or_default();
            ensure!(conditions.iter().any(|condition| condition.type_ == "Failed"), "{conditions:?}");
            Ok(())
        };
        eventually("the Job to fail", failed).await
    }

    /// Ends the Job's pod, and waits until the Job controller has counted it.
    async fn end_pod(&self, name: &str, code: i32) -> Result<()> {
        self.site.kubelet.exit_job(name, code).await?;
        let counted = || async {
            let status = self.site.api::<Job>().get(name).await?.status.unwrap_or_default();
            ensure!(status.succeeded.or(status.failed) > Some(0), "{status:?}");
            Ok(())
        };
        eventually("the Job controller", counted).await
    }

    /// Checks that the object has one Warning, which begins with `start`.
    async fn warned(&self, name: &str, start: &str) -> Result<()> {
        let warnings = self.site.warnings(name).await?;
        ensure!(matches!(&warnings[..], [only] if only.starts_with(start)), "expected {start:?}, found {warnings:?}");
        Ok(())
    }

    async fn is_reconciled(&self, name: &str) -> Result<()> {
        let status = self.site.status::<Op>(name).await?;
        ensure!(status.phase == OperationPhase::Reconciled, "{status:?}");
        Ok(())
    }

    async fn is_ready(&self, name: &str) -> Result<()> {
        let status = self.site.status::<RequirementSpec>(name).await?;
        ensure!(status.phase == RequirementPhase::Ready, "{status:?}");
        Ok(())
    }

    /// Brings an Operation to `Reconciled` without running its Jobs.
    async fn fake_provision(&self, name: &str) -> Result<Next> {
        self.settle::<Op>(name).await?;
        let operation = self.site.get::<Op>(name).await?;
        for child in self.site.list::<App>().await?.iter().filter(|child| operation.owns(child)) {
            self.site.force_phase::<App>(&kube::ResourceExt::name_any(child), "Ready").await?;
        }
        self.settle::<Op>(name).await
    }
}

/// An `AppDeployment`'s spec, for the Operation `id`.
fn application() -> Value {
    json!({"opId": "id", "provision": job("up"), "teardown": job("down")})
}

fn with(mut spec: Value, pointer: &str, value: Value) -> Value {
    let field = pointer.split('/').fold(&mut spec, |parent, part| match part.parse::<usize>() {
        Ok(index) => &mut parent[index],
        Err(_) => &mut parent[part],
    });
    *field = value;
    spec
}

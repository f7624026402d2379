//! Nothing is torn down or provisioned again on stale evidence, and `Ready` is said only of what is ready.

use anyhow::{Context, ensure};
use kube::{
    ResourceExt,
    api::{DeleteParams, Patch, PatchParams, PostParams},
};
use podless_core::Next;
use podless_operations::api::{
    AppDeploymentPhase, AppDeploymentSpec as App, CacheSpec, Operation, OperationSpec as Op, Requirement,
    RequirementPhase, RequirementSpec as Req,
};
use podless_testbed::{
    ControlPlane, Result, eventually,
    operations::{graph, in_seconds, job},
};
use serde_json::{Value, json};

use super::{Bench, application, with};

const FAR: &str = "2099-01-01T00:00:00Z";

impl Bench {
    /// A Requirement called `env` whose Jobs have all run.
    pub async fn environment(plane: &ControlPlane, template: Value) -> Result<Self> {
        let bench = Self::new(plane).await?;
        bench.site.create::<Req>("env", json!({"template": template, "enableCache": false})).await?;
        bench.run_until(async || bench.is_ready("env").await).await?;
        bench.rest().await.map(|()| bench)
    }

    /// Steps until nothing is due. No pod ends.
    pub async fn rest(&self) -> Result<()> {
        let turn = || async {
            let due = self.due().await?;
            for key in &due {
                self.stepper.settle(key).await?;
            }
            ensure!(due.is_empty(), "{due:?} were due");
            Ok(())
        };
        eventually("the steps to end", turn).await
    }

    async fn job_names(&self) -> Result<Vec<String>> {
        Ok(self.jobs().await?.iter().map(ResourceExt::name_any).collect())
    }
}

pub async fn an_expiry_that_was_put_off_tears_nothing_down(plane: &ControlPlane) -> Result<()> {
    let bench = Bench::environment(plane, with(graph("db"), "expireAt", json!(in_seconds(3600)))).await?;
    bench.site.edit::<Req>("env", json!({"template": {"expireAt": FAR}})).await?;
    bench.stepper.advance(std::time::Duration::from_hours(2));
    // The Operation still has the old time, and is stepped first.
    bench.step::<Op>("env").await?;
    assert!(!bench.site.get::<Op>("env").await?.is_terminating());
    bench.rest().await?;
    assert_eq!(bench.site.get::<Op>("env").await?.spec.expire_at.as_deref(), Some(FAR));
    bench.is_ready("env").await
}

pub async fn an_expired_object_is_deleted_only_as_it_was_read(plane: &ControlPlane) -> Result<()> {
    let bench = Bench::new(plane).await?;
    let spec = json!({"operationTemplate": graph("a"), "expireTime": in_seconds(-1)});
    let read = bench.site.create::<CacheSpec>("pool", spec).await?;
    let sent: Value = serde_json::from_str(&bench.step::<CacheSpec>("pool").await?.writes[0].body)?;
    assert_eq!(sent["preconditions"], json!({"uid": read.uid(), "resourceVersion": read.resource_version()}));
    Ok(())
}

pub async fn an_application_that_was_put_back_is_not_torn_down(plane: &ControlPlane) -> Result<()> {
    let bench = Bench::environment(plane, graph("db web")).await?;
    bench.site.edit::<Req>("env", json!({"template": graph("web")})).await?;
    bench.settle::<Req>("env").await?;
    bench.site.edit::<Req>("env", json!({"template": graph("db web")})).await?;
    bench.settle::<Op>("env").await?;
    bench.rest().await?;
    assert_eq!(bench.job_names().await?, [""; 0]);
    bench.is_ready("env").await
}

pub async fn a_deletion_follows_the_last_edit_and_its_own_options(plane: &ControlPlane) -> Result<()> {
    for orphan in [false, true] {
        let bench = Bench::new(plane).await?;
        bench.site.create::<Op>("op", graph("db")).await?;
        bench.run_until(async || bench.is_reconciled("op").await).await?;
        bench.site.edit::<Op>("op", with(graph("db"), "applications/0/teardown", job("db:mended"))).await?;
        let params = if orphan { DeleteParams::orphan() } else { DeleteParams::background() };
        bench.site.api::<Operation>().delete("op", &params).await?;
        bench.run_until(async || bench.site.has_no::<Op>().await).await?;
        assert_eq!(bench.site.kubelet.images_run(), &["db:up", "db:mended"][..if orphan { 1 } else { 2 }]);
    }
    Ok(())
}

pub async fn a_job_that_lost_one_pod_goes_on(plane: &ControlPlane) -> Result<()> {
    let bench = Bench::new(plane).await?;
    bench.start::<App>("app", application()).await?;
    for (name, phase) in
        [("provision-app", AppDeploymentPhase::Deploying), ("teardown-app", AppDeploymentPhase::Deleting)]
    {
        let started = || async {
            bench.settle::<App>("app").await?;
            ensure!(bench.job_names().await? == [name]);
            Ok(())
        };
        eventually(name, started).await?;
        bench.end_pod(name, 137).await?;
        assert_eq!(bench.settle::<App>("app").await?, Next::Settled, "{name}");
        assert_eq!(
            (bench.site.status::<App>("app").await?.phase, bench.job_names().await?),
            (phase, vec![name.into()])
        );
        bench.site.delete::<App>("app").await?;
    }
    assert_eq!(bench.site.warnings("app").await?, [""; 0]);
    Ok(())
}

pub async fn a_renamed_application_is_torn_down_first(plane: &ControlPlane) -> Result<()> {
    let bench = Bench::environment(plane, graph("db web")).await?;
    let id = bench.site.status::<Req>("env").await?.operation_id;
    let template = with(graph("database web"), "applications/1/provision", job("web:2"));
    bench.site.edit::<Req>("env", json!({"template": template})).await?;
    bench.rest().await?;
    assert_eq!(bench.job_names().await?, [format!("teardown-{id}-db")]);
    bench.run_until(async || bench.is_ready("env").await).await?;
    let mut ran = bench.site.kubelet.images_run().split_off(2);
    ran[1..].sort();
    assert_eq!(ran, ["db:down", "database:up", "web:2"]);
    Ok(())
}

pub async fn what_the_original_provisioned_is_taken_as_it_stands(plane: &ControlPlane) -> Result<()> {
    let limited = |memory: &str| {
        let resources = "applications/0/provision/template/spec/containers/0/resources";
        with(graph("db"), resources, json!({"limits": {"memory": memory}}))
    };
    // The difference lies at either level, and the objects are met in any order.
    for (member_has, first) in [("1Gi", "Operation"), ("1Gi", "Requirement"), ("2Gi", "AppDeployment")] {
        let bench = Bench::new(plane).await?;
        let site = &bench.site;
        let requirement = site.create::<Req>("env", json!({"template": limited("2Gi"), "enableCache": true})).await?;
        let member = requirement.child::<Op>("member", serde_json::from_value(limited(member_has))?);
        let member = site.api().create(&PostParams::default(), &member).await?;
        let provisioned = with(limited("1Gi")["applications"][0].clone(), "opId", json!("id"));
        site.api()
            .create(&PostParams::default(), &member.child::<App>("id-db", serde_json::from_value(provisioned)?))
            .await?;

        let key = podless_operations::cache_key(&member.spec.applications);
        let status = json!({"phase": "Reconciled", "cacheKey": key, "operationId": "id", "conditions": []});
        let params = PatchParams::default();
        site.api::<Operation>().patch_status("member", &params, &Patch::Merge(json!({"status": status}))).await?;
        let status = json!({"phase": "Ready", "originalCacheKey": key, "operationName": "member", "operationId": "", "conditions": []});
        site.api::<Requirement>().patch_status("env", &params, &Patch::Merge(json!({"status": status}))).await?;
        site.force_phase::<App>("id-db", "Ready").await?;

        let keys = [bench.key::<Op>("member"), bench.key::<Req>("env"), bench.key::<App>("id-db")];
        bench.stepper.settle(keys.iter().find(|key| key.object.kind == first).context("no key")?).await?;
        bench.rest().await?;
        assert_eq!(bench.job_names().await?, [""; 0], "{first} first");
        bench.is_ready("env").await?;
        assert_eq!(site.status::<Req>("env").await?.operation_id, "id");

        site.edit::<Req>("env", json!({"template": limited("3Gi")})).await?;
        bench.rest().await?;
        assert_eq!(bench.job_names().await?, ["provision-id-db"], "a later edit counts");
    }
    Ok(())
}

pub async fn a_requirement_is_not_ready_while_an_application_is_not(plane: &ControlPlane) -> Result<()> {
    let bench = Bench::environment(plane, graph("db")).await?;
    bench.site.delete::<App>(&bench.site.names::<App>().await?.concat()).await?;
    bench.rest().await?;
    assert_eq!(bench.site.status::<Req>("env").await?.phase, RequirementPhase::Operating);
    bench.run_until(async || bench.is_ready("env").await).await
}

pub async fn a_settled_object_writes_nothing_whatever_its_crd_drops(plane: &ControlPlane) -> Result<()> {
    let bench = Bench::environment(plane, graph("db")).await?;
    bench.site.create::<CacheSpec>("pool", json!({"operationTemplate": graph("a")})).await?;
    bench.rest().await?;
    for record in bench.stepper.ports.table.records("operations", "c").await? {
        let writes = bench.stepper.step(&record.key).await?.writes;
        assert!(writes.is_empty(), "{}: {writes:?}", record.key);
    }
    Ok(())
}

use std::time::Duration;

use anyhow::{Context, ensure};
use k8s_openapi::api::core::v1::Namespace;
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, PostParams},
};
use podless_core::Next;
use podless_operations::api::{
    AppDeployment, AppDeploymentPhase as Phase, AppDeploymentSpec as App, OperationSpec as Op,
};
use podless_testbed::{ControlPlane, Result, operations::graph};
use serde_json::{Value, json};

use super::{Bench, SPENT, application, with};

impl Bench {
    async fn phase(&self, name: &str) -> Result<Phase> {
        Ok(self.site.status::<App>(name).await?.phase)
    }

    /// An `AppDeployment` called `app` that is deleted before it has provisioned anything.
    async fn doomed(plane: &ControlPlane, teardown: Value) -> Result<Self> {
        let bench = Self::new(plane).await?;
        bench.start::<App>("app", with(application(), "dependencies", json!(["absent"]))).await?;
        bench.site.edit::<App>("app", json!({"teardown": teardown})).await?;
        bench.site.delete::<App>("app").await?;
        Ok(bench)
    }
}

pub async fn an_application_waits_for_its_dependencies(plane: &ControlPlane) -> Result<()> {
    let bench = Bench::new(plane).await?;
    let spec = with(application(), "opId", json!("test-op-id"));
    bench.start::<App>("app", with(spec.clone(), "dependencies", json!(["test-app-1", "test-app-2"]))).await?;
    for dependency in ["test-op-id-test-app-1", "test-op-id-test-app-2"] {
        assert_eq!(bench.phase("app").await?, Phase::Pending);
        bench.site.create::<App>(dependency, spec.clone()).await?;
        assert_eq!((bench.settle::<App>("app").await?, bench.phase("app").await?), (Next::Settled, Phase::Pending));
        bench.site.force_phase::<App>(dependency, "Ready").await?;
        bench.step::<App>("app").await?;
    }
    assert_eq!((bench.phase("app").await?, bench.site.warnings("app").await?), (Phase::Deploying, vec![]));
    Ok(())
}

pub async fn a_provision_job_is_created_replaced_and_removed(plane: &ControlPlane) -> Result<()> {
    let bench = Bench::new(plane).await?;
    let own = json!({"name": "Z", "value": "1"});
    let spec = with(application(), "provision/template/spec/containers/0/env", json!([own]));
    let spec = with(spec, "provision/template/spec/restartPolicy", json!("Never"));
    let mut app = AppDeployment::new(&bench.site.namespace, "app", serde_json::from_value(spec)?);
    app.labels_mut().insert("team".into(), "blue".into());
    let app = bench.site.api().create(&PostParams::default(), &app).await?;
    bench.refuse("POST", "/jobs");
    assert!(bench.stepper.settle(&bench.key::<App>("app")).await?.retries_in(10));
    bench.warned("app", "FailedCreateJob: boom").await?;
    bench.stepper.proxy.mend();
    assert_eq!(bench.settle::<App>("app").await?, Next::Settled);

    let first = bench.jobs().await?.pop().context("no Job")?;
    assert_eq!((&*first.name_any(), first.labels()), ("provision-app", app.labels()));
    assert_eq!(Some(first.owner_references()[0].uid.clone()), app.uid());
    let spec = serde_json::to_value(&first.spec)?;
    let pod = &spec["template"]["spec"];
    assert_eq!(
        json!([
            spec["backoffLimit"],
            spec["ttlSecondsAfterFinished"],
            pod["restartPolicy"],
            pod["containers"][0]["env"]
        ]),
        json!([10, 3600, "OnFailure", [own, {"name": "OPERATION_ID", "value": "id"}]])
    );

    bench.end_job("provision-app", 1).await?;
    bench.stepper.advance(bench.step::<App>("app").await?.timer.context("no retry")?);
    bench.step::<App>("app").await?;
    assert_ne!(bench.jobs().await?.pop().context("no second Job")?.uid(), first.uid());

    bench.end_job("provision-app", 0).await?;
    assert_eq!(bench.settle::<App>("app").await?, Next::Settled);
    assert_eq!((bench.phase("app").await?, bench.jobs().await?.len()), (Phase::Ready, 0));
    assert!(bench.step::<App>("app").await?.writes.is_empty());
    Ok(())
}

pub async fn a_failing_job_is_retried_ever_more_slowly_and_says_why(plane: &ControlPlane) -> Result<()> {
    let bench = Bench::new(plane).await?;
    let key = bench.key::<App>("app");
    bench.start::<App>("app", application()).await?;
    for (attempt, seconds) in [(1, 10.0), (2, 20.0), (3, 40.0)] {
        bench.end_job("provision-app", 7).await?;
        // A failure counts once, however many steps it takes to deal with it.
        assert!(attempt != 2 || bench.crash(&key).await?);
        let before = bench.stepper.ports.now();
        let Ok(Next::At(retry)) = bench.step::<App>("app").await?.next else { anyhow::bail!("no retry") };
        let why =
            format!("attempt {attempt}: Job provision-app failed: container main exited with code 7 (Error); {SPENT}");
        assert_eq!(bench.site.warnings("app").await?.last(), Some(&format!("ProvisionJobFailed: {why}")));
        let last = bench.stepper.ports.table.record(&key).await?.and_then(|record| record.last).context("no record")?;
        assert!(last.report.detail.starts_with(&why), "{}", last.report.detail);

        if attempt != 2 {
            let [upper, lower] = [before, last.at].map(|from| retry.duration_since(from).as_secs_f64() / seconds);
            assert!(upper >= 0.9 && lower <= 1.1, "attempt {attempt} waits until {retry}");
        }
        if attempt == 3 {
            let early = bench.step::<App>("app").await?;
            assert_eq!((early.next, early.writes.len()), (Ok(Next::At(retry)), 0));
            bench.stepper.ports.wake(&key).await?;
        } else {
            bench.stepper.advance(Duration::from_mins(1));
        }
        assert_eq!((bench.settle::<App>("app").await?, bench.jobs().await?.len()), (Next::Settled, 1));
    }
    assert_eq!(bench.site.warnings("app").await?.len(), 3);
    Ok(())
}

pub async fn a_teardown_runs_once_however_it_ends(plane: &ControlPlane) -> Result<()> {
    for code in [0, 3] {
        let bench = Bench::doomed(plane, json!({})).await?;
        assert_eq!((bench.settle::<App>("app").await?, bench.phase("app").await?), (Next::Settled, Phase::Deleting));
        bench.end_job("teardown-app", code).await?;
        bench.step::<App>("app").await?;
        assert_eq!((bench.phase("app").await?, bench.jobs().await?.len()), (Phase::Deleted, 1));
        assert_eq!((bench.settle::<App>("app").await?, bench.jobs().await?.len()), (Next::Gone, 0));
        bench.site.has_no::<App>().await?;
        assert_eq!(bench.site.kubelet.images_run(), ["down"]);
        match code {
            0 => assert_eq!(bench.site.warnings("app").await?, [""; 0]),
            _ => bench.warned("app", "TeardownJobFailed: Job teardown-app failed: container main exited").await?,
        }
    }
    Ok(())
}

pub async fn an_empty_teardown_needs_no_job(plane: &ControlPlane) -> Result<()> {
    for template in [json!({"spec": null}), json!({"metadata": {}, "spec": {"containers": []}})] {
        let bench = Bench::doomed(plane, json!({"template": template})).await?;
        assert_eq!(bench.settle::<App>("app").await?, Next::Gone);
        assert_eq!((bench.jobs().await?.len(), bench.site.warnings("app").await?.len()), (0, 0));
    }
    Ok(())
}

pub async fn a_teardown_that_cannot_run_does_not_block_deletion(plane: &ControlPlane) -> Result<()> {
    let unknown_policy = json!({"template": {"spec": {"dnsPolicy": "Guess"}}});
    for (teardown, warning) in [
        (json!({"suspend": true}), "InvalidApplication: spec.teardown.suspend: "),
        (
            unknown_policy,
            "FailedCreateJob: spec.teardown: Job.batch \"teardown-app\" is invalid: spec.template.spec.dns",
        ),
    ] {
        let bench = Bench::doomed(plane, teardown).await?;
        assert_eq!(bench.settle::<App>("app").await?, Next::Gone);
        bench.warned("app", warning).await?;
    }
    Ok(())
}

pub async fn a_deleted_namespace_is_not_held_up(plane: &ControlPlane) -> Result<()> {
    let bench = Bench::doomed(plane, json!({})).await?;
    Api::<Namespace>::all(plane.client().await?).delete(&bench.site.namespace, &DeleteParams::default()).await?;
    bench.run_until(async || bench.site.has_no::<App>().await).await
}

pub async fn a_running_provision_is_stopped_before_the_teardown(plane: &ControlPlane) -> Result<()> {
    let bench = Bench::new(plane).await?;
    bench.start::<App>("app", application()).await?;
    bench.site.delete::<App>("app").await?;
    bench.step::<App>("app").await?;
    let writes = bench.step::<App>("app").await?.writes;
    assert!(
        matches!(&writes[..], [stop] if stop.path.ends_with("/provision-app") && stop.body.contains("Foreground")),
        "{writes:?}"
    );
    let replaced = || async {
        bench.settle::<App>("app").await?;
        let jobs: Vec<_> = bench.jobs().await?.iter().map(ResourceExt::name_any).collect();
        assert!(jobs.len() <= 1, "both run: {jobs:?}");
        ensure!(jobs == ["teardown-app"], "{jobs:?}");
        Ok(())
    };
    podless_testbed::eventually("the teardown Job", replaced).await
}

pub async fn applications_with_the_same_job_name_take_turns(plane: &ControlPlane) -> Result<()> {
    let bench = Bench::new(plane).await?;
    bench.start::<Op>("op", graph("twenty-characters-xx-one twenty-characters-xx-two")).await?;
    let children = bench.site.names::<App>().await?;
    for child in &children {
        assert_eq!(bench.settle::<App>(child).await?, Next::Settled);
    }
    let [job] = &bench.jobs().await?[..] else { anyhow::bail!("the names do not collide") };
    bench.end_job(&job.name_any(), 0).await?;
    bench.settle::<App>(&children[1]).await?;
    assert_eq!(bench.phase(&children[1]).await?, Phase::Deploying);

    // The change that frees the name wakes the one that waits for it.
    for change in bench.stepper.settle(&bench.key::<App>(&children[0])).await?.published {
        bench.stepper.handle(&change).await?;
    }
    assert_eq!(bench.jobs().await?.pop().context("no second Job")?.owner_references()[0].name, children[1]);
    bench.run_until(async || bench.is_reconciled("op").await).await?;
    assert_eq!(bench.site.kubelet.images_run(), ["twenty-characters-xx-one:up", "twenty-characters-xx-two:up"]);
    Ok(())
}

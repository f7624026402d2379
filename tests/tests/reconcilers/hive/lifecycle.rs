use std::time::Duration;

use anyhow::Context;
use k8s_openapi::api::core::v1::Namespace;
use kube::api::DeleteParams;
use podless_core::{Message, Next, Settings, engine::Engine};
use podless_hive::{Answer, Hive, Phase, Request};
use podless_testbed::{Fault, Result, eventually, hive::READY};
use serde_json::json;

use super::{Bench, CHECK, LOG_FIELDS, SETTINGS, shard};

#[tokio::test]
async fn ready_needs_all_three_conditions() -> Result<()> {
    let bench = Bench::waiting("Adopt").await?;
    let [provisioned, certificate, reachable] = READY;
    for conditions in [
        &[][..],
        &[("Hibernating", "False")],
        &[provisioned, certificate],
        &[certificate, reachable],
        &[provisioned, certificate, ("Unreachable", "True")],
        &[provisioned, certificate, ("Unreachable", "Unknown")],
    ] {
        bench.subject.set_conditions(conditions).await?;
        assert_eq!(bench.settle_in(Phase::WaitingReady).await?.next, Ok(CHECK), "{conditions:?}");
    }
    bench.subject.set_conditions(&[provisioned, certificate, reachable, ("ProvisionFailed", "True")]).await?;
    assert_eq!(bench.settle_in(Phase::Ready).await?.timer, None);
    assert!(bench.status().await?.ever_ready);
    Ok(())
}

#[tokio::test]
async fn a_missing_deployment_fails_and_is_not_made_again() -> Result<()> {
    let resetting = Bench::ready("Adopt").await?;
    resetting.accepted(Request::ResetCorrelation(resetting.subject.id.clone())).await?;
    for mut bench in [Bench::waiting("Install").await?, Bench::waiting("Adopt").await?, resetting] {
        bench.subject.api("ClusterDeployment").await?.delete("cluster", &DeleteParams::default()).await?;
        assert!(bench.step().await?.writes.is_empty());
        assert_eq!(bench.failure().await?.reason, "ClusterDeploymentNotFound");
        if bench.subject.document["mode"] == "Install" {
            bench.submit_next().await?;
            assert_eq!(bench.failure().await?.reason, "ClusterDeploymentNotFound");
        }
        assert!(bench.subject.deployment().await.is_err());
    }
    Ok(())
}

#[tokio::test]
async fn an_install_ends_when_hive_says_installed() -> Result<()> {
    let bench = Bench::waiting("Install").await?;
    bench.subject.set_conditions(&[("ProvisionFailed", "False")]).await?;
    assert_eq!(bench.settle_in(Phase::Installing).await?.next, Ok(CHECK));
    bench.subject.finish_install().await?;
    bench.settle_in(Phase::Ready).await.map(drop)
}

#[tokio::test]
async fn a_reset_keeps_resource_and_foreign_keys() -> Result<()> {
    let bench = Bench::ready("Adopt").await?;
    assert_eq!(bench.log_fields().await?.get("correlation_id"), None);
    for (before, after) in [
        (json!({"correlation_id": "c"}), json!({})),
        (
            json!({"correlation_id": "c", "resource_name": "prod", "team": "x"}),
            json!({"resource_name": "prod", "team": "x"}),
        ),
    ] {
        bench.subject.patch(json!({"metadata": {"annotations": {LOG_FIELDS: before.to_string()}}})).await?;
        bench.accepted(Request::ResetCorrelation(bench.subject.id.clone())).await?;
        let writes = bench.settle_in(Phase::Ready).await?.writes;
        assert!(matches!(&*writes, [patch] if patch.body.contains("resourceVersion") && !patch.body.contains("spec")));
        assert_eq!(bench.log_fields().await?, after);
    }
    Ok(())
}

#[tokio::test]
async fn a_delete_removes_what_there_is() -> Result<()> {
    let bench = Bench::new("Adopt").await?;
    bench.submit().await?;
    bench.accepted(Request::Delete(bench.subject.id.clone())).await?;
    bench.stepper.proxy.spoil(|_| Some(Fault::Refuse(500)));
    assert_eq!(bench.settle_in(Phase::Deleted).await?.timer, None, "nothing was applied, so Hive is not asked");
    assert!(matches!(bench.ask(Request::Submit(bench.subject.document.clone())).await?, Answer::Refused(_)));

    let bench = Bench::new("Adopt").await?;
    bench.submit().await?;
    bench.stepper.proxy.spoil(|call| call.is_write().then_some(Fault::Refuse(500)));
    bench.settle_in(Phase::Applying).await?;
    bench.accepted(Request::Delete(bench.subject.id.clone())).await?;
    for code in [500, 422] {
        bench.stepper.proxy.spoil(move |_| Some(Fault::Refuse(code)));
        assert!(bench.settle_in(Phase::Deleting).await?.timer.is_some());
        assert_eq!(bench.status().await?.last_error.as_deref(), Some("boom"));
    }
    bench.stepper.proxy.mend();
    assert!(bench.settle_in(Phase::Deleted).await?.writes.is_empty(), "the namespace was never made");
    Ok(())
}

#[tokio::test]
async fn reads_are_retried_until_the_deadline() -> Result<()> {
    for (mode, phase, reason) in
        [("Install", Phase::Installing, "InstallTimeout"), ("Adopt", Phase::WaitingReady, "ReadyTimeout")]
    {
        let bench = Bench::waiting(mode).await?;
        bench.stepper.proxy.spoil(|_| Some(Fault::Disconnect));
        assert!(bench.settle_in(phase).await?.retries_in(10));
        bench.stepper.advance(Duration::from_secs(3601));
        let error = bench.failure().await?;
        assert_eq!((&*error.reason, error.status_code, &*error.code), (reason, 500, "DeploymentFailed"));
        assert_eq!(bench.log_fields().await?["correlation_id"], "c-1", "a failure leaves everything for diagnosis");
    }
    let late = Bench::waiting("Adopt").await?;
    late.stepper.advance(Duration::from_secs(301));
    late.subject.set_conditions(&READY).await?;
    late.settle_in(Phase::Ready).await.map(drop)
}

#[tokio::test]
async fn nothing_is_touched_until_the_flag_is_on_and_then_only_the_shard() -> Result<()> {
    let mut bench = Bench::new("Adopt").await?;
    (bench.subject.document["shard"], bench.subject.shard) = (json!(2), shard(2).await?);
    bench.submit().await?;

    // Any read of a secret would fail the step.
    let no_secrets = std::sync::Arc::new(podless_local::FileSecrets::new(podless_testbed::scratch("none")?, None));
    let ports = podless_core::Ports { secrets: no_secrets, ..bench.stepper.ports.clone() };
    let off: Settings = SETTINGS.into_iter().filter(|(name, _)| !name.starts_with("ARO_")).collect();
    let (engine, key) = (
        Engine::new(std::sync::Arc::new(Hive::default()), ports.clone(), off.clone()),
        podless_hive::key(&bench.subject.id),
    );
    engine.handle(&Message::Poke { key: key.clone() }, ports.now() + Duration::from_mins(1)).await?;
    let last = ports.table.record(&key).await?.and_then(|record| record.last).context("no step ran")?;
    assert_eq!(
        (&*last.report.state, &*last.report.detail, last.next),
        ("Disabled", "ARO_ADOPT_BY_HIVE is off", Some(Next::After(Duration::from_mins(5))))
    );
    let live = Request::Get(bench.subject.id.clone()).answer(&ports, &off).await?;
    assert!(matches!(live, Answer::Refused(refusal) if refusal.message == "hive is not enabled"));
    assert!(bench.second_shard.take_calls().is_empty());

    bench.stepper.proxy.spoil(|call| panic!("shard 1 was contacted: {call:?}"));
    bench.settle_in(Phase::WaitingReady).await?;
    bench.subject.deployment().await.map(drop)
}

#[tokio::test]
async fn a_delete_overtakes_an_install() -> Result<()> {
    let mut bench = Bench::waiting("Install").await?;
    bench.accepted(Request::Delete(bench.subject.id.clone())).await?;
    assert_eq!(bench.settle_in(Phase::Deleting).await?.writes.len(), 1);
    eventually("the deletion", || bench.settle_in(Phase::Deleted)).await?;
    assert!(bench.subject.shard.cluster().await?.get::<Namespace>("", &bench.subject.namespace()).await?.is_none());

    bench.subject.document["revision"] = json!(2);
    let late = bench.ask(Request::Submit(bench.subject.document.clone())).await?;
    assert!(matches!(late, Answer::Refused(refusal) if refusal.target == "id"));
    Ok(())
}

#[tokio::test]
async fn a_request_that_arrives_during_a_step_wins() -> Result<()> {
    let mut bench = Bench::waiting("Adopt").await?;
    bench.subject.set_conditions(&READY).await?;
    bench.step().await?;
    (bench.subject.document["revision"], bench.subject.document["privateEndpointIp"]) = (json!(2), json!("192.0.2.9"));

    // The step that would end in Ready is held at its first call to Hive while the request is stored.
    let (reached, go_on) = (std::sync::mpsc::channel(), std::sync::mpsc::channel::<()>());
    let (ports, document) = (bench.stepper.ports.clone(), bench.subject.document.clone());
    let submitter = std::thread::spawn(move || {
        reached.1.recv()?;
        let runtime = tokio::runtime::Builder::new_current_thread().build()?;
        let answer = runtime.block_on(Request::Submit(document).answer(&ports, &Settings::from_iter(SETTINGS)));
        drop(go_on.0);
        anyhow::Ok(answer?)
    });
    bench.stepper.proxy.spoil(move |_| {
        // Both fail once the request is stored, which lets this call and the later ones through.
        let _ = (reached.0.send(()), go_on.1.recv());
        None
    });
    assert_eq!(bench.step().await?.timer, Some(Duration::ZERO));
    assert!(matches!(submitter.join(), Ok(Ok(Answer::Accepted { .. }))));
    assert_eq!(bench.status().await?.phase, Phase::Pending);

    bench.settle_in(Phase::Ready).await?;
    assert_eq!(bench.subject.deployment().await?["spec"]["controlPlaneConfig"]["apiServerIPOverride"], "192.0.2.9");
    Ok(())
}

#[tokio::test]
async fn the_get_request_shows_the_live_deployment() -> Result<()> {
    let bench = Bench::new("Adopt").await?;
    let get = async || bench.ask(Request::Get(bench.subject.id.clone())).await.map(|answer| json!(answer));
    bench.submit().await?;
    assert_eq!(get().await?["message"], "cluster is not managed by hive");
    bench.step().await?;
    assert_eq!(get().await?["message"], "cluster deployment not found");
    bench.step().await?;
    assert_eq!(get().await?["ready"], false);

    bench.subject.set_conditions(&READY).await?;
    bench.subject.patch(json!({"spec": {"powerState": "Running"}})).await?;
    let found = get().await?;
    let deployment = &found["clusterDeployment"];
    assert_eq!((&found["ready"], &deployment["spec"]["powerState"]), (&json!(true), &json!("Running")));
    assert!(deployment["metadata"]["uid"].is_string() && deployment["metadata"].get("managedFields").is_none());
    Ok(())
}

//! What is on Hive already is not overwritten or deleted by a document for something else, and phases say what is so.

use std::time::Duration;

use anyhow::Context;
use k8s_openapi::api::core::v1::Namespace;
use podless_core::store::Record;
use podless_hive::{Answer, Phase, Request};
use podless_testbed::{Fault, Result, hive::READY};
use serde_json::json;

use super::{Bench, CHECK};

impl Bench {
    /// Another podless, with a document for a cluster that is on Hive already.
    async fn meeting(existing: &Self, mode: &str) -> Result<Self> {
        let mut bench = Self::new(mode).await?;
        (bench.subject.document["id"], bench.subject.id) = (json!(existing.subject.id), existing.subject.id.clone());
        Ok(bench)
    }

    async fn delete(&self) -> Result<()> {
        self.accepted(Request::Delete(self.subject.id.clone())).await
    }

    async fn forget(&self) -> Result<()> {
        self.accepted(serde_json::from_value(json!({"forget": self.subject.id}))?).await
    }

    async fn has_its_namespace(&self) -> Result<bool> {
        let namespace = self.subject.shard.cluster().await?.get::<Namespace>("", &self.subject.namespace()).await?;
        Ok(namespace.is_some_and(|namespace| namespace.metadata.deletion_timestamp.is_none()))
    }
}

#[tokio::test]
async fn a_document_can_be_corrected_until_it_is_applied() -> Result<()> {
    let installed = Bench::ready("Install").await?;
    let mut bench = Bench::meeting(&installed, "Adopt").await?;
    bench.submit().await?;
    assert_eq!(bench.failure().await?.reason, "ModeConflict");
    let mut mistaken = std::mem::replace(&mut bench.subject.document, installed.subject.document.clone());
    bench.submit_next().await?;
    bench.settle_in(Phase::Installing).await?;
    bench.settle_in(Phase::Ready).await?;
    mistaken["revision"] = json!(3);
    assert!(
        matches!(bench.ask(Request::Submit(mistaken)).await?, Answer::Refused(refusal) if refusal.target == "mode")
    );
    Ok(())
}

#[tokio::test]
async fn only_what_was_applied_is_deleted() -> Result<()> {
    let installed = Bench::ready("Install").await?;
    let before = installed.subject.deployment().await?;
    for from_the_last_release in [false, true] {
        let bench = Bench::meeting(&installed, "Adopt").await?;
        bench.submit().await?;
        bench.failure().await?;
        bench.accepted(Request::ResetCorrelation(bench.subject.id.clone())).await?;
        bench.failure().await?;
        if from_the_last_release {
            let table = &bench.stepper.ports.table;
            let mut record: Record = table.record(&podless_hive::key(&bench.subject.id)).await?.context("no record")?;
            record.memo["status"].as_object_mut().context("no status")?.remove("applied");
            table.put(&record).await?;
        }
        bench.delete().await?;
        bench.settle().await?;
        assert!(bench.has_its_namespace().await? && bench.status().await?.phase == Phase::Deleted);
    }
    assert_eq!(installed.subject.deployment().await?, before);

    // Nor is a namespace deleted that has since come to hold another cluster.
    installed.subject.patch(json!({"spec": {"clusterName": "other"}})).await?;
    installed.delete().await?;
    assert!(installed.settle_in(Phase::Deleting).await?.writes.is_empty());
    assert!(installed.status().await?.problem().contains("hive forget"));
    Ok(())
}

#[tokio::test]
async fn a_deployment_is_preserved_before_its_namespace_is_deleted() -> Result<()> {
    let (existing, unpreserved) = (Bench::ready("Adopt").await?, json!({"spec": {"preserveOnDelete": false}}));
    existing.subject.patch(unpreserved.clone()).await?;
    let bench = Bench::meeting(&existing, "Adopt").await?;
    bench.submit().await?;
    bench.settle().await?;
    assert_eq!(bench.subject.deployment().await?["spec"]["preserveOnDelete"], true);

    bench.subject.patch(unpreserved).await?;
    bench.delete().await?;
    bench.stepper.proxy.spoil(|call| (call.method == "PATCH").then_some(Fault::Refuse(422)));
    assert!(bench.step().await?.next.is_err() && bench.has_its_namespace().await?);
    bench.stepper.proxy.mend();
    let writes = bench.step().await?.writes;
    assert!(
        matches!(&*writes, [flag, delete] if flag.body.contains(r#""preserveOnDelete":true"#) && delete.method == "DELETE"),
        "{writes:?}"
    );
    Ok(())
}

#[tokio::test]
async fn another_cluster_under_the_same_id_is_a_conflict() -> Result<()> {
    let existing = Bench::ready("Adopt").await?;
    for (pointer, value) in [
        ("/adopt/infraId", "other-x1"),
        ("/name", "other"),
        ("/location", "westus"),
        ("/resourceGroupId", "/subscriptions/ab-1/resourceGroups/other"),
    ] {
        let mut bench = Bench::meeting(&existing, "Adopt").await?;
        *bench.subject.document.pointer_mut(pointer).context("no such field")? = json!(value);
        bench.stepper.ports.secrets.put("hive/documents/kubeconfig", "token: other\n").await?;
        bench.submit().await?;
        assert!(bench.settle().await?.writes.is_empty(), "{pointer}");
        let error = bench.failure().await?;
        assert!(error.reason == "ClusterConflict" && error.message.contains(value), "{error:?}");
    }
    Ok(())
}

#[tokio::test]
async fn a_higher_revision_has_hive_try_once_more() -> Result<()> {
    let mut bench = Bench::waiting("Install").await?;
    for (logs, stopped) in [(&[""][..], false), (&["", ""], true)] {
        bench.subject.fail_install("UnknownError", logs).await?;
        if stopped {
            bench.subject.stop_install().await?;
        }
        bench.failure().await?;
        bench.submit_next().await?;
        bench.settle().await?;
        let failed = logs.len().try_into()?;
        assert!(bench.subject.may_install(failed).await? && !bench.subject.may_install(failed + 1).await?);
        // Hive leaves `ProvisionFailed` true while the next attempt runs.
        assert_eq!(bench.settle_in(Phase::Installing).await?.next, Ok(CHECK));
    }
    bench.subject.finish_install().await?;
    bench.settle_in(Phase::Ready).await.map(drop)
}

#[tokio::test]
async fn an_unreachable_cluster_is_not_ready_after_an_update() -> Result<()> {
    for mode in ["Adopt", "Install"] {
        let mut bench = Bench::ready(mode).await?;
        bench.subject.set_conditions(&[READY[0], READY[1], ("Unreachable", "True")]).await?;
        bench.submit_next().await?;
        bench.settle().await?;
        bench.settle_in(Phase::WaitingReady).await?;
        bench.stepper.advance(Duration::from_secs(301));
        assert_eq!(bench.failure().await?.reason, "ReadyTimeout");
        bench.subject.set_conditions(&READY).await?;
        bench.submit_next().await?;
        bench.settle().await?;
        bench.settle_in(Phase::Ready).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_stopped_install_has_failed() -> Result<()> {
    let bench = Bench::waiting("Install").await?;
    bench.subject.stop_install().await?;
    assert_eq!(bench.failure().await?.reason, "InstallAttemptsLimitReached");
    Ok(())
}

#[tokio::test]
async fn deleting_an_unknown_id_is_no_success() -> Result<()> {
    let bench = Bench::new("Adopt").await?;
    for _ in 0..2 {
        let answer = bench.ask(Request::Delete(bench.subject.id.clone())).await?;
        assert!(matches!(&answer, Answer::Refused(refusal) if refusal.status_code == 404), "{answer:?}");
    }
    assert!(bench.settle().await?.notice.is_none());
    let late = bench.ask(Request::Submit(bench.subject.document.clone())).await?;
    assert!(matches!(late, Answer::Refused(_)), "the delete may have overtaken it");
    bench.forget().await?;
    bench.submit().await
}

#[tokio::test]
async fn a_name_that_hive_would_refuse_is_refused() -> Result<()> {
    let mut bench = Bench::new("Adopt").await?;
    bench.subject.document["name"] = json!("n".repeat(64));
    let answer = bench.ask(Request::Submit(bench.subject.document.clone())).await?;
    assert!(matches!(&answer, Answer::Refused(refusal) if refusal.target == "name"), "{answer:?}");
    bench.subject.document["name"] = json!("n".repeat(63));
    bench.submit().await
}

#[tokio::test]
async fn a_cluster_that_is_not_hive_does_not_prove_a_deletion() -> Result<()> {
    let bench = Bench::ready("Adopt").await?;
    bench.delete().await?;
    bench.stepper.proxy.spoil(|_| Some(Fault::Refuse(404)));
    assert!(bench.settle_in(Phase::Deleting).await?.next.is_err());
    Ok(())
}

#[tokio::test]
async fn a_forgotten_cluster_stays_on_hive_and_can_be_submitted_again() -> Result<()> {
    let bench = Bench::ready("Adopt").await?;
    let before = bench.subject.deployment().await?;
    bench.forget().await?;
    assert!(bench.stepper.ports.table.records("hive", "").await?.is_empty());
    assert_eq!(bench.subject.deployment().await?, before);
    bench.submit().await?;
    bench.settle().await?;
    bench.settle_in(Phase::Ready).await.map(drop)
}

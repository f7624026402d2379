use podless_hive::{Phase, Request, TerminalError};
use podless_testbed::{Crds, Fault, Result, hive::zonal_failure_log};
use serde_json::json;

use super::{Bench, CHECK};

async fn classified(reason: &str, logs: &[&str]) -> Result<TerminalError> {
    let bench = Bench::waiting("Install").await?;
    bench.subject.fail_install(reason, logs).await?;
    let error = bench.failure().await?;
    let records = json!(bench.stepper.ports.table.records("hive", "").await?).to_string();
    assert!(
        !records.contains("the whole log") && !records.contains("level="),
        "neither the log nor the message is stored"
    );
    Ok(error)
}

fn sample(name: &str) -> Result<String> {
    Ok(std::fs::read_to_string(Crds::upstream("hive")?.join("samples").join(name))?)
}

#[tokio::test]
async fn an_unknown_failure_is_an_internal_error() -> Result<()> {
    for reason in ["", "UnknownError", "AWSInsufficientCapacity"] {
        let error = classified(reason, &[""]).await?;
        assert_eq!(
            (error.status_code, &*error.code, &*error.message),
            (500, "InternalServerError", "Deployment failed.")
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_policy_denial_names_its_targets_in_a_log_from_upstream() -> Result<()> {
    let log = sample("policy-denied.log")?;
    for reason in ["AzureRequestDisallowedByPolicy", "UnknownError"] {
        let error = classified(reason, &[&log]).await?;
        assert_eq!(
            (&*error.reason, error.status_code, &*error.code),
            ("AzureRequestDisallowedByPolicy", 400, "DeploymentFailed")
        );
        let details: Vec<_> = error.details.iter().map(|detail| json!([detail.code, detail.target])).collect();
        let expected =
            ["demo-x7k2p-bootstrap", "demo-x7k2p-master-0"].map(|target| json!(["RequestDisallowedByPolicy", target]));
        assert_eq!(details, expected);
    }
    Ok(())
}

#[tokio::test]
async fn a_provisioning_timeout_is_found_inside_a_string_from_upstream() -> Result<()> {
    let log = sample("os-provisioning-timeout.log")?;
    let error = classified("UnknownError", &[&log]).await?;
    assert_eq!(error.reason, "AzureOSProvisioningTimedOut");
    assert!(matches!(&*error.details, [only] if only.code.as_deref() == Some("Conflict") && only.target.is_none()));
    Ok(())
}

#[tokio::test]
async fn the_last_attempts_log_is_used_if_there_is_one() -> Result<()> {
    let log = zonal_failure_log();
    for (logs, details) in [(&[][..], 0), (&[&log[..log.len() - 20]], 0), (&[&log, ""], 0), (&["", &log], 1)] {
        let error = classified("AzureInvalidTemplateDeployment", logs).await?;
        assert_eq!((error.status_code, error.details.len()), (400, details), "{logs:?}");
    }
    Ok(())
}

#[tokio::test]
async fn a_bad_secret_fails_before_any_write_and_a_new_revision_retries() -> Result<()> {
    let mut bench = Bench::new("Install").await?;
    bench.stepper.ports.secrets.put("hive/documents/garbled", "{\"password\": hunter2").await?;
    for (name, why) in [("absent", "the secret does not exist"), ("garbled", "the secret is not a JSON object")] {
        bench.subject.document["install"]["clusterJsonRef"] = json!(format!("hive/documents/{name}"));
        bench.submit_next().await?;
        assert!(bench.settle().await?.writes.is_empty());
        let error = bench.failure().await?;
        assert_eq!((&*error.reason, error.message), ("SecretUnavailable", format!("install.clusterJsonRef: {why}")));
    }
    bench.subject.document["install"]["clusterJsonRef"] = json!("hive/documents/json");
    bench.submit_next().await?;
    bench.settle_in(Phase::Installing).await?;
    assert_eq!(bench.status().await?.error, None);
    Ok(())
}

#[tokio::test]
async fn only_a_refusal_of_a_write_is_final() -> Result<()> {
    let bench = Bench::new("Adopt").await?;
    bench.submit().await?;
    for code in [401, 403, 409, 429, 503] {
        bench.stepper.proxy.spoil(move |call| call.is_write().then_some(Fault::Refuse(code)));
        assert!(bench.settle_in(Phase::Applying).await?.next.is_err(), "{code}");
    }
    bench
        .stepper
        .proxy
        .spoil(|call| (call.is_write() && call.path.ends_with("clusterdeployments")).then_some(Fault::Refuse(422)));
    let error = bench.failure().await?;
    assert_eq!((&*error.reason, &*error.message), ("Rejected", "Hive refused the ClusterDeployment: boom"));
    Ok(())
}

#[tokio::test]
async fn another_modes_deployment_or_a_dying_namespace_is_not_written_to() -> Result<()> {
    let installed = Bench::ready("Install").await?;
    let mut bench = Bench::new("Adopt").await?;
    (bench.subject.document["id"], bench.subject.id) = (json!(installed.subject.id), installed.subject.id.clone());
    bench.submit().await?;
    assert!(bench.settle().await?.writes.is_empty());
    assert_eq!(bench.failure().await?.reason, "ModeConflict");

    installed.subject.patch(json!({"metadata": {"finalizers": ["hive.openshift.io/deprovision"]}})).await?;
    installed.accepted(Request::Delete(installed.subject.id.clone())).await?;
    installed.step().await?;
    bench.submit_next().await?;
    let waiting = bench.settle_in(Phase::Applying).await?;
    assert_eq!((waiting.next, waiting.writes.len()), (Ok(CHECK), 0));
    Ok(())
}

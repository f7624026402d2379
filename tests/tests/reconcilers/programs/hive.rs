//! Whole runs through the command line and the bus.

use anyhow::Context;
use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::api::core::v1::Namespace;
use podless_core::util::yaml;
use podless_hive::Phase;
use podless_local::StateDir;
use podless_testbed::{
    Embedded, Listener, Result, Run, Stack, eventually,
    hive::{READY, SECRETS, Subject, shard, store_secrets, zonal_failure_log},
    scratch,
};
use serde_json::{Value, json};

#[tokio::test]
#[ignore = "runs with --full"]
async fn two_shards_on_the_emulated_stack_and_no_secret_anywhere() -> Result<()> {
    let prefix = format!("podless/{}/", Stack::NAME);
    let (shards, documents) =
        (format!("1={prefix}hive/shards/1,2={prefix}hive/shards/2"), format!("{prefix}hive/documents/"));
    let base = format!("{documents}base");
    let ours = [
        ("AroAdoptByHive", "true"),
        ("AroInstallViaHive", "true"),
        ("HiveShards", &shards),
        ("HiveSecretPrefix", &documents),
        ("HivePullSecret", &base),
        ("HiveCheckInterval", "1s"),
    ];
    let (stack, one, two) =
        tokio::try_join!(async { Stack::deploy(&[Stack::QUICK, &ours].concat()).await }, shard(1), shard(2))?;
    let (ports, bus) = (stack.ports().await, Listener::attach(&stack).await?);
    let kubeconfigs = [one.confined("hive", &[]).await?, two.confined("hive", &[]).await?];
    store_secrets(&ports, &[&kubeconfigs[0], &kubeconfigs[1]]).await?;

    // An adoption on shard 1, from a YAML file.
    let adopted = Subject::new("Adopt", one, &prefix);
    let file = scratch("documents")?.join("adopt.yaml");
    std::fs::write(&file, yaml::print(&adopted.document)?)?;
    let hive_finds_it_ready = async { eventually("the deployment", || adopted.set_conditions(&READY)).await };
    let mut submit = stack.podless(&["hive", "submit", "--wait"])?;
    let (progress, ()) = tokio::try_join!(submit.arg(&file).read(), hive_finds_it_ready)?;
    assert!(
        progress.starts_with(&format!("{} accepted\n", adopted.id)) && progress.ends_with(" Ready\n"),
        "{progress}"
    );

    // Two installs on shard 2, from the bus. One has a workload identity, and the other fails.
    let (mut installed, mut failed) = (Subject::new("Install", two, &prefix), Subject::new("Install", two, &prefix));
    installed.document["servicePrincipal"] = Value::Null;
    installed.document["workloadIdentity"] = json!({"signingKeyRef": format!("{documents}key")});
    for subject in [&mut installed, &mut failed] {
        subject.document["shard"] = json!(2);
        assert_eq!(
            bus.ask(json!({"submit": subject.document})).await?,
            json!({"outcome": "accepted", "id": subject.id})
        );
        subject.wait_for(&ports, Phase::Installing).await?;
        assert!(one.cluster().await?.get::<Namespace>("", &subject.namespace()).await?.is_none());
    }
    installed.finish_install().await?;
    failed.fail_install("UnknownError", &[&zonal_failure_log()]).await?;
    installed.wait_for(&ports, Phase::Ready).await?;
    failed.wait_for(&ports, Phase::Failed).await?;
    let shown: Value = serde_json::from_str(&stack.podless(&["hive", "get", &failed.id, "-o", "json"])?.read().await?)?;
    assert_eq!(
        (&shown["mode"], &shown["status"]["error"]["reason"]),
        (&json!("Install"), &json!("AzureZonalAllocationFailed"))
    );

    assert_eq!(bus.ask(json!({"get": adopted.id})).await?["ready"], true);
    let found = bus.ask(json!({"get": failed.id})).await?.to_string();
    assert!(found.contains("ProvisionFailed") && !found.contains("the whole log"));
    assert!(stack.podless(&["hive", "get", &adopted.id, "--live"])?.read().await?.contains("kind: ClusterDeployment"));
    assert_eq!(bus.ask(json!({"reset-correlation": failed.id})).await?["outcome"], "accepted");
    failed.wait_for(&ports, Phase::Failed).await?;
    stack.podless(&["hive", "reset-correlation", &adopted.id, "--wait"])?.read().await?;

    // Refusals name the field, on both paths.
    let mut moved = adopted.document.clone();
    (moved["revision"], moved["location"]) = (json!(2), json!("westus"));
    let refusal = json!({"outcome": "refused", "statusCode": 400, "code": "InvalidParameter", "target": "location", "message": "location: it cannot be changed"});
    assert_eq!(bus.ask(json!({"submit": moved})).await?, refusal);
    let refused = stack.podless(&["hive", "submit", "-"])?.finish(&moved.to_string()).await?;
    assert_eq!((refused.code, &*refused.stderr), (Some(1), "error: refused: location: it cannot be changed\n"));
    assert_eq!(bus.ask(json!({"remove": adopted.id})).await?["outcome"], "refused");

    assert_eq!(bus.ask(json!({"delete": failed.id})).await?["outcome"], "accepted");
    stack.podless(&["hive", "delete", &adopted.id, "--wait"])?.read().await?;
    failed.wait_for(&ports, Phase::Deleted).await?;
    for subject in [&adopted, &failed] {
        assert!(subject.shard.cluster().await?.get::<Namespace>("", &subject.namespace()).await?.is_none());
    }
    stack.drained("hive").await?;
    assert_no_secret(&stack, &bus, &installed.id).await
}

async fn assert_no_secret(stack: &Stack, bus: &Listener<'_>, id: &str) -> Result<()> {
    let table = stack
        .emulator
        .call("dynamodb", "DynamoDB_20120810.Scan", &json!({"TableName": stack.resources().table}))
        .await?;
    let mut secrets: Vec<String> =
        SECRETS.iter().flat_map(|(_, value, part)| [(*part).into(), BASE64_STANDARD.encode(value)]).collect();
    for number in [1, 2] {
        let file = shard(number).await?.confined("hive", &[]).await?;
        let kubeconfig: Value = serde_json::from_slice(&std::fs::read(file)?)?;
        secrets.push(kubeconfig["users"][0]["user"]["token"].as_str().context("no token")?.into());
    }
    for (place, text) in [
        ("the table", table.to_string()),
        ("the events", json!(bus.heard().await?).to_string()),
        ("the function's log", json!(stack.log("hive").await?).to_string()),
        ("everything that any function printed", stack.emulator.daemon.log()),
    ] {
        assert!(text.contains(id), "{place} must tell of the run");
        assert_eq!(secrets.iter().find(|secret| text.contains(*secret)), None, "in {place}");
    }
    Ok(())
}

#[tokio::test]
async fn podless_run_keeps_a_request_that_was_made_while_it_was_down() -> Result<()> {
    let (plane, secrets) = (shard(1).await?, scratch("secrets")?);
    let ports = podless_core::Ports {
        secrets: std::sync::Arc::new(podless_local::FileSecrets::new(secrets.clone(), None)),
        ..StateDir::create(&scratch("unused")?)?.ports(None)
    };
    store_secrets(&ports, &[&plane.confined("hive", &[]).await?]).await?;
    let folder = format!("--secrets={}", secrets.display());
    let settings =
        ["--set=ARO_ADOPT_BY_HIVE=true", "--set=HIVE_SHARDS=1=hive/shards/1", "--set=HIVE_CHECK_INTERVAL=200ms"];
    let mut podless =
        Embedded::start("c1", plane.kubeconfig(), &[&["--only=hive", &folder][..], &settings].concat()).await?;

    podless.kill().await?;
    let subject = Subject::new("Adopt", plane, "");
    podless.podless(&["hive", "submit", "-"])?.feed(&subject.document.to_string()).await?;
    podless.restart().await?;
    eventually("the deployment", || subject.set_conditions(&READY)).await?;
    let again = podless.podless(&["hive", "submit", "-", "--wait"])?.feed(&subject.document.to_string()).await?;
    assert!(again.contains("ignored: revision 1 is not above the stored 1") && again.ends_with(" Ready\n"), "{again}");
    assert!(podless.podless(&["hive", "get", &subject.id, "--live"])?.read().await?.contains("ready: true"));
    assert!(podless.podless(&["status"])?.read().await?.contains(&format!("Cluster/{}  ready      Ready", subject.id)));

    let install = Subject::new("Install", plane, "");
    let disabled = podless.podless(&["hive", "submit", "-", "--wait"])?.finish(&install.document.to_string()).await?;
    assert!(disabled.code == Some(1) && disabled.stdout.ends_with(" Disabled\n"), "{disabled:?}");
    Ok(())
}

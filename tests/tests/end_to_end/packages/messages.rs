//! What `podless run` says when a setting or a registry is at fault.

use std::net::TcpListener;

use anyhow::{Context, ensure};
use podless_testbed::{Chart, Embedded, Result, Run, eventually};
use serde_json::json;

use super::{CLUSTER, embedded::turn, fresh_site};

/// Waits until the command prints all of `parts`, and returns its exit code.
async fn comes_to_say(engine: &Embedded, line: &str, parts: &[&str]) -> Result<Option<i32>> {
    let says = || async {
        let ended = engine.podless(&line.split(' ').collect::<Vec<_>>())?.finish("").await?;
        ensure!(parts.iter().all(|part| ended.stdout.contains(part)), "{ended:?}");
        ensure!(!ended.stdout.contains("Remove the cause"), "{ended:?}");
        Ok(ended.code)
    };
    eventually(line, says).await
}

#[tokio::test]
async fn why_and_doctor_say_that_the_key_is_not_set() -> Result<()> {
    let plane = turn().await?;
    let site = fresh_site(&plane, &[Chart::new("web", "1.0.0")]).await?;
    site.apply("web", json!({})).await?;
    let mut engine = Embedded::start(CLUSTER, plane.kubeconfig(), &[]).await?;
    site.wait_installed("web").await?;
    engine.kill().await?;
    engine.command.env_remove("EKSA_PUBLIC_KEY");
    engine.restart().await?;
    site.apply("web", json!({"config": "a: 1"})).await?;
    let unset = ["EKSA_PUBLIC_KEY is not set", "fix: Set EKSA_PUBLIC_KEY"];
    comes_to_say(&engine, "why package/web", &unset).await?;
    assert_eq!(comes_to_say(&engine, "doctor", &unset).await?, Some(1));
    Ok(())
}

/// It accepts connections, and never answers.
fn hanging_registry() -> Result<(TcpListener, String)> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let host = listener.local_addr()?.to_string();
    Ok((listener, host))
}

#[tokio::test]
async fn h_a_step_that_is_stopped_names_its_setting() -> Result<()> {
    let (plane, (_listener, host)) = (turn().await?, hanging_registry()?);
    let site = fresh_site(&plane, &[]).await?;
    site.set_controller(json!({"defaultRegistry": host, "bundleRepository": "bundles"})).await?;
    let engine = Embedded::start(CLUSTER, plane.kubeconfig(), &["--set=STEP_TIMEOUT=3s"]).await?;
    let why = format!("why packagebundlecontroller/{CLUSTER}");
    comes_to_say(&engine, &why, &["the step was stopped", "raise STEP_TIMEOUT"]).await?;
    comes_to_say(&engine, &format!("why pbc/{CLUSTER}"), &["PackageBundleController/"]).await.map(drop)
}

#[tokio::test]
async fn one_try_finds_out_that_a_registry_hangs() -> Result<()> {
    let (plane, (_listener, host)) = (turn().await?, hanging_registry()?);
    let site = fresh_site(&plane, &[Chart::new("other", "1.0.0")]).await?;
    let names: Vec<_> = (0..8).map(|number| format!("hung-{number}")).collect();
    site.edit_bundle(|bundle| {
        for name in &names {
            let mut entry = bundle.spec.packages[0].clone();
            (entry.name, entry.source.repository, entry.source.registry) = (name.clone(), name.clone(), host.clone());
            bundle.spec.packages.push(entry);
        }
    })
    .await?;
    let mut command = podless_testbed::podless()?;
    command.env("REGISTRY_TIMEOUT", "12s");
    let engine = Embedded::start_with(command, CLUSTER, plane.kubeconfig(), &[]).await?;
    site.apply("other", json!({})).await?;
    site.wait_installed("other").await?;

    for name in &names {
        site.apply(name, json!({})).await?;
    }
    site.delete("other").await?;
    let all_failed = || async {
        let first_error = |name: &String| engine.steps(&format!("/{name}")).into_iter().find_map(|step| step.error);
        names.iter().map(first_error).collect::<Option<Vec<_>>>().context("some have not failed")
    };
    let errors = eventually("all eight to fail", all_failed).await?;
    assert!(errors.iter().all(|error| error.ends_with("raise REGISTRY_TIMEOUT")), "{errors:#?}");
    assert_eq!(errors.iter().filter(|error| error.contains("no answer within 12 s")).count(), 1, "{errors:#?}");
    site.wait_gone("other").await
}

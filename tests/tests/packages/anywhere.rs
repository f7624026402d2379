//! These tests' Secrets would change what every other test gets, so each has a control plane of its own.

use anyhow::Context;
use k8s_openapi::api::{
    batch::v1::Job,
    core::v1::{ConfigMap, Secret},
};
use kube::ResourceExt;
use podless_core::Next;
use podless_testbed::{ControlPlane, Crds, Gate, Result, eventually, packages::SYSTEM};
use serde_json::json;

use crate::{
    Bench, fragile, web,
    workloads::{give_kubeconfig, hub, workload_plane},
};

const ANYWHERE: &str = "
{apiVersion: v1, kind: Secret, metadata: {name: ecr-token, namespace: eksa-packages}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: ns-secret-map, namespace: eksa-packages-mgmt}, data: {other: x}}
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: cron-ecr-renew, namespace: eksa-packages}
spec:
  schedule: '0 * * * *'
  jobTemplate: {spec: {template: {spec: {restartPolicy: Never, containers: [{name: renew, image: none}]}}}}
";

#[tokio::test]
async fn pull_secrets_are_looked_after_on_eks_anywhere_only() -> Result<()> {
    let plane = ControlPlane::start(&[Crds::Ours("packages")]).await?;
    let bench = Bench::named(&plane, "mgmt", &[fragile(web())], &[]).await?;
    let cluster = plane.cluster().await?;
    let listed = || async {
        let list = cluster.get::<ConfigMap>("eksa-packages-mgmt", "ns-secret-map").await?.context("no list")?;
        anyhow::Ok(list.data.unwrap_or_default().remove(&bench.site.target))
    };
    bench.install("before", json!({"packageName": "web"})).await?;
    assert!(bench.site.live("before").await?.context("no release")?.1.get("imagePullSecrets").is_none());

    plane.apply(&format!("---{ANYWHERE}")).await?;
    bench.install("web", json!({})).await?;
    let injected = json!([{"name": "ecr-token"}, {"name": "registry-mirror-cred"}]);
    assert_eq!(bench.site.live("web").await?.context("no release")?.1["imagePullSecrets"], injected);
    assert_eq!(listed().await?.as_deref(), Some("web"));
    for name in ["web", "before"] {
        assert_eq!(bench.step(name).await?.next, Ok(Next::Settled), "the injected secrets are no change");
    }

    let all_succeeded = || async {
        plane.finish_pods("eksa-packages").await?;
        let jobs = cluster.list::<Job>("eksa-packages").await?;
        let done = jobs.iter().all(|job| job.status.as_ref().is_some_and(|status| status.succeeded == Some(1)));
        done.then_some(jobs).context("a Job is still running")
    };
    let earlier = eventually("the refreshers", all_succeeded).await?;
    assert_eq!(earlier.len(), 2, "one before the install and one after");
    bench.install("before", json!({"packageName": "web", "config": "upgraded: true"})).await?;
    let later = cluster.list::<Job>("eksa-packages").await?;
    assert!(matches!(&*later, [job] if job.name_any().starts_with("eksa-auth-refresher-") && !earlier.contains(job)));
    assert_eq!(listed().await?.as_deref(), Some("before,web"));

    bench.site.apply("broken", json!({"packageName": "web", "config": "fail: boom"})).await?;
    bench.settle("broken").await?;
    for (name, left) in [("web", Some("before")), ("before", None)] {
        bench.site.delete(name).await?;
        bench.settle(name).await?;
        assert_eq!(listed().await?.as_deref(), left);
    }
    Ok(())
}

#[tokio::test]
#[ignore = "runs with --full"]
async fn upkeep_copies_the_aws_secret_to_workload_clusters_only() -> Result<()> {
    let plane = ControlPlane::start(&[Crds::Ours("packages")]).await?;
    let (bench, own) = (hub(&plane).await?, Bench::named(&plane, "mgmt", &[], &[]).await?);
    let (cluster, workload) = (plane.cluster().await?, workload_plane().await?.cluster().await?);
    give_kubeconfig(&bench).await?;
    bench.site.put_secret(SYSTEM, "aws-secret", json!({"ID": "first"})).await?;
    bench.sync().await?;
    assert!(workload.get::<Secret>(SYSTEM, "aws-secret").await?.is_none(), "this is not EKS Anywhere yet");

    bench.site.put_secret(SYSTEM, "ecr-token", json!({})).await?;
    for id in ["first", "rotated"] {
        bench.site.put_secret(SYSTEM, "aws-secret", json!({"ID": id})).await?;
        bench.sync().await?;
        let copy = workload.get::<Secret>(SYSTEM, "aws-secret").await?.and_then(|copy| copy.data).context("no copy")?;
        assert_eq!(copy["ID"].0, id.as_bytes());
    }
    assert!(own.sync().await?.writes.iter().all(|call| !call.path.contains("secrets")));
    for namespace in [&bench.site.namespace, &own.site.namespace] {
        let list = cluster.get::<ConfigMap>(namespace, "ns-secret-map").await?.context("no list")?;
        assert_eq!(
            json!(list.data),
            json!({namespace: "eksa-package-controller", "emissary-system": "eksa-package-placeholder"})
        );
    }
    Ok(())
}

#[tokio::test]
#[ignore = "runs with --full"]
async fn a_private_mirror_needs_its_ca_and_its_login() -> Result<()> {
    const LOGIN: &str = "puller:s3cr3t-pa55";
    let plane = ControlPlane::start(&[Crds::Ours("packages")]).await?;
    let bench = Bench::named(&plane, "mgmt", &[], &[]).await?;
    let (site, gate) = (&bench.site, Gate::start(&bench.site.registry, &plane, LOGIN).await?);
    site.push_bundle(&site.make_bundle("v1-34-9999999", &[web()]).await?).await?;
    let mirror = format!("{}/charts", gate.host);
    site.set_controller(json!({"activeBundle": "", "defaultRegistry": mirror, "bundleRepository": "bundles"})).await?;
    let refused = async |cause: &str| {
        let error = bench.sync().await?.next.err().context("it got in")?;
        anyhow::ensure!(error.contains(cause) && !error.contains("s3cr3t"), "{error}");
        Ok(())
    };

    // EKS Anywhere keeps the CA in a Secret of its own, and may rotate it.
    let other = std::fs::read_to_string(workload_plane().await?.kubeconfig().with_file_name("certs/apiserver.crt"))?;
    site.put_secret(SYSTEM, "registry-mirror-secret", json!({"CACERTCONTENT": other})).await?;
    refused("certificate").await?;
    site.put_secret(SYSTEM, "registry-mirror-secret", json!({"CACERTCONTENT": gate.authority})).await?;
    refused("401 Unauthorized").await?;
    for (config, cause) in
        [("{s3cr3t".into(), "Secret eksa-packages/registry-mirror-cred"), (gate.docker_config("puller:wrong"), "401")]
    {
        site.put_secret(SYSTEM, "registry-mirror-cred", json!({"config.json": config})).await?;
        refused(cause).await?;
    }
    site.put_secret(SYSTEM, "registry-mirror-cred", json!({"config.json": gate.docker_config(LOGIN)})).await?;
    assert!(bench.sync().await?.next.is_ok());
    bench.install("web", json!({})).await
}

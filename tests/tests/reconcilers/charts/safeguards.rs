//! Only a chart's own packages are purged, and a purge counts only if the backend has confirmed it.

use kube::api::{Patch, PatchParams};
use podless_core::{Id, Message};
use podless_testbed::{Chart, Registry, Result, Run, charts::Group, tool};
use serde_json::json;
use wiremock::{Mock, MockServer, ResponseTemplate, matchers::any};

use super::{Bench, VERSIONS, backends::failure, plane};

impl Bench {
    /// What `podless doctor` is told.
    async fn checkup(&self) -> Result<String> {
        self.stepper
            .handle(&Message::Check {
                reconciler: "charts".into(),
                cluster: "c1".into(),
                id: Id::random(),
                relayed: false,
            })
            .await?;
        Ok(json!(self.stepper.ports.table.checkups().await?).to_string())
    }
}

#[tokio::test]
async fn a_namesake_in_another_namespace_keeps_its_packages() -> Result<()> {
    let bench = Bench::new().await?;
    let new = Group::new(plane().await?, &format!("{}-new", bench.group.name), json!({})).await?;
    new.patch_group(json!({"spec": {"name": bench.group.name}})).await?;
    new.add("web", json!({"chartGroupName": bench.group.name}), VERSIONS).await?;
    bench.publish("web", VERSIONS).await?;
    bench.delete("web").await?;
    bench.finish("web").await?;
    assert_eq!(bench.packages().len(), 2);
    Ok(())
}

#[tokio::test]
async fn a_lock_holds_the_purge_until_it_is_lifted() -> Result<()> {
    for on_group in [false, true] {
        let bench = Bench::new().await?;
        let lock = async |locked: bool| {
            if !on_group {
                return bench.group.set_status("web", json!({"locked": locked})).await;
            }
            let patch = Patch::Merge(json!({"status": {"locked": locked}}));
            Ok(bench
                .group
                .groups()
                .patch_status(&bench.group.namespace, &PatchParams::default(), &patch)
                .await
                .map(drop)?)
        };
        bench.publish("web", VERSIONS).await?;
        lock(true).await?;
        bench.delete("web").await?;
        assert!(failure(&bench).await?.contains("status.locked") && bench.packages().len() == 2);
        lock(false).await?;
        bench.finish("web").await?;
        assert!(bench.packages().is_empty());
    }
    Ok(())
}

#[tokio::test]
async fn an_unlisted_tag_keeps_the_manifest_that_it_shares() -> Result<()> {
    let registry = Registry::start().await?;
    let url = format!("http://{}", registry.host);
    let bench = Bench::with(json!({}), &[("CHARTS_BACKEND", "oci"), ("CHARTS_URL", &url)]).await?;
    let project = format!("t-chart-{}", bench.group.name);
    let digest = registry.push(&project, &Chart::new("web", "1.0.0")).await?;
    let listed = format!("{}/{project}/web:1.0.0", registry.host);
    tool("crane")?.args(["tag", "--insecure", &listed, "stable"]).read().await?;
    bench.publish("web", &["1.0.0"]).await?;
    bench.delete("web").await?;
    bench.finish("web").await?;
    for (reference, kept) in [(":1.0.0", false), (":stable", true), (&format!("@{digest}"), true)] {
        assert_eq!(registry.has(&format!("{project}/web{reference}")).await?, kept, "{reference}");
    }
    Ok(())
}

#[tokio::test]
async fn a_server_that_is_not_the_backend_purges_nothing() -> Result<()> {
    for reply in [ResponseTemplate::new(404), ResponseTemplate::new(200).set_body_raw("<p>Sign in</p>", "text/html")] {
        let server = MockServer::start().await;
        Mock::given(any()).respond_with(reply).mount(&server).await;
        for backend in ["chartmuseum", "harbor", "oci"] {
            let bench = Bench::with(json!({}), &[("CHARTS_BACKEND", backend), ("CHARTS_URL", &server.uri())]).await?;
            bench.publish("web", VERSIONS).await?;
            bench.delete("web").await?;
            assert!(failure(&bench).await?.contains("CHARTS_URL"), "{backend}");
            assert!(bench.checkup().await?.contains("check CHARTS_URL"), "{backend}");
        }
    }
    let checkup = Bench::new().await?.checkup().await?;
    assert!(checkup.contains("it answers as chartmuseum"), "{checkup}");
    Ok(())
}

#[tokio::test]
async fn tkestack_is_not_sent_the_tenant_in_the_path() -> Result<()> {
    let bench = Bench::with(json!({}), &[("CHARTS_BACKEND", "tkestack")]).await?;
    bench.museum.stock(&bench.group.name, "web", &VERSIONS[..1]);
    bench.group.add("web", json!({"tenantID": "default"}), VERSIONS).await?;
    bench.settle("web").await?;
    bench.delete("web").await?;
    bench.finish("web").await?;
    assert_eq!(bench.museum.take_calls()[0], format!("DELETE /chart/api/{}/charts/web/1.0.0", bench.group.name));
    assert!(bench.packages().is_empty());

    // An address names no tenant, so the request would reach the default tenant's chart.
    bench.publish("web", VERSIONS).await?;
    bench.delete("web").await?;
    assert!(failure(&bench).await?.contains("host name") && bench.museum.take_calls().is_empty());
    Ok(())
}

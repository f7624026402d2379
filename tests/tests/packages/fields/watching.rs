//! What scans notice of a Package that is ready, with real workload controllers.

use std::time::Duration;

use anyhow::ensure;
use podless_core::{Condition, Next, store::Letter};
use podless_sets::{Repair, package::State};
use podless_testbed::{Chart, ControlPlane, Kubelet, Result, Run, eventually};
use serde_json::{Value, json};

use super::DEPLOYMENT;
use crate::{Bench, web};

const THOROUGH: Duration = Duration::from_mins(9);

impl Bench<'_> {
    /// The names of this site's Packages that a scan wakes. Other tests share the cluster.
    async fn suspects(&self) -> Result<Vec<String>> {
        let poked = self.stepper.scan().await?.into_iter().map(|key| key.object);
        Ok(poked.filter(|it| it.kind == "Package" && it.namespace == self.site.namespace).map(|it| it.name).collect())
    }

    /// Scans, and steps the Package whenever a scan wakes it, until it has this condition.
    async fn scan_until(&self, name: &str, condition: &str) -> Result<()> {
        eventually(condition, || async {
            for suspect in self.suspects().await? {
                self.poke(&suspect).await?;
            }
            ensure!(self.condition(name).await? == condition, "it is {:?}", self.site.status(name).await?);
            Ok(())
        })
        .await
    }

    async fn settle_until(&self, name: &str, condition: &str) -> Result<()> {
        eventually(condition, || async {
            self.settle(name).await?;
            ensure!(self.condition(name).await? == condition, "it is {:?}", self.site.status(name).await?);
            Ok(())
        })
        .await
    }

    async fn install_and_wait(&self, name: &str, mut spec: Value) -> Result<()> {
        spec["wait"] = true.into();
        self.site.apply(name, spec).await?;
        self.settle_until(name, "Ready/Succeeded").await
    }

    async fn play(&self, word: &str) -> Result<()> {
        self.kubectl(&["annotate", "pods", "--all", "--overwrite", &format!("podless/play={word}")]).await.map(drop)
    }
}

pub async fn a_crash_after_ready_is_degraded_and_recovers_by_itself(plane: &ControlPlane) -> Result<()> {
    let bench = Bench::new(plane, &[web().file("templates/web.yaml", DEPLOYMENT), Chart::new("app", "1.0.0")]).await?;
    let rolls_back = json!({"upgrade": {"remediation": {"strategy": "rollback"}}});
    bench.install_and_wait("web", rolls_back).await?;
    bench.install("app", json!({"dependsOn": [{"name": "web"}]})).await?;

    // The first scan is thorough, and the second is not.
    assert_eq!(bench.suspects().await?, [""; 0]);
    bench.stepper.proxy.take_calls();
    assert_eq!(bench.suspects().await?, [""; 0]);
    let calls = bench.stepper.proxy.take_calls();
    let count = |part: &str| calls.iter().filter(|call| call.path.contains(part)).count();
    assert_eq!([count("/deployments"), count("/pods"), count("/configmaps"), count("sh.helm")], [1, 0, 0, 0]);

    bench.play("crash").await?;
    bench.scan_until("web", "Stalled/Degraded").await?;
    let crash = "Deployment/web: * pods are available; pod web-*: container app is in CrashLoopBackOff";
    bench.expect_report("web", Condition::Stalled, &[crash]).await?;
    bench.wake("web").await?;
    assert_eq!(bench.condition("web").await?, "Stalled/Degraded");
    assert!(!bench.suspects().await?.contains(&"web".into()), "a fault that is known wakes nobody again");
    bench.install("app", json!({"dependsOn": [{"name": "web"}], "config": "title: fix"})).await?;

    bench.play("run").await?;
    bench.scan_until("web", "Ready/Succeeded").await?;
    assert_eq!(bench.site.revisions("web").await?, ["deployed"]);
    Ok(())
}

pub async fn pods_that_are_added_wake_nobody_until_they_are_overdue(plane: &ControlPlane) -> Result<()> {
    let bench =
        Bench::new(plane, &[web().file("templates/web.yaml", &DEPLOYMENT.replace("  replicas: 2\n", ""))]).await?;
    bench.install_and_wait("web", json!({"timeout": "3m"})).await?;
    bench.suspects().await?;
    bench.kubectl(&["scale", "deployment/web", "--replicas=2"]).await?;
    Kubelet::new(plane, &bench.site.target).await?.make_available("web", 1).await?;
    assert_eq!(bench.suspects().await?, [""; 0]);
    bench.wake("web").await?;
    assert_eq!(bench.condition("web").await?, "Ready/Succeeded");

    bench.stepper.advance(Duration::from_mins(3));
    bench.scan_until("web", "Stalled/Degraded").await?;
    bench.expect_report("web", Condition::Stalled, &["Deployment/web: 1 of 2 pods are available"]).await
}

pub async fn an_edit_or_a_deletion_is_noticed_by_a_thorough_scan(plane: &ControlPlane) -> Result<()> {
    let bench = Bench::installed(plane, json!({})).await?;
    bench.suspects().await?;
    let after_thorough_scan = async |expected: &[&str]| {
        bench.stepper.advance(THOROUGH);
        assert_eq!(bench.suspects().await?, expected);
        bench.poke("web").await?;
        bench.condition("web").await
    };
    assert_eq!(after_thorough_scan(&[]).await?, "Ready/Succeeded");
    bench.kubectl(&["label", "configmap/web", "theirs=yes"]).await?;
    assert_eq!(after_thorough_scan(&["web"]).await?, "Ready/Succeeded");
    assert_eq!(after_thorough_scan(&[]).await?, "Ready/Succeeded");

    // Taking a field away leaves no new entry among the managed fields.
    bench.kubectl(&["patch", "configmap/web", r#"--patch={"data": {"version": null}}"#]).await?;
    assert_eq!(bench.suspects().await?, [""; 0]);
    assert_eq!(after_thorough_scan(&["web"]).await?, "Ready/Drifted");
    assert_eq!(after_thorough_scan(&[]).await?, "Ready/Drifted");
    bench.kubectl(&["delete", "configmap/web"]).await?;
    assert_eq!(after_thorough_scan(&["web"]).await?, "Stalled/Degraded");
    bench.expect("web", &State::Installed, "Degraded: ConfigMap/*/web (was deleted)").await?;

    bench.stepper.ports.table.put(&Letter { from: Repair::asker(), to: bench.key("web"), body: Repair {} }).await?;
    bench.wake("web").await?;
    assert_eq!(after_thorough_scan(&[]).await?, "Ready/Succeeded");
    bench.kubectl(&["delete", "configmap/web"]).await?;
    bench.wake("web").await?;
    assert_eq!(bench.condition("web").await?, "Stalled/Degraded", "a repair is for once");
    Ok(())
}

pub async fn a_custom_resource_is_awaited_and_watched_by_its_condition_or_its_rule(plane: &ControlPlane) -> Result<()> {
    let group = format!("g{}.example", fastrand::u32(..));
    let column =
        json!({"name": "Ready", "type": "string", "jsonPath": r#".status.conditions[?(@.type=="Ready")].status"#});
    let version = json!({"name": "v1", "served": true, "storage": true, "subresources": {"status": {}},
        "additionalPrinterColumns": [column],
        "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}}});
    let crd = json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("issuers.{group}")},
        "spec": {"group": group, "scope": "Namespaced", "names": {"kind": "Issuer", "plural": "issuers"}, "versions": [version]}});
    let issuer = format!("{{apiVersion: {group}/v1, kind: Issuer, metadata: {{name: ca}}}}");
    let chart = web().file("crds/issuer.yaml", &crd.to_string()).file("templates/issuer.yaml", &issuer);
    let bench = Bench::new(plane, &[chart]).await?;
    let set_status = async |status: Value| {
        let (object, patch) = (format!("issuers.{group}/ca"), json!({"status": status}).to_string());
        bench.kubectl(&["patch", &object, "--subresource=status", "--type=merge", "--patch", &patch]).await
    };
    let ready = |status: &str| json!({"conditions": [{"type": "Ready", "status": status, "reason": "Why"}]});

    bench.site.apply("web", json!({"wait": true})).await?;
    bench.settle_until("web", "Reconciling/WorkloadsNotReady").await?;
    bench.expect_report("web", Condition::Working, &["Issuer/ca: it has no condition Ready yet"]).await?;
    set_status(ready("True")).await?;
    assert_eq!(bench.step("web").await?.next, Ok(Next::Settled));
    assert_eq!(bench.suspects().await?, [""; 0]);
    set_status(ready("False")).await?;
    bench.stepper.advance(THOROUGH);
    bench.scan_until("web", "Stalled/Degraded").await?;
    bench.expect_report("web", Condition::Stalled, &["Issuer/ca: Ready is False: Why"]).await?;

    let rule = |current: &str| {
        json!({"healthChecks": [{"apiVersion": format!("{group}/v2"), "kind": "Issuer",
        "current": current, "failed": "status.phase == 'Down'"}], "wait": true})
    };
    bench.site.apply("web", rule("status.phase ==")).await?;
    bench.step("web").await?;
    bench.expect("web", &State::Installed, "spec.healthChecks[0]: `current` is not valid CEL: *").await?;
    set_status(json!({"phase": "Up"})).await?;
    bench.install_and_wait("web", rule("status.phase == 'Up'")).await?;
    set_status(json!({"phase": "Down"})).await?;
    bench.stepper.advance(THOROUGH);
    bench.scan_until("web", "Stalled/Degraded").await?;
    assert_eq!(bench.site.revisions("web").await?, ["deployed"]);
    Ok(())
}

pub async fn a_refusal_by_pod_security_is_named(plane: &ControlPlane) -> Result<()> {
    let daemon_set = DEPLOYMENT.replace("Deployment", "DaemonSet").replace("  replicas: 2\n", "");
    let chart = web().file("templates/one.yaml", DEPLOYMENT).file("templates/other.yaml", &daemon_set);
    let bench = Bench::new(plane, &[chart]).await?;
    let label = ["label", "namespace", &bench.site.target, "pod-security.kubernetes.io/enforce=restricted"];
    plane.kubectl()?.args(label).read().await?;
    bench.site.apply("web", json!({"wait": true})).await?;
    bench.settle("web").await?;
    bench.stepper.advance(Duration::from_mins(5));
    let refused =
        ["DaemonSet", "Deployment"].map(|kind| format!("{kind}/web: *its pods are refused: *violates PodSecurity*"));
    eventually("the refusals", || async {
        bench.step("web").await?;
        bench.expect_report("web", Condition::Stalled, &[&refused[0], &refused[1]]).await
    })
    .await
}

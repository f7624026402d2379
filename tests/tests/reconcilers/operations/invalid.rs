use anyhow::Context;
use podless_core::{Next, util::yaml};
use podless_operations::api::{
    AppDeploymentPhase, AppDeploymentSpec as App, CacheSpec, OperationSpec as Op, RequirementSpec, Spec,
};
use podless_testbed::{ControlPlane, Crds, Result, Run, operations::graph};
use serde_json::{Value, json};

use super::{Bench, application, with};

pub async fn each_validation_rule_is_named_and_starts_no_job(plane: &ControlPlane) -> Result<()> {
    let container = json!({"name": "more", "image": "more"});
    let rules = [
        ("activeDeadlineSeconds", json!(0)),
        ("backoffLimit", json!(0)),
        ("backoffLimitPerIndex", json!(0)),
        ("completions", json!(1)),
        ("completionMode", json!("Indexed")),
        ("managedBy", json!("")),
        ("manualSelector", json!(false)),
        ("maxFailedIndexes", json!(0)),
        ("parallelism", json!(1)),
        ("podFailurePolicy", json!({"rules": []})),
        ("podReplacementPolicy", json!("Failed")),
        ("selector", json!({})),
        ("successPolicy", json!({"rules": []})),
        ("suspend", json!(false)),
        ("ttlSecondsAfterFinished", json!(0)),
        ("template/metadata/name", json!("pod")),
        ("template/metadata/namespace", json!("elsewhere")),
        ("template/spec/volumes", json!([{"name": "data"}])),
        ("template/spec/initContainers", json!([container])),
        ("template/spec/containers", json!([])),
        ("template/spec/containers", json!([container, {"name": "second", "image": "more"}])),
        ("template/spec/containers/0/image", json!("")),
        ("template/spec/containers/0/volumeMounts", json!([{"name": "data", "mountPath": "/data"}])),
    ];
    let bench = Bench::new(plane).await?;
    for (index, (field, value)) in rules.into_iter().enumerate() {
        for stage in ["provision", "teardown"] {
            let (name, pointer) = (format!("{stage}{index}"), format!("{stage}/{field}"));
            let spec = with(application(), &pointer, value.clone());
            let sent: App = serde_json::from_value(spec.clone())?;
            assert_eq!(bench.start::<App>(&name, spec).await?, Next::Settled);
            let stored = bench.site.get::<App>(&name).await?;
            // The original CRD prunes a pod template's metadata, and a teardown with no container is an empty one.
            if stored.spec != sent && field.starts_with("template/metadata/")
                || (stage, &value) == ("teardown", &json!([]))
            {
                assert_eq!(bench.site.warnings(&name).await?, [""; 0]);
                continue;
            }
            let path = pointer.replace("/0", "[0]").replace('/', ".");
            bench.warned(&name, &format!("InvalidApplication: spec.{path}: ")).await?;
            assert_eq!((stored.status().phase, stored.metadata.finalizers), (AppDeploymentPhase::New, None));
            assert!(bench.jobs().await?.iter().all(|job| job.metadata.name != Some(format!("provision-{name}"))));
        }
    }
    Ok(())
}

impl Bench {
    /// Creates an object from its manifest, in this namespace, and returns its name.
    async fn create_from(&self, plane: &ControlPlane, manifest: Value) -> Result<String> {
        let manifest = with(manifest, "metadata/namespace", json!(self.site.namespace));
        plane
            .kubectl()?
            .args(["create", "--output=jsonpath={.metadata.name}", "-f", "-"])
            .feed(&manifest.to_string())
            .await
    }

    async fn is_refused<S: Spec>(&self, name: &str, warning: &str) -> Result<()> {
        assert_eq!(self.settle::<S>(name).await?, Next::Settled);
        assert!(self.step::<S>(name).await?.writes.is_empty());
        self.warned(name, warning).await?;
        self.site.delete::<S>(name).await?;
        assert_eq!(self.settle::<S>(name).await?, Next::Gone);
        self.site.has_no::<S>().await?;
        self.site.has_no::<Op>().await?;
        self.site.has_no::<App>().await
    }
}

fn sample(name: &str) -> Result<Option<Value>> {
    let Ok(upstream) = Crds::upstream("operations") else { return Ok(None) };
    Ok(Some(yaml::parse(&std::fs::read_to_string(upstream.join(format!("samples/{name}.yaml")))?)?))
}

pub async fn an_invalid_object_gets_one_event_and_can_be_deleted(plane: &ControlPlane) -> Result<()> {
    /// The original's scaffold for the kind, or without it a manifest that has no spec either.
    async fn scaffold<S: Spec>(plane: &ControlPlane, warning: &str) -> Result<()> {
        let bare =
            json!({"apiVersion": format!("{}/{}", S::GROUP, S::VERSION), "kind": S::KIND, "metadata": {"name": "x"}});
        let (bench, manifest) = (Bench::new(plane).await?, sample(&format!("scaffold-{}", S::KIND.to_lowercase()))?);
        bench.is_refused::<S>(&bench.create_from(plane, manifest.unwrap_or(bare)).await?, warning).await
    }
    scaffold::<Op>(plane, "ReconcileFailed: spec.applications: ").await?;
    scaffold::<App>(plane, "InvalidApplication: spec.provision.template.spec.containers: ").await?;
    scaffold::<CacheSpec>(plane, "InvalidTemplate: spec.operationTemplate.applications: ").await?;
    scaffold::<RequirementSpec>(plane, "InvalidTemplate: spec.template.applications: ").await?;

    let bench = Bench::new(plane).await?;
    for (name, spec, field) in [
        ("cycle", graph("a:b b:a"), "[*].dependencies"),
        ("unknown", graph("a b:c"), "[1].dependencies"),
        ("twice", graph("a a"), "[1].name"),
        ("idle", with(graph("a"), "applications/0/provision", json!({"template": {}})), "[0].provision.template"),
    ] {
        bench.site.create::<Op>(name, spec).await?;
        bench.is_refused::<Op>(name, &format!("ReconcileFailed: spec.applications{field}")).await?;
    }
    Ok(())
}

pub async fn samples_are_accepted_as_they_come_from_upstream(plane: &ControlPlane) -> Result<()> {
    let (bench, mut names) = (Bench::new(plane).await?, Vec::new());
    for name in ["operation-two-apps", "requirement-uncached", "requirement-cached"] {
        names.push(bench.create_from(plane, sample(name)?.context("PODLESS_UPSTREAM is not set")?).await?);
    }
    let done = async || {
        bench.is_reconciled(&names[0]).await?;
        bench.is_ready(&names[1]).await?;
        bench.is_ready(&names[2]).await
    };
    bench.run_until(done).await
}

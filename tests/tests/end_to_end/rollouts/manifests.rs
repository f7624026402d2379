//! Plain manifests as people really have them: saved from clusters, copied from install files, and large.

use podless_testbed::{Kubelet, Result, Run, fleet::Fleet};
use serde_json::{Value, json};

use super::{kubectl, turn};

const FILE: &str = "name: platform\naddons:\n  base: {manifests: ./base, namespace: NAMESPACE}\n";
const WITH_USER: &str = "  user: {manifests: ./user, namespace: NAMESPACE, dependsOn: [base]}\n";

/// Each version has a name, whether it is served, and a field for each of its letters. The first is stored.
fn crd(group: &str, versions: &[(&str, bool, &str)]) -> Value {
    let version = |(name, served, letters): &(&str, bool, &str)| {
        let fields: Value = letters.chars().map(|name| (name.to_string(), json!({"type": "string"}))).collect();
        let schema = json!({"type": "object", "properties": {"spec": {"type": "object", "properties": fields}}});
        json!({"name": name, "served": served, "storage": *name == versions[0].0, "schema": {"openAPIV3Schema": schema}})
    };
    let spec = json!({"group": group, "scope": "Namespaced", "names": {"kind": "Thing", "plural": "things"},
        "versions": versions.iter().map(version).collect::<Vec<_>>()});
    let metadata = json!({"name": format!("things.{group}"), "labels": {"cluster": "${cluster.name}"}});
    json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": metadata, "spec": spec})
}

fn thing(api_version: &str, name: &str) -> Value {
    json!({"apiVersion": api_version, "kind": "Thing", "metadata": {"name": name}, "spec": {"a": "used"}})
}

/// Text that does not compress.
fn noise(length: usize, seed: u64) -> String {
    let mut random = fastrand::Rng::with_seed(seed);
    std::iter::repeat_with(|| random.alphanumeric()).take(length).collect()
}

async fn plan(fleet: &Fleet<'_>, file: &str, code: i32) -> Result<String> {
    fleet.write("addons.yaml", file)?;
    fleet.expect("plan -f addons.yaml", code).await
}

#[tokio::test]
async fn an_install_file_is_installed_as_it_is() -> Result<()> {
    let (_turn, mut fleet) = (turn().await, Fleet::new(None)?);
    let plane = fleet.add("dev", "").await?;
    plane.create_namespace(&fleet.namespace).await?;
    kubectl(&fleet, &format!("label namespace {} theirs=kept", fleet.namespace)).await?;
    let group = format!("{}.example", fleet.namespace);
    let saved = "{apiVersion: v1, kind: Namespace, metadata: {name: NAMESPACE, labels: {ours: added}}}\n---\n\
        {apiVersion: v1, kind: ConfigMap, metadata: {name: old-hook, annotations: {helm.sh/hook: crd-install}}}\n---\n\
        {apiVersion: v1, kind: ConfigMap, metadata: {name: saved, uid: 6f1c7e1a-0000-4000-8000-000000000000, resourceVersion: '7'}}";
    fleet.write("base/saved.yaml", saved)?;
    let list = json!({"apiVersion": "v1", "kind": "List", "items": [thing(&format!("{group}/v1"), "one")]});
    fleet.write("base/things.yaml", &format!("{list}\n---\n{}", crd(&group, &[("v1", true, "a")])))?;
    for number in 0..4 {
        let mut large = crd(&format!("large{number}.{group}"), &[("v1", true, "a")]);
        large["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["description"] = noise(512 << 10, number).into();
        fleet.write(&format!("base/large{number}.json"), &large.to_string())?;
    }
    plan(&fleet, FILE, 0).await?;
    fleet.apply(FILE, "", 0).await?;
    kubectl(&fleet, &format!("get configmap/old-hook configmap/saved things.{group}/one")).await?;
    let labels =
        format!("get namespace {} -o=jsonpath={{.metadata.labels.theirs}},{{.metadata.labels.ours}}", fleet.namespace);
    assert_eq!(kubectl(&fleet, &labels).await?, "kept,added");

    let printed = fleet.apply("name: platform\naddons: {}\n", "--prune", 0).await?;
    let kept = printed.lines().find(|line| line.starts_with("On dev, base kept ")).unwrap_or_default();
    for object in [format!("Namespace/{}", fleet.namespace), format!("CustomResourceDefinition/things.{group}")] {
        assert!(kept.contains(&object), "{printed}");
    }
    assert_eq!(kubectl(&fleet, &labels).await?, "kept,added");
    let large = (0..4).map(|number| format!("things.large{number}.{group}"));
    plane.kubectl()?.args(["delete", "crd", "--wait=false"]).args(large).read().await.map(drop)
}

#[tokio::test]
async fn a_crd_loses_only_what_nothing_uses() -> Result<()> {
    let (_turn, mut fleet) = (turn().await, Fleet::new(None)?);
    fleet.add("dev", "").await?;
    let (group, both) = (format!("{}.example", fleet.namespace), format!("{FILE}{WITH_USER}"));
    let put = |versions: &[(&str, bool, &str)]| fleet.write("base/crd.yaml", &crd(&group, versions).to_string());
    put(&[("v1", true, "a"), ("v1beta1", true, "a"), ("v1alpha1", true, "a")])?;
    fleet.write("user/thing.yaml", &thing(&format!("{group}/v1beta1"), "one").to_string())?;
    plan(&fleet, &both, 0).await?;
    fleet.apply(&both, "", 0).await?;

    put(&[("v1", true, "ab"), ("v1beta1", true, "ab")])?;
    fleet.apply(&both, "", 0).await?;
    let versions = format!("get crd things.{group} -o=jsonpath={{.spec.versions[*].name}}");
    assert_eq!(kubectl(&fleet, &versions).await?, "v1 v1beta1");

    put(&[("v1", true, "ab"), ("v1beta1", false, "ab")])?;
    let (printed, hazard) =
        (plan(&fleet, &both, 0).await?, format!("stops serving Thing in {group}/v1beta1, which is used by user"));
    assert!(printed.lines().nth(1).is_some_and(|line| line.ends_with(&hazard)), "{printed}");

    put(&[("v1", true, "b"), ("v1beta1", true, "b")])?;
    for printed in [plan(&fleet, &both, 1).await?, fleet.apply(&both, "", 1).await?] {
        assert!(printed.contains("/one has .spec.a"), "{printed}");
    }
    assert_eq!(kubectl(&fleet, &format!("get things.{group}/one -o=jsonpath={{.spec.a}}")).await?, "used");
    Ok(())
}

#[tokio::test]
async fn undoing_a_prune_that_a_hook_has_halted_installs_nothing() -> Result<()> {
    let (_turn, mut fleet) = (turn().await, Fleet::new(None)?);
    // A retry would start the hook again, and the undo would wait for that to end.
    let plane = fleet.add("dev", "--set RETRY_FIRST=5m").await?;
    let hook = "{apiVersion: batch/v1, kind: Job, metadata: {name: last, annotations: {helm.sh/hook: pre-delete}},\n\
        spec: {backoffLimit: 0, template: {spec: {restartPolicy: Never, containers: [{name: job, image: none}]}}}}";
    fleet
        .write("base/all.yaml", &format!("{hook}\n---\n{{apiVersion: v1, kind: ConfigMap, metadata: {{name: a}}}}"))?;
    fleet.apply(FILE, "", 0).await?;
    let kubelet = Kubelet::new(plane, &fleet.namespace).await?;
    tokio::try_join!(fleet.apply("name: platform\naddons: {}\n", "--prune", 1), kubelet.exit_job("last", 1))?;
    fleet.expect("rollout undo platform", 0).await?;
    assert_eq!(fleet.revisions("dev", "base").await?, ["deployed"]);
    Ok(())
}

#[tokio::test]
async fn a_plan_fails_for_what_cannot_be_applied() -> Result<()> {
    let (_turn, mut fleet) = (turn().await, Fleet::new(None)?);
    fleet.add("dev", "").await?;
    let map = |metadata: &str| format!("{{apiVersion: v1, kind: ConfigMap, metadata: {{{metadata}}}}}");
    let large = |seed| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": format!("m{seed}")}, "data": {"a": noise(600_000, seed)}});
    for (manifests, cause) in [
        (map("name: a, namespace: nowhere"), "its namespace does not exist, and nothing in the set creates it"),
        (
            map("name: a, namespace: nowhere, annotations: {helm.sh/hook: pre-install}"),
            "ConfigMap/a: its namespace does not exist",
        ),
        (
            map("name: Not_Valid, namespace: default, annotations: {helm.sh/hook: pre-install}"),
            "hook pre-install ConfigMap/Not_Valid: ",
        ),
        (thing("absent.example/v1", "a").to_string(), "does not serve Thing in absent.example/v1"),
        (format!("{}\n---\n{}", map("name: a"), map("name: a, namespace: NAMESPACE")), "ConfigMap a is also at"),
        ("apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\n".repeat(2), "is a `---` missing"),
        (format!("{}\n---\n{}", large(1), large(2)), "a Secret holds 1024 KiB"),
    ] {
        fleet.write("base/all.yaml", &manifests)?;
        let printed = plan(&fleet, FILE, 1).await?;
        assert!(printed.contains(cause), "{cause}: {printed}");
    }
    // The API server refuses this with the status 500, which must not be taken for trouble that will pass.
    fleet.write("base/all.yaml", "{apiVersion: v1, kind: Secret, metadata: {name: a}, data: {a: not-base64!}}")?;
    assert!(fleet.apply(FILE, "", 1).await?.contains("illegal base64"));

    fleet.write("base/all.yaml", "{apiVersion: v1, kind: Namespace, metadata: {name: NAMESPACE-new}}")?;
    fleet.write("user/all.yaml", &map("name: a, namespace: NAMESPACE-new"))?;
    plan(&fleet, &format!("{FILE}{WITH_USER}"), 0).await.map(drop)
}

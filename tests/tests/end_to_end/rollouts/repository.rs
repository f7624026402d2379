//! What real repositories need: numbers that keep their digits, labelled namespaces, and many files in Git.

use std::{fs, path::Path};

use podless_testbed::{
    Registry, Result, Run, eventually,
    fleet::{Fleet, GitServer},
};
use serde_json::{Value, json};

use super::{file, kubectl, turn, web};

#[tokio::test]
async fn a_variable_keeps_its_digits_and_a_number_where_text_belongs_names_its_variable() -> Result<()> {
    let (_turn, mut fleet) = (turn().await, Fleet::new(None)?);
    fleet.add("dev", "--var account=210987654321").await?;
    let role = "{apiVersion: v1, kind: ConfigMap, metadata: {name: role}, data: {arn: 'arn:aws:iam::{{ index .Values.ids 0 }}:role/dns'}}";
    fleet.put(&web("1.0.0").file("templates/role.yaml", role))?;
    let arn = async || kubectl(&fleet, "get configmap role -o=jsonpath={.data.arn}").await;
    fleet.apply(&file("{ids: [210987654321]}", ""), "", 0).await?;
    assert_eq!(
        arn().await?,
        "arn:aws:iam::2.10987654321e+11:role/dns",
        "a number in the file means what it means to helm -f"
    );
    fleet.apply(&file("{ids: ['${vars.account}']}", ""), "", 0).await?;
    assert_eq!(arn().await?, "arn:aws:iam::210987654321:role/dns");

    let plain = "{apiVersion: v1, kind: ConfigMap, metadata: {name: plain}, data: {account: '${vars.account}'}}";
    let both = file("{ids: ['${vars.account}']}", "  plain: {manifests: plain.yaml, namespace: NAMESPACE}");
    fleet.write("plain.yaml", plain)?;
    fleet.write("addons.yaml", &both)?;
    for command in ["plan", "apply"] {
        let printed = fleet.expect(&format!("{command} -f addons.yaml"), 1).await?;
        assert!(
            printed.contains("${vars.account} is not text") && printed.contains("${vars.account | quote}"),
            "{printed}"
        );
    }
    fleet.write("plain.yaml", &plain.replace("account}'", "account | quote}'"))?;
    fleet.apply(&both, "", 0).await?;
    assert_eq!(kubectl(&fleet, "get configmap plain -o=jsonpath={.data.account}").await?, "210987654321");
    assert_eq!(fleet.revisions("dev", "web").await?.len(), 2);
    Ok(())
}

#[tokio::test]
async fn a_namespace_gets_its_labels_before_its_objects_and_keeps_those_of_others() -> Result<()> {
    let (_turn, mut fleet) = (turn().await, Fleet::new(None)?);
    let plane = fleet.add("dev", "--label env=dev").await?;
    let pod = "{apiVersion: v1, kind: Pod, metadata: {name: agent}, spec: {hostNetwork: true, containers: [{name: a, image: a}]}}";
    fleet.put(&web("1.0.0").file("templates/pod.yaml", pod))?;
    plane.create_namespace(&fleet.namespace).await?;
    let level = "pod-security.kubernetes.io/enforce";
    kubectl(&fleet, &format!("label namespace {} theirs=1 {level}=baseline", fleet.namespace)).await?;
    plane
        .apply(&format!(
            "{{apiVersion: v1, kind: ServiceAccount, metadata: {{name: default, namespace: {}}}}}",
            fleet.namespace
        ))
        .await?;
    let marks = async || {
        let found: Value =
            serde_json::from_str(&kubectl(&fleet, &format!("get namespace {} -o=json", fleet.namespace)).await?)?;
        let (labels, annotations) = (&found["metadata"]["labels"], &found["metadata"]["annotations"]);
        anyhow::Ok(json!([labels["theirs"], labels[level], labels["env"], annotations["owner"]]))
    };
    let with = |more: &str| file("{}", &format!("    wait: false\n{more}"));
    let labels = format!("    namespaceLabels: {{{level}: privileged, env: '${{labels.env}}'}}\n");
    fleet.write("addons.yaml", &with(&format!("{labels}    namespaceAnnotations: {{owner: team a}}")))?;
    let plan = fleet.expect("plan -f addons.yaml", 0).await?;
    assert!(plan.contains(&format!("gets the label {level}=privileged")) && marks().await?[1] == "baseline", "{plan}");
    fleet.expect("apply -f addons.yaml", 0).await?;
    assert_eq!(marks().await?, json!(["1", "privileged", "dev", "team a"]));
    fleet.apply(&with(""), "", 0).await?;
    assert_eq!((marks().await?, fleet.revisions("dev", "web").await?.len()), (json!(["1", null, null, null]), 1));
    Ok(())
}

#[tokio::test]
async fn a_source_reads_includes_overlays_and_dependencies_and_a_sync_with_nothing_new_needs_no_registry() -> Result<()>
{
    let (_turn, mut fleet, registry) = (turn().await, Fleet::new(None)?, Registry::start().await?);
    fleet.add("dev", "--label env=dev").await?;
    registry.push("charts", &web("1.0.0")).await?;
    let remote = format!("{{chart: 'oci://{}/charts/web', version: 1.0.0}}", registry.host);
    for (path, text) in [
        ("addons.yaml", "name: platform\ninclude: ['addons/*.yaml']\ndefaults: {namespace: NAMESPACE}"),
        (
            "addons/web.yaml",
            &format!(
                "addons: {{web: {remote}, app: {{chart: ../app, valuesFiles: ['../values/${{labels.env}}.yaml']}}}}"
            ),
        ),
        ("addons/config.yaml", "addons: {config: {kustomize: '../overlays/${labels.env}'}}"),
        ("values/dev.yaml", "size: 3"),
        (
            "app/Chart.yaml",
            "apiVersion: v2\nname: app\nversion: 1.0.0\ndependencies: [{name: web, repository: 'file://../lib', version: 2.x}]",
        ),
        ("overlays/dev/kustomization.yaml", "resources: [../../base]\nnameSuffix: -dev"),
        ("base/kustomization.yaml", "resources: [a.yaml]"),
        ("base/a.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: config}}"),
    ] {
        fleet.write(&format!("repo/{path}"), text)?;
    }
    web("2.0.0").write(&fleet.folder.join("repo/lib"))?;
    let git = GitServer::start(&fleet.folder.join("repo")).await?;
    git.commit().await?;
    fleet.expect(&format!("source add platform --git {} --every 1s", git.url), 0).await?;
    let _engine = fleet.run(&[]).await?;
    fleet.wait_for("1 complete: dev done").await?;
    assert_eq!(fleet.live("dev", "app").await?[0], "2.0.0");
    kubectl(&fleet, "get configmap config-dev").await?;

    drop(registry);
    git.take_requests();
    let has_synced = || async {
        anyhow::ensure!(git.behaviour().requests.len() >= 3, "not yet");
        Ok(())
    };
    eventually("three more syncs", has_synced).await?;
    let listed = fleet.expect("source list", 0).await?;
    assert!(listed.contains("gives the same as rollout 1"), "{listed}");

    for (path, text) in [
        ("base/kustomization.yaml", "resources: [../../secret.yaml]"),
        (
            "app/Chart.yaml",
            "apiVersion: v2\nname: app\nversion: 1.0.0\ndependencies: [{name: web, repository: 'file:///'}]",
        ),
    ] {
        fleet.write(&format!("repo/{path}"), text)?;
    }
    git.commit().await?;
    let refusal = fleet.expect("source sync platform", 1).await?;
    assert!(
        refusal.contains("base/kustomization.yaml:1: config: ")
            && refusal.matches("outside the repository").count() == 2,
        "{refusal}"
    );
    Ok(())
}

/// Two of its clusters are real. The others are registered with a kubeconfig that nothing answers, and are never reached.
#[tokio::test]
async fn the_manuals_example_repository_reaches_its_first_wave_and_lists_the_changes_of_thirty_clusters() -> Result<()>
{
    let (_turn, mut fleet) = (turn().await, Fleet::new(None)?);
    let example = Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs/example");
    let mut declared: Value = podless_core::util::yaml::parse(&fs::read_to_string(example.join("clusters.yaml"))?)?;
    let planes = [fleet.add("dev-1", "").await?, fleet.add("dev-2", "").await?];
    let nowhere = json!({"apiVersion": "v1", "kind": "Config", "current-context": "a", "users": [{"name": "a", "user": {"token": "a"}}],
        "clusters": [{"name": "a", "cluster": {"server": "https://127.0.0.1:1"}}], "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}]});
    fleet.write("nowhere", &nowhere.to_string())?;
    for (index, cluster) in declared["clusters"].as_array_mut().into_iter().flatten().enumerate() {
        let kubeconfig = planes.get(index).map_or(json!("nowhere"), |plane| json!(plane.kubeconfig()));
        *cluster = json!({"name": cluster["name"], "labels": cluster["labels"], "vars": cluster["vars"], "kubeconfig": kubeconfig});
    }
    fleet.write("clusters.yaml", &declared.to_string())?;
    fleet.expect("cluster apply -f clusters.yaml", 0).await?;
    let printed = fleet.expect(&format!("apply -f {}", example.join("addons.yaml").display()), 0).await?;
    assert!(!printed.contains("warning"), "{printed}");

    let status = fleet.status().await?;
    let listed = status["changeList"]["groups"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(|it| it["clusters"].as_array())
        .flatten();
    assert_eq!(
        (listed.count(), &status["state"], &status["wave"]),
        (30, &json!("awaiting approval"), &json!("staging")),
        "{status:#}"
    );
    let get = ["get", "configmap", "log-agent", "-n=logging", "-o=jsonpath={.data}"];
    let shown: Value = serde_json::from_str(&planes[1].kubectl()?.args(get).read().await?)?;
    assert_eq!(
        shown,
        json!({"cluster": "dev-2", "level": "trace", "role": "arn:aws:iam::111122223333:role/log-agent"})
    );
    planes[0].kubectl()?.args(["get", "resourcequota", "pods", "-n=teams"]).read().await.map(drop)
}

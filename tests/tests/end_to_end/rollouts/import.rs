//! Releases that exist already are imported, and adopted with no new revision.
//!
//! Flux does not run here. Its releases are made with Helm and Kustomize, in the way that it makes them.

use std::fmt::Write;

use anyhow::{Context, ensure};
use k8s_openapi::api::core::v1::Secret;
use kube::api::{DeleteParams, ObjectMeta};
use podless_testbed::{Chart, ControlPlane, Finished, Registry, Result, Run, eventually, fleet::Fleet, podless};
use serde_json::{Value, json};
use wiremock::{Mock, MockServer, ResponseTemplate, matchers::path};

use super::turn;

/// Each has a version and a value of its own.
const CLUSTERS: [(&str, &str, u8); 2] = [("dev", "1.1.0", 1), ("prod", "1.0.0", 3)];

/// Two clusters, with a context for each in the file `kubeconfig`, and a registry with the charts and their digests.
async fn fleet() -> Result<(Fleet<'static>, Registry, Vec<String>)> {
    let (mut fleet, registry, mut digests) = (Fleet::new(None)?, Registry::start().await?, Vec::new());
    let mut kubeconfig = json!({"apiVersion": "v1", "kind": "Config", "clusters": [], "users": [], "contexts": []});
    for (cluster, version, _) in CLUSTERS {
        let plane = fleet.add(cluster, "").await?;
        plane.create_namespace(&fleet.namespace).await?;
        digests.push(registry.push("charts", &Chart::new("web", version)).await?);
        let own = plane.kubectl()?.args(["config", "view", "--flatten", "--minify", "-o=json"]).read().await?;
        let mut own: Value = serde_json::from_str(&own)?;
        own["contexts"][0]["context"] = json!({"cluster": context(cluster), "user": context(cluster)});
        for list in ["clusters", "users", "contexts"] {
            own[list][0]["name"] = context(cluster).into();
            kubeconfig[list].as_array_mut().context("no list")?.push(own[list][0].take());
        }
    }
    fleet.write("kubeconfig", &kubeconfig.to_string())?;
    Ok((fleet, registry, digests))
}

fn context(cluster: &str) -> String {
    format!("arn:aws:eks:eu-west-1:123456789012:cluster/{cluster}")
}

async fn import(fleet: &Fleet<'_>, arguments: &[&str]) -> Result<Finished> {
    let mut command = podless()?;
    command.current_dir(&fleet.folder).arg("import").args(arguments).arg("--kubeconfig=kubeconfig");
    command.env("HELM_REPOSITORY_CONFIG", "repositories.yaml");
    command.args(CLUSTERS.map(|(cluster, ..)| format!("--context={}", context(cluster)))).finish("").await
}

/// Plans and applies the file, and checks that each release is still at its first revision, and its objects untouched.
async fn adopt(fleet: &Fleet<'_>, file: &str, releases: &[&str]) -> Result<()> {
    let objects = async || {
        let mut all = String::new();
        for (cluster, ..) in CLUSTERS {
            let get = ["get", "configmaps", "-o=yaml", "-n", &fleet.namespace];
            all += &fleet.plane(cluster)?.kubectl()?.args(get).args(releases).read().await?;
        }
        anyhow::Ok(all)
    };
    let before = objects().await?;
    fleet.write("addons.yaml", file)?;
    let plan: Value = serde_json::from_str(&fleet.expect("plan -f addons.yaml --exit-code -o json", 0).await?)?;
    let addons = plan["addons"].as_array().context("no add-ons")?;
    assert!(!addons.is_empty() && addons.iter().all(|it| it["action"] == "adopt"), "{plan:#}");
    fleet.expect("apply -f addons.yaml", 0).await?;
    for (cluster, ..) in CLUSTERS {
        for release in releases {
            assert_eq!(fleet.revisions(cluster, release).await?, ["deployed"], "{release} on {cluster}\n{file}");
        }
    }
    assert_eq!(objects().await?, before);
    Ok(())
}

#[tokio::test]
async fn releases_of_plain_helm_are_adopted_as_they_are() -> Result<()> {
    let (_turn, (fleet, registry, _)) = (turn().await, fleet().await?);
    let chart = format!("oci://{}/charts/web", registry.host);
    for (cluster, version, replicas) in CLUSTERS {
        let odd =
            json!({"on": "1.10", "id": 9_007_199_254_740_993_u64, "script": "echo ${vars.x}\n  $${y}\n", "none": null});
        fleet.write("values.json", &json!({"replicas": replicas, "odd": odd}).to_string())?;
        let install =
            ["install", "web", &chart, "--version", version, "--plain-http", "-f=values.json", "-n", &fleet.namespace];
        fleet.plane(cluster)?.helm()?.current_dir(&fleet.folder).args(install).read().await?;
    }
    let Finished { stderr, .. } = import(&fleet, &["helm"]).await?;
    assert!(stderr.contains("web: Helm does not record") && stderr.contains("may hold secrets"), "{stderr}");

    let (server, versions) = (MockServer::start().await, CLUSTERS.map(|(_, version, _)| json!({"version": version})));
    let index = ResponseTemplate::new(200).set_body_json(json!({"entries": {"web": versions}}));
    Mock::given(path("/index.yaml")).respond_with(index).mount(&server).await;
    let added = json!({"repositories": [{"url": format!("{}/gone", server.uri())}, {"url": server.uri()}]});
    fleet.write("repositories.yaml", &added.to_string())?;
    let Finished { stdout, stderr, .. } = import(&fleet, &["helm"]).await?;
    assert!(
        stdout.contains(&format!("repository: {}\n", server.uri())) && stderr.contains("/gone"),
        "{stdout}{stderr}"
    );

    let Finished { stdout: file, .. } = import(&fleet, &["helm", &format!("--chart=web={chart}")]).await?;
    assert_eq!((file.matches("script:").count(), file.matches("replicas:").count()), (1, 2), "{file}");
    adopt(&fleet, &file, &["web"]).await?;

    let Finished { code, stderr, .. } = import(&fleet, &["helm"]).await?;
    assert!(code == Some(1) && stderr.contains("podless manages release"), "{stderr}");
    Ok(())
}

#[tokio::test]
async fn a_number_from_set_keeps_its_digits_and_one_from_a_file_its_exponent() -> Result<()> {
    let (_turn, (fleet, ..)) = (turn().await, fleet().await?);
    let shown = "{apiVersion: v1, kind: ConfigMap, metadata: {name: shown}, data: {both: '{{ .Values.set }} {{ .Values.file }}'}}";
    fleet.put(&Chart::new("web", "1.0.0").file("templates/shown.yaml", shown))?;
    fleet.write("values.yaml", "file: 2000000")?;
    for (cluster, ..) in CLUSTERS {
        let install = ["install", "web", "charts/web", "--set=set=1000000", "-f=values.yaml", "-n", &fleet.namespace];
        fleet.plane(cluster)?.helm()?.current_dir(&fleet.folder).args(install).read().await?;
    }
    let Finished { stdout: file, .. } = import(&fleet, &["helm", "--chart=web=./charts/web"]).await?;
    adopt(&fleet, &file, &["web"]).await?;
    fleet.apply(&file.replace("    values:\n", "    values:\n      other: 1\n"), "", 0).await?;
    assert_eq!(fleet.revisions("dev", "web").await?.len(), 2);
    assert_eq!(super::kubectl(&fleet, "get configmap shown -o=jsonpath={.data.both}").await?, "1000000 2e+06");
    Ok(())
}

const KUSTOMIZATION: &str = "\
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata: {name: config, namespace: NAMESPACE}
spec:
  path: ./config
  targetNamespace: NAMESPACE
  suspend: true
  sourceRef: {kind: GitRepository, name: platform}
  postBuild: {substitute: {size: large}, substituteFrom: [{kind: ConfigMap, name: variables}]}
status: {inventory: {entries: [{id: NAMESPACE_config__ConfigMap}, {id: NAMESPACE_web_helm.toolkit.fluxcd.io_HelmRelease}]}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: variables, namespace: NAMESPACE}, data: {stage: CLUSTER, size: small}}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: config
  namespace: NAMESPACE
  labels: {kustomize.toolkit.fluxcd.io/name: config, kustomize.toolkit.fluxcd.io/namespace: NAMESPACE}
data: {text: CLUSTER large none}
";

#[tokio::test]
async fn a_kustomization_of_flux_is_taken_over_with_its_variables() -> Result<()> {
    let (_turn, (fleet, ..)) = (turn().await, fleet().await?);
    for (cluster, ..) in CLUSTERS {
        serve_kinds(fleet.plane(cluster)?, &[("kustomize.toolkit.fluxcd.io/v1", "Kustomization", "kustomizations")])
            .await?;
        fleet
            .plane(cluster)?
            .apply(&KUSTOMIZATION.replace("NAMESPACE", &fleet.namespace).replace("CLUSTER", cluster))
            .await?;
    }
    let release = "{apiVersion: helm.toolkit.fluxcd.io/v2, kind: HelmRelease, metadata: {name: web}}";
    let config =
        "{apiVersion: v1, kind: ConfigMap, metadata: {name: config}, data: {text: '${stage} ${size} ${zone:=none}'}}";
    fleet.write("config/objects.yaml", &format!("{release}\n---\n{config}"))?;
    fleet.write("config/kustomization.yaml", "resources: [objects.yaml]")?;
    let shown = async || super::kubectl(&fleet, "get configmap config -o=jsonpath={.metadata.uid}{.data}").await;
    let (before, Finished { stdout: file, .. }) = (shown().await?, import(&fleet, &["flux"]).await?);
    fleet.apply(&file, "--only config", 0).await?;
    assert_eq!((shown().await?, fleet.revisions("prod", "config").await?), (before, vec!["deployed".into()]));
    for (cluster, ..) in CLUSTERS {
        fleet
            .plane(cluster)?
            .kubectl()?
            .args(["delete", "crd", "kustomizations.kustomize.toolkit.fluxcd.io"])
            .read()
            .await?;
    }
    Ok(())
}

const FLUX_KINDS: [(&str, &str, &str); 3] = [
    ("helm.toolkit.fluxcd.io/v2", "HelmRelease", "helmreleases"),
    ("source.toolkit.fluxcd.io/v1", "HelmRepository", "helmrepositories"),
    ("source.toolkit.fluxcd.io/v1", "OCIRepository", "ocirepositories"),
];

/// Stand-ins for other programs' CRDs, which take any fields.
pub async fn serve_kinds(plane: &ControlPlane, kinds: &[(&str, &str, &str)]) -> Result<()> {
    let mut crds = String::new();
    for (api, kind, plural) in kinds {
        let (group, version) = api.split_once('/').context("no version")?;
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let versions = json!([{"name": version, "served": true, "storage": true, "schema": schema}]);
        let crd = json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("{plural}.{group}")},
            "spec": {"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": versions}});
        writeln!(crds, "---\n{crd}")?;
    }
    plane.apply(&crds).await?;
    plane.kubectl()?.args(["wait", "--for=condition=Established", "-f=-"]).feed(&crds).await.map(drop)
}

const FLUX_OBJECTS: &str = "\
apiVersion: source.toolkit.fluxcd.io/v1
kind: HelmRepository
metadata: {name: charts, namespace: HOME}
spec: {type: oci, url: 'oci://HOST/charts'}
---
apiVersion: source.toolkit.fluxcd.io/v1
kind: OCIRepository
metadata: {name: web, namespace: HOME}
spec: {url: 'oci://HOST/charts/web', ref: {semver: 1.x}}
status: {artifact: {revision: 'VERSION@DIGEST'}}
---
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata: {name: db, namespace: TARGET}
spec: {chart: {spec: {chart: db, version: '>=1', sourceRef: {kind: HelmRepository, name: charts, namespace: HOME}}}}
---
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata: {name: web, namespace: HOME}
spec:
  chartRef: {kind: OCIRepository, name: web}
  targetNamespace: TARGET
  dependsOn: [{name: db, namespace: TARGET}]
  values: {replicas: REPLICAS, db: {tls: true}}
  valuesFrom:
    - {kind: Secret, name: web}
    - {kind: Secret, name: web, valuesKey: tls, targetPath: db.tls}
    - {kind: ConfigMap, name: absent, optional: true}
  postRenderers: [{kustomize: {patches: [PATCH]}}]
---
apiVersion: v1
kind: Secret
metadata: {name: web, namespace: HOME}
stringData: {values.yaml: '{password: hunter2, replicas: 9}', tls: 'false'}
";
const PATCH: &str = "{target: {kind: ConfigMap}, patch: '[{\"op\": \"move\", \"from\": \"/data/version\", \"path\": \"/data/moved\"}]'}";

/// Installs `web` through Kustomize, with a digest in its version, and with its records in `home`.
async fn install_as_flux(fleet: &Fleet<'_>, cluster: &str, version: &str, replicas: u8, home: &str) -> Result<()> {
    let (plane, release) = (fleet.plane(cluster)?, format!("{}-web", fleet.namespace));
    let labels = format!("[{{pairs: {{helm.toolkit.fluxcd.io/name: web, helm.toolkit.fluxcd.io/namespace: {home}}}}}]");
    fleet.write(
        "kustomization.yaml",
        &format!("{{resources: [rendered.yaml], patches: [{PATCH}], labels: {labels}}}"),
    )?;
    let command = json!([{"command": "/bin/sh", "args": ["-c", "cat > rendered.yaml && kubectl kustomize"]}]);
    let plugin = json!({"apiVersion": "v1", "name": "flux", "version": "1.0.0", "type": "postrenderer/v1",
        "runtime": "subprocess", "runtimeConfig": {"platformCommand": command}});
    fleet.write("plugins/flux/plugin.yaml", &plugin.to_string())?;
    let mut helm = plane.helm()?;
    helm.current_dir(&fleet.folder).env("HELM_PLUGINS", fleet.folder.join("plugins"));
    helm.args(["install", &release]).arg(Chart::new("web", version).package().await?);
    helm.args(["--post-renderer=flux", "-n", &fleet.namespace]);
    helm.arg(format!("--set=replicas={replicas},password=hunter2,db.tls=false")).read().await?;

    let cluster = plane.cluster().await?;
    for record in cluster.search::<Secret>(Some(&fleet.namespace), "name", &release).await? {
        let ObjectMeta { name, labels, .. } = record.metadata.clone();
        let metadata = ObjectMeta { name, labels, namespace: Some(home.into()), ..ObjectMeta::default() };
        cluster.create(&Secret { metadata, ..record.clone() }).await?;
        cluster.delete(&record, DeleteParams::default()).await?;
    }
    Ok(())
}

#[tokio::test]
async fn helm_releases_of_flux_are_adopted_as_they_are() -> Result<()> {
    let (_turn, (fleet, registry, digests)) = (turn().await, fleet().await?);
    let (home, web) = (format!("flux-{}", fleet.namespace), format!("{}-web", fleet.namespace));
    let db = Chart::new("db", "1.0.0");
    registry.push("charts", &db).await?;
    registry.push("charts", &Chart::new("db", "2.0.0")).await?;
    for ((cluster, version, replicas), digest) in CLUSTERS.into_iter().zip(&digests) {
        let plane = fleet.plane(cluster)?;
        serve_kinds(plane, &FLUX_KINDS).await?;
        plane.create_namespace(&home).await?;
        let words = [("HOME", &*home), ("TARGET", &fleet.namespace), ("HOST", &registry.host), ("PATCH", PATCH)];
        let own = [("VERSION", version), ("DIGEST", digest), ("REPLICAS", &replicas.to_string())];
        let objects = words.iter().chain(&own).fold(FLUX_OBJECTS.to_owned(), |text, (word, it)| text.replace(word, it));
        plane.apply(&objects).await?;
        plane.helm()?.args(["install", "db", "-n", &fleet.namespace]).arg(db.package().await?).read().await?;
        install_as_flux(&fleet, cluster, &format!("{version}+{}", &digest[7..19]), replicas, &home).await?;
    }
    assert!(import(&fleet, &["helm"]).await?.stderr.contains("Flux manages release"));

    let Finished { stdout: file, stderr, .. } = import(&fleet, &["flux"]).await?;
    let notes = "warning: db: Flux asks for version >=1; `version` is the installed one\n\
                 warning: web: Flux asks for version 1.x; `version` is the installed one\n";
    assert_eq!(stderr, notes);
    assert!(file.contains("podless cluster add prod --context arn:") && !file.contains("hunter2"), "{file}");
    for (cluster, ..) in CLUSTERS {
        fleet.plane(cluster)?.kubectl()?.args(["delete", "helmreleases", "--all", "-A"]).read().await?;
    }
    let _engine = fleet.run(&[]).await?;
    adopt(&fleet, &file, &["db", &web]).await?;
    assert_eq!(json!(fleet.packages("prod").await?.get("web").await?.spec.depends_on), json!([{"name": "db"}]));

    // The Secret is still followed where it is, and an upgrade keeps the patch.
    let (plane, patch) = (fleet.plane("prod")?, json!({"stringData": {"tls": "7"}}).to_string());
    plane.kubectl()?.args(["patch", "secret/web", "-n", &home, "-p", &patch]).read().await?;
    let upgraded = || async {
        let data =
            plane.kubectl()?.args(["get", "cm", &web, "-n", &fleet.namespace, "-o=jsonpath={.data}"]).read().await?;
        let values = json!({"db": {"tls": 7}, "password": "hunter2", "replicas": 3}).to_string();
        ensure!(serde_json::from_str::<Value>(&data)? == json!({"moved": "1.0.0", "values": values}), "it is {data}");
        Ok(())
    };
    eventually("the upgrade", upgraded).await
}

//! Folders through the real Kustomize, and manifests from an address.

use serde_json::json;
use wiremock::{Mock, MockServer, ResponseTemplate, matchers::path};

use super::{Desk, cluster, objects};

const POD: &str =
    "apiVersion: v1\nkind: Pod\nmetadata: {name: web}\nspec: {containers: [{name: a, image: app, args: [ARG]}]}\n";

#[tokio::test]
async fn each_overlay_is_built_and_then_treated_as_manifests() {
    let desk = Desk::new();
    desk.write("apps/base/app/pod.yaml", POD.replace("ARG", "'${cluster.name}'"));
    desk.write("apps/base/app/kustomization.yaml", "resources: [pod.yaml]");
    desk.write("shared/map.yaml", "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: shared}");
    for env in ["dev", "prod", "later"] {
        desk.write(
            &format!("apps/{env}/kustomization.yaml"),
            format!("namePrefix: {env}-\nresources: [../base/app, ../../shared/map.yaml]"),
        );
    }
    let loaded = desk
        .load("name: s\naddons: {a: {kustomize: './apps/${labels.env}'}}")
        .await
        .unwrap_or_else(|it| panic!("{it}"));
    let built = objects(&loaded.proposal, 0, &cluster("new", "later"));
    assert_eq!(
        json!([built[0]["metadata"]["name"], built[1]["spec"]["containers"][0]["args"]]),
        json!(["later-shared", ["new"]])
    );
    assert!(loaded.warnings.is_empty(), "{:?}", loaded.warnings);
}

#[tokio::test]
async fn a_kustomization_is_laid_over_the_folder_and_fluxs_variables_are_replaced() {
    let desk = Desk::new();
    desk.write("app/pod.yaml", POD.replace("ARG", "'${stage}', '${size:=s}'"));
    desk.write("app/kustomization.yaml", "resources: [pod.yaml]");
    desk.write(
        "extra/kustomization.yaml",
        "apiVersion: kustomize.config.k8s.io/v1alpha1\nkind: Component\nnameSuffix: -x",
    );
    let text = "name: s\naddons:\n  a:\n    kustomize: app\n    substitute: {stage: '${labels.env}'}
    kustomization: {images: [{name: app, newTag: 1.10}], components: [../extra]}
    overrides: [{clusters: {env: prod}, substitute: {size: l}}]";
    let pod = objects(&desk.proposal(text).await, 0, &desk.fleet.clusters[1]).remove(0);
    assert_eq!(
        json!([pod["metadata"]["name"], pod["spec"]["containers"][0]]),
        json!(["web-x", {"name": "a", "image": "app:1.10", "args": ["prod", "l"]}])
    );
    desk.refuses(&text.replace("stage:", "other:"), &["4: a: `substitute` has no value for ${stage}"]).await;
    let in_overrides = "name: s\naddons:\n  a: {kustomize: app, substitute: {size: l}, overrides: [\
        {clusters: {env: dev}, substitute: {stage: a}}, {clusters: {env: prod}, substitute: {stage: b}}]}";
    let pod = objects(&desk.proposal(in_overrides).await, 0, &desk.fleet.clusters[1]).remove(0);
    assert_eq!(pod["spec"]["containers"][0]["args"], json!(["b", "l"]));
}

#[tokio::test]
async fn remote_bases_plugins_and_paths_outside_the_repository_are_refused() {
    let (desk, server, outside) = (Desk::new(), MockServer::start().await, tempfile::NamedTempFile::new().unwrap());
    let (url, up) = (server.uri(), format!("../../{}", outside.path().file_name().unwrap().display()));
    desk.write("app/plugin.yaml", "apiVersion: example.com/v1\nkind: Exec\nmetadata: {name: a}");
    desk.write(
        "app/patch.yaml",
        format!("apiVersion: builtin\nkind: PatchTransformer\nmetadata: {{name: a}}\npath: {url}/a"),
    );
    desk.write("app/a.env", "A=ENC[AES256_GCM,data:eA==]\nsops_mac=ENC[AES256_GCM,data:eQ==]\n");
    std::os::unix::fs::symlink(outside.path(), desk.folder.path().join("app/link.yaml")).unwrap();
    let at_its_line = |cause: &str| format!("app/kustomization.yaml:2: a: {cause}");
    for (field, expected) in [
        (format!("resources: ['{url}/a.yaml']"), at_its_line("this is a remote base")),
        (format!("Resources: ['{url}/a.git//base']"), at_its_line("this is a remote base")),
        (format!("patches: [{{path: {up}}}]"), at_its_line(&format!("{up} leads outside the repository"))),
        (format!("configMapGenerator: [{{name: a, files: ['k={}']}}]", outside.path().display()), at_its_line("/")),
        ("resources: [link.yaml]".into(), at_its_line("link.yaml leads outside the repository")),
        ("resources: [gone.yaml]".into(), at_its_line("cannot read gone.yaml")),
        ("generators: [plugin.yaml]".into(), at_its_line("this is a plugin")),
        ("transformers: [patch.yaml]".into(), at_its_line("this is a remote base")),
        ("helmCharts: [{name: a}]".into(), at_its_line("Kustomize may not run Helm")),
        ("secretGenerator: [{name: a, envs: [a.env]}]".into(), "app/a.env:1: a: SOPS has encrypted".into()),
        ("resuorces: []".into(), "2: a: kustomize build app: ".into()),
    ] {
        desk.write("app/kustomization.yaml", format!("kind: Kustomization\n{field}"));
        desk.refuses("name: s\naddons: {a: {kustomize: app}}", &[&expected]).await;
    }
    assert!(server.received_requests().await.unwrap().is_empty());
}

#[tokio::test]
async fn a_generated_secret_is_never_quoted_and_never_installed_with_a_variable_in_it() {
    let desk = Desk::new();
    for (literals, expected) in [
        ("['a=hunter2', 'b:hunter2']", "a generator has an entry that is not KEY=VALUE"),
        ("['a=hunter2 ${vars.n}']", "has a variable in data.a"),
        ("['a=hunter2', 'b=${stage}']", "has a variable in data.b"),
    ] {
        desk.write("app/kustomization.yaml", format!("secretGenerator: [{{name: s, literals: {literals}}}]"));
        let said = desk
            .load("name: s\naddons: {a: {kustomize: app, substitute: {stage: x}}}")
            .await
            .err()
            .unwrap()
            .to_string();
        assert!(said.contains(expected) && !said.contains("hunter2"), "{said}");
    }
}

#[tokio::test]
async fn a_hook_that_argo_cd_would_not_run_in_a_sync_is_refused() {
    let (desk, file) = (Desk::new(), "name: s\naddons: {a: {manifests: job.yaml}}");
    let write = |annotations: &str| {
        let metadata = format!("{{name: wipe, annotations: {{argocd.argoproj.io/hook: {annotations}}}}}");
        desk.write("job.yaml", format!("{{apiVersion: batch/v1, kind: Job, metadata: {metadata}}}"));
    };
    write("PostDelete");
    desk.refuses(file, &["job.yaml:1: Job wipe is Argo CD's hook PostDelete"]).await;
    for annotations in ["'PreSync,SyncFail'", "PostDelete, helm.sh/hook: post-delete"] {
        write(annotations);
        assert_eq!(desk.proposal(file).await.addons.len(), 1);
    }
}

#[tokio::test]
async fn manifests_are_fetched_from_an_address_and_no_login_is_stored() {
    let (desk, server) = (Desk::new(), MockServer::start().await);
    Mock::given(path("/a.yaml")).respond_with(ResponseTemplate::new(200).set_body_string(POD)).mount(&server).await;
    desk.write("b.yaml", POD.replace("web", "other"));
    let url = format!("http://ann:s3cret@{}", server.address());
    let proposal = desk.proposal(format!("name: s\naddons: {{a: {{manifests: ['{url}/a.yaml', b.yaml]}}}}")).await;
    assert_eq!(objects(&proposal, 0, &desk.fleet.clusters[0]).len(), 2);
    assert!(!json!(proposal.addons).to_string().contains("s3cret"));
    let expected = format!("2: a: {}/gone.yaml answered 404", server.uri());
    desk.refuses(&format!("name: s\naddons: {{a: {{manifests: '{url}/gone.yaml'}}}}"), &[&expected]).await;
}

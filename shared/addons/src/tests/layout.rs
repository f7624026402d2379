//! Includes, defaults, selectors, and variables outside the values.

use podless_sets::Profile;
use serde_json::json;

use super::{Desk, cluster, objects, stored};

fn config_map(name: &str) -> String {
    format!("apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: {name}}}\n")
}

#[tokio::test]
async fn moving_add_ons_into_included_files_changes_nothing() {
    let desk = Desk::new();
    desk.write("teams/values.yaml", "a: 1");
    desk.write("teams/deep/plain/a.yml", config_map("a"));
    let whole = "name: s\naddons:\n  a: {chart: ./web.tgz, valuesFiles: [teams/values.yaml]}\n  b: {manifests: ./teams/deep/plain}";
    let before = stored(&desk.proposal(whole).await);
    desk.write("teams/a.addons.yaml", "addons: {a: {chart: ../web.tgz, valuesFiles: [values.yaml]}}");
    desk.write("teams/deep/b.addons.yaml", "addons: {b: {manifests: plain}}");
    desk.write("teams/.#a.addons.yaml", "an editor's lock");
    for include in ["['teams/**/*.addons.yaml']", "[teams/a.addons.yaml, 'teams/*/*.yaml', 'teams/a.*', '*.yaml']"] {
        assert_eq!(stored(&desk.proposal(format!("name: s\ninclude: {include}")).await), before, "{include}");
    }
}

#[tokio::test]
async fn a_mistake_in_an_included_file_or_in_the_defaults_has_its_own_file_and_line() {
    let desk = Desk::new();
    desk.write(
        "more/a.yaml",
        "addons:\n  a: {chart: ../web.tgz}\n  b:\n    chart: ./web.tgz\n    wiat: true\nwaves: []",
    );
    desk.write("more/b.yaml", "addons:\n  c:\n    chart: ../web.tgz\n    values: {k: '${vars.n}'}\n    clusters: 'env: dev'\n  d:\n    chart: ../web.tgz\n    namespace: ${vars.zones}\n    namespaceLabels: {a b: c}");
    desk.write("more/c.yaml", "# nothing yet");
    let text = "name: s\ninclude:\n  - more/*.yaml\n  - gone/*.yaml\ndefaults:\n  timeout: soon\naddons:\n  a: {chart: web.tgz}";
    let expected = [
        "4: no file matches gone/*.yaml",
        "6: timeout cannot be \"soon\"",
        "more/a.yaml:2: the add-on a is also at addons.yaml:8",
        "more/a.yaml:4: b: there is no folder or archive more/web.tgz",
        "more/a.yaml:5: unknown field `wiat` in addons.b; did you mean `wait`?",
        "more/a.yaml:6: unknown field `waves` in the file",
        "more/b.yaml:5: addons.c.clusters must be a mapping of labels, or a selector",
        "more/b.yaml:8: d: ${vars.zones} is not defined, in ${vars.zones}, on cluster prod",
        "more/b.yaml:8: d: ${vars.zones} is not text or a number",
        "more/b.yaml:9: d: namespaceLabels: Kubernetes takes no key \"a b\"",
        "more/c.yaml:1: the file is empty",
    ];
    desk.refuses(text, &expected).await;
}

#[tokio::test]
async fn defaults_go_under_each_add_on_to_which_they_can_apply() {
    let desk = Desk::new();
    desk.write("values/a/common.yaml", "{one: common, two: common, three: common, four: common}");
    desk.write("values/a/dev.yaml", "{two: dev, three: dev, four: dev}");
    desk.write("own.yaml", "{four: own}");
    desk.write("b.yaml", config_map("b"));
    let text = "name: s
defaults:
  repository: https://charts.example.com
  version: 9.9.9
  namespace: x-${addon.name}
  dependsOn: [b]
  clusters: env in (dev, prod), !legacy
  driftDetection: {mode: enabled}
  values: {three: '${addon.name}'}
  valuesFiles:
    - {path: 'values/${addon.name}/common.yaml', optional: true}
    - {path: 'values/${addon.name}/${labels.env}.yaml', optional: true}
    - {path: 'vaules/${addon.name}.yaml', optional: true}
addons:
  a: {chart: ./web.tgz, valuesFiles: [own.yaml], driftDetection: {ignore: [{paths: [/a]}]}}
  b: {manifests: b.yaml, clusters: {}}";
    let loaded = desk.load(text).await.unwrap_or_else(|problems| panic!("{problems}"));
    let (proposal, spec) = (&loaded.proposal, desk.spec(&loaded.proposal, 0));
    assert_eq!(desk.values(proposal, 0), json!({"one": "common", "two": "dev", "three": "a", "four": "own"}));
    assert_eq!(desk.values(proposal, 1)["two"], "common");
    let drift = json!({"mode": "enabled", "ignore": [{"paths": ["/a"]}]});
    assert_eq!(
        json!([spec["targetNamespace"], spec["dependsOn"], spec["driftDetection"]]),
        json!(["x-a", [{"name": "b"}], drift])
    );
    let other = cluster("other", "test");
    assert_eq!(proposal.addons.iter().map(|it| it.clusters.matches(&other)).collect::<Vec<_>>(), [false, true]);
    assert!(proposal.addons[1].render(&other).unwrap().spec.depends_on.is_empty());
    assert!(
        matches!(&loaded.warnings[..], [it] if it.line == 13 && it.message.contains("leads to no file")),
        "{:?}",
        loaded.warnings
    );
}

#[tokio::test]
async fn a_path_with_a_variable_freezes_every_file_that_it_could_name() {
    let desk = Desk::new();
    for env in ["dev", "prod", "later"] {
        desk.write(&format!("values/{env}.yaml"), format!("env: {env}"));
        desk.write(&format!("one/{env}/a.yaml"), config_map(&format!("one-{env}")));
        desk.write(&format!("two/{env}.yaml"), config_map(&format!("two-{env}")));
    }
    desk.write("values/broken.yaml", "a: [");
    desk.write("secret.yaml", "env: outside");
    let text =
        "name: s\naddons:\n  a: {chart: web.tgz, valuesFiles: [{path: 'values/${labels.env}.yaml', optional: true}]}
  b: {manifests: ['one/${labels.env}', 'two/${labels.env}.yaml']}";
    let loaded = desk.load(text).await.unwrap_or_else(|problems| panic!("{problems}"));
    assert!(matches!(&loaded.warnings[..], [it] if it.file.ends_with("broken.yaml")), "{:?}", loaded.warnings);
    std::fs::remove_dir_all(desk.folder.path().join("values")).unwrap();

    let (proposal, later) = (&loaded.proposal, cluster("new", "later"));
    let config =
        |env| proposal.addons[0].render(&cluster("new", env)).map(|it| it.spec.config).map_err(|it| it.to_string());
    assert_eq!((config("later").unwrap(), config("none").unwrap()), ("{\"env\":\"later\"}\n".into(), "{}\n".into()));
    assert!(config("broken").unwrap_err().starts_with("values/broken.yaml was missing or unreadable"));
    assert!(config("../secret").unwrap_err().contains("must be a name with no slash"));
    let names: Vec<_> = objects(proposal, 1, &later).iter().map(|it| it["metadata"]["name"].clone()).collect();
    assert_eq!((json!(names), proposal.addons[1].sources.len()), (json!(["one-later", "two-later"]), 3));
}

#[tokio::test]
async fn a_file_that_a_registered_cluster_lacks_or_cannot_read_is_a_mistake() {
    let desk = Desk::new();
    desk.write("values/dev.yaml", "a: [");
    desk.write("plain/dev/a.yaml", config_map("a"));
    let text = "name: s\naddons:\n  a: {chart: web.tgz, valuesFiles: ['values/${labels.env}.yaml']}\n  b: {manifests: 'plain/${labels.env}'}
  c: {chart: 'oci://example.com/${labels.env}/web'}";
    let expected = [
        "3: a: values/prod.yaml was missing or unreadable when the file was read, in values/${labels.env}.yaml, on cluster prod",
        "4: cannot read plain/prod",
        "5: c: a variable may stand in a path, but not in an address",
        "values/dev.yaml:2: it cannot be read as YAML",
    ];
    desk.refuses(text, &expected).await;
}

#[tokio::test]
async fn near_misses_are_warnings_and_encrypted_files_are_refused() {
    let desk = Desk::new();
    let text = "name: s\naddons:\n  a:\n    chart: web.tgz\n    values:\n      a: ${var.domain}\n      b: ${label.env}\n      c: ${vars.x:-y}";
    let loaded = desk.load(text).await.unwrap();
    assert_eq!(desk.values(&loaded.proposal, 0), json!({"a": "${var.domain}", "b": "${label.env}", "c": "y"}));
    let warnings: Vec<_> = loaded.warnings.iter().map(|it| (it.line, it.message.rsplit(' ').next().unwrap())).collect();
    assert_eq!(warnings, [(6, "${vars.domain}?"), (7, "${labels.env}?")]);

    desk.write(
        "secrets.yaml",
        "password: ENC[AES256_GCM,data:eA==,type:str]\nsops:\n    mac: ENC[AES256_GCM,data:eQ==,type:str]\n",
    );
    let refusal = "secrets.yaml:1: SOPS has encrypted this file, and podless does not decrypt it; keep the secret outside, and name it in `valuesFrom`";
    desk.refuses("name: s\naddons: {a: {chart: web.tgz, valuesFiles: [secrets.yaml]}}", &[refusal]).await;
    desk.refuses("name: s\naddons: {a: {manifests: secrets.yaml}}", &[refusal]).await;
}

#[tokio::test]
async fn only_a_large_number_from_a_variable_changes_the_spec_and_only_for_a_new_profile() {
    let desk = Desk::new();
    let proposal = desk
        .proposal(
            "name: s\naddons: {a: {chart: web.tgz, clusters: name=dev, values: {a.b: ['${vars.n}'], c: 2000000}}}",
        )
        .await;
    let integers = |cluster: &Profile| proposal.addons[0].render(cluster).unwrap().spec.integers;
    let with = |number: i64| Profile::new("dev".into(), [].into(), [("n".into(), number.into())].into());
    assert_eq!(integers(&with(210_987_654_321)), [r"a\.b[0]"]);
    assert!(integers(&with(3)).is_empty() && integers(&desk.fleet.clusters[0]).is_empty());
    assert!(!json!(proposal.addons[0]).to_string().contains("Extended"));
}

#[tokio::test]
async fn add_ons_must_agree_about_their_namespace_and_secrets_must_exist() {
    let desk = Desk::new();
    let text = "name: s\ndefaults: {chart: ./web.tgz, namespace: apps}\naddons:
  a: {namespaceLabels: {tier: dev, team: a}}
  b: {namespaceLabels: {tier: '${labels.env}', team: a}}
  c: {valuesFrom: [{kind: Parameter, name: 'no/${labels.env}'}, {kind: Parameter, name: ok/a, namespace: x}]}";
    let expected = [
        "5: a and b disagree about the label tier of the namespace apps, on cluster prod",
        "6: c: Parameter no/dev does not exist",
        "6: c: Parameter no/prod does not exist",
        "6: c: valuesFrom[1]: a secret or a parameter in AWS has no `namespace`",
    ];
    desk.refuses(text, &expected).await;

    let entries = "[{kind: SecretsManager, name: 'ok/${labels.env}'}, {kind: Parameter, name: gone, optional: true}]";
    let proposal = desk.proposal(format!("name: s\naddons: {{a: {{chart: web.tgz, valuesFrom: {entries}}}}}")).await;
    assert_eq!(
        desk.spec(&proposal, 1)["valuesFrom"],
        json!([{"kind": "SecretsManager", "name": "ok/prod", "version": "v1"}])
    );
    assert!(proposal.addons[0].render(&cluster("new", "test")).unwrap_err().to_string().ends_with("apply it again"));
}

use podless_core::util::{digest_of, yaml};
use serde_json::{Value, json};

use super::{Desk, stored};

#[tokio::test]
async fn a_folder_is_stored_without_the_file_the_state_or_what_helm_ignores() {
    let desk = Desk::new();
    desk.write("Chart.yaml", "apiVersion: v2\nname: web\nversion: 1.0.0\n");
    desk.write(".helmignore", "big/\n");
    let text = "name: s\naddons: {a: {chart: ., version: ^1}}";
    let first = desk.proposal(text).await;
    assert_eq!(desk.spec(&first, 0)["chart"], json!({"address": "table://s", "digest": digest_of(&first.charts[0])}));

    let mut noise = vec![0; 5 << 20];
    fastrand::Rng::with_seed(1).fill(&mut noise);
    desk.write("big/noise", noise);
    desk.write("state/podless.db", "rows");
    assert_eq!(stored(&desk.proposal(format!("{text} # edited")).await), stored(&first));
}

#[tokio::test]
async fn helm_renders_manifests_as_they_were_written() {
    let desk = Desk::new();
    let object = |kind: &str, data: Value| json!({"apiVersion": "a.example/v1", "kind": kind, "metadata": {"name": "x"}, "data": data});
    let text = "{{ .Values }} {{{ <no value> é\u{85}😀\n---\n${HOME}";
    let written = json!({
        "{{ key }}": text, "whole": ["${vars.n}", "${vars.zones}", "${vars.odd}"], "number": 1.5,
        "within": "hunter2 {${vars.n}} ${vars.odd}${cluster.name}", "literal": "$${vars.n}",
    });
    let list = json!({"apiVersion": "v1", "kind": "List", "items": [object("A", written)]});
    desk.write("plain/deep/a.json", list.to_string().replace('😀', r"\ud83d\ude00"));
    desk.write(
        "plain/crd.yml",
        "apiVersion: apiextensions.k8s.io/v1\nkind: CustomResourceDefinition\nmetadata: {name: as}",
    );
    desk.write("plain/README.md", "Not: [yaml");

    let proposal = desk.proposal("name: s\naddons: {'y': {manifests: plain, clusters: {env: dev}}}").await;
    let config = desk.spec(&proposal, 0)["config"].as_str().unwrap().to_owned();
    assert!(!config.contains("hunter2"), "{config}");
    desk.write("config.yaml", config);
    desk.write("made.tgz", &proposal.charts[0]);
    let render = |flag| {
        let mut objects =
            yaml::documents(&desk.helm(&["template", "made.tgz", "-f", "config.yaml", flag]).unwrap()).unwrap();
        objects.retain(Value::is_object);
        objects
    };
    let odd = desk.fleet.clusters[0].vars["odd"].as_str().unwrap();
    let expected = json!({
        "{{ key }}": text, "whole": [1_000_000, ["a"], odd], "number": 1.5,
        "within": format!("hunter2 {{1000000}} {odd}dev"), "literal": "${vars.n}",
    });
    assert_eq!(render("--skip-crds"), [object("A", expected)]);
    assert_eq!(render("--include-crds")[0]["kind"], "CustomResourceDefinition");
}

#[tokio::test]
async fn a_mistake_in_manifests_has_their_file_and_line() {
    let desk = Desk::new();
    let object = "apiVersion: v1\nkind: A\nmetadata: {name: x}\n";
    desk.write("plain/a.yaml", format!("{object}data:\n  k: a ${{vars.n}}\n---\nkind: B\n---\n{object}"));
    desk.write("plain/kustomization.yaml", "resources: [a.yaml]");
    desk.write("empty/notes.txt", "");
    let expected = [
        "3: a: `values` cannot go with `manifests`",
        "4: empty has no objects",
        "5: cannot read gone",
        "plain/a.yaml:5: a: ${vars.n} is not defined, at data.k, on cluster prod",
        "plain/a.yaml:7: an object needs `apiVersion`",
        "plain/a.yaml:9: A x is also at plain/a.yaml:1",
        "plain/kustomization.yaml:1: this is a kustomization; name its folder in `kustomize`",
    ];
    let text =
        "name: s\naddons:\n  a: {manifests: ./plain, values: {k: 1}}\n  b: {manifests: empty}\n  c: {manifests: gone}";
    desk.refuses(text, &expected).await;
}

//! The charts and the add-ons file that a story's file stands for.

use podless_model::{Addon, File};
use podless_testbed::Chart;
use serde_json::{Map, Value, json};

const SHARED: &str = "\
{{ with .Values.shared }}
{apiVersion: v1, kind: ConfigMap, metadata: {name: {{ . }} }}
{{ end }}";
/// The API server refuses the Service only after the `ConfigMap` has changed.
const FLAW: &str = r#"
{{ if and .Values.fail (eq (default .Values.cluster .Values.failOn) .Values.cluster) }}
{{ if eq .Values.fail "early" }}{{ fail "it is flawed" }}{{ end }}
{apiVersion: v1, kind: Service, metadata: {name: {{ .Release.Name }} }, spec: {ports: [{port: 99999}]}}
{{ end }}"#;
const NAMESPACE: &str = "{apiVersion: v1, kind: Namespace, metadata: {name: 'team-{{ .Release.Namespace }}'}}";
const CLAIM: &str = "\
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: '{{ .Chart.Name }}'}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}";
const CRD: &str = "\
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: 'things.{{ .Release.Namespace }}.example.com'}
spec:
  group: '{{ .Release.Namespace }}.example.com'
  scope: Namespaced
  names: {kind: Thing, plural: things}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]";

pub fn chart(name: &str, version: u32) -> Chart {
    let data = match name {
        "web" => NAMESPACE,
        "db" | "legacy" => CLAIM,
        "op" => CRD,
        _ => "",
    };
    let chart = Chart::new(name, &format!("{version}.0.0")).file("templates/data.yaml", data);
    chart.file("templates/shared.yaml", SHARED).file("templates/flaw.yaml", FLAW)
}

pub fn chart_folder(addon: &Addon) -> String {
    format!("./charts/{}-{}", addon.chart, addon.content.version)
}

pub fn text(set: &str, file: &File) -> String {
    let addon = |(name, addon): (&String, &Addon)| {
        let mut fields = addon.spec(name);
        (fields["chart"], fields["namespace"]) = (json!(chart_folder(addon)), json!("NAMESPACE"));
        fields["values"] = addon.values();
        if let Some(env) = addon.env {
            fields["clusters"] = json!({"env": env.as_str()});
        }
        (name.clone(), fields)
    };
    let soak = if file.soak { "1h" } else { "0s" };
    let waves = json!([
        {"name": "canary", "clusters": {"env": "dev"}, "soak": soak, "maxUnreachable": 1},
        {"name": "prod", "approve": file.approve, "maxUnreachable": 1},
    ]);
    let (addons, on_failure) = (file.addons.iter().map(addon), if file.rolls_back { "rollback" } else { "halt" });
    let addons = Value::Object(addons.collect::<Map<_, _>>());
    format!("{:#}", json!({"name": set, "addons": addons, "waves": waves, "deadline": "1m", "onFailure": on_failure}))
}

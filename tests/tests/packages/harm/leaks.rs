//! Messages quote no secret, and stay readable.

use podless_testbed::{ControlPlane, Result};
use serde_json::json;

use crate::{Bench, web};

impl Bench<'_> {
    /// The Package's status, the Events beside it, and its rows. A step's log line has the same error as its rows.
    pub(super) async fn all_that_is_told(&self, name: &str) -> Result<String> {
        let (table, key) = (&self.stepper.ports.table, self.key(name));
        let status = self.site.packages().get_opt(name).await?.map(|package| package.status);
        let rows = json!([table.record(&key).await?, table.history(&key).await?]);
        Ok(format!("{}\n{}\n{rows}", json!(status), self.warnings().await?))
    }
}

pub async fn errors_quote_neither_lookups_nor_config(plane: &ControlPlane) -> Result<()> {
    let job = r#"{{ $password := (lookup "v1" "Secret" .Release.Namespace "db").data.password | b64dec }}
{apiVersion: batch/v1, kind: Job, metadata: {name: migrate}, spec: {suspend: false, template: {spec: {restartPolicy: Never,
 containers: [{name: job, image: {{ .Values.image }}, env: [{name: PASSWORD, value: {{ quote $password }} }]}]}}}}"#;
    let labelled = "{apiVersion: v1, kind: ConfigMap, metadata: {name: labelled, labels: {a: {{ quote (.Values.password | default \"a\") }} } } }";
    let bench =
        Bench::new(plane, &[web().file("templates/job.yaml", job).file("templates/map.yaml", labelled)]).await?;
    bench.site.put_secret(&bench.site.target, "db", json!({"password": "Zq7xVkLooked"})).await?;
    bench.succeed("web", json!({"config": "image: one"})).await?;
    for (config, detail) in [
        ("image: two", "*Job*migrate*spec.template*field is immutable*"),
        ("{image: one, password: 'Zq7xVk given!'}", "*ConfigMap*labelled*metadata.labels*a valid label must*"),
    ] {
        bench.fail("web", json!({"config": config}), detail).await?;
        let told = bench.all_that_is_told("web").await?;
        assert!(!told.contains("Zq7xVk"), "{told}");
    }
    Ok(())
}

pub async fn what_is_no_secret_stays_readable(plane: &ControlPlane) -> Result<()> {
    let set = "{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {replicas: {{ .Values.replicas }},
 selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: a, image: a}]}}}}";
    let bench = Bench::new(plane, &[web().file("templates/deployment.yaml", set)]).await?;
    bench.site.put_secret(&bench.site.namespace, "db", json!({"values.yaml": "password: hunter2"})).await?;
    let spec = json!({"valuesFrom": [{"kind": "Secret", "name": "db"}], "config": "replicas: -1"});
    bench.fail("web", spec, "*spec.replicas: Invalid value: -1: must be greater than or equal to 0*").await
}

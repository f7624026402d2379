//! What must never happen with default settings. Each module covers one kind of fault.

use anyhow::ensure;
use k8s_openapi::api::core::v1::Event;
use podless_testbed::{Chart, Result, Run};
use serde_json::{Value, json};

use crate::{Bench, fits};

mod crds;
mod data;
mod foreign;
mod hooks;
mod leaks;
mod sequences;
mod stuck;
mod takeover;
mod truth;
mod values;

use crds::*;
use data::*;
use foreign::*;
use hooks::*;
use leaks::*;
use sequences::*;
use stuck::*;
use takeover::*;
use truth::*;
use values::*;

podless_testbed::on_our_crds!("packages":
    what_holds_data_outlives_an_upgrade,
    what_was_kept_is_named_despite_a_kill,
    an_emptied_source_stalls,
    a_release_is_not_upgraded_to_another_chart,
    adoption_drops_no_values,
    backing_out_of_an_adoption_leaves_the_release,
    releases_outlive_the_packages_namespace,
    releases_outlive_the_package_crd,
    a_chart_that_is_installed_elsewhere_gets_no_second_copy,
    a_step_back_keeps_fields_and_versions,
    a_shared_crd_is_left_alone,
    a_rollback_keeps_a_new_crd_and_its_objects,
    a_crd_may_move_into_the_templates,
    crds_are_established_before_their_objects,
    crds_can_be_skipped,
    a_crd_that_others_have_marked_is_upgraded_with_its_resource,
    a_crd_that_has_moved_out_of_the_templates_outlives_the_release,
    crds_can_be_created_and_never_upgraded,
    a_namespace_that_exists_is_not_edited,
    of_two_packages_for_one_release_one_is_refused,
    a_hand_run_upgrade_is_dated_by_its_record,
    aggregated_rules_are_no_drift,
    another_releases_object_is_neither_changed_nor_deleted,
    an_object_that_another_release_has_just_made_is_not_taken,
    a_hook_does_not_replace_someones_object,
    a_release_that_was_never_deployed_is_installed,
    an_object_without_an_api_version_stops_every_write,
    what_a_failed_or_killed_upgrade_made_goes,
    a_key_that_leaves_string_data_goes,
    a_package_stays_until_its_objects_are_gone,
    a_package_goes_only_with_its_release,
    objects_outside_a_deleted_namespace_are_removed,
    a_custom_resource_is_ready_by_its_conditions,
    what_was_rolled_back_is_not_tried_again,
    a_retry_keeps_generated_passwords,
    errors_quote_neither_lookups_nor_config,
    what_is_no_secret_stays_readable,
    keys_mean_what_they_mean_to_helm,
    merges_and_numbers_mean_what_they_mean_to_helm,
    document_markers_and_repeated_keys_are_accepted,
    a_schema_refuses_only_what_helm_refuses,
    a_strict_schema_behind_a_reference_gets_no_source_registry,
    random_values_mean_what_they_mean_to_helm,
    values_are_the_same_however_an_editor_saved_them,
    a_repeated_env_name_does_not_block_an_upgrade,
    a_deployment_can_change_to_recreate,
    a_removed_api_does_not_block_an_upgrade,
    a_rollback_by_hand_outlives_the_state,
    a_large_config_gets_a_status,
    objects_stay_where_the_original_controller_put_them,
    a_hook_of_twenty_minutes_runs_once,
    a_hook_past_its_timeout_may_still_succeed,
    a_new_spec_waits_for_a_running_hook,
    a_hook_with_a_generated_name_runs_once,
    an_object_may_become_a_hook_and_turn_back,
    a_job_expires_only_once_its_outcome_is_known,
    a_release_that_helm_left_in_a_hook_carries_on,
    #[ignore = "runs with --full"] a_release_that_helm_3_left_in_a_hook_carries_on,
    helm_is_told_the_revision_and_can_read_the_cluster,
    what_kubectl_made_is_taken_over_and_outlives_the_release,
    a_field_that_kubectl_had_too_goes_when_the_chart_drops_it,
    what_argo_cd_made_is_taken_over_once_it_lets_go,
    a_release_is_not_adopted_while_flux_manages_it,
    an_immutable_field_changes_only_by_recreate,
    an_operator_goes_after_its_resources,
    #[ignore = "runs with --full"] random_sequences_lose_and_leak_nothing,
);

const CLAIM: &str = "{{ if .Values.persistence }}
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data},
 spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}
{{ end }}";

/// The API server refuses a port above 65535. A Service is applied after most other kinds.
const SERVICE: &str =
    "{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {ports: [{port: {{ .Values.port | default 80 }} }]}}";

fn with_claim(name: &str) -> Chart {
    Chart::new(name, "1.0.0").file("templates/claim.yaml", CLAIM)
}

/// For the kind `Thing`. Each version has a field for each of its letters, and the last is the one that is stored.
fn crd(group: &str, versions: &[(&str, &str)]) -> String {
    let version = |(name, letters): &(&str, &str)| {
        let fields: Value = letters.chars().map(|name| (name.to_string(), json!({"type": "string"}))).collect();
        let status = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
        let schema = json!({"type": "object", "properties": {"spec": {"type": "object", "properties": fields}, "status": status}});
        let is_stored = versions.last().is_some_and(|last| last.0 == *name);
        json!({"name": name, "served": true, "storage": is_stored, "schema": {"openAPIV3Schema": schema}})
    };
    let spec = json!({"group": group, "scope": "Namespaced", "names": {"kind": "Thing", "plural": "things"},
        "versions": versions.iter().map(version).collect::<Vec<_>>()});
    let crd = json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("things.{group}")}, "spec": spec});
    format!("{crd:#}")
}

fn rolling_back(mut spec: Value) -> Value {
    spec["upgrade"] = json!({"remediation": {"strategy": "rollback"}});
    spec
}

fn is_full() -> bool {
    std::env::var_os("PODLESS_FULL").is_some()
}

fn seed() -> u64 {
    std::env::var("PODLESS_SEED").ok().and_then(|seed| seed.parse().ok()).unwrap_or(1)
}

impl Bench<'_> {
    async fn attempt(&self, name: &str, spec: Value) -> Result<()> {
        self.site.apply(name, spec).await?;
        self.run(name).await.map(drop)
    }

    async fn succeed(&self, name: &str, spec: Value) -> Result<()> {
        self.attempt(name, spec).await?;
        let (condition, detail) = (self.condition(name).await?, self.site.status(name).await?.detail);
        ensure!(condition == "Ready/Succeeded", "{name} is {condition}: {detail}");
        Ok(())
    }

    async fn fail(&self, name: &str, spec: Value, detail: &str) -> Result<()> {
        self.attempt(name, spec).await?;
        let (condition, found) = (self.condition(name).await?, self.site.status(name).await?.detail);
        ensure!(!condition.starts_with("Ready") && fits(&found, detail), "{name} is {condition}: {found}");
        Ok(())
    }

    /// A stall names its cause and the way out.
    async fn stall(&self, name: &str, spec: Value, detail: &str) -> Result<()> {
        self.fail(name, spec, detail).await?;
        let (condition, report) = (self.condition(name).await?, self.report(name).await?);
        ensure!(condition.starts_with("Stalled") && !report.remedy.is_empty(), "{name} is {condition}: {report:?}");
        Ok(())
    }

    /// `object` is `KIND/NAME`. One that is being deleted counts as gone.
    async fn object(&self, object: &str) -> Result<Value> {
        let text = self.kubectl(&["get", object, "--ignore-not-found", "-o=json"]).await?;
        let found: Value = if text.is_empty() { Value::Null } else { serde_json::from_str(&text)? };
        Ok(if found["metadata"]["deletionTimestamp"].is_null() { found } else { Value::Null })
    }

    async fn has(&self, object: &str) -> Result<bool> {
        Ok(!self.object(object).await?.is_null())
    }

    /// The messages of all Warning Events in the Packages' namespace.
    async fn warnings(&self) -> Result<String> {
        let events = self.site.plane.cluster().await?.list::<Event>(&self.site.namespace).await?;
        let warnings = events.into_iter().filter(|event| event.type_.as_deref() == Some("Warning"));
        Ok(warnings.filter_map(|event| event.message).collect::<Vec<_>>().join("\n"))
    }

    /// Installs or upgrades with plain Helm.
    async fn by_hand(&self, release: &str, chart: &Chart, flags: &[&str]) -> Result<()> {
        let mut helm = self.site.plane.helm()?;
        helm.args(["upgrade", "--install", release, "--namespace", &self.site.target]).arg(chart.package().await?);
        helm.args(flags).read().await.map(drop)
    }

    /// Creates `thing/one`, with a value for each letter.
    async fn put_thing(&self, api_version: &str, letters: &str) -> Result<()> {
        let metadata = json!({"name": "one", "namespace": self.site.target});
        let spec: Value = letters.chars().map(|name| (name.to_string(), json!("kept"))).collect();
        let thing = json!({"apiVersion": api_version, "kind": "Thing", "metadata": metadata, "spec": spec}).to_string();
        podless_testbed::eventually("the CRD", || self.site.plane.apply(&thing)).await
    }

    /// The fields that the CRD's last version has, and those that `thing/one` has.
    async fn fields(&self, group: &str) -> Result<[String; 2]> {
        let crd = self.object(&format!("crd/things.{group}")).await?;
        ensure!(!crd.is_null(), "the CRD of {group} is gone");
        let version = crd["spec"]["versions"].as_array().and_then(|all| all.last()).unwrap_or(&Value::Null);
        let thing = self.object(&format!("things.{group}/one")).await?;
        let fields = [&version["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"], &thing["spec"]];
        Ok(fields.map(|fields| fields.as_object().into_iter().flatten().map(|(name, _)| name.as_str()).collect()))
    }

    async fn put_values(&self, text: &str) -> Result<()> {
        let metadata = json!({"name": "values", "namespace": self.site.namespace});
        let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"values.yaml": text}});
        self.site.plane.apply(&map.to_string()).await
    }
}

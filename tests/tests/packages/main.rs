//! Packages, one step at a time, with a real API server, Helm and registry.

use podless_core::{Key, Next};
use podless_packages::Packages;
use podless_sets::package::State;
use podless_testbed::{
    Chart, ControlPlane, Result, Stepped, Stepper,
    packages::{SYSTEM, Site, public_key},
};
use serde_json::{Value, json};

mod anywhere;
mod bundles;
mod calls;
mod charts;
mod dependencies;
mod fields;
mod harm;
mod lifecycle;
mod observe;
mod oracle;
mod released;
mod releases;
mod states;
mod sync;
mod takeover;
mod wakes;
mod workloads;

use {
    bundles::*, charts::*, dependencies::*, lifecycle::*, releases::*, states::*, sync::*, takeover::*, wakes::*,
    workloads::*,
};

podless_testbed::on_both_crds!("packages":
    a_new_package_stores_its_source,
    an_absent_dependency_is_created_and_awaited,
    a_broken_bundle_or_listing_is_reported,
    helm_installs_and_creates_a_namespace_only_if_allowed,
    the_deprecated_namespace_gets_a_notice,
    a_failed_install_stays_installing,
    #[always] a_new_digest_or_config_is_an_update,
    errors_while_installed_keep_the_state,
    a_missing_release_counts_as_changed,
    uninstalling_is_retried_until_it_succeeds,
    a_misplaced_package_is_marked_once,
    the_image_registry_falls_back_in_order,
    requests_resolve_against_the_active_bundle,
    #[always] a_new_controller_activates_the_latest_bundle,
    a_newer_bundle_is_offered_and_not_activated,
    a_failed_pull_disconnects_until_one_succeeds,
    a_deleted_active_bundle_is_pulled_by_name,
    a_bundle_has_one_of_four_states,
    the_artifact_is_its_first_layer_as_plain_yaml,
    a_package_must_fit_the_schema_of_a_bundle_from_upstream,
    a_refused_bundle_or_controller_says_why,
    #[always] a_deleted_package_waits_for_its_uninstall,
    a_killed_install_recovers_and_two_steps_make_one_revision,
    a_cycle_is_named_and_nothing_is_created,
    a_parents_config_does_not_break_its_dependency,
    a_new_bundle_upgrades_the_dependency_first,
    configured_pull_secrets_cause_no_upgrade,
    a_bad_kubeconfig_or_source_registry_changes_no_cluster,
    a_chart_that_is_not_what_the_digest_says_is_refused,
    a_badly_signed_bundle_is_neither_stored_nor_activated,
    a_release_of_another_owner_is_never_touched,
    a_release_cannot_move_to_another_namespace,
    a_hand_run_rollback_is_undone,
    a_hand_run_upgrade_is_given_time_to_finish,
    a_field_edited_by_hand_does_not_block_an_upgrade,
    a_revision_that_a_step_could_not_supersede_is_superseded,
    retries_keep_one_failed_revision_and_the_last_good_one,
    a_release_is_found_again_when_the_state_is_lost,
    a_strict_schema_gets_no_source_registry,
    the_chart_may_name_its_namespace,
    awkward_values_arrive_unchanged_and_settle,
    a_hook_that_never_ends_holds_up_no_deletion,
    ordinary_charts_install_and_upgrade,
    a_bad_manifest_is_refused_alike_on_every_try,
    the_scan_pokes_only_what_changed,
    a_poke_during_backoff_needs_a_changed_input,
    a_step_wakes_its_dependants_and_not_itself,
    every_schema_can_be_used_in_a_release_bundle_from_upstream,
    nothing_is_installed_from_a_bundle_that_was_tampered_with,
    the_originals_release_is_adopted_by_moving_its_records,
    only_the_package_that_installed_a_release_takes_it_over,
    records_that_outlived_their_namespace_wedge_nothing,
    a_workload_cluster_is_reached_by_its_kubeconfig_secret,
    a_registered_workload_cluster_must_name_its_hub_and_is_never_taken_for_gone,
    a_killed_first_install_is_uninstalled_without_its_bundle,
    a_package_is_let_go_once_its_cluster_is_gone,
    crds_are_upgraded_with_the_chart_and_never_deleted,
    dependants_are_uninstalled_first_even_with_the_bundle_gone,
    #[always] events_tell_each_turn_once_and_no_state_writes_in_a_loop,
    drift_is_reported_on_request_and_once_a_period,
    #[always] a_bundle_and_its_controller_say_where_they_stand,
);

/// A site with a cluster name of its own, and an engine that steps only when told to.
struct Bench<'a> {
    site: Site<'a>,
    stepper: Stepper,
}

impl<'a> Bench<'a> {
    async fn new(plane: &'a ControlPlane, charts: &[Chart]) -> Result<Self> {
        Self::named(plane, &format!("c{}", fastrand::u32(..)), charts, &[]).await
    }

    async fn named(
        plane: &'a ControlPlane,
        cluster: &str,
        charts: &[Chart],
        settings: &[(&str, &str)],
    ) -> Result<Self> {
        Ok(Self {
            site: Site::new(plane, cluster, charts).await?,
            stepper: Self::stepper(plane, cluster, settings).await?,
        })
    }

    async fn stepper(plane: &ControlPlane, cluster: &str, settings: &[(&str, &str)]) -> Result<Stepper> {
        Stepper::new(
            Packages::new(xtask::KUBERNETES.bin()?.join("helm")),
            plane,
            cluster,
            &[&[("EKSA_PUBLIC_KEY", public_key())], settings].concat(),
        )
        .await
    }

    /// With the chart `web` in its bundle, and a Package for it that is installed.
    async fn installed(plane: &'a ControlPlane, spec: Value) -> Result<Self> {
        let bench = Self::new(plane, &[web()]).await?;
        bench.install("web", spec).await?;
        Ok(bench)
    }

    fn key(&self, name: &str) -> Key {
        self.stepper.key("Package", &self.site.namespace, name)
    }

    async fn step(&self, name: &str) -> Result<Stepped> {
        self.stepper.step(&self.key(name)).await
    }

    async fn settle(&self, name: &str) -> Result<Stepped> {
        self.stepper.settle(&self.key(name)).await
    }

    /// Settles, and goes on for as long as the Package waits for its CRDs or for a hook.
    async fn run(&self, name: &str) -> Result<Stepped> {
        let passed = || async {
            let stepped = self.settle(name).await?;
            let status = self.site.packages().get_opt(name).await?.and_then(|package| package.status);
            let detail = status.map(|status| status.detail).unwrap_or_default();
            anyhow::ensure!(
                !detail.starts_with("Waiting for CRDs") && !detail.starts_with("Waiting for hook"),
                "{detail}"
            );
            Ok(stepped)
        };
        podless_testbed::eventually("the release", passed).await
    }

    fn controller_key(&self) -> Key {
        self.stepper.key("PackageBundleController", SYSTEM, &self.site.cluster)
    }

    /// Steps the bundle controller until it rests.
    async fn sync(&self) -> Result<Stepped> {
        self.stepper.settle(&self.controller_key()).await
    }

    async fn install(&self, name: &str, spec: Value) -> Result<()> {
        self.site.apply(name, spec).await?;
        assert_eq!(self.run(name).await?.next, Ok(Next::Settled));
        self.expect(name, &State::Installed, "").await
    }

    /// Checks the state and the detail. A `*` in `detail` stands for any text.
    async fn expect(&self, name: &str, state: &State, detail: &str) -> Result<()> {
        let status = self.site.status(name).await?;
        anyhow::ensure!(
            status.state.as_ref() == Some(state) && fits(&status.detail, detail),
            "expected {state:?} {detail:?}, found {status:?}"
        );
        Ok(())
    }

    async fn force_state(&self, name: &str, state: &str) -> Result<()> {
        let source = json!({"registry": "", "repository": "", "version": "", "digest": ""});
        let patch =
            kube::api::Patch::Merge(json!({"status": {"state": state, "currentVersion": "", "source": source}}));
        self.site.packages().patch_status(name, &kube::api::PatchParams::default(), &patch).await?;
        Ok(())
    }
}

fn web() -> Chart {
    Chart::new("web", "0.1.0")
}

/// Fails to render, with the message that the value `fail` gives.
fn fragile(chart: Chart) -> Chart {
    chart.file("templates/fail.yaml", "{{ with .Values.fail }}{{ fail . }}{{ end }}")
}

fn fits(text: &str, pattern: &str) -> bool {
    match pattern.split_once('*') {
        None => text == pattern,
        Some((start, rest)) => text
            .strip_prefix(start)
            .is_some_and(|text| (0..=text.len()).any(|at| text.get(at..).is_some_and(|end| fits(end, rest)))),
    }
}

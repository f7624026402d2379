//! The fields that only our Package CRD has.

mod adoption;
mod drift;
mod health;
mod ordering;
mod patches;
mod rollback;
mod values;
mod watching;

use adoption::*;
use drift::*;
use health::*;
use ordering::*;
use patches::*;
use rollback::*;
use values::*;
use watching::*;

podless_testbed::on_our_crds!("packages", Played:
    values_are_merged_in_order_and_a_change_wakes_the_package,
    a_missing_or_bad_source_is_named,
    a_secret_value_is_nowhere_after_a_failed_render_that_quotes_it,
    depends_on_waits_and_creates_nothing,
    nothing_is_installed_on_a_dependency_that_is_deleted_just_then,
    a_dependant_that_is_added_during_a_deletion_is_waited_for,
    a_dependant_whose_first_install_has_failed_is_waited_for,
    a_cycle_is_reported_and_can_be_deleted,
    a_package_is_ready_only_once_its_workloads_are,
    a_wait_for_a_hook_or_a_workload_ends_with_its_change,
    a_crash_after_ready_is_degraded_and_recovers_by_itself,
    pods_that_are_added_wake_nobody_until_they_are_overdue,
    an_edit_or_a_deletion_is_noticed_by_a_thorough_scan,
    a_custom_resource_is_awaited_and_watched_by_its_condition_or_its_rule,
    a_refusal_by_pod_security_is_named,
    a_hook_that_cannot_run_is_named_and_can_be_switched_off,
    releases_of_helm_flux_and_terraform_are_adopted_only_on_request,
    a_package_that_goes_before_a_set_has_marked_its_release_leaves_the_release,
    an_interrupted_adoption_is_finished_by_the_next_step,
    the_wrong_release_is_not_adopted,
    a_chart_that_was_edited_under_the_same_version_is_upgraded_on_adoption,
    an_orphaned_release_stays_and_can_be_adopted_again,
    patches_are_part_of_a_revision,
    a_block_scalar_before_a_separator_keeps_its_last_newline,
    a_release_is_upgraded_on_adoption_only_if_it_lacks_the_patches,
    drift_is_repaired_on_request_but_for_what_is_ignored,
    a_failed_upgrade_is_rolled_back_and_retried_on_request,
    an_unhealthy_upgrade_returns_to_the_last_healthy_revision,
    a_hook_that_fails_a_rollback_or_an_uninstall_is_reported,
    a_rollback_by_hand_lasts_until_the_next_step
);

/// Its pods are not ready until the test makes them so.
fn unready_deployment() -> String {
    DEPLOYMENT.replace("image: none", "image: podless-play-unready")
}

/// The title is in its pod template, so each new one is a new rollout.
const DEPLOYMENT: &str = "\
apiVersion: apps/v1
kind: Deployment
metadata: {name: '{{ .Release.Name }}'}
spec:
  replicas: 2
  selector: {matchLabels: {app: '{{ .Release.Name }}'}}
  template:
    metadata: {labels: {app: '{{ .Release.Name }}', title: '{{ .Values.title }}'}}
    spec: {containers: [{name: app, image: none, resources: {limits: {cpu: 0.5}}}]}
";

//! The upgrade sync one step at a time, with a real API server and a stand-in for OCM.

use std::convert::Infallible;

use anyhow::Context;
use podless_core::{Key, store::Record, util::delay};
use podless_testbed::{ControlPlane, Result, Stepped, Stepper, upgrades::Site};
use podless_upgrades::{Answer, Memo, OBJECT_NAME, Outcome, Upgrades, api::UpgradeConfig, refresh_request};

mod crashes;
mod objects;
mod originals;
mod provider;
mod safeguards;
mod schedule;

use {objects::*, originals::*, provider::*, safeguards::*, schedule::*};

podless_testbed::on_both_crds!("upgrades":
    a_spec_creates_the_object,
    no_object_and_no_spec_writes_nothing,
    no_spec_deletes_the_object,
    another_spec_replaces_the_object,
    an_unreadable_object_asks_no_provider,
    an_outage_or_an_unknown_cluster_leaves_the_object,
    the_channel_follows_group_and_version,
    the_local_source_deletes_only_a_finished_upgrade,
    missing_credentials_make_no_request,
    the_earliest_policy_is_used,
    an_idle_policy_is_no_spec_and_a_success,
    a_url_with_a_leading_space_fails,
    an_equal_spec_writes_nothing,
    an_object_lost_in_mid_upgrade_comes_back,
    a_rescheduled_upgrade_has_no_history,
    a_crash_after_the_delete_needs_no_provider,
    a_held_object_is_awaited_for_a_minute,
    failures_back_off_and_only_success_moves_the_metric,
    the_local_source_keeps_an_object_with_no_status,
    every_page_is_read_and_an_empty_reply_fails,
    a_refused_create_is_retried_from_the_saved_spec,
    an_object_put_in_the_old_ones_place_voids_the_replacement,
    no_bad_reply_deletes_anything_or_leaks_the_token,
    the_agent_has_paths_of_its_own,
    pokes_wakes_and_requests_leave_the_schedule_alone,
    the_sync_is_off_until_the_config_map_is_usable,
    a_key_outside_the_operator_namespace_goes,
    the_earliest_actionable_policy_counts,
    a_malformed_list_of_policies_is_an_error,
    an_upgrade_that_has_begun_keeps_its_object,
    the_local_source_lets_a_deleted_object_go,
    a_spec_that_admission_refuses_replaces_nothing,
    a_saved_spec_gives_way_to_what_the_provider_says_now,
    beside_the_operator_neither_replaces_the_others_object,
    samples_work_as_they_come_from_upstream,
);

/// An operator namespace of its own, and an engine that steps only when told to.
struct Bench {
    site: Site,
    stepper: Stepper,
    key: Key,
}

impl Bench {
    async fn unconfigured(plane: &ControlPlane, settings: &[(&str, &str)]) -> Result<Self> {
        let site = Site::new(plane, &format!("operator-{}", fastrand::u32(..))).await?;
        let settings = [&[("OPERATOR_NAMESPACE", site.namespace.as_str())], settings].concat();
        let stepper = Stepper::new(Upgrades::default(), plane, "c1", &settings).await?;
        Ok(Self { key: stepper.key("UpgradeConfig", &site.namespace, OBJECT_NAME), site, stepper })
    }

    /// Syncs from OCM every 90 minutes.
    async fn new(plane: &ControlPlane) -> Result<Self> {
        let bench = Self::unconfigured(plane, &[]).await?;
        bench.site.use_ocm(&bench.site.ocm.url(), 90).await?;
        bench.step().await?;
        Ok(bench)
    }

    /// With an object for 4.4.4, which OCM has booked.
    async fn booked(plane: &ControlPlane) -> Result<Self> {
        let bench = Self::new(plane).await?;
        bench.site.ocm.book("4.4.4");
        bench.sync(Outcome::Changed).await?;
        Ok(bench)
    }

    async fn step(&self) -> Result<Stepped> {
        self.stepper.step(&self.key).await
    }

    async fn record(&self) -> Result<Record> {
        self.stepper.ports.table.record(&self.key).await?.context("no record")
    }

    async fn memo(&self) -> Result<Memo> {
        Memo::of(&self.record().await?).context("no memo")
    }

    async fn object(&self) -> Result<UpgradeConfig> {
        self.site.object().await?.context("there is no UpgradeConfig")
    }

    async fn await_timer(&self) -> Result<()> {
        let due = self.record().await?.due.context("no timer")?;
        self.stepper.advance(delay::until(self.stepper.ports.now(), due));
        Ok(())
    }

    /// Runs the step that the timer brings, and checks how its refresh ended.
    async fn sync(&self, expected: Outcome) -> Result<Stepped> {
        self.await_timer().await?;
        let stepped = self.step().await?;
        let latest = self.memo().await?.latest.context("no refresh ran")?;
        anyhow::ensure!(
            latest.outcome == expected && stepped.next.is_ok(),
            "expected {expected:?}: {latest:?}, {stepped:?}"
        );
        Ok(stepped)
    }

    /// An on-demand refresh.
    async fn refresh(&self) -> Result<(Answer, Stepped)> {
        let Ok(number) =
            self.stepper.ports.request(&self.key, |record| Ok::<_, Infallible>(refresh_request(record))).await?;
        let stepped = self.step().await?;
        Ok((self.memo().await?.answer_to(number).context("no answer")?.clone(), stepped))
    }

    async fn detail(&self) -> Result<String> {
        Ok(self.record().await?.last.context("no outcome")?.report.detail)
    }
}

fn methods(stepped: &Stepped) -> Vec<&str> {
    stepped.writes.iter().map(|call| call.method.as_str()).collect()
}

/// Whether the timer is that far away, give or take the jitter and the moment between planning and arming.
fn wakes_in(stepped: &Stepped, minutes: u32) -> bool {
    let seconds = f64::from(minutes) * 60.0;
    stepped.timer.is_some_and(|timer| (0.9 * seconds - 2.0..=1.1 * seconds).contains(&timer.as_secs_f64()))
}

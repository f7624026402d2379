//! Tells the set's notifier which add-ons have gone bad on this cluster, and which have drifted.

use std::collections::BTreeSet;

use podless_core::util::text::shorten;
use podless_sets::{
    Verdict,
    notification::Troubles,
    package::{Package, Reason},
};
use serde::{Deserialize, Serialize};

use super::Run;

/// The letter has a cause for each of 200 add-ons at worst, and must fit into one row.
const CAUSE_LIMIT: usize = 400;

/// The add-ons in the last letter. A cause that changes is no news.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Told {
    degraded: BTreeSet<String>,
    drifted: BTreeSet<String>,
    /// A step has begun to replace the letter, so there is no telling what that says.
    is_unsent: bool,
}

impl Told {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

#[derive(Debug, PartialEq)]
enum Trouble {
    Degraded,
    Drifted,
}

/// `has_passed` says that the rollout is done with the cluster, so that no halt will tell of a stall.
fn trouble(package: Option<&Package>, was_degraded: bool, has_passed: bool) -> Option<(Trouble, String)> {
    let status =
        package.and_then(|it| it.status.as_ref().filter(|status| status.observed_generation == it.metadata.generation));
    let holds = status.and_then(|status| status.conditions.iter().find(|condition| condition.status == "True"));
    let trouble = match holds {
        Some(holds) if holds.type_ == "Ready" => Reason::Drifted.is_in(holds).then_some(Trouble::Drifted),
        Some(holds) if holds.type_ == "Stalled" && (has_passed || Reason::Degraded.is_in(holds)) => {
            Some(Trouble::Degraded)
        }
        // An add-on that is being upgraded has not recovered yet.
        _ => was_degraded.then_some(Trouble::Degraded),
    };
    Some((trouble?, shorten(holds.map_or("it is being changed", |holds| &holds.message), CAUSE_LIMIT)))
}

impl Run<'_> {
    pub(super) async fn tell_troubles(&mut self) -> Result<(), podless_core::Error> {
        let has_passed = !self.is_open() && matches!(self.memo.said, Some((_, Verdict::Done, _)));
        let mut troubles = Troubles::default();
        for name in self.pins.values().filter(|pin| pin.keeps()).map(|pin| &pin.name) {
            match trouble(self.packages.get(name), self.memo.told.degraded.contains(name), has_passed) {
                Some((Trouble::Degraded, cause)) => drop(troubles.degraded.insert(name.clone(), cause)),
                Some((Trouble::Drifted, cause)) => drop(troubles.drifted.insert(name.clone(), cause)),
                None => {}
            }
        }
        let [degraded, drifted] = [&troubles.degraded, &troubles.drifted].map(|all| all.keys().cloned().collect());
        let told = Told { degraded, drifted, is_unsent: false };
        if told != self.memo.told {
            self.memo.told.is_unsent = true;
            self.step.save_memo(&self.memo).await?;
            troubles.send(self.step).await?;
            self.memo.told = told;
            self.step.set_memo(&self.memo)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{Trouble::*, *};

    #[test]
    fn each_status_has_one_trouble() {
        for (holds, reason, flags, expected) in [
            ("Ready", "Succeeded", "was passed", None),
            ("Ready", "Drifted", "was", Some(Drifted)),
            ("Stalled", "Degraded", "", Some(Degraded)),
            // New values from a Secret have broken it, with no rollout under way.
            ("Stalled", "HealthCheckFailed", "passed", Some(Degraded)),
            ("Stalled", "HealthCheckFailed", "", None),
            ("Reconciling", "WorkloadsNotReady", "passed", None),
            ("Reconciling", "WorkloadsNotReady", "was", Some(Degraded)),
            ("Ready", "Succeeded", "was old", Some(Degraded)),
        ] {
            let condition = json!({"type": holds, "status": "True", "reason": reason, "message": "why", "lastTransitionTime": "2027-01-01T00:00:00Z"});
            let seen = if flags.contains("old") { 1 } else { 2 };
            let status = json!({"source": podless_sets::package::Source::default(), "currentVersion": "", "observedGeneration": seen, "conditions": [condition]});
            let package = json!({"metadata": {"generation": 2}, "spec": {"packageName": "web"}, "status": status});
            let found = trouble(
                Some(&serde_json::from_value(package).unwrap()),
                flags.contains("was"),
                flags.contains("passed"),
            );
            assert_eq!(found.map(|(trouble, _)| trouble), expected, "{holds} {reason} {flags}");
        }
    }
}

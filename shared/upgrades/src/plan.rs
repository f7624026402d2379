//! What a refresh does, decided from facts alone. An error never gets this far, so it never deletes.

use jiff::Timestamp;
use kube::ResourceExt;

use crate::{
    api::{Phase, UpgradeConfig, UpgradeConfigSpec},
    memo::Replacement,
};

#[derive(Debug, PartialEq)]
pub enum ConfigChange<'a> {
    Keep,
    Create(UpgradeConfigSpec),
    Delete(&'a UpgradeConfig),
    /// Never an update: a rescheduled upgrade must not inherit the old one's status.
    Replace(&'a UpgradeConfig, UpgradeConfigSpec),
}

/// An object that is lost in mid-upgrade comes back, and one whose upgrade is withdrawn goes, in any phase.
pub fn plan(object: Option<&UpgradeConfig>, wanted: Option<UpgradeConfigSpec>) -> ConfigChange<'_> {
    match (object, wanted) {
        (None, None) => ConfigChange::Keep,
        (Some(object), None) => ConfigChange::Delete(object),
        (None, Some(spec)) => ConfigChange::Create(spec),
        (Some(object), Some(spec)) if serves(object, &spec) && !is_terminating(object) => ConfigChange::Keep,
        (Some(object), Some(spec)) => ConfigChange::Replace(object, spec),
    }
}

fn serves(object: &UpgradeConfig, wanted: &UpgradeConfigSpec) -> bool {
    let has = &object.spec;
    // OCM and the operator know an upgrade by its version and time. Once it has begun, its status is worth more
    // than any other field.
    if matches!(phase(object), Some(Phase::Upgrading | Phase::Upgraded | Phase::Failed)) {
        return (&has.desired.version, &has.upgrade_at) == (&wanted.desired.version, &wanted.upgrade_at);
    }
    // The operator's own sync always reserves capacity, and would replace our replacement.
    let is_ours = object.managed_fields().iter().any(|fields| fields.manager.as_deref() == Some("podless"));
    has == wanted || !is_ours && *has == UpgradeConfigSpec { capacity_reservation: true, ..wanted.clone() }
}

/// How a replacement that has begun goes on.
#[derive(Debug, PartialEq)]
pub enum Resume {
    /// The old object is gone. The saved spec stands in if the provider cannot be asked.
    Create,
    /// The old object was never deleted, or another is in its place.
    Forget,
    GiveUp,
    Wait,
}

pub fn resume(pending: &Replacement, object: Option<&UpgradeConfig>, now: Timestamp) -> Resume {
    match object {
        None => Resume::Create,
        Some(object) if object.metadata.uid != pending.old_uid || !is_terminating(object) => Resume::Forget,
        Some(_) if now > pending.deadline => Resume::GiveUp,
        Some(_) => Resume::Wait,
    }
}

/// The LOCAL provider: the object is its own source until its upgrade is done, or someone deletes it.
pub fn local(object: Option<&UpgradeConfig>) -> Option<UpgradeConfigSpec> {
    let wanted = object.filter(|object| phase(object) != Some(Phase::Upgraded) && !is_terminating(object));
    wanted.map(|object| object.spec.clone())
}

/// That of the newest entry for the desired version.
fn phase(object: &UpgradeConfig) -> Option<Phase> {
    let mut history = object.status.iter().flat_map(|status| &status.history);
    history.find(|entry| entry.version == object.spec.desired.version).map(|entry| entry.phase)
}

pub fn is_terminating(object: &UpgradeConfig) -> bool {
    object.metadata.deletion_timestamp.is_some()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn object(metadata: &Value, history: &Value) -> UpgradeConfig {
        let spec = json!({"desired": {"version": "2"}, "upgradeAt": "", "PDBForceDrainTimeout": 0, "type": "OSD"});
        serde_json::from_value(json!({"metadata": metadata, "spec": spec, "status": {"history": history}})).unwrap()
    }

    fn live_and_terminating() -> [UpgradeConfig; 2] {
        [json!({"uid": "old"}), json!({"uid": "old", "deletionTimestamp": "2030-01-01T00:00:00Z"})]
            .map(|metadata| object(&metadata, &json!([{"version": "2", "phase": "Upgrading"}])))
    }

    #[test]
    fn each_pair_of_object_and_spec_has_one_plan() {
        let [live, terminating] = live_and_terminating();
        let (same, other) =
            (|| live.spec.clone(), || UpgradeConfigSpec { upgrade_at: "later".into(), ..live.spec.clone() });
        let patient = || UpgradeConfigSpec { pdb_force_drain_timeout: 9, ..same() };
        let [ours, theirs] = ["podless", "operator"].map(|manager| {
            let mut pending = object(&json!({"managedFields": [{"manager": manager}]}), &json!([]));
            pending.spec.capacity_reservation = true;
            pending
        });
        for (case, object, wanted, expected) in [
            ("nothing", None, None, ConfigChange::Keep),
            ("withdrawn", Some(&live), None, ConfigChange::Delete(&live)),
            ("new", None, Some(same()), ConfigChange::Create(same())),
            ("equal", Some(&live), Some(same()), ConfigChange::Keep),
            ("different", Some(&live), Some(other()), ConfigChange::Replace(&live, other())),
            ("a detail, in mid-upgrade", Some(&live), Some(patient()), ConfigChange::Keep),
            ("a detail, beforehand", Some(&theirs), Some(patient()), ConfigChange::Replace(&theirs, patient())),
            ("capacity that we reserved", Some(&ours), Some(same()), ConfigChange::Replace(&ours, same())),
            ("capacity that the operator reserved", Some(&theirs), Some(same()), ConfigChange::Keep),
            ("equal but going", Some(&terminating), Some(same()), ConfigChange::Replace(&terminating, same())),
        ] {
            assert_eq!(plan(object, wanted), expected, "{case}");
        }
    }

    #[test]
    fn a_replacement_goes_on_from_wherever_it_stopped() {
        let ([live, terminating], newer) = (live_and_terminating(), object(&json!({"uid": "new"}), &json!([])));
        let at = |second| Timestamp::from_second(second).unwrap();
        let pending = Replacement { spec: live.spec.clone(), old_uid: Some("old".into()), deadline: at(60) };
        for (case, object, now, expected) in [
            ("gone, however late", None, 999, Resume::Create),
            ("another object", Some(&newer), 999, Resume::Forget),
            ("not yet deleted", Some(&live), 60, Resume::Forget),
            ("held", Some(&terminating), 60, Resume::Wait),
            ("held too long", Some(&terminating), 61, Resume::GiveUp),
        ] {
            assert_eq!(resume(&pending, object, at(now)), expected, "{case}");
        }
    }

    #[test]
    fn local_drops_only_a_finished_upgrade() {
        assert_eq!((local(None), local(Some(&live_and_terminating()[1]))), (None, None));
        for (history, kept) in [
            (&[][..], true),
            (&[("1", "Upgraded")], true),
            (&[("2", "Failed")], true),
            (&[("2", "Pending"), ("2", "Upgraded")], true),
            (&[("3", "Pending"), ("2", "Upgraded")], false),
        ] {
            let entries = history.iter().map(|(version, phase)| json!({"version": version, "phase": phase})).collect();
            assert_eq!(local(Some(&object(&json!({}), &entries))).is_some(), kept, "{history:?}");
        }
    }
}

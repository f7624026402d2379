//! One step for one bundle: say whether it may be used.

use podless_bundles::{BundleState, BundleStatus, PackageBundle, Refusal, Trust};
use podless_core::{Condition, Failure, Next, Step};
use podless_sets::package::SYSTEM_NAMESPACE;

pub const MISPLACED_REMEDY: &str =
    "Bundles and their controllers count only in the namespace eksa-packages, so move it there.";

pub async fn run(step: &Step) -> Result<Next, Failure> {
    let (cluster, object) = (step.cluster().await?, &step.key.object);
    let Some(mut bundle) = cluster.get::<PackageBundle>(&object.namespace, &object.name).await? else {
        return Ok(Next::Gone);
    };
    let refusal = Trust::from_settings(step.settings())?.check_usable(&bundle).err();
    let refusal = refusal.filter(|_| object.namespace == SYSTEM_NAMESPACE);
    let state = match refusal {
        _ if object.namespace != SYSTEM_NAMESPACE => BundleState::Ignored,
        Some(Refusal::TooNew { .. }) => BundleState::ControllerUpgradeRequired,
        Some(Refusal::Invalid { .. } | Refusal::KeyUnset { .. }) => BundleState::Invalid,
        None => BundleState::Available,
    };
    let reason = refusal.as_ref().map(Refusal::to_string).unwrap_or_default();
    let condition = if state == BundleState::Available { Condition::Ready } else { Condition::Stalled };
    step.report_as(condition, serde_json::json!(state).as_str().unwrap_or_default(), &reason);
    if condition == Condition::Stalled {
        step.advise(refusal.as_ref().map_or(MISPLACED_REMEDY, Refusal::remedy));
    }
    if state == BundleState::Invalid {
        // A bundle's status has no room for a reason.
        cluster.warn(&bundle, "InvalidBundle", &reason).await?;
    }
    if bundle.status.as_ref().map(|status| status.state) != Some(state) {
        let status = BundleStatus { state, spec: Some(bundle.spec.clone()) };
        cluster.update_status(&mut bundle, |bundle| bundle.status = Some(status)).await?;
    }
    Ok(Next::Settled)
}

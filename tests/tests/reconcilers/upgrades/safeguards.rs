//! An upgrade is neither lost nor brought back on stale or partial evidence.

use kube::api::{DeleteParams, PostParams};
use podless_testbed::{ControlPlane, Fault, Result, upgrades::policy};
use podless_upgrades::{OBJECT_NAME, Outcome::*, api::UpgradeConfig};
use serde_json::json;

use super::{
    Bench,
    objects::LOCAL,
    provider::{ok, policy_at},
    wakes_in,
};

pub async fn the_earliest_actionable_policy_counts(plane: &ControlPlane) -> Result<()> {
    let bench = Bench::booked(plane).await?;
    let running = bench.site.set_history(&["Upgrading"]).await?;
    for (field, value) in [("state", "cancelled"), ("state", "completed"), ("state", "pending"), ("version", "")] {
        let (mut idle, mut started) = (policy_at("4.4.3", "2030-01-01T00:00:00Z"), policy("4.4.4"));
        (idle[field], started["state"]) = (value.into(), "started".into());
        bench.site.ocm.script().policies = vec![policy_at("4.5.0", "2032-01-01T00:00:00Z"), started, idle];
        bench.sync(Unchanged).await?;
    }
    assert_eq!(bench.object().await?, running);
    Ok(())
}

pub async fn a_malformed_list_of_policies_is_an_error(plane: &ControlPlane) -> Result<()> {
    let bench = Bench::booked(plane).await?;
    let booked = policy("4.4.4");
    for list in [
        json!({"total": 0, "items": [booked]}),
        json!({"total": 1, "items": [{"id": booked["id"]}]}),
        // The second page repeats the first.
        json!({"total": 2, "items": [booked]}),
    ] {
        bench.site.ocm.script().fault = Some(("/upgrade_policies", ok(&list)));
        assert!(bench.sync(Failed).await?.writes.is_empty() && bench.detail().await?.contains("malformed"), "{list}");
    }
    Ok(())
}

pub async fn an_upgrade_that_has_begun_keeps_its_object(plane: &ControlPlane) -> Result<()> {
    let bench = Bench::booked(plane).await?;
    bench.site.ocm.script().policies[0]["capacity_reservation"] = false.into();
    bench.site.ocm.script().channel_group = "fast".into();
    for phase in ["Upgrading", "Failed", "Upgraded"] {
        let before = bench.site.set_history(&[phase]).await?;
        bench.sync(Unchanged).await?;
        assert_eq!(bench.object().await?, before, "{phase}");
    }
    bench.site.set_history(&["Pending"]).await?;
    bench.sync(Changed).await?;
    assert!(!bench.object().await?.spec.capacity_reservation);
    Ok(())
}

pub async fn the_local_source_lets_a_deleted_object_go(plane: &ControlPlane) -> Result<()> {
    let bench = Bench::booked(plane).await?;
    bench.site.configure(LOCAL).await?;
    bench.site.set_finalizers(&["example.com/hold"]).await?;
    bench.site.objects().delete(OBJECT_NAME, &DeleteParams::default()).await?;
    let (held, _) = bench.refresh().await?;
    bench.site.set_finalizers(&[]).await?;
    bench.refresh().await?;
    assert_eq!((bench.site.object().await?, held.outcome), (None, Changed));
    Ok(())
}

pub async fn a_spec_that_admission_refuses_replaces_nothing(plane: &ControlPlane) -> Result<()> {
    let bench = Bench::booked(plane).await?;
    let (old, namespace) = (bench.object().await?, &bench.site.namespace);
    let rule = json!({"apiGroups": ["upgrade.managed.openshift.io"], "apiVersions": ["*"], "resources": ["upgradeconfigs"], "operations": ["CREATE"]});
    let check = format!("request.namespace != '{namespace}' || object.spec.desired.version != '4.19.0'");
    for (kind, spec) in [
        ("Policy", json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": check}]})),
        ("PolicyBinding", json!({"policyName": namespace, "validationActions": ["Deny"]})),
    ] {
        let kind = format!("ValidatingAdmission{kind}");
        let object = json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": namespace}, "spec": spec});
        plane.apply(&object.to_string()).await?;
    }
    let mut refused = UpgradeConfig::new("probe", old.spec.clone());
    refused.spec.desired.version = "4.19.0".into();
    let enforced = || async {
        let tried = bench.site.objects().create(&PostParams { dry_run: true, field_manager: None }, &refused).await;
        anyhow::ensure!(tried.is_err(), "it is admitted");
        Ok(())
    };
    podless_testbed::eventually("the admission policy", enforced).await?;

    bench.site.ocm.book("4.19.0");
    bench.sync(Failed).await?;
    assert_eq!(bench.site.object().await?, Some(old));
    bench.site.ocm.book("4.18.3");
    bench.sync(Changed).await?;
    assert_eq!(bench.site.version().await?.as_deref(), Some("4.18.3"));
    Ok(())
}

pub async fn a_saved_spec_gives_way_to_what_the_provider_says_now(plane: &ControlPlane) -> Result<()> {
    for (code, then) in [(422, None), (500, Some("4.18.3"))] {
        let bench = Bench::booked(plane).await?;
        bench.site.ocm.book("4.19.0");
        bench
            .stepper
            .proxy
            .spoil(move |call| (call.is_write() && call.method == "POST").then_some(Fault::Refuse(code)));
        bench.sync(Failed).await?;
        bench.stepper.proxy.mend();
        // A spec that was refused is not tried again even if OCM is down.
        then.map_or_else(|| bench.site.ocm.set_down(true), |version| bench.site.ocm.book(version));
        bench.refresh().await?;
        assert_eq!(bench.site.version().await?.as_deref(), then, "after {code}");
    }
    Ok(())
}

pub async fn beside_the_operator_neither_replaces_the_others_object(plane: &ControlPlane) -> Result<()> {
    let bench = Bench::unconfigured(plane, &[("UPGRADES_INTERVAL", "30")]).await?;
    bench.site.use_ocm(&bench.site.ocm.url(), 0).await?;
    bench.site.ocm.book("4.4.4");
    bench.site.ocm.script().policies[0]["capacity_reservation"] = false.into();
    bench.step().await?;
    assert!(wakes_in(&bench.sync(Changed).await?, 30));

    // The operator's own refresh, which always reserves capacity.
    let mut theirs = UpgradeConfig::new(OBJECT_NAME, bench.object().await?.spec);
    theirs.spec.capacity_reservation = true;
    bench.site.objects().delete(OBJECT_NAME, &DeleteParams::default()).await?;
    let params = PostParams { dry_run: false, field_manager: Some("managed-upgrade-operator".into()) };
    bench.site.objects().create(&params, &theirs).await?;
    assert!(bench.sync(Unchanged).await?.writes.is_empty());
    Ok(())
}

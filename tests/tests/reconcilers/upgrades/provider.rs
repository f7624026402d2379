//! What OCM's replies lead to.

use std::time::Duration;

use podless_testbed::{
    ControlPlane, Fault, Result,
    upgrades::{AGENT, TOKEN, policy},
};
use podless_upgrades::Outcome::*;
use serde_json::{Value, json};
use wiremock::ResponseTemplate;

use super::{Bench, wakes_in};

pub fn ok(body: &Value) -> ResponseTemplate {
    ResponseTemplate::new(200).set_body_json(body)
}

pub fn policy_at(version: &str, time: &str) -> Value {
    let mut policy = policy(version);
    policy["next_run"] = time.into();
    policy
}

pub async fn an_outage_or_an_unknown_cluster_leaves_the_object(plane: &ControlPlane) -> Result<()> {
    let bench = Bench::booked(plane).await?;
    let before = bench.object().await?;
    for (reply, cause) in [
        (ResponseTemplate::new(503), "status 503"),
        (ok(&json!({"total": 0, "items": []})), "cluster id not found"),
        (ok(&json!({"total": 2, "items": [{"id": "c-17"}]})), "cluster id not found"),
    ] {
        let asked = bench.site.ocm.requests().await.len();
        bench.site.ocm.script().fault = Some(("", reply));
        bench.sync(Failed).await?;
        assert!(bench.detail().await?.contains(cause), "{cause}");
        assert_eq!((&bench.object().await?, bench.site.ocm.requests().await.len()), (&before, asked + 1));
    }
    Ok(())
}

pub async fn the_channel_follows_group_and_version(plane: &ControlPlane) -> Result<()> {
    let bench = Bench::new(plane).await?;
    for (group, version, outcome, channel) in [
        ("fast", "4.9.1", Changed, "fast-4.9"),
        ("", "4.9.1", Changed, "stable-4.9"),
        ("eus", "4.17.1", Changed, "eus-4.18"),
        ("eus", "4.18.1", Changed, "eus-4.18"),
        ("fast", "crashme", Failed, "eus-4.18"),
    ] {
        bench.site.ocm.script().channel_group = group.into();
        bench.site.ocm.book(version);
        bench.sync(outcome).await?;
        assert_eq!(bench.object().await?.spec.desired.channel, channel, "{group} {version}");
    }
    Ok(())
}

pub async fn missing_credentials_make_no_request(plane: &ControlPlane) -> Result<()> {
    let bench = Bench::new(plane).await?;
    // Every test shares these two, so they are hidden and not deleted.
    for (path, cause) in [("/clusterversions/version", "ClusterVersion"), ("/secrets/pull-secret", "pull-secret")] {
        bench.stepper.proxy.spoil(move |call| call.path.ends_with(path).then_some(Fault::Refuse(404)));
        bench.sync(Failed).await?;
        assert!(bench.detail().await?.contains(cause) && bench.site.ocm.requests().await.is_empty(), "{cause}");
    }
    Ok(())
}

pub async fn the_earliest_policy_is_used(plane: &ControlPlane) -> Result<()> {
    let bench = Bench::new(plane).await?;
    bench.site.ocm.script().policies = vec![policy_at("4.5.0", "2032-01-01T00:00:00Z"), policy("4.4.4")];
    bench.sync(Changed).await?;
    assert_eq!(bench.site.version().await?.as_deref(), Some("4.4.4"));
    bench.site.ocm.script().policies.clear();
    bench.sync(Changed).await?;
    assert_eq!(bench.site.object().await?, None);
    Ok(())
}

pub async fn an_idle_policy_is_no_spec_and_a_success(plane: &ControlPlane) -> Result<()> {
    let bench = Bench::new(plane).await?;
    for (field, value) in [("state", "pending"), ("state", "completed"), ("state", "CANCELLED"), ("version", "")] {
        let mut idle = policy("4.4.4");
        idle[field] = value.into();
        bench.site.ocm.script().policies = vec![idle];
        let before = bench.memo().await?.last_sync;
        let stepped = bench.sync(Unchanged).await?;
        assert!(stepped.writes.is_empty() && wakes_in(&stepped, 90) && bench.memo().await?.last_sync > before);
    }
    Ok(())
}

pub async fn a_url_with_a_leading_space_fails(plane: &ControlPlane) -> Result<()> {
    let bench = Bench::new(plane).await?;
    bench.site.use_ocm(&format!(" {}", bench.site.ocm.url()), 90).await?;
    bench.sync(Failed).await?;
    assert!(bench.detail().await?.contains("ocmBaseUrl") && bench.site.ocm.requests().await.is_empty());
    Ok(())
}

pub async fn every_page_is_read_and_an_empty_reply_fails(plane: &ControlPlane) -> Result<()> {
    let bench = Bench::new(plane).await?;
    let later = (0..100).map(|patch| policy_at(&format!("4.5.{patch}"), "2032-01-01T00:00:00Z"));
    bench.site.ocm.script().policies = later.chain([policy("4.4.4")]).collect();
    bench.sync(Changed).await?;
    assert_eq!(bench.site.version().await?.as_deref(), Some("4.4.4"));

    bench.site.ocm.script().page_size = 7;
    bench.sync(Unchanged).await?;
    bench.site.ocm.script().fault = Some(("/upgrade_policies", ok(&json!({}))));
    assert!(bench.sync(Failed).await?.writes.is_empty());
    Ok(())
}

pub async fn no_bad_reply_deletes_anything_or_leaks_the_token(plane: &ControlPlane) -> Result<()> {
    let bench = Bench::booked(plane).await?;
    // From here on, a refresh that got through would replace the object.
    bench.site.ocm.book("4.4.5");
    let page = format!("<html>Bad gateway. You sent {TOKEN}</html>");
    let anywhere = [
        ResponseTemplate::new(401).set_body_json(json!({"reason": TOKEN})),
        ResponseTemplate::new(404),
        ResponseTemplate::new(502).set_body_raw(page.clone(), "text/html"),
        ResponseTemplate::new(200).set_body_raw(page, "text/html"),
        ResponseTemplate::new(204),
        ResponseTemplate::new(302),
        ok(&json!({})),
        ok(&json!([])),
        ok(&Value::Null),
        ok(&json!({"total": TOKEN, "value": [TOKEN]})),
        ok(&json!({"total": 1, "items": []})),
        ok(&json!({"total": 1, "items": [{}]})),
    ];
    for path in ["/clusters", "/upgrade_policies", "/state"] {
        for (number, reply) in anywhere.iter().enumerate() {
            bench.site.ocm.script().fault = Some((path, reply.clone()));
            assert!(bench.sync(Failed).await?.writes.is_empty(), "reply {number} to {path}");
            assert!(!json!(bench.record().await?).to_string().contains(TOKEN), "reply {number} to {path}");
        }
    }

    let mut cluster = bench.stepper.ports.table.clusters().await?.remove(0);
    cluster.settings = [("OCM_TIMEOUT", "200ms")].into_iter().collect();
    bench.stepper.ports.table.register(&cluster).await?;
    bench.site.ocm.script().fault =
        Some(("/upgrade_policies", ok(&json!({"total": 0})).set_delay(Duration::from_mins(1))));
    assert!(bench.sync(Failed).await?.writes.is_empty() && bench.detail().await?.ends_with("no answer within 200ms"));
    assert_eq!(bench.site.version().await?.as_deref(), Some("4.4.4"));
    Ok(())
}

pub async fn the_agent_has_paths_of_its_own(plane: &ControlPlane) -> Result<()> {
    let bench = Bench::new(plane).await?;
    bench.site.use_ocm(&format!("{}{AGENT}/", bench.site.ocm.url()), 90).await?;
    bench.site.ocm.book("4.4.4");
    bench.sync(Changed).await?;
    let requests = bench.site.ocm.requests().await;
    let paths: Vec<_> = requests.iter().map(|request| request.url.path().trim_start_matches(AGENT)).collect();
    assert_eq!(paths, ["", "/upgrade_policies", "/upgrade_policies/p-4.4.4/state"]);

    bench.site.ocm.script().fault = Some(("/upgrade_policies", ok(&json!({}))));
    assert!(bench.sync(Failed).await?.writes.is_empty());
    Ok(())
}

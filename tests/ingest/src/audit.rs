//! What each sort of audit event amounts to.

use anyhow::{Context, Result};
use podless_core::Settings;
use serde_json::{Value, json};

use crate::{PACKAGES, line, reconcilers, target, translated};

const WEB: &[&str] = &["Package ns/web"];
const NOTHING: &[&str] = &[];

fn check(table: &[(Value, &[&str])]) {
    for (fields, expected) in table {
        assert_eq!(translated(&[line(fields)]), *expected, "{fields}");
    }
}

#[test]
fn only_a_stored_write_counts() {
    check(&[
        (json!({}), WEB),
        (json!({"verb": "create", "responseStatus": {"code": 201}}), WEB),
        (json!({"verb": "update"}), WEB),
        (json!({"verb": "delete", "responseStatus": {"code": 202}}), WEB),
        (json!({"annotations": {"audit.k8s.io/truncated": "true"}}), WEB),
        (json!({"requestURI": "/dryRun?fieldManager=dryRun"}), WEB),
        (json!({"requestURI": "/?fieldManager=kubectl&dryRun=All"}), NOTHING),
        (json!({"verb": "get"}), NOTHING),
        (json!({"verb": "watch"}), NOTHING),
        (json!({"stage": "RequestReceived", "responseStatus": null}), NOTHING),
        (json!({"stage": "Panic"}), NOTHING),
        (json!({"responseStatus": {"code": 403}}), NOTHING),
        (json!({"responseStatus": {"code": 409}}), NOTHING),
        (json!({"objectRef": null}), NOTHING),
    ]);
}

#[test]
fn only_what_is_watched_counts() {
    let (operator, config) = ("openshift-managed-upgrade-operator", podless_upgrades::CONFIG_MAP);
    let at = |group, resource, namespace, name| json!({"objectRef": target(group, resource, namespace, name)});
    check(&[
        (at("", "configmaps", operator, Some(config)), &[&format!("ConfigMap {operator}/{config}")]),
        (at("", "configmaps", operator, None), &["scan upgrades"]),
        (at("", "configmaps", operator, Some("other")), NOTHING),
        (at("", "configmaps", "other", Some(config)), NOTHING),
        (at("", "configmaps", "other", None), NOTHING),
        (at("", "configmaps", "eksa-packages-c1", Some("values")), &["ConfigMap eksa-packages-c1/values"]),
        (at("", "secrets", "eksa-packages-c1", Some("values")), &["Secret eksa-packages-c1/values"]),
        (at("example.com", "packages", "ns", Some("web")), NOTHING),
        (at("", "pods", "ns", Some("web")), NOTHING),
    ]);
}

#[test]
fn only_a_reconcilers_own_writes_are_echoes() {
    let by = |group: &str, manager: &str, target: &Value| json!({"user": {"groups": [group]}, "requestURI": format!("/?fieldManager={manager}"), "objectRef": target});
    let package = target(PACKAGES, "packages", "ns", Some("web"));
    let record = target("", "secrets", "ns", Some("record"));
    check(&[
        (by("podless:packages", "podless", &package), NOTHING),
        (by("podless:packages", "helm", &record), NOTHING),
        (by("podless:packages", "helm", &package), WEB),
        (by("podless:packages", "helm", &target("batch", "jobs", "ns", Some("hook"))), &["Job ns/hook"]),
        (
            by("podless:packages", "helm", &target("", "secrets", "eksa-packages", Some("v"))),
            &["Secret eksa-packages/v"],
        ),
        (by("podless:charts", "podless", &package), WEB),
        (by("people", "podless", &package), WEB),
        (by("people", "helm", &record), &["Secret ns/record"]),
    ]);
}

#[test]
fn a_batch_says_each_thing_once() {
    let wiped = |namespace| {
        line(&json!({"verb": "deletecollection", "objectRef": target(PACKAGES, "packages", namespace, None)}))
    };
    let other = line(&json!({"objectRef": target(PACKAGES, "packages", "ns", Some("db"))}));
    let lines = [line(&json!({"verb": "create"})), wiped("a"), other, line(&json!({})), wiped("b")];
    assert_eq!(translated(&lines), ["Package ns/web", "Package ns/db", "scan packages"]);
}

#[test]
fn a_cut_line_asks_for_every_scan_and_costs_no_other_line() {
    let whole = line(&json!({}));
    assert_eq!(
        translated(&[whole[..60].into(), whole]),
        ["Package ns/web", "scan charts", "scan operations", "scan packages", "scan upgrades"]
    );
}

#[test]
fn the_default_subscription_filter_names_everything_that_is_watched() -> Result<()> {
    let template = std::fs::read_to_string(xtask::workspace()?.join("infra/attach.yaml"))?;
    let pattern =
        template.split_once("Default: >-").and_then(|(_, rest)| rest.split_once('}')).context("no pattern")?.0;
    assert!(pattern.split_whitespace().map(|word| word.len() + 1).sum::<usize>() < 1024);
    for watch in reconcilers().iter().flat_map(|reconciler| reconciler.watches(&Settings::default())) {
        let term = format!("$.objectRef.resource = \"{}\"", watch.resource.plural);
        assert!(pattern.contains(&term), "infra/attach.yaml lacks {term}");
    }
    Ok(())
}

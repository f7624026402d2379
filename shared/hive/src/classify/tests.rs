use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed},
};
use serde_json::json;

use super::*;

fn log(error: &Value) -> String {
    format!("level=info msg=deploying\n{MARKER}{error}\nlevel=info msg=done\n")
}

fn policy_log() -> String {
    let details = json!([{"code": "RequestDisallowedByPolicy", "message": "Blocked: é", "target": "vm-0"}]);
    log(&json!({"code": "InvalidTemplateDeployment", "details": details}))
}

#[test]
fn an_unknown_failure_is_an_internal_error() {
    for (reason, kept) in
        [("", "UnknownError"), ("UnknownError", "UnknownError"), ("AWSInsufficientCapacity", "AWSInsufficientCapacity")]
    {
        assert_eq!(classify(reason, ""), TerminalError::internal(kept, "Deployment failed."));
    }
    assert_eq!(classify("AWSInsufficientCapacity", &policy_log()).status_code, 500, "Hive's own reason stands");
}

#[test]
fn the_log_is_matched_top_row_first() {
    let (template, policy) = (r#""code": "InvalidTemplateDeployment""#, r#""code" :"RequestDisallowedByPolicy""#);
    for (log, reason) in [
        (format!("{template} clusterab12cd34ef\nkeybasedauthenticationnotpermitted"), KEY_BASED),
        ("KeyBasedAuthenticationNotPermitted clusterab12cd34ef".into(), UNKNOWN),
        ("clusterab12 KeyBasedAuthenticationNotPermitted".into(), UNKNOWN),
        (format!("{template}, {policy}"), "AzureRequestDisallowedByPolicy"),
        (format!("{template}\n{policy}"), "AzureInvalidTemplateDeployment"),
        (format!("{policy}, {template}"), "AzureInvalidTemplateDeployment"),
        (r#"\"CODE\": \"zonalallocationfailed\""#.into(), "AzureZonalAllocationFailed"),
        (r#"\\\"code\\\":\\\"OSProvisioningTimedOut\\\""#.into(), "AzureOSProvisioningTimedOut"),
        (r#""errorcode": "ZonalAllocationFailed", "code": "ZonalAllocationFailedAgain""#.into(), UNKNOWN),
    ] {
        assert_eq!(classify("", &log).reason, reason, "{log}");
    }
    let key_based = classify(KEY_BASED, &policy_log());
    assert!(matches!(&*key_based.details, [Detail { code: None, message: Some(_), target: None }]));
}

#[test]
fn the_details_of_a_failure_are_best_effort() {
    let whole = policy_log();
    for log in [
        log(&json!({"details": []})),
        log(&json!({"details": 5})),
        log(&json!([])),
        String::new(),
        whole[..whole.len() - 30].into(),
    ] {
        let error = classify("AzureInvalidTemplateDeployment", &log);
        assert_eq!((error.status_code, &*error.code, error.details), (400, "DeploymentFailed", vec![]), "{log}");
    }
    let sparse = log(&json!({"details": [{"code": "A", "target": null}, 5]})).replace("}\n", "} and more\r\n");
    assert_eq!(json!(classify("AzureZonalAllocationFailed", &sparse).details), json!([{"code": "A"}, {}]));
}

#[test]
fn what_is_kept_is_bounded() {
    let long = "\u{1}\"".repeat(5_000);
    let details = vec![json!({"code": long, "message": long, "target": long}); 50];
    let error = classify("AzureZonalAllocationFailed", &log(&json!({"details": details})));
    assert_eq!(error.details.len(), 20);
    assert!(json!(error).to_string().len() < 2 * 20 * 2048);
    assert!(classify(&long, "").reason.len() <= NAME_LIMIT);
}

/// Each piece starts a match that never completes, which a backtracking search would take quadratic time over.
#[test]
fn ten_megabytes_of_near_misses_are_classified() {
    let piece = r#"clusterab12cd34ef "code":"InvalidTemplateDeployment" "code\\\\\\\\ "#;
    let log = piece.repeat(10_000_000 / piece.len() + 1);
    assert_eq!(classify("", &log).reason, "AzureInvalidTemplateDeployment");
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_cut_log_gives_all_its_details_or_none(start in 0..120_usize, end in 0..260_usize) {
        let whole = policy_log();
        let cut = &whole.as_bytes()[start.min(end)..end.min(whole.len())];
        let error = classify("AzureRequestDisallowedByPolicy", &String::from_utf8_lossy(cut));
        prop_assert_eq!(error.status_code, 400);
        prop_assert!(error.details.is_empty() || error.details == classify("", &whole).details);
    }

    #[test]
    fn a_garbled_log_always_gives_a_reason(edits in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>(), any::<bool>()), 0..12)) {
        let mut bytes = policy_log().into_bytes();
        for (place, byte, insert) in edits {
            let at = place.index(bytes.len());
            if insert { bytes.insert(at, byte) } else { bytes[at] = byte }
        }
        let error = classify("", &String::from_utf8_lossy(&bytes));
        let known = KNOWN.iter().any(|known| known.reason == error.reason);
        prop_assert_eq!(error.status_code, if known { 400 } else { 500 });
        prop_assert!(known || (error.reason == UNKNOWN && error.details.is_empty()));
    }
}

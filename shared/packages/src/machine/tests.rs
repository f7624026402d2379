use super::*;
use crate::fixtures::{catalogue, package};

const UNCHANGED: Finding = Finding::Unchanged { drift: Vec::new(), again: None };

/// Advances a Package whose last step left the detail `old error`.
fn after(state: &str, notice: &str, finding: Finding) -> (PackageStatus, Result<Next, Failure>) {
    let catalogue = catalogue(&[("web", &[])]);
    let mut package = package(&catalogue, "web", state);
    package.status.get_or_insert_default().detail = "old error".into();
    package.status.get_or_insert_default().source.digest = "old".into();
    advance(&package, Some(&catalogue.resolve(&package.spec).unwrap()), notice, finding)
}

#[test]
fn each_state_has_one_task() {
    use {Finding::*, Task::*};
    let catalogue = catalogue(&[("lone", &[]), ("web", &["lone"])]);
    for (name, state, version, expected) in [
        ("web", "", "", Conclude(New)),
        ("web", "initializing", "", Conclude(New)),
        ("web", "updating", "", Conclude(UpdateBegun)),
        ("web", "installing dependencies", "0.1.1", CheckDependencies),
        ("web", "installing", "", Install),
        ("web", "installing", "0.1.1", Conclude(SourceChanged)),
        ("lone", "installing", "0.1.1", Install),
        ("web", "installed", "", Compare),
        ("web", "installed", "0.1.0", Compare),
        ("web", "installed", "0.1.1", Conclude(SourceChanged)),
        ("web", "bogus", "", Conclude(Unrecognised)),
    ] {
        let mut package = package(&catalogue, name, state);
        package.spec.package_version = version.into();
        assert_eq!(task(&package, &catalogue.resolve(&package.spec).unwrap()), expected, "{name} {state} {version}");
    }
}

#[test]
fn an_edit_of_depends_on_has_the_dependencies_checked_again() {
    let catalogue = catalogue(&[("web", &[])]);
    for state in ["installing", "installed"] {
        let mut package = package(&catalogue, "web", state);
        package.spec.depends_on.push(crate::api::Dependency { name: "db".into() });
        let resolved = catalogue.resolve(&package.spec).unwrap();
        assert_eq!(task(&package, &resolved), Task::Conclude(Finding::ReleaseDiffers));
        package.status.get_or_insert_default().spec = Some(package.spec.clone());
        assert!(matches!(task(&package, &resolved), Task::Install | Task::Compare));
    }
}

#[test]
fn each_finding_has_one_status() {
    use Finding::*;
    let (now, settled) = (Ok(Next::Now), Ok(Next::Settled));
    let detail = "Waiting for dependencies: a, b".into();
    let waiting =
        Waiting(Wait { reason: Reason::DependencyNotReady, detail, obstacles: Vec::new(), next: Next::Settled });
    for (before, finding, state, detail, source, snapshot, next) in [
        ("", New, "installing dependencies", "", true, true, &now),
        ("updating", UpdateBegun, "installing dependencies", "", false, false, &now),
        (
            "installing dependencies",
            waiting,
            "installing dependencies",
            "Waiting for dependencies: a, b",
            false,
            false,
            &settled,
        ),
        ("installing dependencies", DependenciesReady, "installing", "", true, false, &now),
        ("installing", Installed, "installed", "", true, true, &now),
        ("installed", SourceChanged, "updating", "", true, false, &now),
        ("installed", ReleaseDiffers, "updating", "", false, true, &now),
        ("installed", UNCHANGED, "installed", "", false, false, &settled),
        ("installed", Deleted, "uninstalling", "", false, false, &now),
        ("uninstalling", Uninstalled, "uninstalling", "", false, false, &settled),
    ] {
        let (status, result) = after(before, "", finding.clone());
        let seen = (
            status.state.as_ref().unwrap().as_str(),
            &*status.detail,
            status.source.digest != "old",
            status.spec.is_some(),
            &result,
        );
        assert_eq!(seen, (state, detail, source, snapshot, next), "{finding:?}");
        assert_eq!(status.target_version, "0.1.0 (latest)");
        assert_eq!(status.current_version, if finding == Installed { "0.1.0" } else { "" });
    }
}

#[test]
fn scenario_06_a_failed_install_keeps_the_state_and_stores_the_source() {
    let (status, result) =
        after("installing", "", Finding::InstallFailed(Problem::new(Reason::ReleaseFailed, "boom".into())));
    assert_eq!(
        (status.state, &*status.detail, &*status.source.digest),
        (Some(State::Installing), "boom", "sha256:web-0.1.0")
    );
    assert_eq!(result, Err(Failure::new("boom").retry_in(Duration::from_mins(1))));
}

#[test]
fn scenario_11_an_unrecognised_state_is_named_and_left() {
    let (status, result) = after("bogus", "", Finding::Unrecognised);
    assert_eq!((&*status.detail, status.spec.is_some(), result), ("Unknown state: bogus", true, Ok(Next::Settled)));
    assert_eq!(serde_json::to_value(status).unwrap()["state"], "bogus");
}

#[test]
fn recovery_brings_the_notice_back() {
    assert_eq!(after("installed", "Move", UNCHANGED).0.detail, "Move");
}

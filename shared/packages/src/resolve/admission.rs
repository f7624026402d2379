//! The checks that an admission webhook would make. With no webhook, each step makes them and reports in the status.

use kube::ResourceExt;
use podless_bundles::ConfigSchema;
use podless_helm::values::VALUES_LIMIT;
use podless_sets::package::Package;

use super::catalogue::Resolved;
use crate::{config::Config, error::Error};

/// With the value `true`, it exempts a Package from the checks of its config and its placement.
const INTERNAL: &str = "anywhere.eks.aws.com/internal";

const MAX_VALUES_FROM: usize = 32;
const MAX_DEPENDS_ON: usize = 100;

/// Comes before anything that the spec names is read or parsed.
pub fn check_size(package: &Package) -> Result<(), Error> {
    let spec = &package.spec;
    let sizes = [
        ("spec.config", spec.config.len(), VALUES_LIMIT, "bytes"),
        ("spec.valuesFrom", spec.values_from.len(), MAX_VALUES_FROM, "entries"),
        ("spec.dependsOn", spec.depends_on.len(), MAX_DEPENDS_ON, "entries"),
    ];
    let Some((field, size, limit, unit)) = sizes.into_iter().find(|(_, size, limit, _)| size > limit) else {
        return Ok(());
    };
    Err(Error::Denied {
        package: package.name_any(),
        reason: format!("{field} has {size} {unit}, and the limit is {limit}"),
    })
}

/// `on_workload` says whether the Package is for another cluster than the one that holds it. Values that cannot be
/// read are reported later, when they are needed.
pub fn check_package(
    package: &Package,
    resolved: &Resolved,
    config: Option<&Config>,
    on_workload: bool,
    release_namespace: Option<&str>,
) -> Result<(), Error> {
    if package.annotations().get(INTERNAL).is_some_and(|value| value == "true") {
        return Ok(());
    }
    let name = package.name_any();
    let refuse = |reason| Err(Error::Denied { package: name.clone(), reason });
    if resolved.entry.workloadonly && !on_workload {
        return refuse(format!("package {name} should only be installed on a workload cluster"));
    }
    // Until something is installed, a mistyped namespace may still be put right.
    let installed = package.status.as_ref().filter(|status| !status.current_version.is_empty());
    let before = installed.and_then(|status| status.spec.as_ref()).map_or("", |spec| &spec.target_namespace);
    let target = package.spec.target_namespace.as_str();
    // The original could record a namespace that the release never moved to, so naming the real one is no change.
    if !before.is_empty() && before != target && release_namespace != Some(target) {
        return refuse(format!("package {name} targetNamespace is immutable"));
    }
    let Some(config) = config else { return Ok(()) };
    match ConfigSchema::unpack(&resolved.version.schema).and_then(|schema| schema.violations(config.as_given())) {
        Err(cause) => refuse(format!("the bundle's schema cannot be used: {cause}")),
        Ok(violations) if violations.is_empty() => Ok(()),
        Ok(violations) => refuse(format!("error validating configurations - {}\n", violations.join("\n- "))),
    }
}

#[cfg(test)]
mod tests {
    use podless_helm::packed::pack;

    use super::*;
    use crate::{fixtures::package, resolve::catalogue::Catalogue};

    #[test]
    fn the_namespace_may_change_only_before_an_install_or_to_where_the_release_is() {
        let catalogue = Catalogue::of(&[("web", &[])]);
        for (installed, target, release, allowed) in [
            ("", "b", None, true),
            ("1", "a", None, true),
            ("1", "b", Some("a"), false),
            ("1", "", Some("a"), false),
            ("1", "b", Some("b"), true),
        ] {
            let mut package = package("web", "installed");
            package.spec.target_namespace = "a".into();
            let status = package.status.as_mut().unwrap();
            (status.spec, status.current_version) = (Some(package.spec.clone()), installed.into());
            package.spec.target_namespace = target.into();
            let checked = check_package(&package, &catalogue.resolve(&package.spec).unwrap(), None, false, release);
            assert_eq!(checked.is_ok(), allowed, "{installed:?} {target:?} {release:?}");
        }
    }

    #[test]
    fn a_package_is_refused_in_the_webhooks_words() {
        let mut catalogue = Catalogue::of(&[("web", &[]), ("edge", &[]), ("broken", &[])]);
        let schema = r#"{"additionalProperties": false, "required": ["title"], "properties": {"title": {"type": "string"},
            "a": {"properties": {"b": {"items": {"enum": [1]}}}}}}"#;
        catalogue.entries[0].source.versions[0].schema = pack(schema.as_bytes()).unwrap();
        catalogue.entries[1].workloadonly = true;
        catalogue.entries[2].source.versions[0].schema = "not base64".into();
        for (name, config, on_workload, reason) in [
            ("web", "title: a\na: null", false, None),
            ("web", "title: [", false, None),
            (
                "web",
                "title: 5",
                false,
                Some("error validating configurations - title: Invalid type. Expected: string, given: integer\n"),
            ),
            ("web", "# none", false, Some("error validating configurations - (root): title is required\n")),
            (
                "web",
                "title: a\nx: 1\nz: 1",
                false,
                Some(
                    "- (root): Additional property x is not allowed\n- (root): Additional property z is not allowed\n",
                ),
            ),
            ("web", "title: a\na: {b: [hunter2]}", false, Some("- a.b.0: value is not one of 1\n")),
            ("edge", "any: thing", true, None),
            ("edge", "", false, Some("package my-edge should only be installed on a workload cluster")),
            ("broken", "", false, Some("the bundle's schema cannot be used: it is not base64")),
        ] {
            let mut package = package(name, "");
            package.spec.config = config.into();
            let resolved = catalogue.resolve(&package.spec).unwrap();
            let values = Config::parse(config).ok();
            let detail = check_package(&package, &resolved, values.as_ref(), on_workload, None)
                .err()
                .map(|error| error.detail());
            let start = format!("package my-{name} failed validation with error: ");
            let fits = |detail: &String| reason.is_some_and(|end| detail.starts_with(&start) && detail.ends_with(end));
            assert!(detail.as_ref().map_or(reason.is_none(), fits), "{config}: {detail:?}");

            package.annotations_mut().insert(INTERNAL.into(), "true".into());
            assert!(check_package(&package, &resolved, values.as_ref(), on_workload, None).is_ok());
        }
    }
}

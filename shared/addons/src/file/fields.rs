//! Checks the fields of an add-on whose rules no schema can state.

use std::{fmt::Display, sync::LazyLock};

use podless_helm::{
    health_check::HealthCheck,
    matcher::Matcher,
    patches,
    values::{ValuesReference, path},
};
use podless_sets::{package::IgnoreRule, variables};
use regex::Regex;
use serde::de::DeserializeOwned;

use super::shape::Checked;
use crate::problem::Report;

/// Kubernetes' rule for a label's value, and for what follows the slash in a key.
const WORD: &str = "[A-Za-z0-9]([A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?";

static KEY: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(&format!("^([a-z0-9]([a-z0-9.-]{{0,251}}[a-z0-9])?/)?{WORD}$")).expect("the pattern is fixed")
});
static LABEL_VALUE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(&format!("^({WORD})?$")).expect("the pattern is fixed"));

pub fn check(addon: &str, written: &Checked, report: &mut Report) {
    each(addon, written, "patches", |patch| patches::Parsed::new(patch).map(drop), report);
    each(addon, written, "recreate", |target| Matcher::new(target).map(drop), report);
    each(addon, written, "healthChecks", |check| HealthCheck::validate(check).map(drop), report);
    each(addon, written, "valuesFrom", reference, report);
    if let Some(detection) = written.get("driftDetection") {
        each(
            &format!("{addon}: driftDetection"),
            detection,
            "ignore",
            |rule| IgnoreRule::matcher(rule).map(drop),
            report,
        );
    }
    let integer = |text: &String| path::parse(text).map(drop).ok_or("it must be a path as `helm --set` takes it");
    each(addon, written, "integers", integer, report);
    for field in ["namespaceLabels", "namespaceAnnotations"] {
        for (key, value) in written.get(field).into_iter().flat_map(Checked::fields) {
            let is_odd = |text: &str| variables(text).next().is_none() && !LABEL_VALUE.is_match(text);
            if !KEY.is_match(key) {
                report.error(value.place, format!("{addon}: {field}: Kubernetes takes no key {key:?}"));
            } else if let Some(text) = value.text().filter(|text| field == "namespaceLabels" && is_odd(text)) {
                report
                    .error(value.place, format!("{addon}: {field}: Kubernetes takes no label with the value {text:?}"));
            }
        }
    }
}

fn each<T: DeserializeOwned, E: Display>(
    addon: &str,
    written: &Checked,
    field: &str,
    check: impl Fn(&T) -> Result<(), E>,
    report: &mut Report,
) {
    for (index, entry) in written.list(field).iter().enumerate() {
        let typed = entry.value().and_then(|value| serde_json::from_value(value).ok());
        if let Some(Err(error)) = typed.as_ref().map(&check) {
            report.error(entry.place, format!("{addon}: {field}[{index}]: {error}"));
        }
    }
}

fn reference(reference: &ValuesReference) -> Result<(), &'static str> {
    match reference.kind.service() {
        Some(_) if !reference.namespace.is_empty() => Err("a secret or a parameter in AWS has no `namespace`"),
        _ => Ok(()),
    }
}

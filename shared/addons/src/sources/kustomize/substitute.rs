//! Replaces Flux's `${NAME}` variables in what Kustomize has built, as the `postBuild` of a Kustomization does.

use std::{collections::BTreeMap, sync::LazyLock};

use base64::{Engine, prelude::BASE64_STANDARD};
use podless_core::util::yaml;
use podless_helm::manifest::text;
use podless_sets::variables;
use regex::Regex;

/// An object with this label or annotation is left alone.
const DISABLED: &str = "kustomize.toolkit.fluxcd.io/substitute: disabled";

/// An escaped dollar sign; or a name with no dot in it, and whatever follows that.
static VARIABLE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\$\$|\$\{([A-Za-z_][A-Za-z0-9_]*)([^}.A-Za-z0-9_][^}]*)?\}").expect("the pattern is fixed")
});

/// Without any value, nothing is replaced.
pub fn all(text: &str, values: &BTreeMap<String, String>) -> Result<String, String> {
    let one = |object: &str| {
        if values.is_empty() || object.contains(DISABLED) { Ok(object.into()) } else { replace(object, values) }
    };
    text.split_inclusive("\n---\n").map(one).collect()
}

/// A Secret's `data` is in base64, so a variable in it would be installed as the password.
pub fn check_secrets(built: &str, values: &BTreeMap<String, String>) -> Result<(), String> {
    let secrets = built.split("\n---\n").filter(|object| object.contains("kind: Secret") && !object.contains(DISABLED));
    for secret in secrets.filter_map(|object| yaml::document(object).ok()).filter(|it| it["kind"] == "Secret") {
        for (key, encoded) in secret["data"].as_object().into_iter().flatten() {
            let content = BASE64_STANDARD.decode(text(encoded).replace('\n', "")).unwrap_or_default();
            let content = String::from_utf8_lossy(&content);
            let mut names = VARIABLE.captures_iter(&content).filter_map(|found| found.get(1));
            if variables(&content).next().is_some() || names.any(|name| values.contains_key(name.as_str())) {
                let name = text(&secret["metadata"]["name"]);
                let remedy = "write the Secret out with `stringData`, in place of a secretGenerator";
                return Err(format!("Secret {name} has a variable in data.{key}, where none is replaced; {remedy}"));
            }
        }
    }
    Ok(())
}

/// Flux would put nothing in place of a name that has no value. Here that is an error, since it is mostly an oversight.
fn replace(text: &str, values: &BTreeMap<String, String>) -> Result<String, String> {
    let (mut replaced, mut end) = (String::new(), 0);
    for found in VARIABLE.captures_iter(text) {
        let (whole, [name, rest]) =
            (found.get_match(), [1, 2].map(|index| found.get(index).map_or("", |it| it.as_str())));
        let default = [":=", ":-", "="].into_iter().find_map(|sign| rest.strip_prefix(sign));
        let value = match (values.get(name).filter(|value| !value.is_empty() || default.is_none()), default) {
            _ if name.is_empty() => "$",
            // The rest is not quoted, since it may be part of a password.
            (_, None) if !rest.is_empty() => {
                return Err(format!("${{{name}...}} is not understood; only a default may follow the name"));
            }
            (Some(value), _) => value,
            (None, Some(default)) => default,
            (None, None) => {
                return Err(format!(
                    "`substitute` has no value for ${{{name}}}; give it one, or write $${{{name}}} to keep it"
                ));
            }
        };
        replaced.extend([&text[end..whole.start()], value]);
        end = whole.end();
    }
    Ok(replaced + &text[end..])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variables_are_replaced_as_flux_replaces_them_and_none_is_dropped() {
        let values = [("env", "prod"), ("none", "")].map(|(name, value)| (name.into(), value.into())).into();
        let kept = format!("{DISABLED}\na: ${{gone}}\n---\n");
        for (text, expected) in [
            ("${env} ${env:=dev} ${gone:=a.b} ${none:-c}${none}", Ok("prod prod a.b c")),
            ("$env $${env} ${vars.env} ${labels.a:-b}", Ok("$env ${env} ${vars.env} ${labels.a:-b}")),
            (&format!("{kept}${{env}}"), Ok(&format!("{kept}prod"))),
            ("${gone}", Err("has no value for ${gone}")),
            ("${env/p/q}", Err("is not understood")),
        ] {
            match (all(text, &values), expected) {
                (Err(error), Err(part)) => assert!(error.contains(part), "{error}"),
                (found, _) => assert_eq!(found.as_deref().ok(), expected.ok(), "{text}"),
            }
        }
    }
}

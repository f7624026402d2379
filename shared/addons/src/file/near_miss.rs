//! Finds text that was probably meant as a variable.

use podless_sets::{EksField, Variable};

use crate::problem::nearest;

/// A longer text between braces belongs to some other program.
const LONGEST: usize = 200;

/// A warning for each `${...}` that is no variable and looks like one.
pub fn warnings(text: &str) -> impl Iterator<Item = String> {
    text.match_indices("${").filter(|(at, _)| !text[..*at].ends_with('$')).filter_map(|(at, _)| {
        let rest = &text[at + 2..];
        let written = &rest[..rest.bytes().take(LONGEST).position(|byte| byte == b'}')?];
        let is_variable = !written.contains('$') && Variable::parse(written).is_some();
        let advice = advice(written).filter(|_| !is_variable)?;
        Some(format!("${{{written}}} is no variable, and stays as it is; {advice}"))
    })
}

fn advice(written: &str) -> Option<String> {
    let (family, rest) = written.trim().trim_start_matches('.').split_once('.')?;
    let key =
        rest.split(|character: char| !Variable::is_key(&character.to_string())).next().filter(|it| !it.is_empty())?;
    let meant = match family.to_lowercase().as_str() {
        "var" | "vars" | "variable" | "variables" => format!("vars.{key}"),
        "label" | "labels" => format!("labels.{key}"),
        "addon" | "addons" => "addon.name".into(),
        "cluster" | "clusters" if key.starts_with("labels.") || key.starts_with("vars.") => key.into(),
        "cluster" | "clusters" => match nearest(key, EksField::ALL.map(|(name, _)| name).into_iter().chain(["name"])) {
            Some(field) => format!("cluster.{field}"),
            None => return Some(format!("did you mean ${{labels.{key}}} or ${{vars.{key}}}?")),
        },
        _ => return None,
    };
    let has_odd_ending = written.starts_with(&meant) && written.trim() != meant;
    let ending =
        if has_odd_ending { " Only `:-DEFAULT` and `| quote` may follow, with no variable in them" } else { "" };
    Some(format!("did you mean ${{{meant}}}?{ending}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_near_miss_is_a_warning() {
        for (text, expected) in [
            ("a.${var.domain}", Some("did you mean ${vars.domain}?")),
            ("${label.env}", Some("did you mean ${labels.env}?")),
            ("${ Vars.x }", Some("did you mean ${vars.x}?")),
            ("${cluster.zone}", Some("did you mean ${labels.zone} or ${vars.zone}?")),
            ("${cluster.accountID}", Some("did you mean ${cluster.accountId}?")),
            ("${cluster.labels.env}", Some("did you mean ${labels.env}?")),
            ("${vars.x | upper}", Some("Only `:-DEFAULT`")),
            ("${vars.x:-${vars.y}}", Some("with no variable in them")),
            ("${vars.x:-y} ${HOME} ${cluster} ${spring.port} $${var.x} ${var.x", None),
        ] {
            let found: Vec<_> = warnings(text).collect();
            assert!(
                expected.map_or(found.is_empty(), |it| found.len() == 1 && found[0].contains(it)),
                "{text}: {found:?}"
            );
        }
    }
}

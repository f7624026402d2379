//! Which names a stack's add-ons may take values from.
//!
//! IAM alone is not enough, since the function's role can also read the stack's kubeconfigs.

use podless_core::ports::SecretError;

pub struct Prefixes {
    /// What the names of the stack's own secrets start with.
    stack: String,
    /// The stack's parameter `ValuesPrefixes`.
    others: Vec<String>,
}

impl Prefixes {
    /// `others` has commas between its prefixes.
    pub fn new(stack: &str, others: &str) -> Self {
        Self { stack: stack.into(), others: others.split(',').filter(|it| !it.is_empty()).map(Into::into).collect() }
    }

    /// `reference` is the name of a parameter, or the name or the ARN of a secret.
    pub fn check(&self, reference: &str) -> Result<(), SecretError> {
        let in_arn = reference.strip_prefix("arn:").and_then(|arn| arn.splitn(6, ':').nth(5));
        let (name, own) = (in_arn.unwrap_or(reference).trim_start_matches('/'), format!("{}values/", self.stack));
        let is_listed = self.others.iter().any(|prefix| name.starts_with(prefix));
        // Another stack in the account keeps its kubeconfigs under the same first word.
        let in_stack = name.strip_prefix("podless/").and_then(|rest| rest.split_once('/'));
        if name.starts_with(&own) || is_listed && in_stack.is_none_or(|(_, rest)| rest.starts_with("values/")) {
            return Ok(());
        }
        let all: Vec<_> = [&own].into_iter().chain(&self.others).map(String::as_str).collect();
        let reason = format!(
            "this stack takes values only from under {}; its parameter ValuesPrefixes allows more",
            all.join(" and ")
        );
        Err(SecretError::Denied { reference: reference.into(), reason })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_listed_prefixes_are_allowed_and_never_a_stacks_other_secrets() {
        let arn = |name: &str| format!("arn:aws:secretsmanager:eu-west-1:111122223333:secret:{name}-AbCdEf");
        for (others, name, is_allowed) in [
            ("", "podless/hub/values/db", true),
            ("", "/podless/hub/values/db", true),
            ("", &arn("podless/hub/values/db"), true),
            ("", "podless/hub/clusters/prod", false),
            ("", "podless/other/values/db", false),
            ("", "team/db", false),
            ("shared/,team/", "/team/db", true),
            ("shared/,team/", "teams/db", false),
            ("podless/", "podless/hub/clusters/prod", false),
            ("podless/", "podless/other/clusters/prod", false),
            ("podless/", "podless/other/values/db", true),
            ("podless/", &arn("podless/hub/clusters/prod"), false),
        ] {
            assert_eq!(Prefixes::new("podless/hub/", others).check(name).is_ok(), is_allowed, "{others} {name}");
        }
    }
}

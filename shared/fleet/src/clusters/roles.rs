//! The IAM roles through which functions reach an EKS cluster.

use std::collections::BTreeMap;

use podless_core::ports::eks::EksCluster;

use crate::reconcilers::{ChoiceError, REGISTER, Reconcilers};

/// Reads each `ARN` or `NAME=ARN,NAME=ARN`. Returns the role for every function, and the roles of single functions.
pub fn parse_roles(given: &[String]) -> Result<(Option<String>, BTreeMap<String, String>), ChoiceError> {
    let mut all = BTreeMap::new();
    for mut rest in given.iter().map(String::as_str) {
        loop {
            // A role's name may hold commas and equals signs, but no colon.
            let (before, arn) = rest.rfind("=arn:").map_or(("", rest), |at| (&rest[..at], &rest[at + 1..]));
            let (others, name) = before.rsplit_once(',').unwrap_or(("", before));
            if all.insert(name.trim().to_owned(), arn.to_owned()).is_some() {
                return Err(ChoiceError::TwoRoles((!name.is_empty()).then(|| name.into())));
            }
            if others.is_empty() {
                break;
            }
            rest = others;
        }
    }
    Ok((all.remove(""), all))
}

/// Refuses a role for an unknown function. If only single functions have roles, each of `users` must have one.
pub fn check_roles(
    cluster: &EksCluster,
    users: impl IntoIterator<Item = impl AsRef<str>>,
    known: &Reconcilers,
) -> Result<(), ChoiceError> {
    known.for_clusters(cluster.roles.keys().filter(|name| *name != REGISTER))?;
    let lacking = users.into_iter().find(|name| cluster.used_by(name.as_ref()).lacks_role());
    lacking.map_or(Ok(()), |name| Err(ChoiceError::NoRole(name.as_ref().into())))
}

#[cfg(test)]
mod tests {
    #[test]
    fn roles_are_given_for_everyone_or_by_name() {
        let read = |given: &[&str]| {
            let roles = super::parse_roles(&given.iter().map(|text| (*text).into()).collect::<Vec<_>>());
            roles.map_or_else(|error| error.to_string(), |roles| serde_json::json!(roles).to_string())
        };
        assert_eq!(read(&[]), "[null,{}]");
        assert_eq!(read(&["arn:role/a,b=c"]), r#"["arn:role/a,b=c",{}]"#);
        assert_eq!(read(&["x=arn:a,b=c,y=arn:d", "arn:e"]), r#"["arn:e",{"x":"arn:a,b=c","y":"arn:d"}]"#);
        assert_eq!(read(&["x=arn:a", "x=arn:b"]), "two roles are given for x");
        assert_eq!(read(&["arn:a", "arn:b"]), "two roles are given for everyone");
    }
}

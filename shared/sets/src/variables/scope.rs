//! Replaces the variables of one add-on, for one cluster.

use std::collections::BTreeSet;

use podless_core::ports::eks::EksFacts;
use podless_helm::values::{integers, path::Segment};
use serde_json::Value;

use super::syntax::{EksField, Name, Piece, Variable, pieces};
use crate::profile::Profile;

#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub addon: &'a str,
    pub cluster: &'a Profile,
    /// Only [basic](Variable::is_basic) variables are replaced, and the others stay text.
    pub is_basic: bool,
}

/// What came to light while the variables in some values were replaced.
#[derive(Default)]
pub struct Substitution {
    /// Each comes with the path at which it was found.
    pub problems: Vec<(String, String)>,
    /// The paths at which a variable gave a large whole number, as `--set` takes them.
    pub integers: Vec<String>,
    /// The variables that gave a number or a boolean, each as it is written between its braces.
    pub unquoted: BTreeSet<String>,
}

/// Gives a variable its type as `helm --set` does, so that `012` and `1.30` stay text.
pub fn parse_variable(text: String) -> Value {
    match serde_json::from_str(&text) {
        Ok(value @ (Value::Bool(_) | Value::String(_))) => value,
        Ok(Value::Number(number)) if number.as_i64().is_some_and(|whole| whole.to_string() == text) => number.into(),
        _ => text.into(),
    }
}

fn fact(field: EksField, facts: &EksFacts) -> Option<&str> {
    match field {
        EksField::Name => facts.name(),
        EksField::Region => facts.region(),
        EksField::AccountId => facts.account_id(),
        EksField::Arn => Some(&facts.arn),
        EksField::Endpoint => Some(&facts.endpoint),
        EksField::VpcId => facts.vpc_id.as_deref(),
        EksField::OidcIssuer => facts.oidc_issuer.as_deref(),
    }
}

impl Scope<'_> {
    pub fn value(self, variable: Variable<'_>) -> Result<Value, String> {
        let cluster = self.cluster;
        let found = match variable.name {
            _ if self.is_basic && !variable.is_basic() => return Ok(variable.to_string().into()),
            Name::Addon => Some(self.addon.into()),
            Name::Cluster => Some(cluster.name.as_str().into()),
            Name::Eks(field) => cluster.eks.as_ref().and_then(|facts| fact(field, facts)).map(Value::from),
            Name::Label(key) => cluster.label(key).map(Value::from),
            Name::Var(key) => cluster.vars.get(key).cloned(),
        };
        // As in a shell, the default also stands in for an empty value.
        let found = found.filter(|value| variable.default.is_none() || !(value.is_null() || value == ""));
        let value = match (found, variable.default, variable.name) {
            (Some(value), ..) => value,
            (None, Some(default), Name::Var(_)) => parse_variable(default.into()),
            (None, Some(default), _) => default.into(),
            (None, None, Name::Eks(_)) if cluster.eks.is_none() => {
                return Err(format!(
                    "{variable} is known only once podless has reached a cluster that is registered as EKS"
                ));
            }
            (None, None, _) => return Err(format!("{variable} is not defined")),
        };
        match value {
            Value::Number(_) | Value::Bool(_) if variable.is_quoted => Ok(value.to_string().into()),
            _ if variable.is_quoted && !value.is_string() => Err(format!("{variable} is not text or a number")),
            _ => Ok(value),
        }
    }

    fn piece(self, piece: Piece<'_>) -> Result<String, String> {
        match piece {
            Piece::Text(text) => Ok(text.to_owned()),
            Piece::Variable(variable) => match self.value(variable)? {
                Value::String(text) => Ok(text),
                scalar @ (Value::Number(_) | Value::Bool(_)) => Ok(scalar.to_string()),
                _ => Err(format!("{variable} is not text or a number, so it must be the whole string of a value")),
            },
        }
    }

    /// For a field that is always text.
    pub fn text(self, text: &str) -> Result<String, String> {
        pieces(text).into_iter().map(|piece| self.piece(piece)).collect()
    }

    /// A variable stands for a part of one name, so no value can lead the path out of its folder.
    pub fn path(self, path: &str) -> Result<String, String> {
        let (mut whole, all) = (String::new(), pieces(path));
        for (index, piece) in all.iter().enumerate() {
            let text = self.piece(*piece)?;
            let starts_name = whole.is_empty() || whole.ends_with('/');
            let ends_name =
                all.get(index + 1).is_none_or(|next| matches!(next, Piece::Text(it) if it.starts_with('/')));
            let is_odd = text.contains('/') || starts_name && (text.starts_with('.') || text.is_empty() && ends_name);
            if let (Piece::Variable(variable), true) = (piece, is_odd) {
                return Err(format!(
                    "{variable} is {text:?}, but in a path it must be a name with no slash or leading dot"
                ));
            }
            whole += &text;
        }
        Ok(whole)
    }

    /// Replaces the variables in every string. One that is a whole string keeps its type.
    pub fn substitute(self, value: &mut Value, path: &mut Vec<Segment>, found: &mut Substitution) {
        let mut within = |segment, inner: &mut Value| {
            path.push(segment);
            self.substitute(inner, path, found);
            path.pop();
        };
        match value {
            Value::Object(fields) => fields.iter_mut().for_each(|(name, it)| within(Segment::Name(name.clone()), it)),
            Value::Array(items) => items.iter_mut().enumerate().for_each(|(at, it)| within(Segment::Index(at), it)),
            Value::String(text) if text.contains("${") => match self.replace(text, found) {
                Ok(replaced) => {
                    found.integers.extend(integers::find(&replaced, path).into_iter().map(|(path, _)| path));
                    *value = replaced;
                }
                Err(problem) => found.problems.push((plainly(path), problem)),
            },
            _ => {}
        }
    }

    fn replace(self, text: &str, found: &mut Substitution) -> Result<Value, String> {
        let [Piece::Variable(variable)] = pieces(text)[..] else { return self.text(text).map(Value::from) };
        let value = self.value(variable)?;
        found.unquoted.extend((value.is_number() || value.is_boolean()).then(|| variable.written.into()));
        Ok(value)
    }
}

/// The path as its author would look for it, with nothing escaped.
fn plainly(path: &[Segment]) -> String {
    let part = |segment: &Segment| match segment {
        Segment::Name(name) => format!(".{name}"),
        Segment::Index(index) => format!("[{index}]"),
    };
    path.iter().map(part).collect::<String>().chars().skip(1).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn cluster() -> Profile {
        let vars = json!({"n": 3, "zones": ["a"], "tricky": "x: ${vars.n}\n", "empty": "", "up": "..", "deep": "a/b"});
        let eks = json!({"arn": "arn:aws:eks:eu-west-1:012345678901:cluster/Dev_1", "endpoint": "https://a.example"});
        serde_json::from_value(json!({"name": "dev", "labels": {"a.b/c": "1"}, "vars": vars, "eks": eks})).unwrap()
    }

    #[test]
    fn variables_are_replaced_and_everything_else_stays() {
        let scope = Scope { addon: "web", cluster: &cluster(), is_basic: false };
        for (text, expected) in [
            ("${cluster.name}-${labels.name}-${addon.name}", Ok(json!("dev-dev-web"))),
            ("${labels.a.b/c}", Ok(json!("1"))),
            ("${vars.n}", Ok(json!(3))),
            (" ${vars.n}", Ok(json!(" 3"))),
            ("${vars.zones}", Ok(json!(["a"]))),
            ("${vars.tricky}", Ok(json!("x: ${vars.n}\n"))),
            ("$${vars.n} $${HOME}", Ok(json!("${vars.n} ${HOME}"))),
            ("${HOME} ${cluster} ${cluster.id} ${vars.n", Ok(json!("${HOME} ${cluster} ${cluster.id} ${vars.n"))),
            ("${X:-${vars.n}}", Ok(json!("${X:-3}"))),
            ("${vars.n | quote}", Ok(json!("3"))),
            ("${vars.n:-1}", Ok(json!(3))),
            ("${vars.gone:-1}", Ok(json!(1))),
            ("${vars.gone:-1|quote}", Ok(json!("1"))),
            ("${labels.gone:-1}", Ok(json!("1"))),
            ("${vars.empty:-a:-b}${vars.gone:-}", Ok(json!("a:-b"))),
            ("${cluster.accountId}", Ok(json!("012345678901"))),
            ("${cluster.eksName} ${cluster.region} ${cluster.vpcId:-none}", Ok(json!("Dev_1 eu-west-1 none"))),
            ("a ${vars.gone}", Err("${vars.gone} is not defined")),
            ("${vars.zones | quote}", Err("${vars.zones | quote} is not text or a number")),
            (
                "a ${vars.zones}",
                Err("${vars.zones} is not text or a number, so it must be the whole string of a value"),
            ),
        ] {
            assert_eq!(scope.replace(text, &mut Substitution::default()), expected.map_err(String::from), "{text}");
        }
    }

    #[test]
    fn what_an_earlier_podless_stored_as_text_stays_text() {
        let (scope, text) =
            (Scope { addon: "web", cluster: &cluster(), is_basic: true }, "${vars.n:-1} ${cluster.arn}");
        assert_eq!(scope.text(&format!("{text} ${{vars.n}}")), Ok(format!("{text} 3")));
    }

    #[test]
    fn no_value_leads_a_path_out_of_its_folder() {
        let scope = Scope { addon: "web", cluster: &cluster(), is_basic: false };
        assert_eq!(scope.path("../${labels.a.b/c}/v${vars.empty}.yaml"), Ok("../1/v.yaml".into()));
        for path in ["a/${vars.up}/b", "${vars.deep}.yaml", "${vars.empty}/etc", "a/${vars.empty}${vars.up}"] {
            assert!(scope.path(path).is_err(), "{path}");
        }
    }
}

//! `${cluster.name}`, `${labels.K}` and `${vars.K}` in the strings of parsed values.

use std::fmt;

use serde_json::Value;

use super::Profile;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Variable<'a> {
    ClusterName,
    Label(&'a str),
    Var(&'a str),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Piece<'a> {
    Text(&'a str),
    Variable(Variable<'a>),
}

impl<'a> Variable<'a> {
    /// Whether a label or a variable may have this name.
    pub fn is_key(key: &str) -> bool {
        !key.is_empty() && key.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_./".contains(&byte))
    }

    fn parse(name: &'a str) -> Option<Self> {
        match name.split_once('.').filter(|(_, key)| Self::is_key(key))? {
            ("cluster", "name") => Some(Self::ClusterName),
            ("labels", key) => Some(Self::Label(key)),
            ("vars", key) => Some(Self::Var(key)),
            _ => None,
        }
    }

    fn value(self, cluster: &Profile) -> Result<Value, String> {
        let value = match self {
            Self::ClusterName => Some(cluster.name.as_str().into()),
            Self::Label(key) => cluster.label(key).map(Value::from),
            Self::Var(key) => cluster.vars.get(key).cloned(),
        };
        value.ok_or_else(|| format!("{self} is not defined"))
    }
}

impl fmt::Display for Variable<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ClusterName => write!(f, "${{cluster.name}}"),
            Self::Label(key) => write!(f, "${{labels.{key}}}"),
            Self::Var(key) => write!(f, "${{vars.{key}}}"),
        }
    }
}

/// Splits a string at its variables. `$${` is a literal `${`, and any other `${...}` is text.
pub fn pieces(mut rest: &str) -> Vec<Piece<'_>> {
    let mut pieces = Vec::new();
    while let Some((before, after)) = rest.split_once("${") {
        // The search for the brace stops early, so that a text full of `${` takes linear time.
        let end = after.find(['}', '$']).filter(|end| after[*end..].starts_with('}'));
        let variable = end.and_then(|end| Some((Variable::parse(&after[..end])?, &after[end + 1..])));
        let (before, piece, after) = match (before.strip_suffix('$'), variable) {
            (None, Some((variable, after))) => (before, Piece::Variable(variable), after),
            (escaped, _) => (escaped.unwrap_or(before), Piece::Text("${"), after),
        };
        pieces.extend([Piece::Text(before), piece]);
        rest = after;
    }
    pieces.push(Piece::Text(rest));
    pieces.retain(|piece| *piece != Piece::Text(""));
    pieces
}

/// Replaces the variables in every string. Each problem comes with the path at which it was found.
pub(super) fn substitute(value: &mut Value, path: &str, cluster: &Profile, problems: &mut Vec<(String, String)>) {
    match value {
        Value::Object(fields) => {
            for (name, field) in fields {
                let path = if path.is_empty() { name.clone() } else { format!("{path}.{name}") };
                substitute(field, &path, cluster, problems);
            }
        }
        Value::Array(items) => {
            for (index, item) in items.iter_mut().enumerate() {
                substitute(item, &format!("{path}[{index}]"), cluster, problems);
            }
        }
        Value::String(text) if text.contains("${") => match replace(text, cluster) {
            Ok(replaced) => *value = replaced,
            Err(problem) => problems.push((path.into(), problem)),
        },
        _ => {}
    }
}

fn replace(text: &str, cluster: &Profile) -> Result<Value, String> {
    let as_text = |piece: Piece<'_>| match piece {
        Piece::Text(text) => Ok(text.to_owned()),
        Piece::Variable(variable) => match variable.value(cluster)? {
            Value::String(text) => Ok(text),
            scalar @ (Value::Number(_) | Value::Bool(_)) => Ok(scalar.to_string()),
            _ => Err(format!("{variable} is not text or a number, so it must be the whole string")),
        },
    };
    match pieces(text)[..] {
        [Piece::Variable(variable)] => variable.value(cluster),
        ref several => several.iter().copied().map(as_text).collect::<Result<String, _>>().map(Value::from),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn variables_are_replaced_and_everything_else_stays() {
        let vars = json!({"n": 3, "zones": ["a"], "tricky": "x: ${vars.n}\n"});
        let cluster = json!({"name": "dev", "labels": {"a.b/c": "1"}, "vars": vars});
        let cluster: Profile = serde_json::from_value(cluster).unwrap();
        for (text, expected) in [
            ("${cluster.name}-${labels.name}", Ok(json!("dev-dev"))),
            ("${labels.a.b/c}", Ok(json!("1"))),
            ("${vars.n}", Ok(json!(3))),
            (" ${vars.n}", Ok(json!(" 3"))),
            ("${vars.zones}", Ok(json!(["a"]))),
            ("${vars.tricky}", Ok(json!("x: ${vars.n}\n"))),
            ("$${vars.n} $${HOME}", Ok(json!("${vars.n} ${HOME}"))),
            ("${HOME} ${cluster} ${cluster.id} ${vars.n", Ok(json!("${HOME} ${cluster} ${cluster.id} ${vars.n"))),
            ("${X:-${vars.n}}", Ok(json!("${X:-3}"))),
            ("a ${vars.gone}", Err("${vars.gone} is not defined")),
            ("a ${vars.zones}", Err("${vars.zones} is not text or a number, so it must be the whole string")),
        ] {
            assert_eq!(replace(text, &cluster), expected.map_err(String::from), "{text}");
        }
    }
}

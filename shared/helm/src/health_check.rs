//! Rules in CEL that say when an object of some kind is healthy. They mean what Flux's `healthCheckExprs` mean.

use std::{collections::HashMap, sync::Arc};

use cel::{Context, Env, ExecutionError, IdedExpr, RuntimeOptions, parser::PrattParser};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::manifest::text;

const MAX_LENGTH: usize = 2048;
const MAX_DEPTH: u16 = 32;
/// How many list items one expression may go through.
const MAX_ITERATIONS: u64 = 10_000;

/// Says when the objects of one kind are healthy. The expressions are in CEL, and name the object's top-level fields.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HealthCheck {
    /// Only its group counts, so the rule is for every version.
    pub api_version: String,
    pub kind: String,
    /// True once the object is healthy.
    pub current: String,
    /// True while the object is on its way. It is tried first.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub in_progress: String,
    /// True if the object has failed. It is tried before `current`.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub failed: String,
}

/// The first expression that is true.
#[derive(Debug, PartialEq)]
pub enum Status {
    InProgress,
    Failed,
    Current,
    /// None is true.
    Undecided,
}

/// The causes of an error in evaluating are left out, since they may quote the object.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum CheckError {
    #[error("`{0}` is longer than {MAX_LENGTH} characters")]
    TooLong(&'static str),
    #[error("`{0}` is not valid CEL: {1}")]
    Syntax(&'static str, String),
    #[error("`{0}` calls map() more than once, which could take any amount of memory")]
    Maps(&'static str),
    #[error("`{0}` goes through more than {MAX_ITERATIONS} items")]
    Budget(&'static str),
    #[error("`{0}` calls a function, or names a field, that does not exist")]
    Absent(&'static str),
    #[error("`{0}` is neither true nor false")]
    NotBoolean(&'static str),
}

impl HealthCheck {
    pub fn is_for(&self, object: &Value) -> bool {
        let group = |api_version: &str| api_version.rsplit_once('/').unwrap_or_default().0.to_owned();
        object["kind"] == self.kind && group(text(&object["apiVersion"])) == group(&self.api_version)
    }

    /// Fails if an expression does not compile.
    pub fn validate(&self) -> Result<(), CheckError> {
        self.expressions().try_for_each(|(field, source, _)| compile(field, source).map(drop))
    }

    pub fn evaluate(&self, live: &Value) -> Result<Status, CheckError> {
        let mut environment = Env::stdlib();
        environment.set_options(RuntimeOptions::default().with_max_iterations(MAX_ITERATIONS));
        let mut context = Context::with_env(Arc::new(environment));
        for (name, value) in live.as_object().into_iter().flatten() {
            context.add_variable_from_value(name.as_str(), to_cel(value));
        }
        for (field, source, status) in self.expressions() {
            match context.resolve(&compile(field, source)?) {
                Ok(cel::Value::Bool(true)) => return Ok(status),
                Ok(cel::Value::Bool(false)) => {}
                Err(ExecutionError::IterationBudgetExceeded { .. }) => return Err(CheckError::Budget(field)),
                Err(ExecutionError::NoSuchKey(_) | ExecutionError::UndeclaredReference(_)) => {
                    return Err(CheckError::Absent(field));
                }
                _ => return Err(CheckError::NotBoolean(field)),
            }
        }
        Ok(Status::Undecided)
    }

    fn expressions(&self) -> impl Iterator<Item = (&'static str, &String, Status)> {
        let optional =
            [("inProgress", &self.in_progress, Status::InProgress), ("failed", &self.failed, Status::Failed)];
        optional.into_iter().filter(|(_, source, _)| !source.is_empty()).chain([(
            "current",
            &self.current,
            Status::Current,
        )])
    }
}

fn compile(field: &'static str, source: &str) -> Result<IdedExpr, CheckError> {
    if source.len() > MAX_LENGTH {
        return Err(CheckError::TooLong(field));
    }
    // Each `map` can multiply the size of a string, and the budget counts only items.
    if source.split_whitespace().collect::<String>().matches(".map(").count() > 1 {
        return Err(CheckError::Maps(field));
    }
    let parser = PrattParser::new().max_recursion_depth(MAX_DEPTH).enable_optional_syntax(true);
    parser.parse(source).map_err(|errors| {
        let first = errors.errors.first().map(|it| format!("{}, at column {}", it.msg, it.pos.1));
        CheckError::Syntax(field, first.unwrap_or_default())
    })
}

/// The crate's own conversion makes a positive number unsigned, so that `status.replicas - 1` would be an error.
fn to_cel(value: &Value) -> cel::Value {
    match value {
        Value::Null => cel::Value::Null,
        Value::Bool(flag) => cel::Value::Bool(*flag),
        Value::Number(number) => {
            number.as_i64().map_or_else(|| cel::Value::Float(number.as_f64().unwrap_or_default()), cel::Value::Int)
        }
        Value::String(text) => text.as_str().into(),
        Value::Array(items) => items.iter().map(to_cel).collect::<Vec<_>>().into(),
        Value::Object(fields) => {
            fields.iter().map(|(name, field)| (name.clone(), to_cel(field))).collect::<HashMap<_, _>>().into()
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_first_expression_that_is_true_decides() {
        let is = |name: &str, status: &str| {
            format!("status.conditions.exists(it, it.type == '{name}' && it.status == '{status}')")
        };
        let check = HealthCheck {
            current: is("Synced", "True"),
            in_progress: is("Busy", "True"),
            failed: is("Synced", "False"),
            ..HealthCheck::default()
        };
        for (synced, busy, expected) in [
            ("True", "False", Status::Current),
            ("False", "False", Status::Failed),
            ("False", "True", Status::InProgress),
            ("Unknown", "False", Status::Undecided),
        ] {
            let conditions = json!([{"type": "Synced", "status": synced}, {"type": "Busy", "status": busy}]);
            assert_eq!(check.evaluate(&json!({"status": {"conditions": conditions}})), Ok(expected));
        }
        assert_eq!(check.evaluate(&json!({})), Err(CheckError::Absent("inProgress")));
    }

    #[test]
    fn an_expression_keeps_to_its_budget() {
        let live = json!({"status": {"replicas": 2, "items": vec![0; 200]}});
        for (current, expected) in [
            ("status.replicas - 1 == 1 && !has(status.error)".into(), "Ok(Current)"),
            ("status.?phase.orValue('Up').matches('^U')".into(), "Ok(Current)"),
            ("status.replicas".into(), "Err(NotBoolean"),
            ("status.replicas ==".into(), "Err(Syntax"),
            (String::new(), "Err(Syntax"),
            ("status.items.all(a, status.items.all(b, a == b))".into(), "Err(Budget"),
            ("['a'].map(x, x + x). map (x, x + x) == []".into(), "Err(Maps"),
            (format!("{}true{}", "[".repeat(1_000), "]".repeat(1_000)), "Err(Syntax"),
            ("true && ".repeat(300) + "true", "Err(TooLong"),
        ] {
            let found = format!("{:?}", HealthCheck { current, ..HealthCheck::default() }.evaluate(&live));
            assert!(found.starts_with(expected), "{found} is not {expected}");
        }
        // However an expression of the greatest length is built, it must not overflow the stack.
        for part in ["1+", "-", "!", "a.", "a?a:"] {
            let current = part.repeat((MAX_LENGTH - 1) / part.len()) + "a";
            assert!(HealthCheck { current, ..HealthCheck::default() }.evaluate(&live).is_err());
        }
    }
}

//! Merging and comparing values, as Helm does.

use serde_json::{Map, Value};

pub type Values = Map<String, Value>;

/// As Helm merges its values files: mappings are merged, and anything else replaces what was there.
pub fn merge(base: &mut Values, over: Values) {
    for (name, value) in over {
        match (base.get_mut(&name), value) {
            (Some(Value::Object(base)), Value::Object(over)) => merge(base, over),
            (_, value) => drop(base.insert(name, value)),
        }
    }
}

/// The paths of the values that `old` has and `new` lacks.
pub fn dropped(old: &Values, new: &Values) -> Vec<String> {
    let lost = |(name, value): (&String, &Value)| match (value, new.get(name)) {
        (Value::Object(old), Some(Value::Object(new))) => {
            dropped(old, new).iter().map(|path| format!("{name}.{path}")).collect()
        }
        (_, Some(_)) => Vec::new(),
        (_, None) => vec![name.clone()],
    };
    old.iter().flat_map(lost).collect()
}

/// Whether `whole` has each value that `part` sets, and the same.
pub fn is_part_of(part: &Values, whole: &Values) -> bool {
    part.iter().all(|(name, value)| match (value, whole.get(name)) {
        (Value::Object(part), Some(Value::Object(whole))) => is_part_of(part, whole),
        (Value::Null, None) => true,
        (_, other) => other.is_some_and(|other| same(value, other)),
    })
}

/// Whether Helm would store both alike.
pub fn same_fields(ours: &Values, theirs: &Values) -> bool {
    ours.len() == theirs.len()
        && ours.iter().all(|(name, value)| theirs.get(name).is_some_and(|other| same(value, other)))
}

fn same(ours: &Value, theirs: &Value) -> bool {
    match (ours, theirs) {
        (Value::Object(ours), Value::Object(theirs)) => same_fields(ours, theirs),
        (Value::Array(ours), Value::Array(theirs)) => {
            ours.len() == theirs.len() && ours.iter().zip(theirs).all(|(a, b)| same(a, b))
        }
        // Helm keeps every number as a float, so `1.0` comes back as `1` and long integers come back rounded.
        (Value::Number(ours), Value::Number(theirs)) => ours.as_f64() == theirs.as_f64(),
        _ => ours == theirs,
    }
}

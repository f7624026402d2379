//! Whole numbers that must keep their digits.
//!
//! Helm reads each number of a values file as a float, and a template prints one of a million or more as `1e+06`.
//! Only `--set` gives a chart an integer.

use serde_json::Value;

use super::{
    merge::Values,
    path::{self, Segment},
};

/// Whether a template would print it with an exponent if it were a float.
fn is_large(value: &Value) -> bool {
    value.as_i64().is_some_and(|number| number.unsigned_abs() >= 1_000_000)
}

/// The large whole numbers in a value that is at `path`, each with its own path as `--set` takes it.
pub fn find(value: &Value, path: &[Segment]) -> Vec<(String, i64)> {
    let within = |segment, inner| find(inner, &[path, &[segment]].concat());
    match value {
        Value::Object(fields) => fields.iter().flat_map(|(name, it)| within(Segment::Name(name.clone()), it)).collect(),
        Value::Array(items) => items.iter().enumerate().flat_map(|(at, it)| within(Segment::Index(at), it)).collect(),
        _ => Vec::from_iter(value.as_i64().filter(|_| is_large(value)).map(|number| (path::spell(path), number))),
    }
}

/// Helm's flags for those of the paths at which the values have a whole number.
pub fn flags(values: &Values, paths: &[String]) -> Vec<String> {
    let flag = |text: &String| {
        let path = path::parse(text)?;
        Some(format!("--set={}={}", path::spell(&path), path::get(values, &path)?.as_i64()?))
    };
    paths.iter().filter_map(flag).collect()
}

/// The number as a template prints it if it is a float, such as `1.5e+06`.
#[allow(clippy::cast_precision_loss, reason = "Helm loses it too")]
pub fn as_float(number: i64) -> String {
    let scientific = format!("{:e}", number as f64);
    let (digits, exponent) = scientific.split_once('e').unwrap_or_default();
    format!("{digits}e+{exponent:0>2}")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_large_whole_numbers_get_a_flag() {
        let values = json!({"a.b": [1, {"c": -1_000_000}], "small": 999_999, "text": "1000000", "part": 1e6});
        let mut paths: Vec<_> = find(&values, &[]).into_iter().map(|(path, _)| path).collect();
        paths.extend(["text", "gone", "a,b=c"].map(String::from));
        assert_eq!(flags(values.as_object().unwrap(), &paths), [r"--set=a\.b[1].c=-1000000"]);
        assert_eq!([as_float(1_000_000), as_float(210_987_654_321)], ["1e+06", "2.10987654321e+11"]);
    }
}

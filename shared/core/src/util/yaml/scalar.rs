//! What a scalar means to the Go library that Helm and Kubernetes use, which follows YAML 1.1.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;

pub fn scalar(text: String, tag: Option<&str>, is_plain: bool) -> Result<Value, &'static str> {
    match tag.map(|tag| tag.strip_prefix("tag:yaml.org,2002:")) {
        None if is_plain => plain(text),
        Some(Some(tag @ ("bool" | "int" | "float" | "null"))) => match (tag, plain(text)?) {
            ("int", Value::Number(number)) if number.is_f64() => Err("a value does not fit its tag"),
            ("bool", value @ Value::Bool(_)) | ("int" | "float", value @ Value::Number(_)) => Ok(value),
            ("null", Value::Null) => Ok(Value::Null),
            _ => Err("a value does not fit its tag"),
        },
        Some(Some("binary")) => {
            let bytes = BASE64_STANDARD.decode(text.replace('\n', "")).map_err(|_| "a !!binary value is not base64")?;
            Ok(String::from_utf8_lossy(&bytes).into())
        }
        _ => Ok(text.into()),
    }
}

pub fn plain(text: String) -> Result<Value, &'static str> {
    Ok(match text.as_str() {
        "y" | "Y" | "yes" | "Yes" | "YES" | "true" | "True" | "TRUE" | "on" | "On" | "ON" => true.into(),
        "n" | "N" | "no" | "No" | "NO" | "false" | "False" | "FALSE" | "off" | "Off" | "OFF" => false.into(),
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        ".nan" | ".NaN" | ".NAN" | ".inf" | ".Inf" | ".INF" | "+.inf" | "+.Inf" | "+.INF" | "-.inf" | "-.Inf"
        | "-.INF" => return Err("Helm takes no .inf or .nan; put it in quotes"),
        _ => number(&text).unwrap_or_else(|| text.into()),
    })
}

fn number(text: &str) -> Option<Value> {
    let between_digits = |(at, _): (usize, &str)| {
        [at - 1, at + 1].map(|at| text.as_bytes().get(at).is_some_and(u8::is_ascii_digit)) == [true; 2]
    };
    let digits = match text.bytes().next()? {
        b'0'..=b'9' | b'+' | b'-' => text.replace('_', ""),
        b'.' if text.match_indices('_').all(between_digits) => text.replace('_', ""),
        _ => return None,
    };
    let unsigned = digits.strip_prefix(['+', '-']).unwrap_or(&digits).to_ascii_lowercase();
    let prefixes = [("0x", 16), ("0o", 8), ("0b", 2), ("0", 8), ("", 10)];
    let (body, radix) =
        prefixes.into_iter().find_map(|(prefix, radix)| Some((unsigned.strip_prefix(prefix)?, radix)))?;
    let whole = u64::from_str_radix(body, radix).ok().filter(|_| !body.starts_with('+'));
    let integer = match (whole, digits.bytes().next()) {
        (Some(whole), Some(b'-')) => 0_i64.checked_sub_unsigned(whole).map(Value::from),
        (Some(whole), Some(b'+')) => i64::try_from(whole).ok().map(Value::from),
        (whole, _) => whole.or((unsigned == "0").then_some(0)).map(Value::from),
    };
    // Rust also reads words such as `inf` as numbers.
    integer.or_else(|| digits.parse::<f64>().ok().filter(|float| float.is_finite()).map(Value::from))
}

/// JSON has only strings for keys. Go writes a fraction as the shortest text that is the same 32-bit number.
pub fn key(value: Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text),
        Value::Bool(truth) => Some(truth.to_string()),
        Value::Number(number) if number.is_f64() => {
            let short: f32 = number.to_string().parse().ok()?;
            let scientific = format!("{short:e}");
            let (digits, exponent) = scientific.split_once('e')?;
            let exponent: i32 = exponent.parse().ok()?;
            Some(if (-4..6).contains(&exponent) { short.to_string() } else { format!("{digits}e{exponent:+03}") })
        }
        Value::Number(number) => number.as_i64().map(|whole| whole.to_string()),
        _ => None,
    }
}

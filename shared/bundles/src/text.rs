//! Block-style YAML, laid out as Go's YAML library does it, since signatures are made over that library's output.

use std::{fmt::Write, sync::LazyLock};

use regex::Regex;
use serde_json::Value;

const WIDTH: usize = 80;

/// What YAML 1.1 would read as a null, a boolean, a time in base 60 or a date.
static OTHER_TYPE: LazyLock<Regex> = LazyLock::new(|| {
    let words = "|~|null|Null|NULL|y|Y|yes|Yes|YES|n|N|no|No|NO|true|True|TRUE|false|False|FALSE|on|On|ON|off|Off|OFF";
    let special = r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)|[-+]?[0-9][0-9_]*(:[0-5]?[0-9])+(\.[0-9_]*)?";
    let date =
        r"[0-9]{4}-[0-9]{1,2}-[0-9]{1,2}([Tt ][0-9]{1,2}:[0-9]{1,2}:[0-9]{1,2}(\.[0-9]+)?(Z|[-+][0-9]{2}:[0-9]{2})?)?";
    Regex::new(&format!("^({words}|{special}|{date})$")).expect("the pattern is a constant")
});

/// What it would read as a number, once any underscores are taken out.
static NUMBER: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^[-+]?(0[xX][0-9a-fA-F]+|0[oO][0-7]+|0[bB][01]+|(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?)$")
        .expect("the pattern is a constant")
});

/// Keys are sorted, and a string is quoted only if it would otherwise be read as something else.
pub fn to_yaml(value: &Value) -> String {
    let mut text = String::new();
    block(&mut text, value, 0);
    text + "\n"
}

/// Writes from where the line stands. Further lines start at `indent`.
fn block(text: &mut String, value: &Value, indent: usize) {
    match value {
        Value::Object(fields) if !fields.is_empty() => {
            let mut fields: Vec<_> = fields.iter().collect();
            fields.sort_by_key(|(name, _)| *name);
            for (index, (name, value)) in fields.into_iter().enumerate() {
                if index > 0 {
                    new_line(text, indent);
                }
                text.push_str(&scalar(name));
                text.push(':');
                let inner = if value.is_array() { indent } else { indent + 2 };
                if is_collection(value) {
                    new_line(text, inner);
                } else {
                    text.push(' ');
                }
                block(text, value, inner);
            }
        }
        Value::Array(items) if !items.is_empty() => {
            for (index, item) in items.iter().enumerate() {
                if index > 0 {
                    new_line(text, indent);
                }
                text.push_str("- ");
                block(text, item, indent + 2);
            }
        }
        Value::String(string) => fold(text, &scalar(string), indent),
        other => text.push_str(&other.to_string()),
    }
}

fn is_collection(value: &Value) -> bool {
    value.as_object().is_some_and(|fields| !fields.is_empty())
        || value.as_array().is_some_and(|items| !items.is_empty())
}

fn new_line(text: &mut String, indent: usize) {
    text.push('\n');
    text.extend(std::iter::repeat_n(' ', indent));
}

fn scalar(string: &str) -> String {
    let awkward =
        |one: char| one.is_control() || matches!(one, '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}');
    let is_number = !string.starts_with('_') && NUMBER.is_match(&string.replace('_', ""));
    if is_number || OTHER_TYPE.is_match(string) || string.contains(awkward) {
        let mut quoted = String::new();
        for one in Value::from(string).to_string().chars() {
            if awkward(one) {
                let _ = write!(quoted, "\\u{:04X}", u32::from(one));
            } else {
                quoted.push(one);
            }
        }
        return quoted;
    }
    let padded = format!("{string} ");
    let is_syntax = string.starts_with(|first| " #,[]{}&*!|>'\"%@`".contains(first))
        || ["- ", "? ", "---", "...", "<< "].iter().any(|start| padded.starts_with(start))
        || padded.contains(": ")
        || string.contains(" #")
        || string.ends_with(' ');
    if is_syntax { format!("'{}'", string.replace('\'', "''")) } else { string.into() }
}

/// Breaks the line at each lone space that lies past the width.
fn fold(text: &mut String, scalar: &str, indent: usize) {
    let mut column = text.rsplit('\n').next().map_or(0, |line| line.chars().count());
    let letters: Vec<_> = scalar.chars().collect();
    let inside = if scalar.starts_with(['"', '\'']) { 2 } else { 1 };
    for (index, letter) in letters.iter().enumerate() {
        let lone = *letter == ' '
            && (inside..letters.len().saturating_sub(inside)).contains(&index)
            && letters[index - 1] != ' '
            && letters[index + 1] != ' ';
        if lone && column > WIDTH {
            new_line(text, indent);
            column = indent;
        } else {
            text.push(*letter);
            column += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{
        prelude::*,
        test_runner::{Config, RngSeed},
    };
    use serde_json::json;

    use super::*;

    #[test]
    fn only_ambiguous_strings_are_quoted() {
        for plain in ["sha256:ab12", "1-21", "1.2.3", "v1.0", "1.0.0+build", "H4sI/A==", "a b", "-a", "0e", "_1"] {
            assert_eq!(scalar(plain), plain);
        }
        for quoted in ["", "1.0", "1e3", "on", "N", "~", "007", "0x1F", "1_000", "1:30", ".5", "2024-01-02"] {
            assert_eq!(scalar(quoted), format!("\"{quoted}\""));
        }
        assert_eq!([scalar("a: b"), scalar("@it's"), scalar("a\nb")], ["'a: b'", "'@it''s'", r#""a\nb""#]);
    }

    #[test]
    fn dashes_line_up_with_their_key_and_long_lines_fold() {
        let long = format!("{} two three", "x".repeat(75));
        let text = to_yaml(&json!({"b": [{"z": true, "a": ["x"]}], "a": {}, "c": {"d": long}}));
        assert_eq!(text, format!("a: {{}}\nb:\n- a:\n  - x\n  z: true\nc:\n  d: {} two\n    three\n", "x".repeat(75)));
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(8), failure_persistence: None, cases: 1000, ..Config::default() })]

        /// Were two bundles to share a text, they would share a signature.
        #[test]
        fn every_string_reads_back_as_itself(string in r#"[-+.:#'"\\ \n\t0-9a-fnoxy_é?<|]{0,6}|[ a'#:]{70,100}"#) {
            let value = json!({"name": string, "list": [string]});
            prop_assert_eq!(podless_core::util::yaml::parse::<Value>(&to_yaml(&value)).ok(), Some(value));
        }
    }
}

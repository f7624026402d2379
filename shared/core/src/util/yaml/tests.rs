use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::json;

use super::*;

#[test]
fn text_means_what_it_means_to_helm() {
    for (text, expected) in [
        ("{y: 1, on: 2, 010: 3, 1.10: 4, 1e6: 5}", json!({"true": 2, "8": 3, "1.1": 4, "1e+06": 5})),
        (
            "[1_000.5, 0x1F, -0o17, 089, 1.2.3, 1:30, 2030-01-02]",
            json!([1000.5, 31, -15, 89.0, "1.2.3", "1:30", "2030-01-02"]),
        ),
        ("{x: 2, <<: [{x: 1}, {x: 3, z: 4}], z: 5}", json!({"x": 1, "z": 5})),
        ("a: |\r\n  no final line feed", json!({"a": "no final line feed\n"})),
    ] {
        assert_eq!(documents(text).unwrap(), [expected], "{text}");
    }
}

#[test]
fn an_error_names_its_line_and_quotes_nothing() {
    let error = documents("a: 1\n---\nb: *hunter2").unwrap_err().to_string();
    assert_eq!(error, "an alias has no anchor before it, at line 3");
}

#[test]
fn scalars_mean_what_they_mean_to_helm() {
    let parsed: Value = parse("a: yes\nb: 0644\nc: '0644'\nd: ~\ne: 1.10\nf: 1.2.3").unwrap();
    assert_eq!(parsed, json!({"a": true, "b": 420, "c": "0644", "d": null, "e": 1.1, "f": "1.2.3"}));
}

#[test]
fn the_way_a_file_was_saved_makes_no_difference() {
    for text in ["a: 1", "\u{feff}a: 1\r\n", "# note\n---\na: 1 # one\n\n\n", "a: 1\n---\n"] {
        assert_eq!(parse::<Value>(text).unwrap(), json!({"a": 1}), "{text:?}");
    }
}

#[test]
fn errors_name_the_line_and_quote_no_value() {
    let error = parse::<Value>("password: hunter2\npassword: hunter3").unwrap_err().to_string();
    assert!(error.contains("line 2") && !error.contains("hunter"), "{error}");
    assert_eq!(parse_lenient::<Value>("a: 1\na: 2").unwrap(), json!({"a": 2}));
}

#[derive(Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
struct Sample {
    version: String,
    count: Option<u8>,
    on: bool,
    urls: Vec<String>,
    vars: BTreeMap<String, Value>,
}

#[test]
fn the_type_settles_what_a_scalar_means() {
    for (text, field, expected) in [
        ("version: 1.10", "version", json!("1.10")),
        ("version: no", "version", json!("no")),
        ("count: '7'", "count", json!(7)),
        ("count:", "count", Value::Null),
        ("on: 'yes'", "on", json!(true)),
        ("urls: # none yet", "urls", json!([])),
        ("vars:", "vars", json!({})),
        ("vars: {y: 010, 1.10: '010'}", "vars", json!({"y": 8, "1.10": "010"})),
        ("vars: {a: 1, <<: [{a: 2, b: 3}, {b: 4}]}", "vars", json!({"a": 1, "b": 3})),
        ("%YAML 1.2\n--- {version: a}\n...\n", "version", json!("a")),
        ("---\n# a header\n---\nversion: a", "version", json!("a")),
        ("{\n\t\"version\": \"a\\/b\"\n}", "version", json!("a/b")),
        ("# nothing", "version", json!("")),
    ] {
        assert_eq!(json!(parse::<Sample>(text).unwrap())[field], expected, "{text}");
    }
}

#[test]
fn a_mistake_in_a_typed_file_names_its_line_and_no_value() {
    for (text, expected) in [
        ("on: true\nurls: hunter2", "expected a sequence, and found text, at line 2"),
        ("urls:\n- a\n- {b: hunter2}", "expected a string, and found a mapping, at line 3"),
        ("\ncount: 300", "expected u8, at line 2"),
        ("version:", "expected a string, and found nothing, at line 1"),
        ("- hunter2", "expected a mapping, and found a list, at line 1"),
        (
            "on: true\n\nof: true",
            "unknown field `of`, expected one of `version`, `count`, `on`, `urls`, `vars`, at line 3",
        ),
        ("on: true\n---\non: false", "it has more than one document, at line 3"),
    ] {
        assert_eq!(parse::<Sample>(text).unwrap_err().to_string(), expected);
    }
}

#[test]
fn a_large_file_keeps_only_what_is_asked_for() {
    let text = "a: [{keep: 1, drop: &x 2}, {keep: *x}]\ndrop: 3";
    let kept: Value = parse_large(text.as_bytes(), |depth, key| depth != 3 || key == "keep").unwrap();
    assert_eq!(kept, json!({"a": [{"keep": 1}, {"keep": 2}], "drop": 3}));
}

proptest::proptest! {
    #[test]
    fn any_text_survives_printing(key in "\\PC{0,6}", text in "(\\PC|[\n\t :#&*!|>'\"-]|yes|0644|~){0,8}") {
        let value = json!({"a": {key: [text]}});
        assert_eq!(parse::<Value>(&print(&value).unwrap()).unwrap(), value);
    }

    #[test]
    fn any_text_is_refused_at_one_of_its_lines_or_means_the_same_as_its_json(
        text in r#"([a1 \n\t:#?,|>'"\\!%<é{}\[\]-]|&a |\*a|<<: |---|\.\.\.|%C3){0,30}"#,
    ) {
        // The parser finds an unfinished value only after the last line.
        let lines = 1..=text.lines().count() as u64 + 1;
        for read in [documents(&text), parse::<Value>(&text).map(|value| vec![value])] {
            match read {
                Err(error) => assert!(lines.contains(&error.line), "{error}"),
                Ok(values) => assert_eq!(parse::<Vec<Value>>(&json!(values).to_string()).unwrap(), values),
            }
        }
    }
}

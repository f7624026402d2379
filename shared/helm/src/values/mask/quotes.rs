//! Finds the values that the API server quotes in its errors.

use std::sync::LazyLock;

use regex::Regex;

/// Each match ends just before a value: one that was refused, a Go structure, or a diff.
static QUOTE: LazyLock<Option<Regex>> = LazyLock::new(|| {
    Regex::new(
        r"(?:(?:Invalid|Unsupported|Duplicate) value|Not found|must be of type [\w-]+): |got &|(map\[|\b[\w.]+\{|@@ -)",
    )
    .ok()
});

/// Puts `hidden` in the place of each. A bare number or boolean stays, since it says much and is rarely a secret.
pub fn hide(mut text: &str, hidden: &str) -> String {
    let mut shown = String::new();
    while let Some(found) = QUOTE.as_ref().and_then(|pattern| pattern.captures(text)) {
        let (before, rest) = text.split_at(found.get(1).map_or_else(|| found.get_match().end(), |start| start.start()));
        let (value, rest) = rest.split_at(if rest.starts_with("@@") { rest.len() } else { length(rest) });
        // Server-side apply wraps a value of the wrong type. A number there may be a password that lacks its quotes.
        let wrapped = value.strip_prefix("value.valueUnstructured{Value:").and_then(|it| it.strip_suffix('}'));
        let value = wrapped.filter(|it| it.parse::<bool>().is_ok()).unwrap_or(value);
        let is_bare = value.parse::<i64>().is_ok() || matches!(value, r#""""# | "true" | "false");
        shown.extend([before, if is_bare { value } else { hidden }]);
        text = rest;
    }
    shown + text
}

/// Of the value that `text` starts with, which ends at a separator outside all quotes and brackets.
fn length(text: &str) -> usize {
    let (mut depth, mut is_quoted, mut is_escaped) = (0_usize, false, false);
    let is_end = |character: char| {
        match character {
            _ if is_escaped => is_escaped = false,
            '\\' if is_quoted => is_escaped = true,
            '"' => is_quoted = !is_quoted,
            _ if is_quoted => {}
            '{' | '[' | '(' => depth += 1,
            '}' | ']' | ')' if depth > 0 => depth -= 1,
            ':' | ',' | ' ' | ']' => return depth == 0,
            _ => {}
        }
        false
    };
    text.find(is_end).unwrap_or(text.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_field_and_the_cause_stay() {
        for (text, expected) in [
            (
                r#"labels: Invalid value: "a: \"b}": a valid label must be"#,
                "labels: Invalid value: *: a valid label must be",
            ),
            (
                r#"template: Invalid value: {"env":[{"value":"a}"}]}: field is immutable"#,
                "template: Invalid value: *: field is immutable",
            ),
            (r#"Invalid value: core.Pod{Env:[]core.Var{Value:"a"}, X:(*int)(nil)}: no"#, "Invalid value: *: no"),
            (r#"[a: Duplicate value: "x", b: Not found: "y"]"#, "[a: Duplicate value: *, b: Not found: *]"),
            ("port: Invalid value: 99999: must be", "port: Invalid value: 99999: must be"),
            ("expected string, got &value.valueUnstructured{Value:1234}", "expected string, got &*"),
            ("expected string, got &value.valueUnstructured{Value:true}", "expected string, got &true"),
            ("patch list: [map[name:A value:a b]] differs", "patch list: [*] differs"),
            ("may not change fields @@ -1 +1 @@ - a + b", "may not change fields *"),
            (r#"Invalid value: "never closed: b"#, "Invalid value: *"),
        ] {
            assert_eq!(hide(text, "*"), expected);
        }
    }
}

//! Parses a user's YAML, and names the slips that come from copying it out of a page or a chat.

use podless_core::util::yaml::{Kind, Node, YamlError};

use crate::problem::{Place, Report};

const NO_BREAK: char = '\u{a0}';
const NO_BREAK_SLIP: &str = "this line has a no-break space where YAML needs a plain one; type the space again";
pub const ENCRYPTED: &str = "SOPS has encrypted this file, and podless does not decrypt it; keep the secret outside, and name it in `valuesFrom`";

/// The documents that are not empty. `start` is a place in their file. `None` if the file was refused.
pub fn read(
    text: &str,
    parse: impl Fn(&str) -> Result<Vec<Node>, YamlError>,
    start: Place,
    report: &mut Report,
) -> Option<Vec<Node>> {
    let lines: Vec<_> = text.lines().collect();
    let (line, problem) = match parse(text) {
        _ if is_encrypted(text) => (1, ENCRYPTED.into()),
        Err(YamlError { problem, line }) => match slip_near(&lines, line) {
            Some((line, slip)) => (line, slip.into()),
            None => (line, format!("it cannot be read as YAML: {problem}")),
        },
        Ok(nodes) => match nodes.iter().filter(|_| text.contains(NO_BREAK)).find_map(|it| misread(it, &lines)) {
            Some(line) => (line, NO_BREAK_SLIP.into()),
            None => return Some(nodes.into_iter().filter(|node| !node.is_null()).collect()),
        },
    };
    report.error(start.at(line), problem);
    None
}

/// For YAML, JSON and environment files. A `SopsSecret` is meant to reach the cluster as it is, for an operator there.
pub fn is_encrypted(text: &str) -> bool {
    let is_marker =
        |line: &str| line.starts_with("sops:") || line.starts_with("sops_mac=") || line.contains("\"sops\":");
    text.contains("ENC[AES256_GCM,") && text.lines().any(is_marker) && !text.contains("SopsSecret")
}

/// The parser may stumble only a line or two after the slip.
fn slip_near(lines: &[&str], line: u64) -> Option<(u64, &'static str)> {
    let slip = |text: &str| {
        let indentation = &text[..text.len() - text.trim_start_matches([' ', '\t', '-', NO_BREAK]).len()];
        if text.starts_with("```") || text.starts_with("~~~") {
            Some("this line is a Markdown fence, and no YAML; delete it")
        } else if indentation.contains('\t') {
            Some("this line is indented with a tab, and YAML takes only spaces")
        } else {
            (indentation.contains(NO_BREAK) || text.contains(":\u{a0}")).then_some(NO_BREAK_SLIP)
        }
    };
    (1..)
        .zip(lines)
        .filter(|(at, _)| (line.saturating_sub(2)..=line).contains(at))
        .find_map(|(at, it)| Some((at, slip(it)?)))
}

/// YAML takes a no-break space for a letter, so a line that has one in place of a space becomes an odd key or a text.
fn misread(node: &Node, lines: &[&str]) -> Option<u64> {
    let is_misread = |text: &str, line: u64| {
        let written = usize::try_from(line).ok().and_then(|line| lines.get(line.checked_sub(1)?)).unwrap_or(&"");
        let word = text.split([' ', '\n']).next().unwrap_or_default();
        let has_slip = word.starts_with(NO_BREAK) || word.starts_with("-\u{a0}") || word.contains(":\u{a0}");
        let is_plain = written.trim_start_matches([' ', '-']).starts_with(word.trim_start_matches('-'));
        (has_slip && is_plain).then_some(line)
    };
    match &node.kind {
        Kind::Scalar { text, .. } => is_misread(text, node.line),
        Kind::Sequence(items) => items.iter().find_map(|item| misread(item, lines)),
        Kind::Mapping(fields) => {
            fields.iter().find_map(|field| is_misread(&field.text, field.line).or_else(|| misread(&field.value, lines)))
        }
    }
}

#[cfg(test)]
mod tests {
    use podless_core::util::yaml;

    use super::*;

    #[test]
    fn a_slip_is_named_at_its_own_line_and_text_that_only_looks_like_one_is_read() {
        for (text, expected) in [
            ("a:\n  b: 1\n\tc: 2\n", "f:3: this line is indented with a tab"),
            ("```yaml\na: 1\n```\n", "f:1: this line is a Markdown fence"),
            ("a: 1\n```\n", "f:2: this line is a Markdown fence"),
            ("a:\n~~b: 1\n", "f:2: this line has a no-break space"),
            ("a:\n  b:~1\n", "f:2: this line has a no-break space"),
            ("a: 1\nb:~2\nc: 3\n", "f:2: this line has a no-break space"),
            ("a:\n  -~b\n", "f:2: this line has a no-break space"),
            ("a: ENC[AES256_GCM,data:x]\nsops:\n  mac: ENC[AES256_GCM,data:y]\n", "f:1: SOPS has encrypted"),
            ("a: [1\n", "f:2: it cannot be read as YAML"),
            ("a: 10~km\nb: Note:~so\nc: '~x'\nd: |\n  ~e:~f\n  \tg\n  ```\n", ""),
            ("a: |\n  b: ENC[AES256_GCM,data:x]\n  sops: {}\n", ""),
        ] {
            let mut report = Report::new("f");
            read(&text.replace('~', "\u{a0}"), yaml::nodes, Place::START, &mut report);
            let found = report.into_errors().to_string();
            assert!(found.starts_with(expected) && found.is_empty() == expected.is_empty(), "{text}: {found}");
        }
    }
}

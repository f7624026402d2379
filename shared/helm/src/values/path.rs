//! One value at a path, as Helm's `--set` reads both.

use serde_json::{Map, Value};

const MAX_DEPTH: usize = 64;
/// Helm's own limit.
const MAX_INDEX: usize = 65_536;

#[derive(Clone, Debug, PartialEq)]
pub enum Segment {
    Name(String),
    Index(usize),
}

/// A backslash makes the next character part of the name.
pub fn parse(path: &str) -> Option<Vec<Segment>> {
    let (mut segments, mut characters) = (vec![Segment::Name(String::new())], path.chars());
    while let Some(character) = characters.next() {
        match (character, segments.last_mut()?) {
            ('.', _) => segments.push(Segment::Name(String::new())),
            ('[', _) => {
                let (index, rest) = characters.as_str().split_once(']')?;
                segments.push(Segment::Index(index.parse().ok().filter(|index| *index <= MAX_INDEX)?));
                characters = rest.chars();
            }
            ('\\', Segment::Name(name)) => name.push(characters.next()?),
            (plain, Segment::Name(name)) => name.push(plain),
            (_, Segment::Index(_)) => return None,
        }
    }
    (segments.len() <= MAX_DEPTH && !segments.contains(&Segment::Name(String::new()))).then_some(segments)
}

/// The path as [`parse`] and Helm read it.
pub fn spell(path: &[Segment]) -> String {
    let part = |segment: &Segment| match segment {
        Segment::Index(index) => format!("[{index}]"),
        Segment::Name(name) => {
            let escaped = |character| r"\.,=[".contains(character).then_some('\\').into_iter().chain([character]);
            ['.'].into_iter().chain(name.chars().flat_map(escaped)).collect()
        }
    };
    path.iter().map(part).collect::<String>().chars().skip(1).collect()
}

pub fn get<'a>(values: &'a Map<String, Value>, path: &[Segment]) -> Option<&'a Value> {
    let (Segment::Name(first), rest) = path.split_first()? else { return None };
    rest.iter().try_fold(values.get(first)?, |value, segment| match segment {
        Segment::Name(name) => value.get(name),
        Segment::Index(index) => value.get(index),
    })
}

/// Whatever is in the way is replaced.
pub fn set(place: &mut Value, path: &[Segment], value: Value) {
    match (path.split_first(), place) {
        (None, place) => *place = value,
        (Some((Segment::Name(name), rest)), Value::Object(fields)) => {
            set(fields.entry(name).or_insert(Value::Null), rest, value);
        }
        (Some((Segment::Index(index), rest)), Value::Array(items)) => {
            items.resize(items.len().max(index + 1), Value::Null);
            set(&mut items[*index], rest, value);
        }
        (Some((next, _)), place) => {
            *place = if matches!(next, Segment::Name(_)) { Map::new().into() } else { Value::Array(Vec::new()) };
            set(place, path, value);
        }
    }
}

/// What `--set` makes of a text; one in quotes is never a number or a boolean. `None` if Helm would split it at a comma.
pub fn typed(text: &str) -> Option<Value> {
    let is_quoted = ['"', '\''].iter().any(|quote| text.starts_with(*quote) && text.ends_with(*quote));
    let text = if is_quoted { text.trim_matches(['"', '\'']) } else { text };
    let list = text.strip_prefix('{').map(|rest| rest.strip_suffix('}').ok_or(())).transpose().ok()?;
    let (mut words, mut characters) = (vec![String::new()], list.unwrap_or(text).chars());
    while let Some(character) = characters.next() {
        match character {
            ',' if list.is_some() => words.push(String::new()),
            ',' => return None,
            '\\' => words.last_mut()?.extend(characters.next()),
            plain => words.last_mut()?.push(plain),
        }
    }
    let mut values = words.into_iter().map(|word| if is_quoted { word.into() } else { scalar(word) });
    if list.is_some() { Some(values.collect()) } else { values.next() }
}

fn scalar(word: String) -> Value {
    match (word.to_ascii_lowercase().as_str(), word.parse::<i64>()) {
        ("true", _) => true.into(),
        ("false", _) => false.into(),
        ("null", _) => Value::Null,
        (_, Ok(number)) if word == "0" || !word.starts_with('0') => number.into(),
        _ => word.into(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_text_has_the_type_that_set_gives_it() {
        for (text, expected) in [
            ("False", Some(json!(false))),
            ("-12", Some(json!(-12))),
            ("012", Some(json!("012"))),
            ("1.5", Some(json!("1.5"))),
            ("yes", Some(json!("yes"))),
            ("true\n", Some(json!("true\n"))),
            ("null", Some(Value::Null)),
            ("'3'", Some(json!("3"))),
            ("{a,0}", Some(json!(["a", 0]))),
            (r"a\,b=c", Some(json!("a,b=c"))),
            ("a,b", None),
            ("{a", None),
        ] {
            assert_eq!(typed(text), expected, "{text}");
        }
    }

    proptest::proptest! {
        #[test]
        fn any_names_can_be_written_as_a_path(given in proptest::collection::vec("[aé.,=\\\\\\[]{1,4}", 1..4)) {
            let path: Vec<_> = given.into_iter().map(Segment::Name).chain([Segment::Index(1)]).collect();
            assert_eq!(parse(&spell(&path)), Some(path));
        }
    }
}

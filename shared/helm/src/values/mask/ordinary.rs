//! Finds the parts of a message that would be there whatever the secrets are.
//!
//! Hiding a word of a well-known sentence does harm twice: the message is hard to read, and the gap tells the secret.

use std::ops::Range;

use super::{ERROR_WORDS, words};

/// Fixed parts of what Helm and the API server say, one on each line.
const PHRASES: &str = include_str!("phrases.txt");

/// Where `text` has such a phrase. One does not count if a secret, in lower case, has two of its words in a row.
pub fn phrases(text: &str, secrets: &[String]) -> Vec<Range<usize>> {
    let may_quote = |phrase: &str| {
        let own: Vec<_> = words(phrase).collect();
        let shares_pair = |theirs: Vec<_>| theirs.windows(2).any(|pair| own.windows(2).any(|it| it == pair));
        secrets.iter().any(|secret| shares_pair(words(secret).collect()))
    };
    let found = PHRASES.lines().filter(|phrase| text.contains(phrase) && !may_quote(phrase));
    let places = found.flat_map(|phrase| text.match_indices(phrase)).map(|(at, phrase)| at..at + phrase.len());
    let stands_apart = |place: &Range<usize>| {
        !text[..place.start].ends_with(char::is_alphanumeric) && !text[place.end..].starts_with(char::is_alphanumeric)
    };
    places.filter(stands_apart).collect()
}

pub fn is_within(phrases: &[Range<usize>], place: &Range<usize>) -> bool {
    phrases.iter().any(|phrase| phrase.start <= place.start && place.end <= phrase.end)
}

/// Whether `place` is only a piece of a common word, as `port` is of `supported`.
pub fn is_piece_of_word(text: &str, place: &Range<usize>) -> bool {
    let start = text[..place.start].trim_end_matches(char::is_alphanumeric).len();
    let end = text.len() - text[place.end..].trim_start_matches(char::is_alphanumeric).len();
    // One more letter may well be a template's doing, as in a plural.
    end - start > place.len() + 1 && ERROR_WORDS.contains(&text[start..end].to_lowercase())
}

//! Text from files, and errors, numbers and lists in words that fit a status field or a log line.

use std::{
    borrow::Cow,
    io::{BufRead, BufReader, Read},
};

use encoding_rs_io::DecodeReaderBytesBuilder;

/// The longest error that is stored or shown, in bytes.
pub const ERROR_LIMIT: usize = 2048;
const NAMES_SHOWN: usize = 5;

/// Reads UTF-8, or UTF-16 if a byte-order mark says so. The mark is removed. `None` if the bytes are malformed.
pub fn decode(bytes: &[u8]) -> Option<Cow<'_, str>> {
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    (!malformed).then_some(text)
}

/// Like [`decode`], for a file whose malformed bytes can only be where they do not matter.
pub fn decode_lossy(bytes: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode(bytes).0
}

/// Like [`decode_lossy`], for a file that is too large to hold.
pub fn decoding(bytes: impl Read) -> impl BufRead {
    BufReader::new(DecodeReaderBytesBuilder::new().encoding(Some(encoding_rs::UTF_8)).bom_override(true).build(bytes))
}

/// An error followed by its causes, leaving out those that it already quotes.
pub fn describe(error: &(dyn std::error::Error + 'static)) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()) {
        let cause = cause.to_string();
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}

/// Cuts `text` to `limit` bytes by dropping its middle: errors say what failed first and why last.
pub fn shorten(text: &str, limit: usize) -> String {
    const GAP: &str = " ... ";
    if text.len() <= limit {
        return text.to_owned();
    }
    let half = limit.saturating_sub(GAP.len()) / 2;
    let head = &text[..text.floor_char_boundary(half)];
    let tail = &text[text.ceil_char_boundary(text.len() - half)..];
    format!("{head}{GAP}{tail}")
}

/// Returns the number with its noun, as in `1 object` or `2 objects`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// The first few names, and how many more there are.
pub fn some(names: &[impl AsRef<str>]) -> String {
    let more = names.len().checked_sub(NAMES_SHOWN).filter(|more| *more > 0).map(|more| format!(" and {more} more"));
    names.iter().take(NAMES_SHOWN).map(AsRef::as_ref).collect::<Vec<_>>().join(", ") + &more.unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_byte_order_mark_chooses_the_encoding() {
        for bytes in [&b"\xc3\xa9"[..], b"\xef\xbb\xbf\xc3\xa9", b"\xff\xfe\xe9\0", b"\xfe\xff\0\xe9"] {
            assert_eq!(decode(bytes).as_deref(), Some("é"), "{bytes:?}");
        }
        assert_eq!((decode(b"\xe9"), decode(b"\xff\xfe\xe9")), (None, None));
    }

    #[test]
    fn long_text_keeps_both_ends_and_whole_characters() {
        assert_eq!(shorten("short", 15), "short");
        assert_eq!(shorten("ééééééééééüüüüüüüüüü", 15), "éé ... üü");
    }

    #[test]
    fn causes_are_named_once() {
        #[derive(Debug, thiserror::Error)]
        #[error("reading: {0}")]
        struct Quoting(#[source] std::io::Error);
        #[derive(Debug, thiserror::Error)]
        #[error("starting")]
        struct Outer(#[source] Quoting);

        let error = Outer(Quoting(std::io::Error::other("no disk")));
        assert_eq!(describe(&error), "starting: reading: no disk");
    }

    proptest::proptest! {
        #[test]
        fn shortened_text_fits(text in "\\PC{0,40}", limit in 5..60_usize) {
            assert!(shorten(&text, limit).len() <= limit);
        }
    }
}

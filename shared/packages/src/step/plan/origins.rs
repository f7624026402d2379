//! Tells which old values an earlier revision may have generated. Its chart cannot be rendered again to find out.

use std::collections::HashSet;

use podless_helm::{
    chart::{Chart, template},
    records::Content,
};

/// A shorter text is more likely a number or a size than a password.
const SHORTEST_SECRET: usize = 6;

#[derive(Default)]
pub struct Origins {
    /// The words that came from a chart or from values. It is empty if no earlier revision generates anything.
    known: HashSet<String>,
}

impl Origins {
    /// `next` is the revision that is planned, and `chart` is its chart.
    pub fn of(earlier: &[&Content], next: &Content, chart: &Chart) -> Self {
        let mut known = HashSet::new();
        // Helm stores no subchart, so any old subchart may have generated a value.
        let had_subcharts = earlier.iter().any(|content| content.has_subcharts());
        if had_subcharts || earlier.iter().any(|content| may_generate(content)) {
            let mut learn = |text: &str| {
                for word in words(text) {
                    if !known.contains(word) {
                        known.insert(word.to_owned());
                    }
                }
            };
            for content in earlier {
                content.each_source(&mut learn);
            }
            learn(next.manifest());
            // The new subcharts have most of the words of the old ones.
            if had_subcharts {
                chart.each_text(learn);
            }
        }
        Self { known }
    }

    pub fn may_be_generated(&self, text: &str) -> bool {
        // Symbols cut a random text into short words, of which some are known by chance. So one unknown word is enough.
        !self.known.is_empty() && text.len() >= SHORTEST_SECRET && words(text).any(|word| !self.known.contains(word))
    }
}

/// Whether the revision's own templates or values may call a function that gives another result each time.
pub fn may_generate(content: &Content) -> bool {
    let mut found = false;
    content.each_source(|text| found |= template::may_generate(text));
    found
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|it: char| !it.is_alphanumeric()).filter(|word| !word.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_text_with_an_unknown_word_may_be_generated_unless_it_is_short() {
        let origins = Origins { known: ["log", "level", "info", "v", "bz"].map(String::from).into() };
        for (text, expected) in
            [("--log-level=info", false), ("128Mi", false), ("bz];v;LX-#v", true), ("402817", true), ("info=x", true)]
        {
            assert_eq!(origins.may_be_generated(text), expected, "{text}");
        }
        assert!(!Origins::default().may_be_generated("402817"));
    }
}

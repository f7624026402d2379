//! Tells which old values an earlier revision may have generated. Its chart cannot be rendered again to find out.

use std::collections::HashSet;

use podless_helm::{
    chart::{Chart, template},
    records::Content,
};

/// A text with fewer letters and digits of unknown origin than this is too short for a password.
const SHORTEST_SECRET: usize = 8;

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
        let unknown = words(text).filter(|word| !self.known.contains(*word));
        !self.known.is_empty() && unknown.map(str::len).sum::<usize>() >= SHORTEST_SECRET
    }
}

/// Whether the revision's own templates or values may call a function that gives another result each time.
pub fn may_generate(content: &Content) -> bool {
    let mut found = false;
    content.each_source(|text| found |= template::may_generate(text));
    found
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|it: char| !it.is_alphanumeric())
}

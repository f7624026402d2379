//! One line for a mistake, however many clusters it concerns.

use std::collections::{BTreeMap, BTreeSet};

use podless_sets::Profile;

use crate::problem::{Place, Report};

const NAMED: usize = 3;

#[derive(Default)]
pub struct Findings(BTreeMap<(Place, String), BTreeSet<String>>);

impl Findings {
    pub fn add(&mut self, place: Place, message: String, cluster: &Profile) {
        self.0.entry((place, message)).or_default().insert(cluster.name.clone());
    }

    pub fn report(self, report: &mut Report) {
        for ((place, message), clusters) in self.0 {
            let named = clusters.iter().take(NAMED).map(String::as_str).collect::<Vec<_>>().join(", ");
            let clusters = match clusters.len() {
                1 => format!("cluster {named}"),
                ..=NAMED => format!("clusters {named}"),
                count => format!("clusters {named} and {} more", count - NAMED),
            };
            report.error(place, format!("{message}, on {clusters}"));
        }
    }
}

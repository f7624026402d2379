//! The clusters, and what each has and has had.

use std::collections::{BTreeMap, BTreeSet};

use crate::{Content, Env};

pub const SETS: [&str; 2] = ["platform", "apps"];
pub const CLUSTERS: [&str; 4] = ["dev-1", "dev-2", "prod-1", "prod-2"];
/// A release that Helm has installed, with the chart of that name and the content 0/0.
pub const LEGACY: &str = "legacy";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Live {
    /// What each release's own `ConfigMap` shows.
    pub releases: BTreeMap<String, Content>,
    /// The UID of each `KIND/NAME` that is not being deleted.
    pub objects: BTreeMap<String, String>,
    /// What has run since the last look, even for a moment, if the system can tell.
    pub passing: BTreeSet<(String, Content)>,
}

#[derive(Clone, Debug, Default)]
pub struct Cluster {
    /// `None` while it is not registered.
    pub env: Option<Env>,
    pub is_down: bool,
    /// What it had before this step.
    pub before: Live,
    pub live: Live,
    /// The content that it has run before this step, with its release.
    pub ran: BTreeSet<(String, Content)>,
}

pub type Fleet = BTreeMap<&'static str, Cluster>;

impl Cluster {
    pub fn look(&mut self, mut live: Live) {
        live.passing.extend(live.releases.clone());
        self.before = std::mem::replace(&mut self.live, live);
        self.ran.extend(self.before.passing.clone());
    }

    pub fn has_run(&self, release: &str, content: Content) -> bool {
        let both = (release.into(), content);
        self.ran.contains(&both) || self.live.passing.contains(&both)
    }

    pub fn is_reachable(&self) -> bool {
        self.env.is_some() && !self.is_down
    }

    /// The releases whose content this step has changed, installed or removed.
    pub fn changed(&self) -> BTreeSet<&str> {
        let (before, now) = (&self.before.releases, &self.live.releases);
        before.keys().chain(now.keys()).filter(|it| before.get(*it) != now.get(*it)).map(String::as_str).collect()
    }
}

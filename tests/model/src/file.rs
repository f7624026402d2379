//! An add-ons file. It always has a wave `canary` for the clusters of `dev`, and a wave `prod` for the rest.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use serde_json::{Value, json};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Env {
    Dev,
    Prod,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct File {
    pub addons: Lineup,
    /// Whether the wave `canary` soaks.
    pub soak: bool,
    /// Whether the wave `prod` needs an approval.
    pub approve: bool,
    pub rolls_back: bool,
}

/// Add-ons by name.
pub type Lineup = BTreeMap<String, Addon>;

/// Its release has a `ConfigMap` with the release's name, which shows the content.
#[derive(Clone, Debug, PartialEq)]
pub struct Addon {
    /// The chart `web` also has a Namespace, `db` and `legacy` a PVC, and `op` a CRD.
    pub chart: &'static str,
    pub release: String,
    pub adopt: bool,
    pub content: Content,
    /// Its selector.
    pub env: Option<Env>,
    pub flaw: Option<Flaw>,
    /// The name of one more `ConfigMap`, which moves from one add-on to another.
    pub shared: Option<String>,
}

/// Each edit of a story gives a number that no other edit has given.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Content {
    /// The chart's version is `VERSION.0.0`.
    pub version: u32,
    pub value: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Flaw {
    /// The one cluster on which it fails, unless it fails on all.
    pub cluster: Option<&'static str>,
    /// It fails after the content has been written, and not before.
    pub is_late: bool,
}

/// What all the files of a story have said so far.
#[derive(Default)]
pub struct Catalogue {
    /// The release of each add-on. A story gives a name to one release only.
    pub releases: BTreeMap<String, String>,
    /// The versions that fail somewhere.
    pub flawed: BTreeSet<String>,
}

impl Catalogue {
    pub fn add(&mut self, file: &File) {
        for (name, addon) in &file.addons {
            self.releases.insert(name.clone(), addon.release.clone());
            self.flawed.extend(addon.flaw.map(|_| format!("{}.0.0", addon.content.version)));
        }
    }
}

impl Env {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Dev => "dev",
            Self::Prod => "prod",
        }
    }
}

impl File {
    pub fn lineup(&self, env: Env) -> Lineup {
        self.addons.clone().into_iter().filter(|(_, addon)| addon.env.is_none_or(|own| own == env)).collect()
    }
}

impl Addon {
    pub fn fails_on(&self, cluster: &str) -> bool {
        self.flaw.is_some_and(|flaw| flaw.cluster.is_none_or(|only| only == cluster))
    }

    /// The fields of the add-on that say which release it has.
    pub fn spec(&self, name: &str) -> Value {
        match (self.release == name, self.adopt) {
            (true, false) => json!({}),
            (true, true) => json!({"adopt": true}),
            (false, adopt) => json!({"adopt": adopt, "releaseName": self.release}),
        }
    }

    pub fn values(&self) -> Value {
        let mut values = json!({"value": self.content.value, "cluster": "${cluster.name}", "shared": self.shared});
        if let Some(Flaw { cluster, is_late }) = self.flaw {
            (values["fail"], values["failOn"]) = (json!(if is_late { "late" } else { "early" }), json!(cluster));
        }
        values
    }
}

impl fmt::Display for Content {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.version, self.value)
    }
}

impl fmt::Display for File {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (name, addon) in &self.addons {
            let flaw = |it: Flaw| {
                format!(" fails {} on {}", if it.is_late { "late" } else { "early" }, it.cluster.unwrap_or("all"))
            };
            let notes = [
                addon.adopt.then(|| format!(" adopts {}", addon.release)),
                addon.env.map(|env| format!(" for {}", env.as_str())),
                addon.shared.as_ref().map(|shared| format!(" has {shared}")),
                addon.flaw.map(flaw),
            ];
            write!(f, "[{name} {}{}] ", addon.content, notes.into_iter().flatten().collect::<String>())?;
        }
        let gates = [(self.soak, "soak "), (self.approve, "approve "), (self.rolls_back, "rollback ")];
        gates.into_iter().filter(|(is_on, _)| *is_on).try_for_each(|(_, word)| f.write_str(word))
    }
}

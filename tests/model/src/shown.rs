//! The part of podless's JSON that the rules go by.

use serde::Deserialize;

/// `rollout status`
#[derive(Clone, Debug, Default, Deserialize)]
pub struct Status {
    pub number: u64,
    pub state: String,
    pub waves: Vec<Wave>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Wave {
    pub name: String,
    pub clusters: Vec<Standing>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Standing {
    pub name: String,
    pub state: String,
    pub left_over: Vec<String>,
}

/// One line of `rollout list`.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Listed {
    pub number: u64,
    pub state: String,
    pub changes: String,
    /// Without it, the second rule is not checked.
    pub change_list: Option<ChangeList>,
    pub actions: Vec<Action>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Action {
    /// The rollout that an undo goes back to.
    pub to: Option<u64>,
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct ChangeList {
    groups: Vec<Group>,
}

#[derive(Clone, Debug, Deserialize)]
struct Group {
    clusters: Vec<String>,
    changes: Vec<Change>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Change {
    pub addon: String,
    pub action: String,
    pub from: Option<String>,
    pub to: Option<String>,
    #[serde(default)]
    pub differs: Vec<String>,
}

impl Status {
    pub fn clusters(&self) -> impl Iterator<Item = &Standing> {
        self.waves.iter().flat_map(|wave| &wave.clusters)
    }

    /// It is empty for a cluster that is not in the rollout.
    pub fn state_of(&self, cluster: &str) -> &str {
        self.clusters().find(|it| it.name == cluster).map_or("", |it| &it.state)
    }
}

impl ChangeList {
    pub fn on<'a>(&'a self, cluster: &'a str) -> impl Iterator<Item = &'a Change> {
        self.groups.iter().filter(move |it| it.clusters.iter().any(|name| name == cluster)).flat_map(|it| &it.changes)
    }
}

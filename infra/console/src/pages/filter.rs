//! Which part of the fleet is shown. All of it is in the address.

use podless_fleet::view::{Mark, Row};

use crate::{
    link,
    params::{Mistake, Params},
};

#[derive(Clone, Copy)]
pub struct Filter<'a> {
    /// Part of a cluster's name.
    pub name: &'a str,
    /// `KEY=VALUE` or `KEY`, separated by commas or spaces. All must match.
    pub label: &'a str,
    /// Part of an add-on's name.
    pub addon: &'a str,
    pub condition: Option<Condition>,
    /// Every cluster has a row of its own.
    pub is_unfolded: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Condition {
    Is(Mark),
    Skewed,
    Drifted,
}

impl<'a> Filter<'a> {
    pub fn parse(params: &'a Params) -> Result<Self, Mistake> {
        let word = params.get("condition");
        let condition = Condition::all().find(|condition| condition.word() == word);
        if condition.is_none() && !word.is_empty() {
            let known = Condition::all().map(Condition::word).collect::<Vec<_>>().join(", ");
            return Err(Mistake::Invalid(format!("There is no condition `{word}`. These exist: {known}.")));
        }
        let [name, label, addon] = ["name", "label", "addon"].map(|name| params.get(name).trim());
        Ok(Self { name, label, addon, condition, is_unfolded: params.get("rows") == "all" })
    }

    pub fn link(&self) -> String {
        let (condition, rows) = (self.condition_word(), if self.is_unfolded { "all" } else { "" });
        let (name, label, addon) = (self.name, self.label, self.addon);
        link::to("/", &[("name", name), ("label", label), ("addon", addon), ("condition", condition), ("rows", rows)])
    }

    pub fn condition_word(&self) -> &'static str {
        self.condition.map_or("", Condition::word)
    }

    /// Whatever its condition.
    pub fn selects(&self, row: &Row) -> bool {
        let has = |wanted: &str| match wanted.split_once('=') {
            Some(("name", name)) => row.cluster.name == name,
            Some((key, value)) => row.cluster.labels.get(key).is_some_and(|found| found == value),
            None => row.cluster.labels.contains_key(wanted),
        };
        row.cluster.name.contains(&self.name.to_lowercase())
            && self.label.split([',', ' ']).filter(|label| !label.is_empty()).all(has)
    }

    pub fn shows_column(&self, name: &str) -> bool {
        name.contains(&self.addon.to_lowercase())
    }
}

impl Condition {
    pub fn all() -> impl Iterator<Item = Self> {
        Mark::ALL.into_iter().map(Self::Is).chain([Self::Drifted, Self::Skewed])
    }

    pub fn word(self) -> &'static str {
        match self {
            Self::Is(mark) => mark.word(),
            Self::Drifted => "drifted",
            Self::Skewed => "skewed",
        }
    }

    pub fn holds(self, row: &Row) -> bool {
        match self {
            // A more urgent add-on must not hide these.
            Self::Is(mark @ (Mark::Paused | Mark::Working)) if row.slots.iter().flatten().any(|it| it.mark == mark) => {
                true
            }
            Self::Is(mark) => row.mark == mark,
            Self::Drifted => row.is_drifted(),
            Self::Skewed => row.is_skewed(),
        }
    }
}

//! What every page has around it: the way to the others, and whether it is current.

use askama::Template;
use jiff::Timestamp;
use podless_fleet::view::Watcher;

use crate::{
    link,
    parts::{Badge, Prose},
};

pub struct Content {
    pub title: String,
    /// The address of the tab that it belongs to.
    pub tab: String,
    /// Only ever a template's output.
    html: String,
}

#[derive(Template)]
#[template(path = "frame.html")]
pub struct Frame<'a> {
    flags: &'a str,
    now: Timestamp,
    /// The milliseconds between updates; 0 for none.
    pace: u128,
    is_current: bool,
    problems: Vec<Prose>,
    /// Each set's address, name and state.
    sets: Vec<(String, String, Badge)>,
    content: Content,
}

#[derive(Template)]
#[template(path = "message.html")]
struct Message<'a> {
    title: &'a str,
    text: Prose,
    back: &'a str,
}

impl Content {
    pub fn new(title: &str, tab: &str, page: &impl Template) -> askama::Result<Self> {
        Ok(Self { title: title.into(), tab: tab.into(), html: page.render()? })
    }

    pub fn message(title: &str, text: &str, back: &str) -> askama::Result<Self> {
        Self::new(title, "", &Message { title, text: Prose::new(text), back })
    }
}

impl<'a> Frame<'a> {
    pub fn new(flags: &'a str, now: Timestamp) -> Self {
        let content = Content { title: String::new(), tab: String::new(), html: String::new() };
        Self { flags, now, pace: 2_000, is_current: true, problems: Vec::new(), sets: Vec::new(), content }
    }

    pub fn fill(&mut self, watcher: &Watcher) {
        (self.pace, self.is_current) = (watcher.pace().as_millis(), watcher.problems.is_empty());
        self.problems = watcher.problems.iter().map(|problem| Prose::new(problem)).collect();
        let states = watcher.overview.sets.all.iter().map(|known| &known.inventory.status);
        self.sets = states.map(|it| (link::rollout(&it.name), it.name.clone(), Badge::rollout(it.state))).collect();
    }

    /// The page does not update itself.
    pub fn still(self) -> Self {
        Self { pace: 0, ..self }
    }

    pub fn failed(self) -> Self {
        Self { is_current: false, sets: Vec::new(), ..self }
    }

    pub fn around(self, content: Content) -> askama::Result<String> {
        Self { content, ..self }.render()
    }

    fn time(&self) -> String {
        self.now.strftime("%H:%M:%S UTC").to_string()
    }
}

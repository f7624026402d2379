//! Small pieces that several pages show. Each is a template, and so escapes its own text.

use askama::{Template, filters::HtmlSafe};
use jiff::Timestamp;
use podless_fleet::{
    view::{Mark, rollout::change_lines},
    words::relative,
};
use podless_rollouts::{
    changes::ChangeList,
    stored::{ClusterState, State},
};

use crate::{action::Action, link};

/// A word, with the shape and the colour of a mark.
#[derive(Template)]
#[template(ext = "html", source = r#"<span class="badge {{ mark.word() }}">{{ text }}</span>"#)]
pub struct Badge {
    pub mark: Mark,
    pub text: &'static str,
}

/// A message, in which what stands between backticks is code.
#[derive(Template)]
#[template(
    ext = "html",
    source = "{% for (is_code, part) in self.parts() %}\
              {% if is_code %}<code>{{ part }}</code>{% else %}{{ part }}{% endif %}{% endfor %}"
)]
pub struct Prose {
    text: String,
}

#[derive(Template)]
#[template(ext = "html", source = r#"<time datetime="{{ exact }}" title="{{ exact }}">{{ text }}</time>"#)]
pub struct When {
    exact: String,
    text: String,
}

/// It leads to a confirmation.
#[derive(Template)]
#[template(
    ext = "html",
    source = r#"<a id="{{ link }}" class="button {{ class }}" href="{{ link }}" data-confirm>{{ label }}</a>"#
)]
pub struct Button {
    link: String,
    label: String,
    class: &'static str,
}

/// A small square for each cluster, which is a link to it.
#[derive(Template)]
#[template(path = "dots.html")]
pub struct Dots {
    /// Each address, name and state.
    pub dots: Vec<(String, String, Badge)>,
}

/// A change list.
#[derive(Template)]
#[template(path = "changes.html")]
pub struct Changes {
    lines: Vec<String>,
}

impl HtmlSafe for Badge {}
impl HtmlSafe for Changes {}
impl HtmlSafe for Prose {}
impl HtmlSafe for When {}
impl HtmlSafe for Button {}
impl HtmlSafe for Dots {}

impl Changes {
    pub fn of(list: &ChangeList) -> Self {
        Self { lines: change_lines(list) }
    }
}

impl Badge {
    pub fn of(mark: Mark) -> Self {
        Self { mark, text: mark.word() }
    }

    pub fn rollout(state: State) -> Self {
        let mark = match state {
            State::Progressing | State::Soaking => Mark::Working,
            State::AwaitingApproval | State::AwaitingWindow | State::Paused => Mark::Paused,
            State::Halted | State::RolledBack => Mark::Stalled,
            State::Complete => Mark::Ready,
            State::Superseded => Mark::Pending,
        };
        Self { mark, text: state.as_str() }
    }

    pub fn cluster(state: ClusterState) -> Self {
        let mark = match state {
            ClusterState::Pending => Mark::Pending,
            ClusterState::Updating => Mark::Working,
            ClusterState::Done => Mark::Ready,
            ClusterState::Failed => Mark::Stalled,
            ClusterState::Unreachable => Mark::Unreachable,
            ClusterState::Skipped => Mark::Paused,
        };
        Self { mark, text: state.as_str() }
    }
}

impl Prose {
    pub fn new(text: &str) -> Self {
        Self { text: text.into() }
    }

    /// With its first letter as a capital.
    pub fn sentence(text: &str) -> Self {
        let mut rest = text.chars();
        Self { text: rest.next().into_iter().flat_map(char::to_uppercase).chain(rest).collect() }
    }

    pub fn is_empty(&self) -> bool {
        self.text.is_empty()
    }

    fn parts(&self) -> Vec<(bool, &str)> {
        let parts: Vec<_> = [false, true].into_iter().cycle().zip(self.text.split('`')).collect();
        // A backtick without a partner is only text.
        if parts.len() % 2 == 0 { vec![(false, &self.text)] } else { parts }
    }
}

impl When {
    pub fn new(time: Timestamp, now: Timestamp) -> Self {
        Self { exact: format!("{time:.0}"), text: relative(time, now) }
    }
}

impl Button {
    pub fn new(label: &str, action: &Action) -> Self {
        Self { link: action.link(), label: label.into(), class: "" }
    }

    pub fn primary(self) -> Self {
        Self { class: "primary", ..self }
    }
}

impl Dots {
    pub fn new<'a>(clusters: impl Iterator<Item = (&'a str, Badge)>) -> Self {
        Self { dots: clusters.map(|(name, badge)| (link::cluster(name), name.into(), badge)).collect() }
    }
}

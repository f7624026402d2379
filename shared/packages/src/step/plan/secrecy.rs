//! Keeps secret and generated values out of a plan.
//!
//! A template can encode, cut or hash a value, so searching for it is not enough. The chart is rendered once more with
//! other secrets and with `lookup` finding nothing, and only what comes out the same may be shown.

use std::collections::{BTreeMap, BTreeSet};

use podless_helm::{
    manifest::identity,
    values::{Mask, to_file},
};
use serde_json::Value;

use crate::{
    error::Error,
    observe::{Observer, Rendering},
};

const HIDDEN: &str = "(hidden)";
const HIDDEN_CHANGED: &str = "(hidden, changed)";

#[derive(Default)]
pub struct Secrecy {
    pub mask: Mask,
    /// The only values that may be shown; `None` if the release has nothing from Secrets.
    public: Option<BTreeSet<String>>,
    /// The objects and paths that came out differently. They are hidden even if the chart has the same words.
    secret: BTreeSet<([String; 2], String)>,
    /// For each object, by kind and name: the paths at which two renderings differ.
    generated: BTreeMap<[String; 2], BTreeSet<String>>,
}

impl Secrecy {
    /// `from` is the version of the chart that is installed.
    pub async fn find(observer: &Observer<'_>, rendering: &Rendering, from: Option<&str>) -> Result<Self, Error> {
        let mut secrecy = Self { mask: observer.mask(), ..Self::default() };
        let Some((chart, desired)) = observer.cache.chart.as_ref().zip(observer.desired) else { return Ok(secrecy) };
        if chart.may_generate() {
            let again = observer.render_again(chart, &rendering.values, true).await?;
            each_leaf_of(&rendering.objects, &again, |body, path, _, is_same| {
                secrecy.generated.entry(name_of(body)).or_default().extend((!is_same).then(|| path.into()));
            });
        }
        if observer.has_secrets() || observer.had_secrets() {
            let scrambled = to_file(&secrecy.mask.scramble(&desired.config()?.as_given().clone().into()));
            // A chart may refuse the other values. Then nothing is known to be public.
            let other = observer.render_again(chart, &scrambled, false).await.unwrap_or_default();
            let public = secrecy.public.insert(BTreeSet::new());
            each_leaf_of(&rendering.objects, &other, |body, path, value, is_same| {
                // Labels name the chart's version, and the old one is no secret either.
                let (new, version) = (value.to_string(), &desired.source.version);
                public.extend([new.replace(version, from.unwrap_or(version)), new].into_iter().filter(|_| is_same));
                secrecy.secret.extend((!is_same && !other.is_empty()).then(|| (name_of(body), path.into())));
            });
        }
        Ok(secrecy)
    }

    /// For an object that is to be created.
    pub fn hide_new(&self, rendered: &Value) -> Value {
        let mut shown = rendered.clone();
        self.hide_in(&mut shown, None, rendered, "(generated)");
        shown
    }

    pub fn hide(&self, before: &mut Value, after: &mut Value, rendered: &Value) {
        self.hide_in(after, Some(before), rendered, "(generated anew)");
        self.hide_in(before, None, rendered, "(generated)");
        // The mask knows only the new passwords.
        each_leaf(before, "", &mut |path, old| {
            if after.pointer(path).is_some_and(|new| new == HIDDEN_CHANGED) {
                *old = HIDDEN.into();
            }
        });
    }

    /// A hidden value that differs from the one in `before` says so.
    fn hide_in(&self, shown: &mut Value, before: Option<&Value>, rendered: &Value, if_generated: &str) {
        let (generated, is_secret) = (self.generated.get(&name_of(rendered)), rendered["kind"] == "Secret");
        each_leaf(shown, "", &mut |path, value| {
            let is_data = is_secret && (path.starts_with("/data/") || path.starts_with("/stringData/"));
            let is_changed = before.is_some_and(|before| before.pointer(path).is_some_and(|old| old != value));
            let is_private = !self.is_public(value) || self.secret.contains(&(name_of(rendered), path.into()));
            if generated.is_some_and(|paths| {
                paths.contains(path) || paths.contains(&path.replacen("/data/", "/stringData/", 1))
            }) {
                *value = if is_changed || before.is_none() { if_generated } else { "(generated)" }.into();
            } else if is_data || is_private && !["/apiVersion", "/kind"].contains(&path) {
                *value = if is_changed { HIDDEN_CHANGED } else { HIDDEN }.into();
            }
        });
    }

    fn is_public(&self, value: &Value) -> bool {
        let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let is_plain = |public: &BTreeSet<String>| {
            public.contains(&value.to_string()) || value.is_string() && self.mask.message(&text) == text
        };
        value.is_null()
            || value.is_boolean()
            || self.mask.name(&text) == text && self.public.as_ref().is_none_or(is_plain)
    }
}

fn name_of(body: &Value) -> [String; 2] {
    let [_, kind, _, name] = identity(body, "");
    [kind.into(), name.into()]
}

/// Shows `see` each value of each object, with its path and whether its twin among `others` has the same there.
fn each_leaf_of(objects: &[Value], others: &[Value], mut see: impl FnMut(&Value, &str, &Value, bool)) {
    for body in objects {
        let twin = others.iter().find(|other| identity(other, "") == identity(body, ""));
        each_leaf(&mut body.clone(), "", &mut |path, value| {
            see(body, path, value, twin.and_then(|it| it.pointer(path)) == Some(value));
        });
    }
}

fn each_leaf(value: &mut Value, path: &str, see: &mut impl FnMut(&str, &mut Value)) {
    match value {
        Value::Object(fields) => {
            for (name, field) in fields {
                each_leaf(field, &format!("{path}/{}", name.replace('~', "~0").replace('/', "~1")), see);
            }
        }
        Value::Array(items) => {
            for (index, item) in items.iter_mut().enumerate() {
                each_leaf(item, &format!("{path}/{index}"), see);
            }
        }
        leaf => see(path, leaf),
    }
}

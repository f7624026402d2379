//! Keeps secret and generated values out of a plan, and the live values that podless did not write.
//!
//! A template can encode, cut or hash a value, so searching for it is not enough. The chart is rendered once more with
//! other secrets and with no Secret to look up, and only what comes out the same may be shown.

use std::collections::{BTreeMap, BTreeSet};

use podless_helm::{
    manifest::{CRD, identity, items, set_owner},
    records::{Content, Revision},
    render::{Lookups, View},
    values::{Mask, Values, is_secret_name},
};
use serde_json::{Value, json};

use super::{
    diff::twin,
    origins::{self, Origins},
};
use crate::{error::Error, observe::Observer};

pub const HIDDEN: &str = "(hidden)";
const HIDDEN_CHANGED: &str = "(hidden, changed)";
/// What the API server most often fills in by itself.
const DEFAULTS: [&str; 12] = [
    "TCP",
    "HTTP",
    "Always",
    "IfNotPresent",
    "File",
    "/dev/termination-log",
    "ClusterIP",
    "RollingUpdate",
    "25%",
    "v1",
    "1",
    "420",
];
/// A chart puts no secret into these, so their old values are public wherever their new ones are.
const VERSION_FIELDS: [&str; 3] = ["image", "helm.sh/chart", "app.kubernetes.io/version"];
const NAMED_LISTS: [&str; 6] = ["containers", "initContainers", "env", "ports", "volumes", "volumeMounts"];

#[derive(Default)]
pub struct Secrecy {
    pub mask: Mask,
    /// For each object, by kind and name: the paths at which two renderings differ.
    generated: BTreeMap<[String; 2], BTreeSet<String>>,
    origins: Origins,
    /// `None` if the release has no secret values, and had none.
    proof: Option<Proof>,
    /// Whether the chart's objects were searched for what it makes of secrets.
    is_searched: bool,
}

/// What is known not to depend on a secret.
#[derive(Default)]
struct Proof {
    /// The values that came out the same with other secrets.
    public: BTreeSet<String>,
    /// The objects and paths that came out differently. They are hidden even if the chart has the same words.
    secret: BTreeSet<([String; 2], String)>,
    /// The names of fields that came out with other secrets too.
    keys: BTreeSet<String>,
    /// It knows the old secrets too, and lets through only words that the chart or the plain values have.
    words: Mask,
    /// Secrets came only from `lookup`, before and now. So a field that does not depend on one did not before.
    is_lookup_only: bool,
}

impl Secrecy {
    /// For objects that no template has made, or whose bodies are not shown.
    pub fn of(observer: &Observer<'_>) -> Self {
        Self { mask: observer.mask(), ..Self::default() }
    }

    /// `crds` are those of the chart's `crds/`, and `from` is the version of the chart that is installed.
    pub async fn find(
        observer: &mut Observer<'_>,
        content: &Content,
        crds: &[Value],
        from: Option<&str>,
    ) -> Result<Self, Error> {
        let Some(desired) = observer.desired else { return Ok(Self::of(observer)) };
        let (chart, objects) = (observer.chart(desired).await?, observer.all_objects(content)?);
        let mut secrecy = Self { is_searched: true, ..Self::of(observer) };
        if chart.may_generate() || origins::may_generate(content) {
            let again = observer.render(&chart, &content.config, View { lookups: Lookups::Live, crds }).await?;
            secrecy.note_generated(&objects, &observer.all_objects(&again)?);
            // A chart may generate a value only once, and from then on look it up. A chart may also refuse to find nothing.
            if chart.looks_up("ConfigMap") {
                let mut fresh = Vec::new();
                for _ in 0..2 {
                    let made = observer.render(&chart, &content.config, View { lookups: Lookups::Nothing, crds }).await;
                    fresh.push(made.and_then(|made| observer.all_objects(&made)).unwrap_or_default());
                }
                secrecy.note_generated(&fresh[0], &fresh[1]);
            }
        }
        let (mut earlier, mut old_values, mut old_manifests) = (Vec::new(), Vec::new(), Vec::new());
        for revision in observer.cache.history.recent() {
            let content = revision.content(observer.cluster).await?;
            old_values.push(content.config.clone());
            old_manifests
                .extend(content.objects().unwrap_or_default().iter().filter(|_| chart.plain().is_some()).cloned());
            earlier.push(content);
        }
        secrecy.origins = Origins::of(&earlier.iter().map(AsRef::as_ref).collect::<Vec<_>>(), content, &chart);
        let mut words = observer.strict_mask(&old_values);
        words.add_manifests(&old_manifests);
        if !words.knows_secrets()
            && !observer.has_secrets()
            && !observer.had_secrets()
            && !observer.cache.has_read_secret
        {
            return Ok(secrecy);
        }
        let scrambled = secrecy.mask.scramble(&content.config.clone().into());
        let scrambled: Values = scrambled.as_object().cloned().unwrap_or_default();
        let other = if scrambled == content.config && !observer.cache.has_read_secret && !chart.looks_up_secrets() {
            objects.clone()
        } else {
            // A chart may refuse the other values. Then only its own words are known to be public.
            let other = observer.render(&chart, &scrambled, View { lookups: Lookups::NoSecrets, crds }).await;
            other.and_then(|other| observer.all_objects(&other)).unwrap_or_default()
        };
        let is_settled = observer.cache.history.newest().is_some_and(Revision::is_deployed);
        let is_lookup_only =
            is_settled && chart.looks_up_secrets() && !words.knows_secrets() && !observer.took_secrets();
        let proof = secrecy.proof.insert(Proof { words, is_lookup_only, ..Proof::default() });
        for body in &other {
            add_keys(body, &mut proof.keys);
        }
        // podless adds these itself.
        let mut marks = json!({});
        set_owner(&mut marks, ("", ""));
        add_keys(&marks, &mut proof.keys);
        each_leaf_of(&objects, &other, |body, path, value, is_same| {
            // Labels name the chart's version, and the old one is no secret either.
            let (new, version) = (text_of(value), &desired.source.version);
            proof.public.extend([new.replace(version, from.unwrap_or(version)), new].into_iter().filter(|_| is_same));
            proof.secret.extend((!is_same && !other.is_empty()).then(|| (name_of(body), path.into())));
        });
        Ok(secrecy)
    }

    /// Notes the paths at which two renderings with the same inputs differ.
    fn note_generated(&mut self, objects: &[Value], again: &[Value]) {
        each_leaf_of(objects, again, |body, path, _, is_same| {
            self.generated.entry(name_of(body)).or_default().extend((!is_same).then(|| path.into()));
        });
    }

    /// For an object that is to be created.
    pub fn hide_new(&self, mut body: Value) -> Value {
        let name = name_of(&body);
        outline_secret(&mut body, &name);
        let keys = self.secret_keys([&body]);
        self.hide_in(&mut body, None, &name, &BTreeSet::new());
        hide_keys(&mut body, &keys);
        body
    }

    /// The hooks of an uninstall or a test were rendered earlier, so any of their values may come from a secret.
    pub fn hide_hook(&self, body: &Value) -> Value {
        let is_known = self.is_searched || !self.mask.is_strict() && !self.mask.knows_secrets();
        if is_known { self.hide_new(body.clone()) } else { Value::Null }
    }

    /// `sent` is what would be applied, and `earlier` is what earlier revisions applied.
    pub fn hide(&self, before: &mut Value, after: &mut Value, sent: &Value, earlier: &[Value]) {
        let (name, mut written) = (name_of(sent), BTreeSet::from(DEFAULTS.map(String::from)));
        outline_secret(before, &name);
        outline_secret(after, &name);
        for body in earlier.iter().chain([sent]) {
            each_leaf(&mut body.clone(), "", &mut |_, value| written.extend([text_of(value)]));
        }
        let mut foreign = BTreeSet::new();
        each_leaf(before, "", &mut |path, value| {
            // No record says what an earlier `crds/` held, and a schema is there for everyone to read.
            let is_plain = value.is_boolean() || name[0] == CRD && path.starts_with("/spec/versions/");
            // Without its name, nobody could tell which variable, container or volume goes.
            let is_plain = is_plain || names_item(path);
            let field = path.rsplit('/').next().unwrap_or_default().replace("~1", "/");
            let is_derived =
                VERSION_FIELDS.contains(&&*field) || field.starts_with("checksum/") || self.is_generated(&name, path);
            let may_be_generated = |text: &str| !DEFAULTS.contains(&text) && self.origins.may_be_generated(text);
            let is_unknown = |text: &String| !written.contains(text) || !is_derived && may_be_generated(text);
            foreign.extend(Some(text_of(value)).filter(|text| !is_plain && is_unknown(text)));
        });
        self.hide_in(after, Some(before), &name, &foreign);
        self.hide_old(before, after, ("", ""), &name, &foreign);
        let keys = self.secret_keys(earlier.iter().chain([sent]));
        hide_keys(before, &keys);
        hide_keys(after, &keys);
    }

    /// The names of fields that a chart may have made of a secret.
    fn secret_keys<'a>(&self, bodies: impl IntoIterator<Item = &'a Value>) -> Vec<String> {
        let mut keys = BTreeSet::new();
        bodies.into_iter().for_each(|body| add_keys(body, &mut keys));
        let is_secret = |key: &String| match &self.proof {
            Some(proof) => !proof.keys.contains(key) && proof.words.message(key) != *key,
            None => self.mask.name(key) != *key,
        };
        keys.into_iter().filter(is_secret).collect()
    }

    /// For new values. One that is hidden and differs from the one in `before` says so.
    fn hide_in(&self, shown: &mut Value, before: Option<&Value>, name: &[String; 2], foreign: &BTreeSet<String>) {
        each_leaf(shown, "", &mut |path, value| {
            let is_changed = before.is_some_and(|before| before.pointer(path).is_some_and(|old| old != value));
            if self.is_generated(name, path) {
                *value = if is_changed { "(generated anew)" } else { "(generated)" }.into();
            } else if self.is_secret(name, path, value, foreign) || !self.is_proven(value) {
                *value = if is_changed { HIDDEN_CHANGED } else { HIDDEN }.into();
            }
        });
    }

    /// `new` is the same field afterwards, as it is shown. `field` is the last name in `path`.
    fn hide_old(
        &self,
        old: &mut Value,
        new: &Value,
        (path, field): (&str, &str),
        name: &[String; 2],
        foreign: &BTreeSet<String>,
    ) {
        match old {
            Value::Object(fields) => {
                for (field, old) in fields {
                    self.hide_old(old, &new[field], (&join(path, field), field), name, foreign);
                }
            }
            Value::Array(items) => {
                for (index, old) in items.iter_mut().enumerate() {
                    // Only a name says that two items are the same one.
                    let new = if old["name"].is_null() { &Value::Null } else { twin(new, old, index) };
                    self.hide_old(old, new, (&format!("{path}/{index}"), field), name, foreign);
                }
            }
            _ if self.is_generated(name, path) => *old = "(generated)".into(),
            _ => {
                let is_new_shown = !new.is_null() && ![HIDDEN, HIDDEN_CHANGED].map(Value::from).contains(new);
                let is_lookup_only = self.proof.as_ref().is_some_and(|proof| proof.is_lookup_only);
                let is_as_public = is_new_shown && (is_lookup_only || VERSION_FIELDS.contains(&field));
                if new == HIDDEN_CHANGED
                    || self.is_secret(name, path, old, foreign)
                    || !is_as_public && !self.is_proven(old)
                {
                    *old = self.hide_lines(old, new, self.is_secret(name, path, old, foreign)).into();
                }
            }
        }
    }

    /// For an old text that cannot be shown whole. The lines that the new text shows too give nothing away.
    fn hide_lines(&self, old: &Value, new: &Value, is_suspect: bool) -> String {
        let public: BTreeSet<_> = new.as_str().unwrap_or_default().lines().collect();
        let Some(text) = old.as_str().filter(|_| public.len() > 1) else { return HIDDEN.into() };
        let shown = |line: &str| {
            let content = line.trim_end_matches('\n');
            let is_public = public.contains(content) || !is_suspect && self.is_proven(&content.trim().into());
            if is_public { line.into() } else { format!("{HIDDEN}{}", &line[content.len()..]) }
        };
        text.split_inclusive('\n').map(shown).collect()
    }

    fn is_generated(&self, name: &[String; 2], path: &str) -> bool {
        let paths = self.generated.get(name);
        paths.is_some_and(|paths| paths.contains(path) || paths.contains(&path.replacen("/data/", "/stringData/", 1)))
    }

    /// Whether something speaks against showing it.
    fn is_secret(&self, name: &[String; 2], path: &str, value: &Value, foreign: &BTreeSet<String>) -> bool {
        let key = path.strip_prefix("/data/");
        if is_secret_kind(name) || name[0] == "ConfigMap" && key.is_some_and(is_secret_name) {
            return key.is_some();
        }
        let (text, mask) = (text_of(value), self.proof.as_ref().map_or(&self.mask, |proof| &proof.words));
        let is_derived = self.proof.as_ref().is_some_and(|proof| proof.secret.contains(&(name.clone(), path.into())));
        !["/apiVersion", "/kind"].contains(&path) && (is_derived || foreign.contains(&text) || mask.name(&text) != text)
    }

    /// Whether it is known to come from no secret.
    fn is_proven(&self, value: &Value) -> bool {
        let (Some(proof), text) = (&self.proof, text_of(value)) else { return true };
        value.is_null()
            || value.is_boolean()
            || DEFAULTS.contains(&&*text)
            || proof.public.contains(&text)
            || proof.words.message(&text) == text
    }
}

/// Whether the path leads to the name of an item in one of a pod's lists.
fn names_item(path: &str) -> bool {
    let mut parts = path.rsplit('/');
    parts.next() == Some("name") && parts.nth(1).is_some_and(|list| NAMED_LISTS.contains(&list))
}

fn add_keys(value: &Value, keys: &mut BTreeSet<String>) {
    keys.extend(value.as_object().into_iter().flat_map(|fields| fields.keys().cloned()));
    let inner = value.as_object().into_iter().flat_map(|fields| fields.values()).chain(items(value));
    inner.for_each(|inner| add_keys(inner, keys));
}

/// Each of these names gets a number, so that a diff still tells them apart.
fn hide_keys(value: &mut Value, keys: &[String]) {
    match value {
        Value::Object(fields) if !keys.is_empty() => {
            let hidden = |key: String| keys.binary_search(&key).map_or(key, |index| format!("(hidden {})", index + 1));
            *fields = std::mem::take(fields).into_iter().map(|(key, field)| (hidden(key), field)).collect();
            fields.values_mut().for_each(|field| hide_keys(field, keys));
        }
        Value::Array(items) => items.iter_mut().for_each(|item| hide_keys(item, keys)),
        _ => {}
    }
}

/// Leaves only a Secret's type and keys. A value could be anywhere else in it, such as under a mistyped field.
fn outline_secret(body: &mut Value, name: &[String; 2]) {
    if is_secret_kind(name) {
        let fields =
            [("type", body["type"].as_str().map(Value::from)), ("data", body["data"].as_object().map(|it| json!(it)))];
        *body = fields.into_iter().filter_map(|(field, value)| Some((field, value?))).collect();
    }
}

/// A mistyped kind is refused, but the plan still shows the object.
fn is_secret_kind([kind, _]: &[String; 2]) -> bool {
    kind.trim_end_matches('s').eq_ignore_ascii_case("Secret")
}

pub fn text_of(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

fn join(path: &str, field: &str) -> String {
    format!("{path}/{}", field.replace('~', "~0").replace('/', "~1"))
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
                each_leaf(field, &join(path, name), see);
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

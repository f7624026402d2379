//! Reads a set's file, the files that it includes, and its values files. It knows nothing of the fleet, and asks no server.

use podless_core::util::yaml;
use podless_helm::registry::Address;
use podless_rollouts::policy::Policy;
use podless_sets::notification::Receiver;
use serde_json::Value;

use crate::{
    disk, documents,
    home::Home,
    problem::{Place, Report},
};

mod addon;
mod defaults;
mod fields;
mod include;
mod near_miss;
mod notify;
mod policy;
mod schema;
mod shape;
mod uses;
mod values;

pub use addon::{Draft, label, nobody};
pub use schema::schema;
pub use uses::{Use, Uses, find_uses};

const FILE_LIMIT: usize = 2 << 20;

/// As much of the file as makes sense.
pub struct Set {
    pub name: Option<String>,
    /// By name.
    pub drafts: Vec<Draft>,
    pub mirror: Option<String>,
    pub policy: Policy,
    pub receivers: Vec<Receiver>,
    /// Where `waves` is, and each wave. `None` if it has none, or their selectors are in doubt.
    pub wave_places: Option<(Place, Vec<Place>)>,
}

/// `None` if it is not even YAML.
pub fn read(home: Home<'_>, report: &mut Report) -> Option<Set> {
    let file = home.file;
    let text =
        if file == "-" { disk::read_text(std::io::stdin(), FILE_LIMIT) } else { disk::read_file(file, FILE_LIMIT) };
    let text = text.map_err(|error| report.error(Place::START, format!("cannot read the file: {error}"))).ok()?;
    let top = parse(&text, Place::START, &schema::of_set(), "`name` and `addons`", report)?;
    if top.get("addons").or(top.get("include")).is_none() && !top.is_refused() {
        report.error(top.place, "the file needs `addons`");
    }

    let (addons, mut values) = (include::addons(&top, home, report), values::Reader::new(home));
    let draft = |(name, own): (String, _)| {
        let layers = defaults::apply(top.get("defaults"), &name, own);
        Draft::read(&name, &layers, &mut values, report)
    };
    let drafts = addons.into_iter().map(draft).collect();
    values.warn_of_unused(report);
    let waves =
        top.get("waves").filter(|waves| !waves.is_refused() && waves.items().iter().all(|it| it.selector().is_some()));
    Some(Set {
        name: top.parse("name", addon::label, report),
        drafts,
        mirror: top.get("mirror").and_then(|field| mirror(field, report)),
        policy: policy::read(&top, report),
        receivers: notify::read(&top, report),
        wave_places: waves.map(|waves| (waves.place, waves.items().iter().map(|wave| wave.place).collect())),
    })
}

/// `needs` names the fields that the file must have.
fn parse(text: &str, start: Place, schema: &Value, needs: &str, report: &mut Report) -> Option<shape::Checked> {
    let mut documents = documents::read(text, yaml::nodes, start, report)?.into_iter();
    let Some(first) = documents.next() else {
        report.error(start, format!("the file is empty; it needs {needs}"));
        return None;
    };
    if let Some(second) = documents.next() {
        report.error(start.at(second.line), "a second document starts here, and a file holds one set");
    }
    let place = start.at(first.line);
    Some(shape::check(first, place, schema, "", report))
}

fn mirror(field: &shape::Checked, report: &mut Report) -> Option<String> {
    let text = field.text()?;
    if Address::parse(text, "chart").is_err() {
        // It is not quoted, since it may have a password.
        report
            .error(field.place, "mirror must be a registry's host and path, such as oci://registry.example.com/charts");
        return None;
    }
    Some(text.into())
}

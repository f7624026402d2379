//! Reads a set's file and its values files. It knows nothing of the fleet, and asks no server.

use podless_core::util::yaml;
use podless_helm::registry::Address;
use podless_rollouts::policy::Policy;
use podless_sets::notification::Receiver;

use crate::{
    disk::{self, Home},
    problem::Report,
};

mod addon;
mod notify;
mod policy;
mod schema;
mod shape;
mod values;

pub use addon::{Draft, label, nobody};
pub use schema::schema;
pub use values::{Use, Uses, find_uses};

const FILE_LIMIT: usize = 2 << 20;

/// As much of the file as makes sense.
pub struct Set {
    pub name: Option<String>,
    /// By name.
    pub drafts: Vec<Draft>,
    pub mirror: Option<String>,
    pub policy: Policy,
    pub receivers: Vec<Receiver>,
    /// The line of `waves`, and that of each wave. `None` if it has none, or their selectors are in doubt.
    pub wave_lines: Option<(u64, Vec<u64>)>,
}

/// `None` if it is not even YAML.
pub fn read(home: Home<'_>, report: &mut Report) -> Option<Set> {
    let file = home.file;
    let text =
        if file == "-" { disk::read_text(std::io::stdin(), FILE_LIMIT) } else { disk::read_file(file, FILE_LIMIT) };
    let text = text.map_err(|error| report.error(1, format!("cannot read the file: {error}"))).ok()?;
    let mut documents = disk::documents(yaml::nodes(&text), &report.place(1), report)?.into_iter();
    let Some(first) = documents.next() else {
        report.error(1, "the file is empty; it needs `name` and `addons`");
        return None;
    };
    if let Some(second) = documents.next() {
        report.error(second.line, "a second document starts here, and a file holds one set");
    }
    let line = first.line;
    let top = shape::check(first, line, &schema(), "", report);

    let (mut values, addons) =
        (values::Reader::new(home), top.get("addons").into_iter().flat_map(shape::Checked::fields));
    let waves =
        top.get("waves").filter(|waves| !waves.is_refused() && waves.items().iter().all(|it| it.selector().is_some()));
    Some(Set {
        name: top.parse("name", addon::label, report),
        drafts: addons.map(|(name, addon)| Draft::read(name, addon, &mut values, report)).collect(),
        mirror: top.get("mirror").and_then(|field| mirror(field, report)),
        policy: policy::read(&top, report),
        receivers: notify::read(&top, report),
        wave_lines: waves.map(|waves| (waves.line, waves.items().iter().map(|wave| wave.line).collect())),
    })
}

fn mirror(field: &shape::Checked, report: &mut Report) -> Option<String> {
    let text = field.text()?;
    if Address::parse(text, "chart").is_err() {
        // It is not quoted, since it may have a password.
        report
            .error(field.line, "mirror must be a registry's host and path, such as oci://registry.example.com/charts");
        return None;
    }
    Some(text.into())
}

//! One source of an Application: a chart, a Kustomize folder or a plain folder.

use serde_json::{Value, json};

use super::{
    api::{Application, Kustomize, Source},
    helm,
};
use crate::import::entry::Entry;

/// `index` is the source's among `all`. An error says why it is left out.
pub fn translate(
    application: &Application,
    (index, source): (usize, &Source),
    all: &[&Source],
    addon: &str,
) -> Result<Entry, String> {
    let (status, namespace) = (&application.status, &application.spec.destination.namespace);
    let namespace = if namespace.is_empty() { "default" } else { namespace };
    // Argo CD tells a folder's type by its files, and notes it in the status.
    let kind = status.source_types.get(index).unwrap_or(&status.source_type).as_str();
    if source.plugin.is_some() || kind == "Plugin" {
        return Err("is rendered by a plugin".into());
    } else if !source.chart.is_empty() || source.helm.is_some() || kind == "Helm" {
        return helm::translate(application, (index, source), all, addon, namespace);
    }
    let mut entry = Entry::taking_over(namespace);
    entry.note_repository(&source.repo_url, &source.target_revision);
    if source.kustomize.is_some() || kind == "Kustomize" {
        entry.set("kustomize", format!("./{}", source.path.trim_start_matches("./")));
        source.kustomize.iter().for_each(|options| add_kustomization(options, &mut entry));
        return Ok(entry);
    }
    let directory = source.directory.as_ref();
    if let Some(field) = directory.and_then(|it| Entry::set_fields(&it.rest).next()) {
        return Err(format!("sets directory.{field}; list its files in `manifests` yourself"));
    }
    entry.set("manifests", format!("./{}", source.path.trim_start_matches("./")));
    if !directory.is_some_and(|it| it.recurse) {
        entry.note("podless also reads the folder's subfolders, which Argo CD does not here");
    }
    Ok(entry)
}

fn add_kustomization(options: &Kustomize, entry: &mut Entry) {
    let labels = json!([{
        "pairs": options.common_labels,
        "includeSelectors": !options.label_without_selector,
        "includeTemplates": options.label_include_templates,
    }]);
    entry.set_kustomization([
        ("namespace", json!(options.namespace)),
        ("namePrefix", json!(options.name_prefix)),
        ("nameSuffix", json!(options.name_suffix)),
        ("images", options.images.iter().map(|it| image(it)).collect()),
        ("replicas", json!(options.replicas)),
        ("labels", if options.common_labels.is_empty() { Value::Null } else { labels }),
        ("commonAnnotations", json!(options.common_annotations)),
        ("components", json!(options.components)),
        ("patches", json!(options.patches)),
    ]);
    for field in Entry::set_fields(&options.rest).filter(|it| !it.starts_with("force")) {
        entry.note(format!("not carried over: kustomize.{field}"));
    }
}

/// From `[NAME=]IMAGE[:TAG][@DIGEST]`, as `kustomize edit set image` takes it.
fn image(written: &str) -> Value {
    let (old, new) = written.split_once('=').map_or((None, written), |(old, new)| (Some(old), new));
    let (new, digest) = new.split_once('@').unwrap_or((new, ""));
    let (name, tag) = new.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).unwrap_or((new, ""));
    let fields =
        [("name", old.unwrap_or(name)), ("newName", old.map_or("", |_| name)), ("newTag", tag), ("digest", digest)];
    fields.into_iter().filter(|(_, value)| !matches!(*value, "" | "*")).collect()
}

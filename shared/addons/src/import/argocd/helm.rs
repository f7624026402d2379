//! A source that is a chart. Argo CD only renders it, so the release that podless makes is a new one.

use std::path::Path;

use podless_helm::values::{self, Values, integers, path};
use podless_sets::package::CrdPolicy;
use serde_json::{Value, json};

use super::api::{Application, Helm, Source};
use crate::{home::without_dots, import::entry::Entry};

/// These change nothing that the chart renders.
const HARMLESS: [&str; 3] = ["version", "passCredentials", "skipTests"];

/// An error says why it is left out.
pub fn translate(
    application: &Application,
    (index, source): (usize, &Source),
    all: &[&Source],
    addon: &str,
    namespace: &str,
) -> Result<Entry, String> {
    let defaults = Helm::default();
    let helm = source.helm.as_ref().unwrap_or(&defaults);
    if Entry::set_fields(&helm.rest).any(|field| field == "fileParameters") {
        return Err("has helm.fileParameters, whose files podless cannot read".into());
    }
    let release = if helm.release_name.is_empty() { &application.metadata.name } else { &helm.release_name };
    let namespace = if helm.namespace.is_empty() { namespace } else { &helm.namespace };
    let mut entry = Entry::adopting(addon, release, namespace, namespace);
    add_chart(application, (index, source), &mut entry);
    let files: Vec<_> = helm.value_files.iter().map(|file| values_file(file, source, all, &mut entry)).collect();
    let optional = |path: String| {
        if helm.ignore_missing_value_files { json!({"path": path, "optional": true}) } else { path.into() }
    };
    entry.set("valuesFiles", files.into_iter().map(optional).collect::<Value>());
    add_values(
        helm,
        [("ARGOCD_APP_NAMESPACE", namespace), ("ARGOCD_APP_NAME", &application.metadata.name)],
        &mut entry,
    )?;
    entry.set("crds", helm.skip_crds.then_some(CrdPolicy::Skip));
    for field in Entry::set_fields(&helm.rest).filter(|field| !HARMLESS.contains(field)) {
        entry.note(format!("not carried over: helm.{field}"));
    }
    Ok(entry)
}

/// The version is the one that was synced last, so that taking it over upgrades nothing.
fn add_chart(Application { status, .. }: &Application, (index, source): (usize, &Source), entry: &mut Entry) {
    let (url, wanted) = (source.repo_url.trim_end_matches('/'), &source.target_revision);
    match (url.split_once("://").map(|(scheme, _)| scheme), source.chart.as_str()) {
        (Some("oci"), _) if source.chart.is_empty() || url.ends_with(&format!("/{}", source.chart)) => {
            entry.set_address("chart", url);
        }
        (_, "") => {
            entry.set("chart", format!("./{}", source.path.trim_start_matches("./")));
            return entry.note_repository(url, wanted);
        }
        (Some("oci") | None, chart) => {
            entry.set_address("chart", &format!("oci://{}/{chart}", url.trim_start_matches("oci://")));
        }
        (Some(_), chart) => {
            entry.set("chart", chart);
            entry.set_address("repository", url);
        }
    }
    let synced = status.history.last().unwrap_or(&status.sync);
    let running =
        Some(synced.revisions.get(index).unwrap_or(&synced.revision)).filter(|it| !it.is_empty() && !it.contains(':'));
    entry.set("version", running.unwrap_or(wanted));
    if running.is_some_and(|running| running != wanted) {
        entry.note(format!("Argo CD asks for version {wanted}; `version` is the one that it last synced"));
    }
}

/// The path from the root of the repository that has the file.
fn values_file(file: &str, source: &Source, all: &[&Source], entry: &mut Entry) -> String {
    let lent = file.strip_prefix('$').and_then(|rest| rest.split_once('/'));
    let path = match lent {
        Some((name, path)) => {
            all.iter()
                .filter(|it| it.r#ref == name)
                .for_each(|it| entry.note_repository(&it.repo_url, &it.target_revision));
            path.into()
        }
        None if file.contains("://") || !source.chart.is_empty() => {
            let name = file.split('?').next().and_then(|it| it.rsplit('/').next()).unwrap_or_default();
            entry.note(format!("copy the values file {name} from the chart or its address, to beside this file"));
            name.into()
        }
        None => Path::new(&source.path).join(file),
    };
    format!("./{}", without_dots(&path).to_string_lossy().trim_start_matches('/'))
}

/// `valuesObject` takes the place of `values`, and `parameters` are set over either.
fn add_values(helm: &Helm, environment: [(&str, &str); 2], entry: &mut Entry) -> Result<(), String> {
    let parsed = || {
        values::parse(&helm.values)
            .map(Option::unwrap_or_default)
            .map_err(|_| "has helm.values that are no YAML mapping")
    };
    let own: Values = helm.values_object.clone().map_or_else(parsed, Ok)?;
    let (mut values, mut whole) = (Value::Object(own), Vec::new());
    for parameter in &helm.parameters {
        let replace = |text: String, (name, value): (&str, &str)| {
            text.replace(&format!("${{{name}}}"), value).replace(&format!("${name}"), value)
        };
        let text = environment.into_iter().fold(parameter.value.clone(), replace);
        let path = path::parse(&parameter.name)
            .ok_or_else(|| format!("has a parameter {:?}, which is no path", parameter.name))?;
        if text.contains("ARGOCD_") {
            entry.note(format!(
                "the parameter {} uses a variable of Argo CD, which podless does not replace",
                parameter.name
            ));
        }
        // In `values`, the one item would replace the whole of that list.
        if parameter.name.contains('[') && !helm.value_files.is_empty() {
            let name = &parameter.name;
            return Err(format!(
                "has the parameter {name}, which may edit a list of a values file; move it into that file"
            ));
        }
        // Argo CD escapes the commas of anything but a list.
        let is_typed = !parameter.force_string && !text.starts_with(['"', '\'']);
        let value = is_typed.then(|| path::typed(&text)).flatten().unwrap_or_else(|| text.replace(r"\,", ",").into());
        whole.extend(integers::find(&value, &path).into_iter().map(|(path, _)| path));
        path::set(&mut values, &path, value);
    }
    entry.set("values", values);
    entry.set("integers", whole);
    Ok(())
}

//! Where the chart is. Its version is the installed one, so that adopting the release upgrades nothing.

use podless_helm::records::Installed;
use url::Url;

use super::options::note_rest;
use crate::{
    charts::{Redacted, range},
    import::{
        entry::Entry,
        flux_api::{ChartSpec, FluxSource, HelmRelease, Reference},
        survey::Survey,
    },
};

pub fn add(release: &HelmRelease, installed: Option<&Installed>, survey: &Survey, entry: &mut Entry) {
    let home = &release.metadata.namespace;
    let Some(reference) = &release.spec.chart_ref else {
        return add_from(&release.spec.chart.spec, home, installed, survey, entry);
    };
    match (reference.kind.as_str(), find(reference, home, survey, entry)) {
        ("OCIRepository", Some(source)) => add_artifact(source, installed, entry),
        ("HelmChart", Some(source)) => add_from(&source.spec.chart, &reference.id(home).0, installed, survey, entry),
        _ => {
            entry.set("chart", installed.map_or(&reference.name, |installed| &installed.chart));
            entry.set("version", installed.map(|installed| bare(&installed.version)));
        }
    }
}

fn find<'a>(reference: &Reference, home: &str, survey: &'a Survey, entry: &mut Entry) -> Option<&'a FluxSource> {
    let (kind, (namespace, name)) = (&reference.kind, reference.id(home));
    let Some(source) = survey.sources.get(&(kind.clone(), (namespace.clone(), name.clone()))) else {
        entry.note(format!("its source, {kind} {namespace}/{name}, cannot be read; say where the chart is"));
        return None;
    };
    let rest = &source.spec.chart.rest;
    let has_login = rest.contains_key("secretRef") || rest.get("provider").is_some_and(|it| it != "generic");
    if kind.ends_with("Repository") && kind != "GitRepository" {
        if has_login || rest.contains_key("certSecretRef") {
            entry.note(format!("the login or CA of {kind} {namespace}/{name} is not carried over"));
        }
        if rest.contains_key("verify") {
            entry.note(format!("not carried over: verify of {kind} {namespace}/{name}"));
        }
    }
    Some(source)
}

fn add_from(spec: &ChartSpec, home: &str, installed: Option<&Installed>, survey: &Survey, entry: &mut Entry) {
    let (kind, source) = (&spec.source_ref.kind, find(&spec.source_ref, home, survey, entry));
    let url = source.map_or("", |source| source.spec.url.trim_end_matches('/'));
    note_rest("chart.spec.", &spec.rest, entry);
    if !spec.values_files.is_empty() {
        // Until they are there, the file is refused. Without them, an upgrade would lose their values.
        entry.set("valuesFiles", &spec.values_files);
        entry.note("copy `valuesFiles` out of the chart, to beside this file; adopting it then upgrades it once");
    }
    let running = installed.map(|installed| installed.version.as_str());
    if kind != "HelmRepository" {
        let place = Url::parse(url).map_or(spec.source_ref.name.clone(), |url| Redacted(&url).to_string());
        entry.set("chart", format!("./{}", spec.chart.trim_start_matches("./").trim_start_matches('/')));
        entry.set("version", running.map(bare));
        entry.note(format!("the chart is in {kind} {place}; keep this file at its root, or copy the chart"));
        if running.is_some_and(|version| version != bare(version)) {
            entry.note("Flux has added to the chart's version, so adopting it upgrades it once");
        }
        return;
    }
    if url.starts_with("oci://") {
        entry.set_address("chart", &format!("{url}/{}", spec.chart));
    } else {
        entry.set("chart", &spec.chart);
        entry.set_address("repository", url);
    }
    // Flux adds to the version of a chart whose values it has changed.
    let running = running.map(|version| if spec.values_files.is_empty() { version } else { bare(version) });
    pin(&spec.version, running, entry);
}

/// An `OCIRepository`. Flux puts the start of its digest in place of the version's build metadata.
fn add_artifact(source: &FluxSource, installed: Option<&Installed>, entry: &mut Entry) {
    let (url, wanted, revision) = (&source.spec.url, &source.spec.r#ref, &source.status.artifact.revision);
    let (tag, digest) = revision.split_once('@').unwrap_or((&wanted.tag, revision));
    let (tag, digest) = (tag.replace('_', "+"), if wanted.digest.is_empty() { digest } else { &wanted.digest });
    let mark = installed.and_then(|installed| installed.version.split_once('+')).map(|(_, mark)| mark);
    if mark.is_some_and(|mark| !digest.is_empty() && !digest.contains(mark)) {
        entry.note("its source has moved on since it was installed, so adopting it may upgrade it");
    }
    if !digest.is_empty() && (!wanted.digest.is_empty() || range::version(&tag).is_none()) {
        entry.set_address("chart", &format!("{url}@{digest}"));
        if wanted.digest.is_empty() {
            entry.note(format!("Flux follows the tag {tag}; this is the digest that it last saw"));
        }
        return;
    }
    entry.set_address("chart", url);
    let running = installed.map(|installed| bare(&installed.version));
    let running = running.map(|version| if bare(tag.trim_start_matches('v')) == version { &tag } else { version });
    pin(if wanted.semver.is_empty() { &tag } else { &wanted.semver }, running, entry);
}

fn pin(wanted: &str, running: Option<&str>, entry: &mut Entry) {
    let wanted = if wanted.is_empty() { "*" } else { wanted };
    match running.filter(|running| running.trim_start_matches('v') != wanted.trim_start_matches('v')) {
        Some(running) => {
            entry.set("version", running);
            entry.note(format!("Flux asks for version {wanted}; `version` is the installed one"));
        }
        None => entry.set("version", wanted),
    }
}

/// Without its build metadata.
fn bare(version: &str) -> &str {
    version.split_once('+').map_or(version, |(version, _)| version)
}

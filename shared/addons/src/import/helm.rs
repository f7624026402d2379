//! Releases of plain Helm.

use std::collections::{BTreeMap, BTreeSet};

use podless_core::util::text::describe;
use podless_helm::{records::Installed, values::integers};
use podless_sets::package::CrdPolicy;

use super::{
    entry::{Entry, Found},
    names::{Id, Names},
    survey::Survey,
};
use crate::charts::{Client, Repository, added_urls};

/// Flux puts it on every object.
const FLUX_LABEL: &str = "helm.toolkit.fluxcd.io/name";

/// Where charts are, which Helm does not record.
#[derive(Default)]
pub struct Sources {
    /// As the user says, by chart.
    pub(super) given: BTreeMap<String, String>,
    /// The repositories that list a chart and version.
    pub(super) listed: BTreeMap<(String, String), Vec<String>>,
    pub(super) problems: Vec<String>,
}

impl Sources {
    /// Charts that are not `given` are looked for in the repositories of `helm repo add`.
    pub async fn find(given: &[(String, String)], surveys: &[Survey], client: &Client) -> Self {
        let mut sources = Self { given: given.iter().cloned().collect(), ..Self::default() };
        let all: BTreeSet<_> = surveys.iter().flat_map(unmanaged).map(|it| (&it.chart, &it.version)).collect();
        let unused = sources.given.keys().filter(|name| all.iter().all(|(chart, _)| chart != name));
        sources.problems.extend(unused.map(|name| format!("--chart names {name}, and no release has that chart")));
        let wanted: Vec<_> = all.into_iter().filter(|(chart, _)| !sources.given.contains_key(*chart)).collect();
        let urls = if wanted.is_empty() { Ok(Vec::new()) } else { added_urls() };
        for url in urls.map_err(|error| sources.problems.push(describe(&error))).unwrap_or_default() {
            let names = wanted.iter().map(|(chart, _)| (*chart).clone()).collect();
            let opened = Repository::open(&url, names, None, client).await;
            let Ok(repository) = opened.map_err(|error| sources.problems.push(describe(&error))) else { continue };
            for (chart, version) in wanted.iter().filter(|(chart, version)| repository.choose(chart, version).is_ok()) {
                sources.listed.entry(((*chart).clone(), (*version).clone())).or_default().push(url.clone());
            }
        }
        sources
    }

    fn fill_in(&self, Installed { chart, version, .. }: &Installed, entry: &mut Entry) {
        entry.set("chart", chart);
        entry.set("version", version);
        let listed = self.listed.get(&(chart.clone(), version.clone())).map(Vec::as_slice).unwrap_or_default();
        let is_repository =
            |source: &str| source.starts_with("http") && source.contains("://") && !source.contains(".tgz");
        match (self.given.get(chart), listed) {
            (Some(source), _) => entry.set_address(if is_repository(source) { "repository" } else { "chart" }, source),
            (None, [first, ..]) => {
                entry.set_address("repository", first);
                let which = if listed.len() == 1 { "the only one" } else { "the first of several" };
                entry.note(format!("check `repository`: it is {which} of yours with this chart and version"));
            }
            (None, []) => entry.note(format!(
                "Helm does not record where a chart is from; add `repository`, or import with --chart {chart}=SOURCE"
            )),
        }
    }
}

pub fn id(release: &Installed) -> Id {
    (release.namespace.clone(), release.name.clone())
}

fn manager(release: &Installed, survey: &Survey) -> Option<&'static str> {
    let is_claimed = survey.helm_releases.iter().any(|it| it.makes(release));
    release.has_package.then_some("podless").or(is_claimed.then_some("Flux"))
}

pub fn unmanaged(survey: &Survey) -> impl Iterator<Item = &Installed> {
    survey.releases.iter().filter(|release| manager(release, survey).is_none())
}

/// A record does not say which numbers came from `--set`. One from a file shows by its exponent, where that matters.
fn integers_of(release: &Installed) -> Vec<String> {
    let rendered = serde_json::json!(release.objects).to_string();
    let all = integers::find(&release.values.clone().into(), &[]).into_iter();
    all.filter(|(_, number)| !rendered.contains(&integers::as_float(*number))).map(|(path, _)| path).collect()
}

pub fn translate(survey: &Survey, names: &Names, sources: &Sources) -> Found {
    let mut found = Found::new(survey);
    for release in &survey.releases {
        if let Some(manager) = manager(release, survey) {
            found.notes.push(format!("left out: {manager} manages release {}/{}", release.namespace, release.name));
            continue;
        }
        let Some(name) = names.get(&id(release)) else { continue };
        let mut entry = Entry::adopting(name, &release.name, &release.namespace, &release.storage);
        sources.fill_in(release, &mut entry);
        entry.set("values", &release.values);
        entry.set("integers", integers_of(release));
        // Helm never upgrades them.
        entry.set("crds", CrdPolicy::Create);
        entry.note_status(release);
        if release.objects.iter().any(|object| object["metadata"]["labels"][FLUX_LABEL].is_string()) {
            entry.note("Flux made it, and any post-renderers that it had are not known here");
        }
        found.addons.insert(name.clone(), entry);
    }
    found
}

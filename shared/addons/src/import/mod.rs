//! Writes a set's file for the releases that clusters have already. `docs/guides/migrate.md` is the manual.
//!
//! `survey` reads each cluster. The rest is pure: `flux`, `helm` or `argocd` makes an add-on of each release, `common` finds
//! what the clusters share, and `file` prints it.

use std::collections::BTreeMap;

mod argocd;
mod common;
mod entry;
mod file;
mod flux;
mod flux_api;
mod helm;
mod lenient;
mod names;
mod survey;
#[cfg(test)]
mod tests;
mod text;

pub use argocd::Hub;
use entry::Found;
pub use file::Imported;
pub use helm::Sources;
pub use survey::{Survey, SurveyError};

pub fn from_flux(set: &str, surveys: &[Survey]) -> Imported {
    let releases = |survey: &Survey| survey.helm_releases.iter().map(flux_api::HelmRelease::id).collect();
    let names = names::of_addons(surveys.iter().map(releases));
    let folders = flux::kustomizations::names(surveys, &names);
    let found = by_cluster(surveys, |survey| {
        let mut found = flux::translate(survey, &names);
        flux::kustomizations::add(survey, &folders, &names, &mut found);
        found
    });
    file::print(set, &found, Vec::new())
}

pub fn from_argocd(set: &str, hub: &Hub) -> Imported {
    let secrets =
        "values are copied from the Applications; move any secrets to `valuesFrom` before you commit or apply the file";
    file::print(set, &argocd::translate(hub), [secrets.into()].into_iter().chain(hub.unreadable.clone()).collect())
}

pub fn from_helm(set: &str, surveys: &[Survey], sources: &Sources) -> Imported {
    let names = names::of_addons(surveys.iter().map(|survey| helm::unmanaged(survey).map(helm::id).collect()));
    let found = by_cluster(surveys, |survey| helm::translate(survey, &names, sources));
    let secrets = "Helm keeps no values apart, so these may hold secrets; move those to `valuesFrom` before you commit \
                   or apply the file";
    file::print(set, &found, [secrets.into()].into_iter().chain(sources.problems.clone()).collect())
}

/// By the name to register the cluster under.
fn by_cluster(surveys: &[Survey], translate: impl Fn(&Survey) -> Found) -> BTreeMap<String, Found> {
    let names = names::of_clusters(surveys.iter().map(|survey| survey.context.as_str()));
    names.into_iter().zip(surveys.iter().map(translate)).collect()
}

//! Makes an add-on of each `HelmRelease`. Flux's defaults are written out wherever ours differ.

use super::{
    entry::{Entry, Found},
    names::Names,
    survey::Survey,
};

mod chart;
pub mod kustomizations;
mod options;
mod patches;
mod values;

pub fn translate(survey: &Survey, names: &Names) -> Found {
    let mut found = Found::new(survey);
    let mut kept = Vec::new();
    for release in &survey.helm_releases {
        let installed = survey.releases.iter().find(|installed| release.makes(installed));
        let (namespace, name) = release.id();
        if release.spec.kube_config.is_some() {
            found.notes.push(format!("left out: HelmRelease {namespace}/{name} installs on another cluster"));
        } else if installed.is_some_and(|installed| installed.has_package) {
            found.notes.push(format!("left out: podless has the release of HelmRelease {namespace}/{name} already"));
        } else {
            kept.extend(names.get(&(namespace, name)).map(|addon| (release, installed, addon)));
        }
    }
    for (release, installed, addon) in kept.iter().copied() {
        let storage = installed.map_or(release.storage(), |installed| &installed.storage);
        let mut entry = Entry::adopting(addon, &release.release_name(), release.namespace(), storage);
        match installed {
            Some(installed) => entry.note_status(installed),
            None => entry.note("Flux has not installed it, so applying the file does"),
        }
        chart::add(release, installed, survey, &mut entry);
        values::add(release, installed, survey, &mut entry);
        patches::add(&release.spec, installed, &mut entry);
        options::add(&release.spec, &mut entry);

        let mut needs = Vec::new();
        for dependency in &release.spec.depends_on {
            let (namespace, name) = dependency.id(&release.metadata.namespace);
            match kept.iter().find(|(other, ..)| other.metadata.namespace == namespace && other.metadata.name == name) {
                Some((.., other)) => needs.push(other),
                None => entry.note(format!("it depends on HelmRelease {namespace}/{name}, which is not in this file")),
            }
            if !dependency.ready_expr.is_empty() {
                entry.note("not carried over: dependsOn.readyExpr");
            }
        }
        entry.set("dependsOn", needs);
        found.addons.insert(addon.clone(), entry);
    }
    found
}

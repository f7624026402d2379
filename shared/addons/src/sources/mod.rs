//! Finds the chart for each origin that an add-on can have. It pushes nothing.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use futures::{FutureExt, StreamExt, stream};
use podless_core::util::digest_of;
use podless_sets::{ChartSource, Origin, Profile, stored_address};

use crate::{
    charts::{Client, Error},
    disk::Home,
    file::{Draft, Set, Use},
    problem::Report,
};

mod fetch;
mod location;
mod manifests;
mod mirror;
mod template;
mod weight;

use fetch::{Failure, Fetcher, Found};
use location::Location;
pub use mirror::Unmirrored;
use template::Template;

/// For one chart in the table, packed.
const STORED_LIMIT: usize = 4 << 20;
const AT_ONCE: usize = 6;

/// The charts to look for. Making it reads only the disk.
#[derive(Default)]
pub struct WantedCharts {
    /// Each once. The template is empty unless it is made of manifests.
    charts: Vec<(Location, Template)>,
    /// By add-on and origin: the index of its chart, and layers that lead to it.
    wanted: BTreeMap<(String, Origin), (usize, Vec<usize>)>,
}

/// The charts that are not pulled from where they were found.
#[derive(Default)]
pub struct Kept {
    /// For the table, by digest.
    pub stored: BTreeMap<String, Vec<u8>>,
    pub unmirrored: Unmirrored,
}

impl WantedCharts {
    /// Gives each add-on its sources, as yet without address, digest and version.
    pub fn new(set: &mut Set, clusters: &[Profile], home: Home<'_>, report: &mut Report) -> Self {
        let mut plan = Self::default();
        for draft in &mut set.drafts {
            draft.addon.sources = plan.add(draft, clusters, home, set.mirror.is_some(), report);
        }
        plan
    }

    /// Where an origin's manifests use variables, each with its key in the source's values.
    pub fn uses(&self, draft: &Draft, origin: &Origin) -> impl Iterator<Item = &(String, Use)> + use<'_> {
        let wanted = self.wanted.get(&(draft.addon.name.clone(), origin.clone()));
        wanted.into_iter().flat_map(|(chart, _)| &self.charts[*chart].1.uses)
    }

    fn add(
        &mut self,
        draft: &Draft,
        clusters: &[Profile],
        home: Home<'_>,
        is_mirrored: bool,
        report: &mut Report,
    ) -> Vec<ChartSource> {
        let (addon, mut sources) = (&draft.addon, BTreeMap::new());
        let in_use: BTreeSet<_> = clusters.iter().filter_map(|cluster| draft.layers_for(cluster)).collect();
        let mut stacks: BTreeSet<_> = (1..addon.layers.len()).map(|index| vec![0, index]).chain([vec![0]]).collect();
        stacks.extend(in_use.iter().cloned());
        let locate = |layers: &[usize]| draft.origin(layers).map(|origin| Location::of(&origin, &addon.name, home));
        let is_incomplete = |layers: &Vec<usize>| matches!(locate(layers), Some(Err(error)) if error.is_incomplete());
        let is_hopeless = stacks.iter().all(is_incomplete);
        for layers in stacks {
            let origin =
                layers.iter().fold(Origin::default(), |under, index| under.under(&addon.layers[*index].origin));
            let (line, mut source) = (draft.line_of(&layers, &["manifests", "chart"]), ChartSource::default());
            match locate(&layers) {
                Some(Err(error)) if error.is_incomplete() && !is_hopeless && !in_use.contains(&layers) => continue,
                Some(Err(error)) => report.error(line, format!("{}: {error}", addon.name)),
                Some(Ok(location)) if !report.is_past_limit() => {
                    let known = self.charts.iter().position(|(known, _)| *known == location);
                    let chart = known.unwrap_or(self.charts.len());
                    if known.is_none() {
                        let named =
                            layers.iter().rev().find_map(|it| addon.layers[*it].spec.get("targetNamespace")?.as_str());
                        let release = (named.unwrap_or(&addon.name), &*addon.name);
                        let template = prepare(&location, release, line, is_mirrored, report);
                        self.charts.push((location, template));
                    }
                    source.values.clone_from(&self.charts[chart].1.values);
                    source.secret_keys.clone_from(&self.charts[chart].1.secret_keys);
                    self.wanted.entry((addon.name.clone(), origin.clone())).or_insert((chart, layers));
                }
                _ => {}
            }
            sources.entry(origin.clone()).or_insert(ChartSource { origin, ..source });
        }
        sources.into_values().collect()
    }

    /// Completes the add-ons' sources.
    pub async fn resolve(&self, set: &mut Set, client: &Client, helm: &Path, file: &Path, report: &mut Report) -> Kept {
        let fetcher = Fetcher::new(client, helm, file, self.charts.iter().map(|(location, _)| location));
        let pending: Vec<_> = self.charts.iter().map(|(at, made)| fetcher.fetch(at, &made.files).boxed()).collect();
        let (mut kept, mut outcomes) = (Kept::default(), Vec::new());
        for found in stream::iter(pending).buffered(AT_ONCE).collect::<Vec<_>>().await {
            outcomes.push(match found {
                Ok(found) => kept.keep(found, set, client).await.map_err(Failure::from),
                Err(failure) => Err(failure),
            });
        }
        for draft in &mut set.drafts {
            for mut source in std::mem::take(&mut draft.addon.sources) {
                let Some((chart, layers)) = self.wanted.get(&(draft.addon.name.clone(), source.origin.clone())) else {
                    continue;
                };
                match outcomes[*chart].clone() {
                    Ok(ChartSource { address, digest, version, .. }) => {
                        source = ChartSource { address, digest, version, ..source }
                    }
                    Err(Failure { message, field }) => {
                        let line = draft.line_of(layers, &[field, "chart", "manifests"]);
                        report.error(line, format!("{}: {message}", draft.addon.name));
                    }
                }
                draft.addon.sources.push(source);
            }
        }
        kept
    }
}

/// Does for a location what needs neither Helm nor the network.
fn prepare(
    location: &Location,
    (namespace, addon): (&str, &str),
    line: u64,
    is_mirrored: bool,
    report: &mut Report,
) -> Template {
    match location {
        Location::Manifests { path, .. } => {
            return Template::new(addon, manifests::read(path, namespace, line, report));
        }
        Location::Local { path, .. } if !is_mirrored && weight::is_above(path, STORED_LIMIT) => {
            report.limit(line, format!("{addon}: {}", Error::TooLargeToStore(STORED_LIMIT)));
        }
        _ => {}
    }
    Template::default()
}

impl Kept {
    async fn keep(&mut self, found: Found, set: &Set, client: &Client) -> Result<ChartSource, Error> {
        let (address, digest) = match (&set.mirror, &found.public) {
            (Some(mirror), _) => self.unmirrored.place(mirror, &found, client).await?,
            (None, Some(public)) => public.clone(),
            (None, None) if found.chart.archive.len() > STORED_LIMIT => {
                return Err(Error::TooLargeToStore(STORED_LIMIT));
            }
            (None, None) => {
                let digest = digest_of(&found.chart.archive);
                self.stored.insert(digest.clone(), found.chart.archive);
                (stored_address(set.name.as_deref().unwrap_or_default()), digest)
            }
        };
        Ok(ChartSource { address, digest, version: found.metadata.version, ..ChartSource::default() })
    }
}

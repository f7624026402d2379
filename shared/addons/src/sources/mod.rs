//! Finds the chart for each origin that an add-on can have. It pushes nothing.

use std::collections::{BTreeMap, BTreeSet};

use futures::{FutureExt, StreamExt, stream};
use podless_core::util::text::decode;
use podless_sets::{ChartSource, Origin, Profile, variables};

use crate::{
    charts::{Error, Redacted},
    file::{Draft, Set, Use},
    home::Home,
    problem::{Place, Report},
    tools::Tools,
};

mod fetch;
mod folder;
mod kept;
mod kustomize;
mod location;
mod manifests;
mod mirror;
mod remote;
mod template;
mod variants;
mod weight;

use fetch::{Fetched, Fetcher};
use kept::{Kept, STORED_LIMIT};
use kustomize::Refusal;
use location::{Input, Location, Remote};
use manifests::Part;
pub use mirror::Unmirrored;
use remote::{Failure, Remotes};
use template::Template;
use variants::Variant;

const AT_ONCE: usize = 6;
const SOURCE_FIELDS: [&str; 3] = ["manifests", "kustomize", "chart"];

/// The charts to look for. Making it reads only the disk.
#[derive(Default)]
pub struct WantedCharts {
    /// Each location once.
    charts: Vec<Wanted>,
    /// By add-on and origin: the index of its chart, and layers that lead to it.
    origins: BTreeMap<(String, Origin), (usize, Vec<usize>)>,
}

struct Wanted {
    location: Location,
    place: Place,
    /// For objects that name none.
    namespace: String,
    /// It is false for what only a variable could name, and no cluster's does. A mistake in that is only a warning.
    is_needed: bool,
    /// It is empty unless the chart is made of plain objects. `None` if those are not needed, and have a mistake.
    template: Option<Template>,
}

impl WantedCharts {
    /// Gives each add-on its sources, as yet without address, digest and version.
    pub fn new(set: &mut Set, clusters: &[Profile], home: Home<'_>, report: &mut Report) -> Self {
        let mut plan = Self::default();
        for draft in &mut set.drafts {
            draft.addon.sources = plan.add(draft, clusters, home, report);
        }
        for Wanted { location, place, .. } in plan.charts.iter().filter(|it| it.is_needed && set.mirror.is_none()) {
            if matches!(location, Location::Local { path, .. } if weight::is_above(path, STORED_LIMIT)) {
                let addon = plan.origins.iter().find(|(_, (chart, _))| plan.charts[*chart].location == *location);
                report.limit(
                    *place,
                    format!("{}: {}", addon.map_or("", |((name, _), _)| name), Error::TooLargeToStore(STORED_LIMIT)),
                );
            }
        }
        plan
    }

    /// Where an origin's manifests use variables, each with its key in the source's values.
    pub fn uses(&self, draft: &Draft, origin: &Origin) -> impl Iterator<Item = &(String, Use)> + use<'_> {
        self.find(&draft.addon.name, origin).into_iter().flat_map(|it| &it.template).flat_map(|template| &template.uses)
    }

    fn find(&self, addon: &str, origin: &Origin) -> Option<&Wanted> {
        self.origins.get(&(addon.into(), origin.clone())).map(|(chart, _)| &self.charts[*chart])
    }

    fn add(&mut self, draft: &Draft, clusters: &[Profile], home: Home<'_>, report: &mut Report) -> Vec<ChartSource> {
        let (addon, mut origins, in_use) = (&draft.addon, BTreeSet::new(), in_use(draft, clusters));
        let mut stacks: BTreeSet<_> = (1..addon.layers.len()).map(|index| vec![0, index]).chain([vec![0]]).collect();
        stacks.extend(in_use.keys().cloned());
        let is_incomplete = |layers: &Vec<usize>| {
            let origin = draft.origin(layers).filter(|it| it.paths().all(|path| variables(path).next().is_none()));
            origin.is_some_and(|it| Location::of(&it, &addon.name, home).is_err_and(|error| error.is_incomplete()))
        };
        let is_hopeless = stacks.iter().all(is_incomplete);
        for layers in stacks.iter().filter(|it| is_hopeless || in_use.contains_key(*it) || !is_incomplete(it)) {
            let stored =
                layers.iter().fold(Origin::default(), |under, index| under.under(&addon.layers[*index].origin));
            let (place, needed) =
                (draft.place_of(layers, &SOURCE_FIELDS), in_use.get(layers).cloned().unwrap_or_default());
            let possible = |origin: Origin| {
                Location::check_variables(&origin).map_err(|error| error.to_string())?;
                variants::all(&origin, home).map(|all| (origin, all))
            };
            let found = draft.origin(layers).map(possible).transpose();
            let Ok(Some((written, possible))) =
                found.map_err(|error| report.error(place, format!("{}: {error}", addon.name)))
            else {
                origins.extend(needed.iter().map(|variant| variants::apply(variant, &stored)));
                continue;
            };
            // An override may have the rest of `substitute` for each cluster, so what no cluster gets may lack some.
            let may_be_partial = !written.substitute.is_empty() && !in_use.is_empty();
            for variant in possible.iter().chain(&needed).collect::<BTreeSet<_>>() {
                let (origin, is_needed) = (
                    variants::apply(variant, &stored),
                    variant.is_empty() && !may_be_partial || needed.contains(variant),
                );
                match Location::of(&variants::apply(variant, &written), &addon.name, home) {
                    Err(_) if !is_needed => continue,
                    Err(error) => report.error(place, format!("{}: {error}", addon.name)),
                    Ok(location) => {
                        let named =
                            layers.iter().rev().find_map(|it| addon.layers[*it].spec.get("targetNamespace")?.as_str());
                        let (namespace, template) = (named.unwrap_or(&addon.name).into(), Some(Template::default()));
                        let chart = self.index_of(Wanted { location, place, namespace, is_needed, template });
                        self.origins.entry((addon.name.clone(), origin.clone())).or_insert((chart, layers.clone()));
                    }
                }
                origins.insert(origin);
            }
        }
        origins.into_iter().map(|origin| ChartSource { origin, ..ChartSource::default() }).collect()
    }

    fn index_of(&mut self, wanted: Wanted) -> usize {
        let index = self.charts.iter().position(|known| known.location == wanted.location).unwrap_or(self.charts.len());
        match self.charts.get_mut(index) {
            Some(known) => known.is_needed |= wanted.is_needed,
            None => self.charts.push(wanted),
        }
        index
    }

    /// Reads, fetches or builds the plain objects, and gives their variables to the add-ons' sources.
    pub async fn read_objects(&mut self, set: &mut Set, tools: Tools<'_>, home: Home<'_>, report: &mut Report) {
        let pending: Vec<_> = self.charts.iter().map(|it| parts(&it.location, tools, home).boxed()).collect();
        let all: Vec<_> = stream::iter(pending).buffered(AT_ONCE).collect().await;
        for (wanted, parts) in self.charts.iter_mut().zip(all) {
            let Location::Objects { addon, .. } = &wanted.location else { continue };
            let read = |report: &mut Report| match parts {
                _ if report.is_past_limit() => Template::default(),
                Ok(parts) => Template::new(addon, manifests::read(&parts, &wanted.namespace, wanted.place, report)),
                Err(Refusal { at, message }) => {
                    let place = at.map_or(wanted.place, |(file, line)| report.open(file.display()).at(line));
                    report.error(place, format!("{addon}: {message}"));
                    Template::default()
                }
            };
            wanted.template = if wanted.is_needed { Some(read(report)) } else { report.aside(read).ok() };
        }
        for addon in set.drafts.iter_mut().map(|draft| &mut draft.addon) {
            addon.sources.retain_mut(|source| {
                let Some(wanted) = self.find(&addon.name, &source.origin) else { return true };
                let Some(template) = &wanted.template else { return false };
                (source.values, source.secret_keys) = (template.values.clone(), template.secret_keys.clone());
                let mut used = template.uses.iter().flat_map(|(_, used)| variables(&used.text));
                addon.has_extended_variables |= used.any(|variable| !variable.is_basic());
                true
            });
        }
    }

    /// Completes the add-ons' sources.
    pub async fn resolve(&self, set: &mut Set, tools: Tools<'_>, home: Home<'_>, report: &mut Report) -> Kept {
        let remotes = self
            .charts
            .iter()
            .filter_map(|it| if let Location::Remote(remote) = &it.location { Some(remote) } else { None });
        let (fetcher, empty) = (Fetcher { tools, home, remotes: Remotes::new(tools, remotes) }, Template::default());
        let pending: Vec<_> = self
            .charts
            .iter()
            .map(|it| fetcher.fetch(&it.location, &it.template.as_ref().unwrap_or(&empty).files).boxed())
            .collect();
        let outcomes: Vec<_> = stream::iter(pending).buffered(AT_ONCE).collect().await;
        let (mut kept, mut sources) = (Kept::default(), Vec::new());
        for (wanted, fetched) in self.charts.iter().zip(outcomes) {
            let is_unread = matches!(wanted.location, Location::Objects { .. })
                && wanted.template.as_ref().is_none_or(|it| it.files.is_empty());
            sources.push(match fetched {
                // What is wrong with its objects has been reported.
                _ if is_unread => Ok(ChartSource::default()),
                Ok(Fetched::Known(source)) => Ok(source),
                Ok(Fetched::New(found)) => kept.keep(found, set, tools).await.map_err(Failure::from),
                Err(failure) => Err(failure),
            });
        }
        for draft in &mut set.drafts {
            for source in std::mem::take(&mut draft.addon.sources) {
                let Some((chart, layers)) = self.origins.get(&(draft.addon.name.clone(), source.origin.clone())) else {
                    continue;
                };
                match sources[*chart].clone() {
                    Ok(ChartSource { address, digest, version, .. }) => {
                        draft.addon.sources.push(ChartSource { address, digest, version, ..source });
                    }
                    Err(Failure { message, field }) => {
                        let place = draft.place_of(layers, &[&[field][..], &SOURCE_FIELDS].concat());
                        let tell =
                            |report: &mut Report| report.error(place, format!("{}: {message}", draft.addon.name));
                        if self.charts[*chart].is_needed { tell(report) } else { drop(report.aside(tell)) }
                    }
                }
            }
        }
        kept
    }
}

/// For each stack of layers that a registered cluster gets, the variants that those clusters need.
fn in_use(draft: &Draft, clusters: &[Profile]) -> BTreeMap<Vec<usize>, BTreeSet<Variant>> {
    let mut in_use = BTreeMap::<_, BTreeSet<_>>::new();
    for (cluster, layers) in clusters.iter().filter_map(|cluster| Some((cluster, draft.layers_for(cluster)?))) {
        let (origin, scope) = (draft.addon.written_origin_for(cluster), draft.addon.scope(cluster));
        let templates = origin.paths().filter(|path| variables(path).next().is_some());
        let variant: Option<Variant> = templates.map(|path| Some((path.clone(), scope.path(path).ok()?))).collect();
        in_use.entry(layers).or_default().extend(variant);
    }
    in_use
}

/// There are none for a chart.
async fn parts(location: &Location, tools: Tools<'_>, home: Home<'_>) -> Result<Vec<Part>, Refusal> {
    let mut parts = Vec::new();
    for input in if let Location::Objects { inputs, .. } = location { &inputs[..] } else { &[] } {
        parts.push(match input {
            Input::Path(path) => Part::Path(path.clone()),
            Input::Url(url) => {
                let (name, remote) =
                    (Redacted(url).to_string(), Remote::Url { url: url.clone(), version: String::new() });
                let content = Remotes::new(tools, [].into_iter()).content(&remote).await.map_err(|it| it.message)?;
                let text = decode(&content).ok_or_else(|| format!("{name} is not UTF-8 text"))?.into();
                Part::Text { name, text }
            }
            Input::Kustomize(overlay) => {
                let text = kustomize::build(overlay, &tools.programs.kustomize, home).await?;
                Part::Text { name: format!("{} (as built)", overlay.folder.display()), text }
            }
        });
    }
    Ok(parts)
}

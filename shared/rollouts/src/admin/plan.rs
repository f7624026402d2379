//! What `apply` would do. It changes no cluster and no set, and clears its own rows away.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use podless_core::{Id, Ports, store::Blobs, util::digest_of};
use podless_sets::{
    Profile, ROLLOUTS,
    forecast::{Forecast, Intent, PlanId, Question},
};
use serde::Serialize;

use super::{Error, freeze::Draft, questions::Running, together};
use crate::{Proposal, policy::Wave, stored::Member};

pub struct PlanOptions<'a> {
    /// Only this cluster.
    pub cluster: Option<&'a str>,
    pub prune: bool,
    pub timeout: Duration,
    /// The charts that `apply` would push to the mirror, by the digests that they would have there.
    pub unmirrored: Vec<(String, &'a [u8])>,
    /// It is told how many answers are in, of how many.
    pub progress: &'a (dyn Fn(usize, usize) + Sync),
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Plan {
    pub name: String,
    pub waves: Vec<PlannedWave>,
    /// By add-on, and the larger group first.
    pub addons: Vec<Group>,
}

#[derive(Clone, Debug, Serialize)]
pub struct PlannedWave {
    pub name: String,
    /// In words, such as `approval`.
    pub gates: Vec<String>,
    pub clusters: Vec<PlannedCluster>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PlannedCluster {
    pub name: String,
    pub addons: BTreeMap<String, Intent>,
    pub left_over: Vec<String>,
}

/// The clusters on which an add-on would do the same.
#[derive(Clone, Debug, Serialize)]
pub struct Group {
    pub name: String,
    pub clusters: Vec<String>,
    #[serde(flatten)]
    pub forecast: Forecast,
}

pub async fn plan(
    ports: &Ports,
    proposal: &Proposal,
    mut clusters: Vec<Profile>,
    options: &PlanOptions<'_>,
) -> Result<Plan, Error> {
    clusters.retain(|cluster| options.cluster.is_none_or(|only| only == cluster.name));
    if let Some(name) = options.cluster.filter(|_| clusters.is_empty()) {
        return Err(Error::NotRegistered(name.into()));
    }
    let members = Member::all(&ports.table, &proposal.name).await?;
    let mut draft = Draft::new(&proposal.addons, &proposal.policy, options.prune, members)?;
    clusters.into_iter().try_for_each(|cluster| draft.add(cluster))?;

    let running = Running { id: PlanId(Id::random().to_string()), began: ports.now() };
    ports.table.put(&running).await?;
    let answers = async {
        let questions = questions(ports, &running.id, proposal, &draft, options).await?;
        running.ask(ports, questions, options.timeout, options.progress).await
    };
    let answers = answers.await;
    running.clear(ports).await?;
    let mut by_cluster = BTreeMap::<_, BTreeMap<_, _>>::new();
    for (key, forecast) in answers? {
        by_cluster.entry(key.cluster).or_default().insert(key.object.name, forecast);
    }
    by_cluster.values_mut().for_each(together::review);

    let wave = |wave: &Wave| {
        let clusters = draft.clusters.iter().filter(|(_, placed)| placed.wave.as_ref() == Some(&wave.name));
        let clusters = clusters.map(|(name, _)| PlannedCluster {
            name: name.clone(),
            addons: by_cluster.get(name).into_iter().flatten().map(|(addon, it)| (addon.clone(), it.action)).collect(),
            left_over: if options.prune { Vec::new() } else { draft.left_over(name) },
        });
        PlannedWave { name: wave.name.clone(), gates: gates(wave), clusters: clusters.collect() }
    };
    Ok(Plan {
        name: proposal.name.clone(),
        waves: proposal.policy.waves.iter().map(wave).collect(),
        addons: group(by_cluster),
    })
}

async fn questions(
    ports: &Ports,
    id: &PlanId,
    proposal: &Proposal,
    draft: &Draft<'_>,
    options: &PlanOptions<'_>,
) -> Result<VecDeque<(podless_core::Key, Question)>, podless_core::Error> {
    let (blobs, mut archives) = (ports.table.blobs(&id.folder(ROLLOUTS)), BTreeMap::new());
    let stored = proposal.charts.iter().map(|archive| (digest_of(archive), &archive[..]));
    for (digest, archive) in stored.chain(options.unmirrored.iter().cloned()) {
        archives.insert(digest, blobs.put(archive, 0).await?);
    }
    let mut questions = VecDeque::new();
    for addon in &proposal.addons {
        let blob = blobs.put(&Blobs::encode(addon)?, 0).await?;
        let own = addon.sources.iter().filter_map(|source| archives.get_key_value(&source.digest));
        let archives: BTreeMap<_, _> = own.map(|(digest, blob)| (digest.clone(), blob.clone())).collect();
        for cluster in
            draft.clusters.values().map(|placed| &placed.entry.cluster).filter(|it| addon.clusters.matches(it))
        {
            let question = Question {
                set: proposal.name.clone(),
                cluster: cluster.clone(),
                addon: Some(blob.clone()),
                archives: archives.clone(),
            };
            questions.push_back((id.answerer(&cluster.name, &addon.name), question));
        }
    }
    for (name, placed) in draft.clusters.iter().filter(|_| options.prune) {
        let question = Question {
            set: proposal.name.clone(),
            cluster: placed.entry.cluster.clone(),
            addon: None,
            archives: BTreeMap::new(),
        };
        questions.extend(draft.left_over(name).iter().map(|addon| (id.answerer(name, addon), question.clone())));
    }
    Ok(questions)
}

fn group(by_cluster: BTreeMap<String, BTreeMap<String, Forecast>>) -> Vec<Group> {
    let mut groups = BTreeMap::<_, Group>::new();
    for (cluster, forecasts) in by_cluster {
        for (name, forecast) in forecasts {
            let key = (name.clone(), digest_of(serde_json::json!(forecast).to_string().as_bytes()));
            groups.entry(key).or_insert(Group { name, clusters: Vec::new(), forecast }).clusters.push(cluster.clone());
        }
    }
    let mut groups: Vec<_> = groups.into_values().collect();
    groups
        .sort_by_cached_key(|it| (it.name.clone(), std::cmp::Reverse(it.clusters.len()), it.clusters.first().cloned()));
    groups
}

fn gates(wave: &Wave) -> Vec<String> {
    let gates = [
        wave.approve.then(|| "approval".into()),
        wave.window.as_ref().map(|window| format!("window {window}")),
        (!wave.alarms.is_empty()).then(|| format!("alarms {}", wave.alarms.join(", "))),
        (!wave.soak.is_zero()).then(|| format!("soak {}", humantime::format_duration(wave.soak))),
    ];
    gates.into_iter().flatten().collect()
}

//! Asks each cluster's `packages` key what an add-on would change there, and collects the answers.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Duration,
};

use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use podless_core::{
    Error, Key, Message, Ports,
    ports::Address,
    store::{Letter, Stored},
    util::delay,
};
use podless_sets::{
    PACKAGES, ROLLOUTS,
    forecast::{Answer, Forecast, PlanId, Question},
};
use serde::{Deserialize, Serialize};

use crate::{
    decide::Reach,
    observe::{CALLS_AT_ONCE, reach_of},
};

/// More would only wait in the inbox, in front of other work.
const MAX_OPEN: usize = 64;
const POLL: Duration = Duration::from_millis(100);
const LOOK_INTERVAL: Duration = Duration::from_secs(2);
const POKE_INTERVAL: Duration = Duration::from_secs(10);
/// What a killed command has left is cleared away by a later one.
const ABANDONED_AFTER: Duration = Duration::from_hours(24);

/// A plan that has rows in the table.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Running {
    pub id: PlanId,
    pub began: Timestamp,
}

impl Stored for Running {
    fn address(&self) -> Address {
        Address { partition: format!("data/{ROLLOUTS}/plan.all"), name: self.id.0.clone() }
    }
}

impl Running {
    /// A forecast for each question, by its key. `progress` is told how many are in.
    pub async fn ask(
        &self,
        ports: &Ports,
        mut waiting: VecDeque<(Key, Question)>,
        timeout: Duration,
        progress: &(dyn Fn(usize, usize) + Sync),
    ) -> Result<BTreeMap<Key, Forecast>, Error> {
        let (table, asker, total) = (&ports.table, self.id.asker(), waiting.len());
        let (mut answers, mut open, mut read) = (BTreeMap::new(), BTreeSet::new(), BTreeMap::<_, Forecast>::new());
        let (mut looked, mut poked) = (ports.now(), ports.now());
        while answers.len() < total {
            let next: Vec<_> = waiting.drain(..waiting.len().min(MAX_OPEN - open.len())).collect();
            let letters: Vec<_> = next.into_iter().map(|(to, body)| Letter { from: asker.clone(), to, body }).collect();
            stream::iter(&letters).map(|letter| table.put(letter)).buffered(CALLS_AT_ONCE).try_collect::<()>().await?;
            // A poke may be lost, or dropped during an outage that is over by now.
            let is_due = delay::until(poked, ports.now()) >= POKE_INTERVAL;
            let keys = letters.iter().map(|letter| &letter.to).chain(open.iter().filter(|_| is_due));
            ports.waker.publish(&keys.map(|key| Message::Poke { key: key.clone() }).collect::<Vec<_>>()).await?;
            open.extend(letters.into_iter().map(|letter| letter.to));
            poked = if is_due { ports.now() } else { poked };
            tokio::time::sleep(POLL).await;

            for letter in table.letters::<Answer>(PACKAGES, &asker).await? {
                let digest = &letter.body.forecast;
                let forecast = match read.get(digest) {
                    Some(known) => known.clone(),
                    None => table.blobs(&self.id.folder(PACKAGES)).read(digest).await?,
                };
                read.insert(digest.clone(), forecast.clone());
                answers.extend(open.take(&letter.from).map(|key| (key, forecast)));
                table.discard(&letter).await?;
            }
            let is_late = delay::until(self.began, ports.now()) > timeout;
            if is_late || delay::until(looked, ports.now()) >= LOOK_INTERVAL {
                looked = ports.now();
                let clusters = open
                    .iter()
                    .chain(waiting.iter().map(|(key, _)| key).filter(|_| is_late))
                    .map(|key| key.cluster.clone());
                for cluster in clusters.collect::<BTreeSet<_>>() {
                    let late =
                        is_late.then(|| format!("it gave no answer within {}", humantime::format_duration(timeout)));
                    let Some(why) = self.obstacle(ports, &cluster).await?.or(late) else { continue };
                    for key in open.extract_if(.., |key| key.cluster == cluster).collect::<Vec<_>>() {
                        table.withdraw(&asker, &key).await?;
                        answers.insert(key, Forecast::unknown(why.clone()));
                    }
                    answers.extend(
                        waiting
                            .iter()
                            .filter(|(key, _)| key.cluster == cluster)
                            .map(|(key, _)| (key.clone(), Forecast::unknown(why.clone()))),
                    );
                    waiting.retain(|(key, _)| key.cluster != cluster);
                }
            }
            progress(answers.len(), total);
        }
        Ok(answers)
    }

    /// Why a cluster will not answer. One whose outage is older than the plan is tried again first.
    async fn obstacle(&self, ports: &Ports, cluster: &str) -> Result<Option<String>, Error> {
        Ok(match reach_of(&ports.table, cluster, ports.now()).await? {
            Reach::Paused => Some("it is paused".into()),
            Reach::Gone => Some("it is no longer registered".into()),
            Reach::Down { problem, at, .. } | Reach::Refused { problem, at } if at >= self.began => Some(problem),
            Reach::Down { .. } | Reach::Refused { .. } => {
                let scan =
                    Message::Scan { reconciler: PACKAGES.into(), cluster: cluster.into(), asked_at: ports.now() };
                ports.waker.publish(&[scan]).await?;
                None
            }
            Reach::Fine => None,
        })
    }

    /// Clears away this plan's rows, and those of plans that were abandoned.
    pub async fn clear(&self, ports: &Ports) -> Result<(), Error> {
        let (table, all) = (&ports.table, ports.table.list::<Self>(&self.address().partition).await?);
        for plan in all.iter().filter(|it| it.id == self.id || delay::until(it.began, ports.now()) > ABANDONED_AFTER) {
            for letter in table.letters::<Answer>(PACKAGES, &plan.id.asker()).await? {
                table.discard(&letter).await?;
            }
            for reconciler in [ROLLOUTS, PACKAGES] {
                table.blobs(&plan.id.folder(reconciler)).sweep(1, |_| false).await?;
            }
            table.delete::<Self>(&plan.address()).await?;
        }
        Ok(())
    }
}

//! All that a notifier remembers. It is a blob, since it grows with the fleet's troubles and with a receiver's backlog.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use jiff::Timestamp;
use podless_core::store::Letter;
use podless_sets::notification::{Event, Notification, Receiver, Troubles};
use serde::{Deserialize, Serialize};

use crate::{
    cases::{Cases, Place},
    digest::digest,
    outbox::Outbox,
};

/// A step that is killed leaves its letter again, long before this many others have come.
const IDS_KEPT: usize = 100;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Ledger {
    /// By the receiver's name.
    pub outboxes: BTreeMap<String, Outbox>,
    /// The ids of the last notifications.
    seen: VecDeque<String>,
    degraded: Cases,
    drifted: Cases,
}

impl Ledger {
    /// Gives each receiver an outbox. What waited for a receiver that has left the file is dropped.
    pub fn subscribe(&mut self, receivers: &[Receiver]) {
        let outbox = |name: String| self.outboxes.remove_entry(&name).unwrap_or((name, Outbox::default()));
        self.outboxes = receivers.iter().map(Receiver::to_string).map(outbox).collect();
    }

    /// Queues a notification for the receivers that want it, unless it has been queued before.
    pub fn queue(&mut self, receivers: &[Receiver], notification: &Notification) {
        if self.seen.contains(&notification.id) {
            return;
        }
        self.seen.push_front(notification.id.clone());
        self.seen.truncate(IDS_KEPT);
        for receiver in receivers.iter().filter(|receiver| receiver.on.contains(&notification.event)) {
            self.outboxes.entry(receiver.to_string()).or_default().push(receiver.service, notification);
        }
    }

    /// Queues what is due to be told of the clusters' troubles, and returns when more will be.
    pub fn follow(
        &mut self,
        receivers: &[Receiver],
        letters: &[Letter<Troubles>],
        delay: Duration,
        now: Timestamp,
    ) -> Option<Timestamp> {
        let (degraded, drifted) = (causes(letters, |it| &it.degraded), causes(letters, |it| &it.drifted));
        let health = self.degraded.advance(&degraded.keys().cloned().collect(), delay, now);
        let drift = self.drifted.advance(&drifted.keys().cloned().collect(), delay, now);
        let digests = [
            digest(Event::Recovered, &health.ended, &degraded, now),
            digest(Event::Degraded, &health.began, &degraded, now),
            digest(Event::Drifted, &drift.began, &drifted, now),
        ];
        digests.iter().flatten().for_each(|notification| self.queue(receivers, notification));
        health.next.into_iter().chain(drift.next).min()
    }
}

fn causes(letters: &[Letter<Troubles>], kind: fn(&Troubles) -> &BTreeMap<String, String>) -> BTreeMap<Place, &str> {
    let mut causes = BTreeMap::new();
    for Letter { from, body, .. } in letters {
        let place = |addon: &String| Place { addon: addon.clone(), cluster: from.cluster.clone() };
        causes.extend(kind(body).iter().map(|(addon, cause)| (place(addon), cause.as_str())));
    }
    causes
}

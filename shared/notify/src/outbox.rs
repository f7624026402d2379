//! The notifications that one receiver has not taken yet, and when it is tried next.

use std::{collections::VecDeque, time::Duration};

use jiff::Timestamp;
use podless_core::util::{
    delay::{after, doubled, jittered},
    text::{count, describe},
};
use podless_sets::notification::{Notification, Service};
use serde::{Deserialize, Serialize};

use crate::services::Undelivered;

/// Slack and GitHub both ask for a second between requests.
const PACE: Duration = Duration::from_secs(1);
const FIRST_RETRY: Duration = Duration::from_secs(5);
const MAX_RETRY: Duration = Duration::from_mins(15);
/// The Standard Webhooks specification suggests retries for three days.
const MAX_AGE: Duration = Duration::from_hours(72);
const MAX_WAITING: usize = 200;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Outbox {
    /// Oldest first.
    waiting: VecDeque<Notification>,
    /// The receiver has asked for no request before this time.
    not_before: Timestamp,
    /// The end of the backoff.
    retry_at: Timestamp,
    failures: u32,
    /// Why the last try failed.
    error: Option<String>,
    /// How many notifications were given up since the receiver last had none waiting and no error.
    dropped: usize,
}

impl Outbox {
    pub fn push(&mut self, service: Service, notification: &Notification) {
        if service == Service::GitHub {
            if notification.commit.is_none() {
                return;
            }
            // A commit shows only its newest status.
            self.waiting.retain(|older| older.commit != notification.commit);
        }
        self.waiting.push_back(notification.clone());
        self.dropped += self.waiting.drain(..self.waiting.len().saturating_sub(MAX_WAITING)).count();
    }

    /// Ends the backoff, as when a person has mended a secret. A wait that the receiver has asked for stays.
    pub fn hurry(&mut self) {
        self.retry_at = Timestamp::UNIX_EPOCH;
    }

    /// When the next try is. `None` if nothing is waiting.
    pub fn due(&self) -> Option<Timestamp> {
        (!self.waiting.is_empty()).then(|| self.not_before.max(self.retry_at))
    }

    /// What is to be sent now.
    pub fn next(&self, now: Timestamp) -> Option<&Notification> {
        self.waiting.front().filter(|_| self.due() <= Some(now))
    }

    /// Notes how the try of the [next](Self::next) notification went.
    pub fn note(&mut self, service: Service, result: &Result<(), Undelivered>, now: Timestamp) {
        let asked = result.as_ref().err().and_then(Undelivered::wait);
        self.not_before = after(now, asked.unwrap_or(if service == Service::Webhook { Duration::ZERO } else { PACE }));
        self.error = result.as_ref().err().map(|error| describe(error));
        match result {
            Ok(()) => {
                self.waiting.pop_front();
                (self.failures, self.dropped) = (0, 0);
            }
            Err(error) if error.is_final() => self.dropped += usize::from(self.waiting.pop_front().is_some()),
            Err(_) => {
                self.failures = self.failures.saturating_add(1);
                self.retry_at = after(now, jittered(doubled(FIRST_RETRY, self.failures, MAX_RETRY)));
                let too_old = self.waiting.iter().take_while(|it| after(it.at, MAX_AGE) <= now).count();
                self.dropped += self.waiting.drain(..too_old).count();
            }
        }
    }

    /// What is wrong with the receiver of this name, if its last try failed.
    pub fn problem(&self, receiver: &str) -> Option<String> {
        let error = self.error.as_ref()?;
        let waiting = (!self.waiting.is_empty()).then(|| format!("{} waiting", count(self.waiting.len(), "message")));
        let dropped = (self.dropped > 0).then(|| format!("{} given up", count(self.dropped, "message")));
        let counts: Vec<_> = waiting.into_iter().chain(dropped).collect();
        Some(format!("{} for {receiver}: {error}", counts.join(" and ")))
    }

    /// When the next try is, if only the pace holds it back.
    pub fn due_soon(&self, now: Timestamp) -> Option<Timestamp> {
        self.due().filter(|due| self.retry_at <= now && *due <= after(now, PACE))
    }
}

#[cfg(test)]
mod tests {
    use http::StatusCode;
    use podless_sets::notification::Event;
    use serde_json::json;

    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn outbox(service: Service, commits: &[Option<&str>]) -> Outbox {
        let mut outbox = Outbox::default();
        for (index, commit) in commits.iter().enumerate() {
            let notification = Notification::new(Event::Started, &json!(index), at(0), &index.to_string());
            outbox.push(service, &Notification { commit: commit.map(Into::into), ..notification });
        }
        outbox
    }

    fn refused(is_final: bool, wait: Option<u64>) -> Result<(), Undelivered> {
        Err(Undelivered::Status { status: StatusCode::GONE, is_final, wait: wait.map(Duration::from_secs) })
    }

    #[test]
    fn a_failure_keeps_the_order_and_backs_off_for_three_days() {
        let (mut outbox, mut tries) = (outbox(Service::Slack, &[None, None]), Vec::new());
        while let Some(due) = outbox.due() {
            assert_eq!(outbox.next(due).unwrap().summary, "0");
            outbox.note(Service::Slack, &refused(false, None), due);
            tries.push(due.as_second());
        }
        assert!((4..6).contains(&tries[1]) && (13..17).contains(&tries[2]), "{tries:?}");
        assert!((72 * 3600..72 * 3600 + 1000).contains(tries.last().unwrap()) && tries.len() < 330);
        assert_eq!(outbox.problem("slack ops").unwrap(), "2 messages given up for slack ops: it answered 410 Gone");
    }

    #[test]
    fn a_person_can_end_the_backoff_but_not_the_wait_that_the_receiver_asked_for() {
        for (wait, due) in [(None, 101), (Some(30), 130)] {
            let mut outbox = outbox(Service::Slack, &[None]);
            outbox.note(Service::Slack, &refused(false, wait), at(100));
            assert!(outbox.due() > Some(at(104)) && outbox.next(at(101)).is_none());
            outbox.hurry();
            assert_eq!(outbox.due(), Some(at(due)));
        }
    }

    #[test]
    fn a_notification_that_can_never_be_taken_holds_up_no_other() {
        let mut outbox = outbox(Service::Slack, &[None, None]);
        outbox.note(Service::Slack, &refused(true, None), at(0));
        assert_eq!((outbox.next(at(0)), &*outbox.next(at(1)).unwrap().summary), (None, "1"));
        assert!(outbox.problem("it").unwrap().starts_with("1 message waiting and 1 message given up for it"));
        outbox.note(Service::Slack, &Ok(()), at(1));
        assert_eq!((outbox.due(), outbox.problem("it")), (None, None));
    }

    #[test]
    fn github_gets_only_the_newest_status_of_each_commit() {
        let outbox = outbox(Service::GitHub, &[Some("a"), None, Some("b"), Some("a")]);
        assert_eq!(outbox.waiting.iter().map(|it| &*it.summary).collect::<Vec<_>>(), ["2", "3"]);
    }

    #[test]
    fn a_backlog_is_bounded() {
        let outbox = outbox(Service::Webhook, &[None; 205]);
        assert_eq!((outbox.waiting.len(), outbox.dropped, &*outbox.waiting[0].summary), (200, 5, "5"));
    }
}

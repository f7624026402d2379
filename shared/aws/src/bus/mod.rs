//! Messages as events on the stack's EventBridge bus, whose rules carry them to the reconcilers.

use std::time::Duration;

use async_trait::async_trait;
use aws_config::SdkConfig;
use aws_sdk_eventbridge::{Client, types::PutEventsRequestEntry};
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use podless_core::{
    Condition, Id, Key, Message,
    format::{self, FormatError},
    ports::{PortError, Waker},
    util::delay,
};
use serde_json::Value;

use crate::{
    lazy::{self, Lazy},
    timers::{Inbox, Timers},
};

/// The `source` of every event.
pub const SOURCE: &str = "podless";
const ENTRIES_PER_CALL: usize = 10;
const CALLS_AT_ONCE: usize = 8;
const ATTEMPTS: u32 = 4;

/// The `detail-type` that the rules match on.
pub fn detail_type(message: &Message) -> &'static str {
    match message {
        Message::Poke { .. } => "Poke",
        Message::Timer { .. } => "Timer",
        Message::Change(_) => "Change",
        Message::Scan { .. } => "Scan",
        Message::Request { .. } => "Request",
        Message::Reply { .. } => "Reply",
        Message::Check { .. } => "Check",
        Message::Notice(notice) => match notice.report.condition {
            Condition::Working => "Working",
            Condition::Ready => "Ready",
            Condition::Stalled => "Stalled",
            Condition::Removed => "Removed",
        },
    }
}

/// A message from the bus is the `detail` of an event; a timer arrives bare.
pub fn unwrap(body: &str) -> Result<Message, FormatError> {
    match serde_json::from_str::<Value>(body).ok().as_ref().and_then(|event| event.get("detail")) {
        Some(detail) => format::decode(&detail.to_string()),
        None => format::decode(body),
    }
}

pub struct BusWaker {
    client: Lazy<Client>,
    bus: String,
    timers: Option<Timers>,
}

impl BusWaker {
    pub fn new(config: &SdkConfig, bus: &str, inbox: Option<Inbox>) -> Self {
        Self {
            client: lazy::client(config, Client::new),
            bus: bus.into(),
            timers: inbox.map(|inbox| Timers::new(config, inbox)),
        }
    }

    fn entry(&self, message: &Message) -> Result<PutEventsRequestEntry, PortError> {
        let entry = PutEventsRequestEntry::builder().event_bus_name(&self.bus).source(SOURCE);
        let detail = format::encode(message).map_err(|error| self.error(error))?;
        Ok(entry.detail_type(detail_type(message)).detail(detail).build())
    }

    /// A call that succeeds may still have refused some of its entries.
    async fn put(&self, mut entries: Vec<PutEventsRequestEntry>) -> Result<(), PortError> {
        let mut attempt = 1;
        loop {
            let reply = self.client.put_events().set_entries(Some(entries.clone())).send().await;
            let reply = reply.map_err(|error| self.error(error))?;
            let mut results = reply.entries().iter();
            entries.retain(|_| results.next().is_none_or(|result| result.error_code().is_some()));
            if entries.is_empty() {
                return Ok(());
            }
            if attempt == ATTEMPTS {
                let code = reply.entries().iter().find_map(|result| result.error_code()).unwrap_or("no answer");
                return Err(self.error(format!("{} events were refused: {code}", entries.len())));
            }
            tokio::time::sleep(delay::jittered(delay::doubled(Duration::from_millis(50), attempt, Duration::MAX)))
                .await;
            attempt += 1;
        }
    }

    fn timers(&self) -> Result<&Timers, PortError> {
        self.timers.as_ref().ok_or_else(|| PortError::new("arming a timer", "this process has no inbox"))
    }

    fn error(&self, cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> PortError {
        PortError::new(format!("publishing on bus {}", self.bus), cause)
    }
}

#[async_trait]
impl Waker for BusWaker {
    async fn publish(&self, messages: &[Message]) -> Result<(), PortError> {
        let calls = stream::iter((0..messages.len()).step_by(ENTRIES_PER_CALL)).map(|first| async move {
            let chunk = messages[first..].iter().take(ENTRIES_PER_CALL);
            self.put(chunk.map(|message| self.entry(message)).collect::<Result<_, _>>()?).await
        });
        calls.buffer_unordered(CALLS_AT_ONCE).try_collect().await
    }

    async fn arm(&self, key: &Key, step: &Id, at: Timestamp) -> Result<(), PortError> {
        self.timers()?.arm(key, step, at).await
    }

    async fn redeliver(&self, message: &Message, delay: Duration) -> Result<(), PortError> {
        self.timers()?.redeliver(message, delay).await
    }
}

#[cfg(test)]
mod tests;

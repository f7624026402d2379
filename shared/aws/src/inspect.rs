//! Looks at a deployed stack's resources, by the names that the template gives them.

use std::collections::HashSet;

use aws_config::SdkConfig;
use aws_sdk_eventbridge::types::RuleState;
use aws_sdk_scheduler::types::ScheduleState;
use aws_sdk_sqs::{
    error::ProvideErrorMetadata,
    types::QueueAttributeName::{ApproximateNumberOfMessages, ApproximateNumberOfMessagesNotVisible},
};
use podless_core::{format::FormatError, ports::PortError};

use crate::{Stack, bus};

/// Long enough to go through a queue once without meeting a message twice.
const HIDDEN_SECONDS: i32 = 120;

pub struct Inspector {
    name: String,
    bus: String,
    events: aws_sdk_eventbridge::Client,
    queues: aws_sdk_sqs::Client,
    scheduler: aws_sdk_scheduler::Client,
}

pub struct Queue {
    pub url: String,
    pub waiting: usize,
}

#[derive(Default)]
pub struct Redriven {
    pub moved: usize,
    /// Why each of the messages that stay cannot be read.
    pub malformed: Vec<String>,
}

impl Inspector {
    pub fn new(config: &SdkConfig, name: &str, stack: &Stack) -> Self {
        Self {
            name: name.into(),
            bus: stack.bus.clone(),
            events: aws_sdk_eventbridge::Client::new(config),
            queues: aws_sdk_sqs::Client::new(config),
            scheduler: aws_sdk_scheduler::Client::new(config),
        }
    }

    /// The bus's name, if it exists. Publishing to one that does not succeeds, and loses the event.
    pub async fn bus(&self) -> Result<String, PortError> {
        let described = self.events.describe_event_bus().name(&self.bus).send().await;
        described.map(|_| self.bus.clone()).map_err(failed(format!("looking up bus {}", self.bus)))
    }

    /// The schedule's expression; `None` if it is disabled.
    pub async fn sweep_schedule(&self) -> Result<Option<String>, PortError> {
        let name = format!("{}-sweep", self.name);
        let schedule = self.scheduler.get_schedule().name(&name).send().await;
        let schedule = schedule.map_err(failed(format!("looking up schedule {name}")))?;
        Ok(schedule.schedule_expression.filter(|_| schedule.state != Some(ScheduleState::Disabled)))
    }

    /// The ARNs that the bus's enabled rules deliver to.
    pub async fn live_targets(&self) -> Result<Vec<String>, PortError> {
        let (mut targets, mut token) = (Vec::new(), None);
        loop {
            let page = self.events.list_rules().event_bus_name(&self.bus).set_next_token(token).send().await;
            let page = page.map_err(failed("listing the rules"))?;
            for rule in page.rules().iter().filter(|rule| rule.state() != Some(&RuleState::Disabled)) {
                let list = self.events.list_targets_by_rule().event_bus_name(&self.bus).set_rule(rule.name.clone());
                let listed = list.send().await.map_err(failed("listing a rule's targets"))?;
                targets.extend(listed.targets().iter().map(|target| target.arn.clone()));
            }
            token = page.next_token;
            if token.is_none() {
                return Ok(targets);
            }
        }
    }

    /// Those of a reconciler's inbox and function that are not among `targets`.
    pub fn missing_routes(&self, reconciler: &str, targets: &[String]) -> Vec<String> {
        let suffix = format!(":{}-{reconciler}", self.name);
        let is_target = |service| targets.iter().any(|arn| arn.contains(service) && arn.ends_with(&suffix));
        let missing =
            [(":sqs:", "inbox"), (":lambda:", "function")].into_iter().filter(|(service, _)| !is_target(*service));
        missing.map(|(_, what)| format!("the {what} of {reconciler}")).collect()
    }

    pub async fn inbox(&self, reconciler: &str) -> Result<Queue, PortError> {
        self.queue(&format!("{}-{reconciler}", self.name), false).await
    }

    pub async fn dead_letters(&self, reconciler: &str) -> Result<Queue, PortError> {
        self.queue(&format!("{}-{reconciler}-dead", self.name), true).await
    }

    async fn queue(&self, name: &str, with_hidden: bool) -> Result<Queue, PortError> {
        let action = format!("looking up queue {name}");
        let found = self.queues.get_queue_url().queue_name(name).send().await.map_err(failed(&action))?;
        let url = found.queue_url.unwrap_or_default();
        let mut counts = vec![ApproximateNumberOfMessages];
        counts.extend(with_hidden.then_some(ApproximateNumberOfMessagesNotVisible));
        let get = self.queues.get_queue_attributes().queue_url(&url).set_attribute_names(Some(counts.clone()));
        let attributes = get.send().await.map_err(failed(action))?.attributes.unwrap_or_default();
        let waiting = counts.iter().filter_map(|count| attributes.get(count)?.parse::<usize>().ok()).sum();
        Ok(Queue { url, waiting })
    }

    /// Moves dead letters back to the inbox. SQS's own redrive would refuse those that the bus or podless put there.
    pub async fn redrive(&self, reconciler: &str) -> Result<Redriven, PortError> {
        let (inbox, dead) = futures::try_join!(self.inbox(reconciler), self.dead_letters(reconciler))?;
        let action = format!("redriving the dead letters of {reconciler}");
        let (mut redriven, mut seen, mut staying) = (Redriven::default(), HashSet::new(), Vec::new());
        // No more than were there, since they may keep coming back.
        while seen.len() < dead.waiting {
            let receive = self.queues.receive_message().queue_url(&dead.url).max_number_of_messages(10);
            let reply = receive.visibility_timeout(HIDDEN_SECONDS).wait_time_seconds(2).send().await;
            let mut letters = reply.map_err(failed(&action))?.messages.unwrap_or_default();
            letters.retain(|letter| seen.insert(letter.message_id.clone()));
            if letters.is_empty() {
                break;
            }
            for letter in letters {
                if let Err(FormatError::Malformed(reason)) = bus::unwrap(letter.body().unwrap_or_default()) {
                    redriven.malformed.push(reason);
                    staying.push(letter.receipt_handle);
                    continue;
                }
                let send = self.queues.send_message().queue_url(&inbox.url).set_message_body(letter.body);
                send.send().await.map_err(failed(&action))?;
                let delete =
                    self.queues.delete_message().queue_url(&dead.url).set_receipt_handle(letter.receipt_handle);
                delete.send().await.map_err(failed(&action))?;
                redriven.moved += 1;
            }
        }
        for handle in staying {
            let show = self.queues.change_message_visibility().queue_url(&dead.url).set_receipt_handle(handle);
            show.visibility_timeout(0).send().await.map_err(failed(&action))?;
        }
        Ok(redriven)
    }
}

/// The service's own message, where it gave one.
fn failed<E>(action: impl Into<String>) -> impl FnOnce(E) -> PortError
where
    E: ProvideErrorMetadata + std::error::Error + Send + Sync + 'static,
{
    move |error| match error.message() {
        Some(message) => PortError::new(action, message),
        None => PortError::new(action, error),
    }
}

//! The stack's own resources, as whoever runs the command sees them.

use futures::future::OptionFuture;
use podless_aws::inspect::{Inspector, Queue};
use podless_core::{
    Reconciler,
    ports::PortError,
    util::text::{count, describe},
};

use super::check::{Check, Subject};
use crate::{
    backend::Backend,
    error::Error,
    event::{Event, Observer},
    stack::DeployedStack,
};

/// `sam deploy` only compares templates, and does not notice what was changed by hand.
const RESTORE: &str = "If it was changed by hand, CloudFormation's drift detection shows what to restore";
/// With the default concurrency, this many messages take minutes.
const BACKLOG: usize = 1_000;

fn inspector(backend: &Backend) -> Option<(Inspector, Vec<&'static str>)> {
    let stack = backend.stack.as_ref()?;
    let running = backend.reconcilers.all().map(Reconciler::name).filter(|name| backend.has(name));
    Some((Inspector::new(&stack.config, &stack.name, &stack.resources), running.collect()))
}

pub async fn check(backend: &Backend) -> Vec<Check> {
    let clusters = backend.ports.table.clusters().await.map_err(|error| PortError::new("reading", error));
    let mut checks = vec![judge("table", clusters, |subject, clusters| subject.ok(count(clusters.len(), "cluster")))];
    let Some((inspector, running)) = inspector(backend) else { return checks };

    let (bus, sweep, targets) = futures::join!(inspector.bus(), inspector.sweep_schedule(), inspector.live_targets());
    checks.push(judge("bus", bus, Subject::ok));
    checks.push(judge("sweep", sweep, |subject, schedule| match schedule {
        Some(expression) => subject.ok(expression),
        None => subject.failed("its schedule is disabled", "Enable it in EventBridge Scheduler"),
    }));
    checks.push(judge("rules", targets, |subject, targets| {
        let missing: Vec<_> = running.iter().flat_map(|name| inspector.missing_routes(name, &targets)).collect();
        if missing.is_empty() {
            return subject.ok(format!("they lead to {}", running.join(", ")));
        }
        subject
            .failed(format!("no enabled rule leads to {}", missing.join(", ")), format!("Enable the rule. {RESTORE}"))
    }));
    checks.extend(OptionFuture::from(backend.stack.as_ref().map(|stack| concurrency(stack, running.len()))).await);
    for name in running {
        let (inbox, dead) = futures::join!(inspector.inbox(name), inspector.dead_letters(name));
        checks.push(judge(&format!("{name}: inbox"), inbox, |subject, Queue { waiting, .. }| match waiting {
            ..BACKLOG => subject.ok(format!("{waiting} waiting")),
            _ => {
                subject.warning(format!("{waiting} waiting"), "If it does not shrink, raise the parameter Concurrency")
            }
        }));
        checks.push(judge(&format!("{name}: dead letters"), dead, |subject, Queue { url, waiting }| match waiting {
            0 => subject.ok("none"),
            _ => subject.failed(
                count(waiting, "message"),
                format!(
                    "The function's log has the cause. `podless doctor --redrive` tries them again, and \
                     `aws sqs purge-queue --queue-url {url}` drops them"
                ),
            ),
        }));
    }
    checks
}

/// A new account may run as few as ten invocations at once, of all its functions together.
async fn concurrency(stack: &DeployedStack, reconcilers: usize) -> Check {
    let subject = Subject("concurrency".into());
    match aws_sdk_lambda::Client::new(&stack.config).get_account_settings().send().await {
        Ok(account) => {
            let free = account.account_limit.and_then(|limit| limit.unreserved_concurrent_executions);
            judge_concurrency(subject, free.unwrap_or_default(), stack.concurrency as usize * reconcilers)
        }
        Err(error) => subject.warning(describe(&error), "Check that you may call lambda:GetAccountSettings"),
    }
}

fn judge_concurrency(subject: Subject, free: i32, needed: usize) -> Check {
    let detail = format!("the account allows {free} invocations at once, and steps may take {needed}");
    // Scans and the sweep come on top.
    if usize::try_from(free).is_ok_and(|free| free > needed) {
        return subject.ok(detail);
    }
    subject
        .warning(detail, "Ask for more in Service Quotas, or lower the parameter Concurrency. Throttled steps run late")
}

fn judge<T>(subject: &str, found: Result<T, PortError>, verdict: impl FnOnce(Subject, T) -> Check) -> Check {
    let subject = Subject(subject.into());
    match found {
        Ok(found) => verdict(subject, found),
        Err(error) => subject.failed(describe(&error), format!("Check that you may read it. {RESTORE}")),
    }
}

/// Moves the dead letters back to their inboxes. Malformed ones stay.
pub async fn redrive(backend: &Backend, observer: Observer<'_>) -> Result<(), Error> {
    let Some((inspector, running)) = inspector(backend) else { return Ok(observer(&Event::NoDeadLetters)?) };
    for reconciler in running {
        let redriven = inspector.redrive(reconciler).await?;
        if redriven.moved > 0 {
            observer(&Event::Redriven { reconciler, messages: redriven.moved })?;
        }
        for reason in redriven.malformed {
            observer(&Event::MalformedDeadLetter { reconciler, reason })?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::{super::check::Verdict, *};

    #[test]
    fn a_new_accounts_limit_is_too_low() {
        let verdicts = [10, 70, 990].map(|free| judge_concurrency(Subject(String::new()), free, 70).verdict);
        assert_eq!(verdicts, [Verdict::Warning, Verdict::Warning, Verdict::Ok]);
    }
}

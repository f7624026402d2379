//! Carries out a plan. It never asks whether it should, and it never waits.

use std::collections::VecDeque;

use jiff::Timestamp;
use podless_core::{Cluster, Obstacle, util::delay};
use podless_helm::{object::Discovery, records::History, values::Mask};

use crate::{
    attempt::Attempt,
    error::Error,
    facts::Options,
    operation::{ObjectOperation, Operation, Plan},
    plan::plan,
    progress::Verb,
    survey::Surveyor,
};

mod ending;
mod hooks;
mod objects;
mod records;

use ending::Stop;
pub use ending::{Cause, Ending, Failure, Wait};
pub use objects::let_jobs_expire;

pub struct Runner<'a> {
    pub cluster: &'a Cluster,
    pub discovery: &'a mut Discovery,
    /// It is kept up to date.
    pub history: &'a mut History,
    pub options: &'a Options,
    pub mask: &'a Mask,
    pub now: Timestamp,
    /// Each object that was kept in place of being changed or deleted, however the run ends. They are masked.
    pub kept: Vec<Obstacle>,
}

impl Runner<'_> {
    /// The plan's refusals are the caller's to check, unless the attempt is resumed. They then fail it.
    pub async fn run(&mut self, Plan { mut attempt, operations, mut refusals }: Plan) -> Result<Ending, Error> {
        let ran = match refusals.drain(..).next() {
            Some(refusal) if attempt.is_resumed() => Err(Stop::Fail(Failure::Refused(refusal))),
            Some(refusal) => return Ok(Ending::Failed(Failure::Refused(refusal))),
            None => self.each(&mut attempt, operations.into()).await,
        };
        let failure = match ran {
            Ok(left) if left.is_empty() => return Ok(Ending::Done),
            Ok(left) => {
                return Ok(Ending::Paused(Plan { attempt, operations: left.into(), refusals: Vec::new() }.into()));
            }
            Err(Stop::Error(error)) => return Err(error),
            Err(Stop::Fail(failure)) => failure,
            Err(Stop::Wait(mut wait)) => {
                if wait.cause != Cause::Hook {
                    wait.waited = delay::until(*attempt.progress.waiting_since.get_or_insert(self.now), self.now);
                }
                attempt.progress.is_overdue = wait.cause == Cause::Hook && wait.waited >= self.options.timeout;
                let has_no_limit =
                    wait.cause == Cause::Hook || wait.cause == Cause::Deletion && attempt.verb() == Verb::Uninstall;
                if has_no_limit || wait.waited < self.options.timeout {
                    self.save(&attempt).await?;
                    return Ok(Ending::Waiting(wait));
                }
                Failure::TimedOut(wait)
            }
        };
        let description = attempt.verb().makes_revision().then(|| self.mask.message(&records::describe(&failure)));
        self.fail(&mut attempt, description.as_deref()).await?;
        Ok(Ending::Failed(failure))
    }

    /// For operations that belong to no attempt: those on a chart's `crds/`, and on what an uninstall has left.
    pub async fn run_objects(&mut self, operations: Vec<ObjectOperation>) -> Result<Ending, Error> {
        match self.objects(operations, &mut false).await {
            Ok(()) => Ok(Ending::Done),
            Err(Stop::Wait(wait)) => Ok(Ending::Waiting(wait)),
            Err(Stop::Fail(failure)) => Ok(Ending::Failed(failure)),
            Err(Stop::Error(error)) => Err(error),
        }
    }

    /// Ends an attempt that is no longer wanted. It first waits for a hook that is running, until the timeout.
    pub async fn abandon(&mut self, mut attempt: Attempt) -> Result<Ending, Error> {
        let restored = attempt.progress.deployed_as.clone().filter(|_| attempt.can_be_called_off());
        let running = self.running_hook(&mut attempt).await?.filter(|_| !attempt.progress.is_overdue);
        if let Some(wait) = running.filter(|wait| wait.waited < self.options.timeout) {
            return Ok(Ending::Waiting(wait));
        }
        let (before, after) = attempt.verb().events();
        for event in [before].into_iter().chain(after) {
            self.end_hooks(&attempt, event).await?;
        }
        // Installing afresh over objects that are all still there would run install hooks again, and make new passwords.
        if let Some(description) = restored {
            return self.reinstate(&attempt, &description).await.map(|()| Ending::Done);
        }
        let description = (attempt.verb() != Verb::Test).then_some("Interrupted; marked as failed by podless");
        self.fail(&mut attempt, description).await?;
        Ok(Ending::Done)
    }

    /// Returns the operations that are left if it pauses.
    async fn each(
        &mut self,
        attempt: &mut Attempt,
        mut operations: VecDeque<Operation>,
    ) -> Result<VecDeque<Operation>, Stop> {
        while let Some(operation) = operations.pop_front() {
            match operation {
                Operation::MarkApplied | Operation::Finish if !self.kept.is_empty() => {
                    operations.push_front(operation);
                    break;
                }
                Operation::CreateNamespace { is_in_chart } => self.create_namespace(is_in_chart).await?,
                Operation::Begin(record) => self.begin(attempt, record).await?,
                Operation::RunHook(slot) => self.run_hook(attempt, &slot).await?,
                Operation::EndHooks(event) => {
                    // A hook that is deleted can no longer show that it has run.
                    self.save(attempt).await?;
                    self.end_hooks(attempt, event).await?;
                }
                Operation::LookAgain => operations = self.look_again(attempt).await?.into(),
                Operation::Objects(objects) => self.objects(objects, &mut attempt.progress.is_client_side).await?,
                Operation::MarkApplied => {
                    (attempt.progress.is_applied, attempt.progress.waiting_since) = (true, None);
                    self.save(attempt).await?;
                }
                Operation::Finish => self.finish(attempt).await?,
            }
        }
        Ok(operations)
    }

    async fn look_again(&mut self, attempt: &mut Attempt) -> Result<Vec<Operation>, Stop> {
        // A hook may have made CRDs.
        *self.discovery = Discovery::default();
        let mut surveyor =
            Surveyor { cluster: self.cluster, discovery: self.discovery, history: self.history, options: self.options };
        let survey = surveyor.after_hooks(attempt).await?;
        let Plan { attempt: planned, mut operations, refusals } = plan(attempt.clone(), survey, self.options)?;
        *attempt = planned;
        let (before, _) = attempt.verb().events();
        operations.retain(|operation| !matches!(operation, Operation::EndHooks(event) if *event == before));
        match refusals.into_iter().next() {
            Some(refusal) => Err(Stop::Fail(Failure::Refused(refusal))),
            None => Ok(operations),
        }
    }
}

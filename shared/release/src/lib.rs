//! One Helm release in one cluster. This crate knows no Package: its caller says what the release should be.
//!
//! An [`Attempt`] is one install, upgrade, rollback, test or uninstall. It goes through three stages.
//!
//! 1. A [`Surveyor`] reads the objects that the attempt concerns. It cannot write.
//! 2. [`plan`] is a pure function from those facts to every [`Operation`], in order. `podless plan` prints that list.
//! 3. A [`Runner`] carries the list out, and keeps Helm's records.
//!
//! # Guarantees
//!
//! - The runner never waits. Where it would have to, it saves its [`Progress`] on the release's record and returns.
//! - It may be killed after any call. The attempt then resumes from its stored rendering, runs no finished hook again,
//!   and deletes no hook that is running.
//! - Nothing is deleted unless the plan lists it, and nothing before every apply has succeeded.
//! - An object that was taken from another release goes back to that release, if it still has the object.
//!
//! # Assumptions
//!
//! The caller runs one attempt at a time for a release. Against Helm itself, the pending record is the lock. If an
//! attempt ends with two revisions marked as deployed, the caller supersedes the older.

mod attempt;
mod error;
mod facts;
pub mod gitops;
pub mod health;
mod operation;
mod plan;
mod progress;
mod rules;
mod run;
mod survey;

pub use attempt::{Attempt, HookSlot};
pub use error::{Error, Refusal};
pub use facts::{Contested, Moving, Options, Survey};
pub use operation::{Action, Keep, ObjectOperation, Operation, Plan, Write};
pub use plan::{plan, plan_crds, plan_removal};
pub use progress::{DROPPED, Key, Progress, Verb};
pub use rules::{
    claim::shared_namespace,
    kinds::{holds_data, outcome},
    refusals,
};
pub use run::{Cause, Ending, Failure, Runner, Wait, let_jobs_expire};
pub use survey::Surveyor;

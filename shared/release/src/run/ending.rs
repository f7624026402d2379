//! How running a plan can end.

use std::time::Duration;

use podless_core::{ClusterError, ObjectRef, Obstacle};
use podless_helm::{manifest::ObjectError, records::ReleaseError};

use crate::{
    error::{Error, Refusal},
    operation::Plan,
};

#[derive(Debug)]
pub enum Ending {
    Done,
    /// Objects were kept, and no later step would find that out again. Tell people, and then run this rest of the plan.
    Paused(Box<Plan>),
    /// The attempt is saved, and a later step resumes it.
    Waiting(Wait),
    /// The attempt has ended, and its record says so.
    Failed(Failure),
}

#[derive(Debug)]
pub struct Wait {
    pub cause: Cause,
    /// They are masked already.
    pub obstacles: Vec<Obstacle>,
    pub waited: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    /// A hook's Job or Pod is running. Only this wait outlasts the timeout, since the hook may still succeed.
    Hook,
    Crds,
    Deletion,
    /// The API server cannot take a write just now, as when a chart's own webhook is not up yet.
    ApiServer,
}

#[derive(Debug)]
pub enum Failure {
    /// It is masked already.
    Hook(Obstacle),
    Object(ObjectRef, ObjectError),
    /// It came to light only after the hooks had run.
    Refused(Refusal),
    TimedOut(Wait),
}

/// Why a run stops before the end of its list.
pub enum Stop {
    Wait(Wait),
    Fail(Failure),
    Error(Error),
}

impl Stop {
    pub fn wait(cause: Cause, obstacles: Vec<Obstacle>) -> Self {
        Self::Wait(Wait { cause, obstacles, waited: Duration::ZERO })
    }
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

impl From<ObjectError> for Stop {
    fn from(error: ObjectError) -> Self {
        Self::Error(error.into())
    }
}

impl From<ClusterError> for Stop {
    fn from(error: ClusterError) -> Self {
        Self::Error(error.into())
    }
}

impl From<ReleaseError> for Stop {
    fn from(error: ReleaseError) -> Self {
        Self::Error(error.into())
    }
}

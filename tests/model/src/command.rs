//! What a person does, and what podless answers.

use std::fmt;

use crate::{Env, File};

#[derive(Clone, Debug)]
pub struct Step {
    pub command: Command,
    /// How many seconds podless has until the next command. With `None`, it works until it waits for a person or a soak.
    pub haste: Option<u64>,
    /// The command of the step before was the same, and podless had come to rest after it.
    pub is_repeated: bool,
}

#[derive(Clone, Debug)]
pub enum Command {
    /// Registers the cluster, or gives it another label.
    Label(&'static str, Env),
    Remove(&'static str),
    /// Takes a cluster out of podless's reach.
    Down(&'static str),
    Up(&'static str),
    /// Lets a soak and a deadline run out.
    Wait,
    /// Only lets podless work.
    Rest,
    Set(&'static str, Verb),
}

#[derive(Clone, Debug)]
pub enum Verb {
    Apply {
        file: File,
        prune: bool,
        only: Option<String>,
    },
    /// Pushes the file, if it is a new one, and has the set's source sync.
    Sync {
        file: File,
        prune: bool,
        only: Option<String>,
        retry: bool,
    },
    Approve {
        rollout: Option<u64>,
    },
    Pause,
    Resume,
    Skip(&'static str),
    SkipSoak,
    Undo {
        to: Option<u64>,
        prune: bool,
    },
}

#[derive(Debug, Default)]
pub struct Reply {
    /// The command has ended with exit code 0.
    pub succeeded: bool,
    /// It has followed its rollout, so that its exit code speaks of the clusters.
    pub has_followed: bool,
    /// The change list that an approval has printed.
    pub approved: Option<serde_json::Value>,
    /// It is only shown in the story.
    pub said: String,
    /// Why the story cannot go on, such as a command that never ends.
    pub breakdown: Option<String>,
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.command {
            Command::Set(set, Verb::Apply { file, prune, only }) => {
                write!(f, "{set}: Apply {file}prune: {prune}, only: {only:?}")
            }
            Command::Set(set, Verb::Sync { file, prune, only, retry }) => {
                write!(f, "{set}: Sync {file}prune: {prune}, only: {only:?}, retry: {retry}")
            }
            Command::Set(set, verb) => write!(f, "{set}: {verb:?}"),
            other => write!(f, "{other:?}"),
        }?;
        self.haste.map_or(Ok(()), |seconds| write!(f, ", for {seconds} s"))
    }
}

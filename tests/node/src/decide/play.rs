//! The words with which a user chooses what happens to a container.

use std::str::FromStr;

use k8s_openapi::api::core::v1::{Container, Pod};
use kube::ResourceExt;

/// On a pod or a node. Its value is one of the words.
pub const ANNOTATION: &str = "podless/play";

/// Comes before a word in an image's name or tag, so that no real image has a word by accident.
const IMAGE_PREFIX: &str = "podless-play-";

const DEFAULT_SECONDS: i64 = 30;
const MAX_SECONDS: i64 = 24 * 60 * 60;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Play {
    Run,
    PullError,
    Crash { code: i32 },
    Restart { every: i64 },
    Slow { seconds: i64 },
    Unready,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum UnknownWord {
    #[error(
        "cannot play {0:?}: use run, pull-error, crash, crash-CODE, restart, restart-DURATION, slow, slow-DURATION or \
         unready, with a code from 1 to 255 and a duration from 1s to 24h"
    )]
    OnPod(String),
    #[error("cannot play {0:?} on a node: use run or unready")]
    OnNode(String),
}

impl FromStr for Play {
    type Err = UnknownWord;

    fn from_str(word: &str) -> Result<Self, UnknownWord> {
        let seconds = |text: &str| {
            let seconds = i64::try_from(humantime::parse_duration(text).ok()?.as_secs()).ok()?;
            (1..=MAX_SECONDS).contains(&seconds).then_some(seconds)
        };
        let play = match word.split_once('-').map_or((word, None), |(name, rest)| (name, Some(rest))) {
            ("run", None) => Some(Self::Run),
            ("pull", Some("error")) => Some(Self::PullError),
            ("crash", code) => {
                let code = code.map_or(Some(1), |code| code.parse::<u8>().ok().filter(|code| *code != 0));
                code.map(|code| Self::Crash { code: code.into() })
            }
            ("restart", every) => every.map_or(Some(DEFAULT_SECONDS), seconds).map(|every| Self::Restart { every }),
            ("slow", delay) => delay.map_or(Some(DEFAULT_SECONDS), seconds).map(|seconds| Self::Slow { seconds }),
            ("unready", None) => Some(Self::Unready),
            _ => None,
        };
        play.ok_or_else(|| UnknownWord::OnPod(word.into()))
    }
}

impl Play {
    /// The pod's annotation overrides every image. It is about the main containers, so the init containers then run.
    pub fn of(pod: &Pod, container: &Container, is_init: bool) -> Result<Self, UnknownWord> {
        if let Some(word) = pod.annotations().get(ANNOTATION) {
            return if is_init { Ok(Self::Run) } else { word.parse() };
        }
        let marked = container.image.as_deref().and_then(|image| image.split_once(IMAGE_PREFIX));
        marked.and_then(|(_, rest)| rest.split(['/', ':', '@']).next()).map_or(Ok(Self::Run), str::parse)
    }
}

/// The first word of the pod that is not understood.
pub fn unknown_word(pod: &Pod) -> Option<UnknownWord> {
    super::containers(pod).find_map(|(container, is_init)| Play::of(pod, container, is_init).err())
}

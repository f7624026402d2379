//! The actions on a set that have to wait for its running step.

use std::time::Duration;

use podless_rollouts::{
    admin::{Seen, Set},
    changes::ChangeList,
    stored::Verb,
};
use podless_sets::set_key;

use crate::{backend::Backend, error::Error, event::Observer};

/// The time between reads of a record that someone is waiting on.
pub const POLL: Duration = Duration::from_millis(200);
/// How long a pause waits for a step to take it in.
const PAUSE_TIMEOUT: Duration = Duration::from_secs(30);

/// Records an approval, a pause, a resume or a skip. A pause returns once no further cluster can start.
///
/// For an approval, it returns the change list that is approved.
pub async fn act(backend: &Backend, set: &Set, verb: Verb, seen: Seen<'_>) -> Result<Option<ChangeList>, Error> {
    let is_pause = verb == Verb::Pause;
    let approved = set.act(&backend.ports, verb, seen, &backend.caller().await?).await?;
    // A step that began before the pause may still start clusters.
    let taken_in = async {
        let is_open = |set: Set| set.is_busy && !set.is_stopped && !set.progress.is_paused;
        while Set::read(&backend.ports, &set.name).await?.is_some_and(is_open) {
            tokio::time::sleep(POLL).await;
        }
        Ok::<_, Error>(())
    };
    if is_pause && !backend.is_idle()? {
        tokio::time::timeout(PAUSE_TIMEOUT, taken_in).await.map_err(|_| Error::PauseNotSeen)??;
    }
    Ok(approved)
}

/// Drops a set, and leaves its Packages and releases as they are.
pub async fn forget(backend: &Backend, set: &Set, observer: Observer<'_>) -> Result<(), Error> {
    backend.stop_steps(&set_key(&set.name), observer).await?;
    Ok(set.forget(&backend.ports).await?)
}

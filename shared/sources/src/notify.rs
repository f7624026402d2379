//! Tells people of a commit that is refused. A commit that starts a rollout is told of by that rollout.

use podless_core::{Error, Step};
use podless_sets::notification::{Event, Notification, Subscription};
use serde_json::json;

use crate::source::{Heard, Memo, Outcome, short};

/// `result` is how a sync of the memo's commit has ended: with an outcome, or with the cause of a refusal.
pub async fn tell(step: &Step, memo: &mut Memo, result: Result<Outcome, &str>) -> Result<(), Error> {
    let (set, commit) = (&step.key.object.name, short(memo.commit.as_deref().unwrap_or_default()));
    let new = |event, summary: String| Notification::new(event, &json!([set, memo.commit]), step.now(), &summary);
    let notification = match (memo.heard, result) {
        (None, Err(cause)) => {
            let remedy = Some(format!("Push a fix, or mend the cause and run `podless source sync {set}`."));
            let refused = new(Event::Refused, format!("Commit {commit} is refused"));
            Some(Notification { remedy, ..refused.about(&[cause.into()], Vec::new()) })
        }
        // No rollout will replace the commit's failed status.
        (Some(Heard::Refused), Ok(Outcome::Unchanged(number))) => {
            Some(new(Event::Recovered, format!("Commit {commit} is accepted, and gives the same as rollout {number}")))
        }
        _ => None,
    };
    if let Some(notification) = notification
        && Subscription::exists(step.ports(), set).await
    {
        Notification { commit: memo.commit.clone(), ..notification }.send(step).await?;
    }
    memo.heard = if result.is_ok() { Some(Heard::Accepted) } else { memo.heard.or(Some(Heard::Refused)) };
    step.set_memo(memo)
}

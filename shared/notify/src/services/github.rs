//! A status on the commit of a set's source, through GitHub's REST API.

use std::time::Duration;

use jiff::Timestamp;
use podless_core::util::{delay, text::shorten};
use podless_outbound::{Authorization, Call, Http, Reply, base_url, join};
use podless_sets::notification::{Event, Notification};
use serde_json::json;
use url::Url;

use super::{error::Undelivered, secret::Secret};

/// GitHub refuses a longer description.
const DESCRIPTION_LIMIT: usize = 140;
/// GitHub asks for this wait after a rate limit that names none. Its limits start afresh each hour.
const LEAST_WAIT: Duration = Duration::from_mins(1);
const LONGEST_WAIT: Duration = Duration::from_hours(1);

pub async fn post(
    http: &Http,
    secret: &Secret,
    set: &str,
    repository: Option<&str>,
    notification: &Notification,
    timeout: Duration,
) -> Result<Reply, Undelivered> {
    let (repository, commit) = repository.zip(notification.commit.as_deref()).ok_or(Undelivered::NoCommit)?;
    if secret.value.is_empty() || secret.value.contains(':') || !secret.keys.is_empty() {
        return Err(Undelivered::Content("a token, and nothing else"));
    }
    let (token, body) = (Authorization::new("Bearer", secret.value.trim())?, status(set, notification));
    let call = |url| {
        let call = Call::post(url, "application/json", body.clone().into(), timeout).authorized(Some(&token));
        call.accepting("application/vnd.github+json").with_header("x-github-api-version", "2022-11-28")
    };
    let url = statuses_url(repository, commit).ok_or(Undelivered::Repository)?;
    let reply = http.send(call(url.clone())).await?;
    // GitHub redirects the requests for a repository that was renamed.
    let moved = reply.header("location").filter(|_| reply.status.is_redirection()).and_then(|to| url.join(to).ok());
    match moved.filter(|moved| moved.origin() == url.origin()) {
        Some(moved) => Ok(http.send(call(moved)).await?),
        None => Ok(reply),
    }
}

/// The wait after a reply that may be a rate limit, and that has no `Retry-After`.
pub fn wait(reply: &Reply, now: Timestamp) -> Option<Duration> {
    let reset = reply.header("x-ratelimit-reset").filter(|_| reply.header("x-ratelimit-remaining") == Some("0"));
    let reset = reset.and_then(|second| Timestamp::from_second(second.parse().ok()?).ok());
    let wait = reset.map_or(LEAST_WAIT, |reset| delay::until(now, reset).min(LONGEST_WAIT));
    matches!(reply.status.as_u16(), 403 | 429).then_some(wait)
}

fn status(set: &str, Notification { event, summary, details, clusters, .. }: &Notification) -> String {
    let state = match event {
        Event::Started | Event::Approval => "pending",
        Event::Complete | Event::Recovered | Event::Test if clusters.is_empty() => "success",
        _ => "failure",
    };
    let description = [summary].into_iter().chain(details.first()).cloned().collect::<Vec<_>>().join(": ");
    // GitHub refuses characters that take four bytes.
    let description = description.replace(|letter: char| letter.is_control() || letter.len_utf8() == 4, " ");
    // A sample must not pass for the outcome of a rollout.
    let context = if *event == Event::Test { format!("podless/{set}/test") } else { format!("podless/{set}") };
    json!({"state": state, "context": context, "description": shorten(&description, DESCRIPTION_LIMIT)}).to_string()
}

pub(super) fn statuses_url(repository: &str, commit: &str) -> Option<Url> {
    let mut api = base_url(repository).ok()?;
    let (host, path) = (api.host_str()?.to_owned(), api.path().trim_matches('/').to_owned());
    let (owner, name) = path.trim_end_matches(".git").split_once('/').filter(|(_, name)| !name.contains('/'))?;
    // GitHub Enterprise Server has its API under a path, and GitHub's own services on a host of their own.
    let is_hosted = host == "github.com" || host.ends_with(".ghe.com");
    api.set_path(if is_hosted { "" } else { "/api/v3" });
    if is_hosted {
        api.set_host(Some(&format!("api.{host}"))).ok()?;
    }
    join(&api, ["repos", owner, name, "statuses", commit]).ok()
}

//! `Custom::PodlessSource`: what `source add` and `source sync` do, and `source remove` when it is deleted.

use std::time::Duration;

use anyhow::{Context, anyhow};
use podless_core::{Condition, Ports, settings::duration, store::Record};
use podless_sets::{ROLLOUTS, SOURCES};
use podless_sources::{Invalid, Source, key};

use super::{owner::Resource, properties::Properties};
use crate::sources::{DEFAULT_EVERY, DEFAULT_PATH, follow, unfollow};

/// A first sync that takes longer is left to go on by itself.
const SYNC_PATIENCE: Duration = Duration::from_mins(3);
const POLL: Duration = Duration::from_millis(500);

pub async fn put(resource: &Resource<'_>, properties: Properties) -> anyhow::Result<()> {
    let (backend, set, digest) = (resource.backend, resource.name, properties.digest());
    let (ports, source) = (&backend.ports, read(properties)?);
    backend.require([SOURCES, ROLLOUTS])?;
    let (owned, record) = (resource.read().await?, ports.table.record(&key(set)).await?);
    let stored = record.map(|record| Source::of(&record.request)).transpose()?.flatten();
    owned.check(resource.owner, stored.as_ref().map(|stored| stored.git.as_str()), &source.git)?;

    let request = follow(ports, set, &source).await?;
    // A rollback must succeed even while the repository is down.
    if owned.has_applied(resource.owner, &digest) {
        return Ok(());
    }
    if let Some(problem) =
        tokio::time::timeout(SYNC_PATIENCE, problem(ports, set, request)).await.unwrap_or(Ok(None))?
    {
        match stored {
            Some(stored) => follow(ports, set, &stored).await.map(drop)?,
            None => unfollow(backend, set, resource.observer).await?,
        }
        return Err(anyhow!("source {set} is {problem}"));
    }
    resource.own(source.git, None, digest).await
}

pub async fn delete(resource: &Resource<'_>) -> anyhow::Result<()> {
    let owned = resource.read().await?;
    if !owned.is_of(resource.owner) {
        return Ok(());
    }
    unfollow(resource.backend, resource.name, resource.observer).await?;
    resource.disown(owned).await
}

fn read(mut given: Properties) -> anyhow::Result<Source> {
    podless_addons::set_name(&given.required("Name")?)
        .map_err(|rule| anyhow!("the set's name does not fit: {rule}"))?;
    let every = given.text("Every")?;
    let source = Source {
        git: given.required("Git")?,
        branch: given.text("Branch")?,
        path: given.text("Path")?.unwrap_or_else(|| DEFAULT_PATH.into()),
        every: duration(every.as_deref().unwrap_or(DEFAULT_EVERY)).map_err(|rule| anyhow!("Every: {rule}"))?,
        secret: given.text("Secret")?,
        prune: given.flag("Prune")?,
        retry: None,
    };
    given.finish()?;
    source.check().map_err(|invalid| match invalid {
        Invalid::Url(rule) => anyhow!("Git: {rule}; SSH is not spoken, and a token belongs in Secret"),
        Invalid::Refused(refusal) => anyhow!("Git: {refusal}"),
        Invalid::Path => anyhow!("Path must name a file within the repository, such as platform/addons.yaml"),
    })?;
    Ok(source)
}

/// Waits for the sync that answers that request. Only a sync finds a wrong URL, branch, path or secret.
async fn problem(ports: &Ports, set: &str, request: u64) -> anyhow::Result<Option<String>> {
    loop {
        let Record { paused, answered, condition, last, .. } =
            ports.table.record(&key(set)).await?.context("the source was removed meanwhile")?;
        if paused || answered >= request {
            let stalled = last.filter(|last| !paused && condition == Condition::Stalled && last.error.is_none());
            return Ok(stalled.map(|last| format!("{}: {}", last.report.state, last.report.detail)));
        }
        tokio::time::sleep(POLL).await;
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn mistakes_are_named_and_no_password_is_quoted() {
        for (key, value, message) in [
            ("Name", "My set", "the set's name does not fit"),
            ("Git", "", "Git is required"),
            ("Git", "git@example.com:a.git", "SSH is not spoken"),
            ("Git", "https://ann:hunter2@example.com/a.git", "a token belongs in Secret"),
            ("Path", "../addons.yaml", "Path must name a file within the repository"),
            ("Every", "often", "Every: expected a duration"),
            ("Prune", "1", "Prune must be true or false"),
            ("Url", "a", "there is no property Url"),
        ] {
            let mut given = json!({"Name": "platform", "Git": "https://example.com/a.git"});
            assert_eq!(read(given.clone().into()).unwrap().path, "addons.yaml");
            given[key] = value.into();
            let error = format!("{:#}", read(given.into()).unwrap_err());
            assert!(error.contains(message) && !error.contains("hunter2"), "{key}: {error}");
        }
    }
}

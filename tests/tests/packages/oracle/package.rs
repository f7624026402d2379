//! Carries out a story's actions with podless, by editing a Package and stepping it.

use std::time::{Duration, Instant};

use anyhow::ensure;
use podless_bundles::{Entry, EntrySource, Version};
use podless_core::Next;
use podless_testbed::{ControlPlane, Result};
use serde_json::json;

use super::story::{Apply, Outcome, Story};
use crate::Bench;

const POLL: Duration = Duration::from_millis(250);
/// Generous, since it only decides how long a failing test takes.
const PATIENCE: Duration = Duration::from_mins(5);

pub struct Podless<'a> {
    bench: Bench<'a>,
    story: &'a Story,
}

impl<'a> Podless<'a> {
    /// Publishes a bundle with the story's archives.
    pub async fn new(plane: &'a ControlPlane, story: &'a Story) -> Result<Self> {
        let (bench, mut versions) = (Bench::new(plane, &[]).await?, Vec::new());
        for (index, archive) in story.archives.iter().enumerate() {
            let digest = bench.site.registry.push_archive("charts", archive).await?;
            let (schema, images, dependencies) = Default::default();
            versions.push(Version { name: version_name(index), digest, schema, images, dependencies });
        }
        let repository = super::rendering::identity(&story.archives[0])?.name;
        let source = EntrySource { registry: String::new(), repository, versions };
        let entry = Entry { name: story.release.clone(), workloadonly: false, source };
        bench.site.edit_bundle(|bundle| bundle.spec.packages.push(entry)).await?;
        Ok(Self { bench, story })
    }

    pub async fn apply(&self, apply: &Apply) -> Result<Outcome> {
        let mut spec = json!({
            "packageVersion": version_name(apply.archive),
            "targetNamespace": self.story.namespace,
            "config": apply.values.to_string(),
            "test": apply.tests,
        });
        if apply.rolls_back {
            spec["upgrade"] = json!({"remediation": {"strategy": "rollback"}});
        }
        self.bench.site.apply(&self.story.release, spec).await?;
        self.finish().await
    }

    pub async fn uninstall(&self) -> Result<Outcome> {
        self.bench.site.delete(&self.story.release).await?;
        self.finish().await
    }

    /// Steps until one attempt is over. A step that fails ends it, since the next step would be a retry.
    async fn finish(&self) -> Result<Outcome> {
        let (name, start, mut outcome) = (&self.story.release, Instant::now(), Outcome::default());
        loop {
            let stepped = self.bench.step(name).await?;
            outcome.writes.extend(stepped.writes);
            let next = match stepped.next {
                Ok(Next::Gone) => return Ok(outcome),
                Ok(next) => next,
                Err(error) => return Ok(Outcome { failure: Some(error), ..outcome }),
            };
            let (condition, detail) = (self.bench.condition(name).await?, self.bench.site.status(name).await?.detail);
            ensure!(start.elapsed() < PATIENCE, "the Package is still {condition}: {detail}");
            match next {
                Next::Now => {}
                Next::After(_) | Next::At(_) if condition.starts_with("Reconciling") => tokio::time::sleep(POLL).await,
                _ if condition == "Ready/Succeeded" => return Ok(outcome),
                _ => {
                    ensure!(condition.starts_with("Stalled"), "the Package is {condition} with no timer: {detail}");
                    return Ok(Outcome { failure: Some(format!("{condition}: {detail}")), ..outcome });
                }
            }
        }
    }
}

/// The bundle's name for an archive. Two archives may hold the same version of the chart.
fn version_name(index: usize) -> String {
    format!("archive-{index}")
}

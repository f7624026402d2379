//! Turns a chart into a release's content. This is all that podless runs Helm for.
//!
//! Helm cannot write, and holds no credential: it reads the cluster through a [`proxy`] inside this process.

use std::{path::Path, time::Duration};

use podless_core::{Step, cluster::Reader};
use serde_json::Value;

use crate::{chart::Chart, records::Content};

mod assumed;
mod program;
mod proxy;

pub use program::{HELM_TUNING, HelmError, Release, check_version};
use proxy::Proxy;
pub use proxy::{Lookups, Seen};

#[derive(Clone, Copy)]
pub struct Renderer<'a> {
    pub program: &'a Path,
    pub step: &'a Step,
    pub cluster: &'a Reader,
}

/// The cluster as Helm is to see it.
#[derive(Clone, Copy, Default)]
pub struct View<'a> {
    pub lookups: Lookups,
    /// CRDs whose kinds count as served, even if they have not been applied yet.
    pub crds: &'a [Value],
}

impl Renderer<'_> {
    /// Also returns what Helm read of the cluster, even if it then failed. Plain manifests start no process.
    pub async fn render(
        &self,
        chart: &Chart,
        release: Release<'_>,
        view: View<'_>,
        limit: Duration,
    ) -> (Result<Content, HelmError>, Seen) {
        if let Some(plain) = chart.plain() {
            // The record holds no templates, since they would repeat its manifest.
            let mut content = Content::new(release.name, release.namespace, &plain.metadata, release.values.clone());
            content.set_all_objects(plain.others(release.values));
            return (Ok(content), Seen::default());
        }
        let run = async {
            let (folder, proxy) = (self.step.scratch_dir()?, Proxy::bind(self.cluster, view.lookups, view.crds).await?);
            let rendering = program::render(self.program, folder.path(), &proxy.url, (&chart.archive, release), limit);
            let rendered = tokio::select! {
                rendered = rendering => rendered,
                error = proxy.serve() => Err(error.into()),
            };
            Ok((rendered, proxy.into_seen()))
        };
        match Box::pin(run).await {
            // Helm passes over some failed calls, and would render as if a kind or an object were absent.
            Ok((rendered, mut seen)) => (seen.failure.take().map_or(rendered, |error| Err(error.into())), seen),
            Err(error) => (Err(HelmError::Preparing(error)), Seen::default()),
        }
    }
}

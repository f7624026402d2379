//! The function `register`: clusters and sources as CloudFormation resources, which Terraform's modules use too.
//!
//! It calls what `podless cluster` and `podless source` call, so both accept and refuse the same. Its errors end as a
//! resource's status reason, so they are text, and name the resource's properties.

use std::{process::ExitCode, sync::Arc};

use anyhow::{bail, ensure};
use podless_aws::lambda::Change;
use podless_core::{Reconciler, util::text::describe};

use crate::{backend::Backend, event::Event, reconcilers::Reconcilers};

mod cluster;
mod owner;
mod properties;
mod source;

use owner::Resource;
use properties::Properties;

/// Serves invocations, with `more` reconcilers beside the built-in ones.
pub fn serve(more: Vec<Arc<dyn Reconciler>>) -> ExitCode {
    let known = Reconcilers::new(more);
    podless_aws::lambda::serve_resources(async |stack: &str, change| {
        Box::pin(handle(stack, &known, change)).await.map_err(|error| describe(error.as_ref()))
    })
}

async fn handle(
    stack: &str,
    known: &Reconcilers,
    Change { kind, name, owner, properties, previous }: Change,
) -> anyhow::Result<()> {
    let backend = Backend::on_stack(stack, known).await?;
    let observer = &|event: &Event| {
        tracing::info!("{event}");
        Ok(())
    };
    let resource = |kind| Resource { backend: &backend, kind, name: &name, owner: &owner, observer };
    let properties = properties.map(Properties::decode).transpose()?;
    if let Some(wanted) = properties.as_ref().map(Properties::name).transpose()? {
        // Only an update can have an owner under one name and ask for another.
        ensure!(
            previous.is_empty() || wanted == name,
            "{name} cannot be renamed to {wanted}, since its Packages and records go by the name; delete the resource, \
             and declare a new one"
        );
    }
    match (kind.as_str(), properties) {
        ("Custom::PodlessCluster", Some(properties)) => {
            cluster::put(&resource("cluster"), properties, Properties::decode(previous).unwrap_or_default()).await
        }
        ("Custom::PodlessCluster", None) => cluster::delete(&resource("cluster")).await,
        ("Custom::PodlessSource", Some(properties)) => source::put(&resource("source"), properties).await,
        ("Custom::PodlessSource", None) => source::delete(&resource("source")).await,
        // The rollback of the refusal below.
        (_, None) => Ok(()),
        (other, Some(_)) => bail!("there is no {other}; use Custom::PodlessCluster or Custom::PodlessSource"),
    }
}

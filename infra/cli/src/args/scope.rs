//! `--cluster` and `--namespace`, which say where to look for objects.

use anyhow::{Context, anyhow};
use clap::Args;
use podless_core::{Key, store::Record};
use podless_fleet::{
    Backend,
    objects::{self, ObjectName, Selector},
};

#[derive(Args)]
pub struct ScopeArgs {
    /// Only this cluster. An object needs it only if several have its name
    #[arg(long, value_name = "NAME")]
    pub cluster: Option<String>,
    /// Only this namespace. An object needs it only if several have its name
    #[arg(short, long)]
    pub namespace: Option<String>,
}

impl ScopeArgs {
    pub fn selector<'a>(&'a self, name: Option<&'a ObjectName>) -> Selector<'a> {
        Selector { cluster: self.cluster.as_deref(), namespace: self.namespace.as_deref(), name }
    }

    /// The one record of that name, if there is any.
    pub async fn find(&self, backend: &Backend, name: &ObjectName) -> anyhow::Result<Option<Record>> {
        one(self.selector(Some(name)).records(backend).await?, name, |record| &record.key)
    }

    /// The one record of that name.
    pub async fn record(&self, backend: &Backend, name: &ObjectName) -> anyhow::Result<Record> {
        let found = self.find(backend, name).await?;
        found.with_context(|| format!("podless knows no {name}; if it is new, the next scan will find it"))
    }
}

/// Like [`objects::one`]. If there are several, the error lists the flags that choose each.
pub fn one<T>(found: Vec<T>, name: &ObjectName, key_of: fn(&T) -> &Key) -> anyhow::Result<Option<T>> {
    let flags = |Key { cluster, object, .. }: &Key| match object.namespace.as_str() {
        "" => format!("\n  --cluster {cluster}"),
        namespace => format!("\n  --cluster {cluster} -n {namespace}"),
    };
    objects::one(found, name, key_of).map_err(|ambiguous| {
        anyhow!("{ambiguous}; choose with{}", ambiguous.keys.iter().map(flags).collect::<String>())
    })
}

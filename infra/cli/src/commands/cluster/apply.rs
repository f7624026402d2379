use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use anyhow::{Context, anyhow, bail, ensure};
use clap::Args;
use podless_core::{Settings, cluster::Kubeconfig, ports::eks::EksCluster, store::Access, util::yaml};
use podless_sets::Profile;
use serde::Deserialize;

use super::{
    add::{Credentials, Wanted, check_profile},
    remove,
};
use crate::{
    args::{check_roles, cluster_name, read_text},
    backend::{self, BackendArgs},
    output, reconcilers,
};

#[derive(Args)]
pub struct Apply {
    /// The fleet, in YAML; `-` is standard input
    #[arg(short, long, value_name = "FILE")]
    file: PathBuf,
    #[command(flatten)]
    backend: BackendArgs,
    /// Remove the registered clusters that the file does not name
    #[arg(long)]
    prune: bool,
}

impl Apply {
    pub async fn execute(self) -> anyhow::Result<()> {
        let fleet =
            parse(&read_text(&self.file)?, self.file.parent().unwrap_or(Path::new("")), self.backend.is_folder());
        let fleet = fleet.with_context(|| format!("{} cannot be applied", self.file.display()))?;
        let backend = self.backend.create().await?;
        backend.require(fleet.iter().flat_map(|wanted| &wanted.reconcilers))?;
        let mut others = backend.ports.table.clusters().await?;
        for stored in others.iter().filter(|stored| self.prune && backend.was_run_on(stored)) {
            ensure!(
                fleet.iter().any(|wanted| wanted.profile.name == stored.name),
                "--prune would remove {0}, the cluster of `podless run`, so nothing was changed. Name it in the \
                 file, or first run `podless cluster remove {0}`",
                stored.name
            );
        }
        let ports = backend.ports.clone();
        for wanted in fleet {
            let stored =
                others.iter().position(|stored| stored.name == wanted.profile.name).map(|at| others.remove(at));
            match stored {
                Some(stored) if wanted.is_met_by(&stored, &ports).await => {
                    output::print(&format!("cluster {} unchanged", wanted.profile.name))?;
                }
                _ => wanted.register(&ports, None).await?,
            }
        }
        for other in others {
            if self.prune {
                remove::unregister(&backend, &other, None).await?;
                remove::warn_of_finalizers(&other);
            } else {
                output::print(&format!("cluster {} is not in the file; --prune removes it", other.name))?;
            }
        }
        backend::announce_fleet(&ports).await
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Fleet {
    clusters: Vec<Entry>,
}

/// One cluster as it is declared, in a file or as a resource.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Entry {
    pub name: String,
    pub eks: Option<String>,
    pub region: Option<String>,
    pub role: Option<String>,
    #[serde(default)]
    pub roles: BTreeMap<String, String>,
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    pub secret: Option<String>,
    pub reconcilers: Option<Vec<String>>,
    #[serde(default)]
    pub settings: Settings,
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
    #[serde(default)]
    pub vars: BTreeMap<String, serde_json::Value>,
}

/// Checks the whole file, so that a mistake in it registers nothing. Its paths start from `folder`.
fn parse(text: &str, folder: &Path, is_local: bool) -> anyhow::Result<Vec<Wanted>> {
    let mut fleet = Vec::<Wanted>::new();
    for entry in yaml::parse::<Fleet>(text)?.clusters {
        let name = entry.name.clone();
        ensure!(fleet.iter().all(|earlier| earlier.profile.name != name), "cluster {name:?} is given twice");
        fleet.push(entry.check(folder, is_local).with_context(|| format!("cluster {name:?}"))?);
    }
    Ok(fleet)
}

impl Entry {
    pub fn check(self, folder: &Path, is_local: bool) -> anyhow::Result<Wanted> {
        let name = cluster_name(&self.name).map_err(|advice| anyhow!("its name does not fit: {advice}"))?;
        let chosen = self.reconcilers.unwrap_or_else(|| vec![reconcilers::DEFAULT.into()]);
        ensure!(!chosen.is_empty(), "`reconcilers` is empty");
        reconcilers::for_clusters(&chosen)?;
        self.settings.check(&reconcilers::settings())?;
        let names_eks = self.region.is_some() || self.role.is_some() || !self.roles.is_empty();
        ensure!(self.eks.is_some() || !names_eks, "`region`, `role` and `roles` need `eks`");
        ensure!(self.kubeconfig.is_some() || self.context.is_none(), "`context` needs `kubeconfig`");
        let credentials = match (self.eks, self.kubeconfig, self.secret) {
            (Some(name), None, None) => {
                let cluster = EksCluster { name, region: self.region, role: self.role, roles: self.roles };
                cluster.check()?;
                check_roles(&cluster, &chosen)?;
                Credentials::Ready(Access::Eks(cluster))
            }
            (None, Some(path), None) => {
                let paths = vec![std::path::absolute(folder.join(path))?];
                let kubeconfig = Kubeconfig::from_files(&paths, self.context.as_deref())?;
                Credentials::of(
                    &kubeconfig,
                    Access::Files { paths, context: Some(kubeconfig.context().into()) },
                    is_local,
                )?
            }
            (None, None, Some(reference)) if !reference.is_empty() => Credentials::Ready(Access::Secret { reference }),
            _ => bail!("give exactly one of `eks`, `kubeconfig` and `secret`"),
        };
        let profile = Profile { name, labels: self.labels.into(), vars: self.vars.into() };
        check_profile(&profile)?;
        Ok(Wanted { profile, reconcilers: chosen.into_iter().collect(), settings: self.settings, credentials })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mistakes_are_named() {
        for (clusters, message) in [
            ("{name: a}", "cluster \"a\": give exactly one of"),
            ("{name: a, eks: a, secret: s}", "give exactly one of"),
            ("{name: a, eks: a}, {name: a, eks: b}", "\"a\" is given twice"),
            ("{name: A, eks: a}", "its name does not fit"),
            ("{name: a, eks: a, regoin: eu-west-1}", "regoin"),
            ("{name: a, eks: a, role: admin}", "not the ARN of a role"),
            ("{name: a, eks: a, roles: {packages: admin}}", "not the ARN of a role"),
            ("{name: a, eks: a, roles: {charts: 'arn:aws:iam::111122223333:role/c'}}", "no role is given for packages"),
            ("{name: a, eks: a, roles: {pkg: 'arn:aws:iam::111122223333:role/c'}}", "pkg does not work on"),
            ("{name: a, secret: s, region: eu-west-1}", "need `eks`"),
            ("{name: a, eks: a, context: c}", "needs `kubeconfig`"),
            ("{name: a, eks: a, reconcilers: []}", "is empty"),
            ("{name: a, eks: a, reconcilers: [hive]}", "hive does not work on registered clusters"),
            ("{name: a, eks: a, settings: {HELM_TIMEOUT: 5}}", "setting HELM_TIMEOUT cannot be \"5\""),
            ("{name: a, kubeconfig: absent}", "fleet/absent"),
        ] {
            let error = parse(&format!("clusters: [{clusters}]"), Path::new("fleet"), false).err().unwrap();
            assert!(format!("{error:#}").contains(message), "{clusters}: {error:#}");
        }
    }
}

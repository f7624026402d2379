//! `cluster add` does not give a name the credentials of another cluster.

use std::{fs, path::Path};

use anyhow::{Context, ensure};
use podless_local::StateDir;
use podless_testbed::{ControlPlane, Fault, Proxy, Result};

use super::{amending::Folder, other_plane, plane};

impl Folder {
    /// Binds the name, as an engine does at its first contact.
    async fn bind(&self, name: &str, plane: &ControlPlane) -> Result<()> {
        let uid = plane.cluster().await?.uid().await?.context("no UID")?;
        Ok(StateDir::open(&self.0)?.ports(None).table.bind(name, &uid).await?)
    }

    fn secret(&self, name: &str) -> Result<String> {
        Ok(fs::read_to_string(self.0.join("secrets/clusters").join(name))?)
    }

    /// `cluster add prod` must say that the kubeconfig leads to `other`, and store nothing.
    async fn refuses(&self, kubeconfig: &Path, other: &str) -> Result<()> {
        let before = (self.cluster("prod").await?, self.secret("prod")?);
        let printed = self.with(kubeconfig, "cluster add prod --label tier=1", 1).await?;
        ensure!(printed.contains(&format!("lead to {other}, and not to prod")), printed);
        ensure!(printed.contains("--rebuilt"), printed);
        ensure!((self.cluster("prod").await?, self.secret("prod")?) == before, "something was stored");
        Ok(())
    }
}

#[tokio::test]
async fn the_context_of_another_cluster_is_refused_and_nothing_is_stored() -> Result<()> {
    let (folder, dev, prod) = (Folder::new()?, plane().await?, other_plane().await?);
    folder.with(dev.kubeconfig(), "cluster add dev", 0).await?;
    folder.with(prod.kubeconfig(), "cluster add prod --label env=prod", 0).await?;
    // No engine has run yet, so only the stored credentials tell which cluster is meant.
    folder.refuses(dev.kubeconfig(), "another cluster").await?;
    folder.bind("dev", dev).await?;
    folder.bind("prod", prod).await?;
    folder.refuses(dev.kubeconfig(), "the cluster dev").await?;

    // The binding outlasts the registration.
    folder.expect("cluster remove prod", 0).await?;
    assert!(folder.with(dev.kubeconfig(), "cluster add prod", 1).await?.contains("lead to the cluster dev"));
    folder.with(prod.kubeconfig(), "cluster add prod --label env=prod", 0).await?;

    let printed = folder.with(dev.kubeconfig(), "cluster add prod --rebuilt", 0).await?;
    assert_eq!(printed, "cluster prod updated\n  credentials replaced\n  the next contact binds the name anew\n");
    assert_eq!(folder.secret("prod")?, folder.secret("dev")?);
    assert_eq!(folder.cluster("prod").await?["labels"]["env"], "prod");
    Ok(())
}

#[tokio::test]
async fn credentials_that_cannot_be_tried_are_stored_with_a_warning_unless_they_are_anothers() -> Result<()> {
    let (dev, prod) = (plane().await?, other_plane().await?);
    for (fault, why) in [
        (Fault::Disconnect, "cannot be tried from here"),
        (Fault::Refuse(401), "cannot be tried from here"),
        (Fault::Refuse(403), "may not read the namespace kube-system"),
    ] {
        let (folder, to_dev, to_prod) = (Folder::new()?, Proxy::start(dev).await?, Proxy::start(prod).await?);
        to_dev.spoil(move |_| Some(fault));
        to_prod.spoil(move |_| Some(fault));
        folder.with(&to_dev.kubeconfig, "cluster add dev", 0).await?;
        assert!(to_dev.take_calls().is_empty(), "a new name is not contacted");
        folder.with(prod.kubeconfig(), "cluster add prod", 0).await?;
        folder.bind("prod", prod).await?;
        folder.refuses(&to_dev.kubeconfig, "the cluster dev").await?;

        let printed = folder.with(&to_prod.kubeconfig, "cluster add prod", 0).await?;
        assert!(printed.contains("warning: it is not known whether") && printed.contains(why), "{printed}");
        assert!(folder.secret("prod")?.contains(&to_prod.url), "{fault:?}");
    }
    Ok(())
}

/// The roles are only a reconciler's, so the command cannot ask EKS.
#[tokio::test]
async fn the_eks_name_of_another_cluster_is_refused_but_not_its_namesake_elsewhere() -> Result<()> {
    let folder = Folder::new()?;
    let role = |account: u64| format!("--role=packages=arn:aws:iam::{account}:role/podless");
    folder.expect(&format!("cluster add dev --eks=main {}", role(111_122_223_333)), 0).await?;
    folder.expect(&format!("cluster add prod --eks=prod {}", role(444_455_556_666)), 0).await?;
    let refused = folder.expect(&format!("cluster add prod --eks=main {}", role(111_122_223_333)), 1).await?;
    assert!(refused.contains("lead to the cluster dev"), "{refused}");
    assert_eq!(folder.cluster("prod").await?["access"]["name"], "prod");
    folder.expect(&format!("cluster add prod --eks=main {}", role(444_455_556_666)), 0).await?;
    assert_eq!(folder.cluster("prod").await?["access"]["name"], "main");
    Ok(())
}

#[tokio::test]
async fn a_name_that_was_never_bound_can_be_pointed_at_the_right_cluster() -> Result<()> {
    let (folder, dev, prod) = (Folder::new()?, plane().await?, other_plane().await?);
    folder.with(dev.kubeconfig(), "cluster add dev", 0).await?;
    folder.bind("dev", dev).await?;
    folder.with(dev.kubeconfig(), "cluster add prod", 0).await?;
    let to_prod = Proxy::start(prod).await?;
    folder.with(&to_prod.kubeconfig, "cluster add prod", 0).await?;
    assert!(folder.secret("prod")?.contains(&to_prod.url));

    // With its own credentials dead too, the other name's binding still gives the mistake away.
    to_prod.spoil(|_| Some(Fault::Refuse(401)));
    folder.refuses(&Proxy::start(dev).await?.kubeconfig, "the cluster dev").await
}

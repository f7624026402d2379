//! Which resource a cluster or a source belongs to. A resource changes and deletes only what is its own.

use anyhow::bail;
use podless_core::{ports::Address, store::Stored};
use serde::{Deserialize, Serialize};

use crate::{backend::Backend, event::Observer};

/// The resource that a request is about.
pub struct Resource<'a> {
    pub backend: &'a Backend,
    /// `cluster` or `source`.
    pub kind: &'static str,
    pub name: &'a str,
    pub owner: &'a str,
    pub observer: Observer<'a>,
}

/// Written last, so a create that fails owns nothing, and its rollback deletes nothing.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Owned {
    /// `KIND/NAME`
    key: String,
    /// `None` once the resource is deleted.
    owner: Option<String>,
    /// The EKS cluster, or the repository.
    pub subject: String,
    /// The UID of the cluster's `kube-system` namespace.
    pub uid: Option<String>,
    /// The cluster was paused when the resource was deleted.
    pub paused: bool,
    /// The digest of the properties.
    applied: String,
}

impl Stored for Owned {
    fn address(&self) -> Address {
        Address { partition: "owner".into(), name: self.key.clone() }
    }

    /// The next change claims it again.
    fn salvage(address: &Address, _: &str) -> Option<Self> {
        Some(Self { key: address.name.clone(), ..Self::default() })
    }
}

impl Owned {
    pub fn is_of(&self, owner: &str) -> bool {
        self.owner.as_deref() == Some(owner)
    }

    /// Whether that owner's last change had these properties. A rollback asks for them again.
    pub fn has_applied(&self, owner: &str, digest: &str) -> bool {
        self.is_of(owner) && self.applied == digest
    }

    /// Refuses a name that is someone else's. `found` is the subject that has it now.
    ///
    /// What a command registered is adopted if it has the same subject.
    pub fn check(&self, owner: &str, found: Option<&str>, wanted: &str) -> anyhow::Result<()> {
        let (kind, name) = self.key.split_once('/').unwrap_or_default();
        match (found, &self.owner) {
            (Some(_), Some(other)) if other != owner => {
                bail!(
                    "{kind} {name} belongs to the resource {other}; if that is gone, run `podless {kind} remove {name}`"
                )
            }
            (Some(found), None) if found != wanted => {
                bail!(
                    "{kind} {name} exists already, for {found}; choose another name, or run `podless {kind} remove {name}`"
                )
            }
            _ => Ok(()),
        }
    }
}

impl Resource<'_> {
    pub async fn read(&self) -> anyhow::Result<Owned> {
        let nobodys = Owned { key: format!("{}/{}", self.kind, self.name), ..Owned::default() };
        Ok(self.backend.ports.table.get(&nobodys.address()).await?.map_or(nobodys, |row| row.value))
    }

    pub async fn own(&self, subject: String, uid: Option<String>, applied: String) -> anyhow::Result<()> {
        let (key, owner) = (format!("{}/{}", self.kind, self.name), Some(self.owner.into()));
        Ok(self.backend.ports.table.put(&Owned { key, owner, subject, uid, paused: false, applied }).await?)
    }

    /// The row stays, since it tells a cluster that is built again from another one.
    pub async fn disown(&self, owned: Owned) -> anyhow::Result<()> {
        Ok(self.backend.ports.table.put(&Owned { owner: None, ..owned }).await?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_taken_only_if_it_is_free_or_stands_for_the_same() {
        for (case, owner, found, refusal) in [
            ("new", None, None, None),
            ("added by a command", None, Some("prod"), None),
            ("another cluster, added by a command", None, Some("lab"), Some("exists already, for lab")),
            ("an update", Some("us"), Some("lab"), None),
            ("another resource's", Some("them"), Some("prod"), Some("belongs to the resource them")),
            ("another resource's, but removed since", Some("them"), None, None),
        ] {
            let owned = Owned { key: "cluster/a".into(), owner: owner.map(Into::into), ..Owned::default() };
            match (owned.check("us", found, "prod"), refusal) {
                (Err(error), Some(part)) => assert!(error.to_string().contains(part), "{case}: {error}"),
                (result, _) => assert!(result.is_ok() && refusal.is_none(), "{case}: {result:?}"),
            }
        }
    }
}

//! Which cluster a registered name stands for. Like the name's records, it outlives the registration.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{Edit, Stored, Table};
use crate::{
    error::{BindingError, Error},
    model::Id,
    ports::{Address, eks::EksFacts},
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Binding {
    pub name: String,
    /// What the cluster's Leases know this name in this table by.
    pub holder: Id,
    /// That of the namespace `kube-system`; `None` until the first contact.
    pub uid: Option<String>,
    /// The reconcilers that may take their Lease from another holder, once.
    pub take_over: BTreeSet<String>,
    /// What EKS said of the cluster at the last contact.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub eks: Option<EksFacts>,
}

impl Binding {
    fn locate(name: &str) -> Address {
        Address { partition: "binding".into(), name: name.into() }
    }

    pub(crate) fn check(&self, found: &str) -> Result<(), BindingError> {
        match self.uid.as_ref().filter(|bound| *bound != found) {
            Some(bound) => {
                Err(BindingError::OtherCluster { name: self.name.clone(), bound: bound.clone(), found: found.into() })
            }
            None => Ok(()),
        }
    }
}

impl Stored for Binding {
    fn address(&self) -> Address {
        Self::locate(&self.name)
    }
}

impl Table {
    pub async fn binding(&self, name: &str) -> Result<Option<Binding>, Error> {
        Ok(self.get(&Binding::locate(name)).await?.map(|row| row.value))
    }

    pub async fn bindings(&self) -> Result<Vec<Binding>, Error> {
        self.list(&Binding::locate("").partition).await
    }

    /// Binds a name to the cluster with this UID, unless it is bound to another.
    pub async fn bind(&self, name: &str, uid: &str) -> Result<(), Error> {
        let bind = |binding: &mut Binding| {
            binding.uid.get_or_insert_with(|| uid.into());
        };
        Ok(self.edit_binding(name, bind).await?.check(uid)?)
    }

    /// Notes a person's word that the cluster was rebuilt, or that these reconcilers take it over.
    pub async fn rebind(&self, name: &str, rebuilt: bool, take_over: &BTreeSet<String>) -> Result<(), Error> {
        self.discard_if_damaged::<Binding>(&Binding::locate(name)).await?;
        let note = |binding: &mut Binding| {
            binding.uid.take_if(|_| rebuilt);
            binding.eks.take_if(|_| rebuilt);
            binding.take_over.clone_from(take_over);
        };
        self.edit_binding(name, note).await.map(drop)
    }

    /// Creates the row if need be, and returns it as it then stands.
    pub(crate) async fn edit_binding(
        &self,
        name: &str,
        edit: impl Fn(&mut Binding) + Send + Sync,
    ) -> Result<Binding, Error> {
        let new = Binding { name: name.into(), holder: Id::random(), uid: None, take_over: BTreeSet::new(), eks: None };
        let decide = |stored: Option<&Binding>| {
            let mut binding = stored.unwrap_or(&new).clone();
            edit(&mut binding);
            (if stored == Some(&binding) { Edit::Keep } else { Edit::Put(binding.clone()) }, binding)
        };
        self.update(&new.address(), decide).await
    }
}

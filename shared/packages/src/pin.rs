//! What the table allows one Package to be.
//!
//! Whoever may write Packages must not be able to install a chart of their own choice. So `spec.chart` counts only if
//! a pin has the digest of the whole spec, and only a set's key writes pins.

use podless_core::{
    Error,
    ports::Address,
    store::{Blobs, Stored, Table},
    util::digest_of,
};
use podless_helm::values::Values;
use podless_sets::{Addon, PACKAGES, Profile, Removal, Rendered, folder, package::PackageSpec, stored_address};
use serde::{Deserialize, Serialize};

use crate::error::SetError;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Pin {
    /// The Package's name.
    pub name: String,
    pub set: String,
    pub hold: Hold,
    /// The digest of the spec.
    pub spec: String,
    /// The rollout in which the spec last changed.
    pub since: u64,
    /// The blob of the add-on. With `cluster`, it gives the spec again.
    pub addon: String,
    pub cluster: Profile,
    /// The cluster's UID when the pin was written.
    pub uid: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub withheld: Option<Withheld>,
    /// How the add-on leaves, once its hold is [`Hold::Removing`]. Without this, it is uninstalled.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub removal: Option<Removal>,
    /// The add-on that this one was renamed from, and whose release it takes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub predecessor: Option<String>,
    /// If a hot fix wrote the pin: the digest of the content of its whole file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
}

/// The values that a spec leaves out, since they go into a Secret.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Withheld {
    pub values: Values,
    /// The rollout in which they last changed. The spec has this number, since a digest would let a password be guessed.
    since: u64,
}

impl Withheld {
    /// `before` is the add-on's last pin, and `rollout` is the one that makes the next.
    pub(crate) fn of(rendered: &Rendered, before: Option<&Pin>, rollout: u64) -> Option<Self> {
        let values = rendered.withheld.clone();
        let same = before.and_then(|pin| pin.withheld.clone()).filter(|it| it.values == values);
        (!values.is_empty()).then(|| same.unwrap_or(Self { values, since: rollout }))
    }

    /// The spec as the cluster gets it. It changes whenever a withheld value does.
    pub(crate) fn spec(rendered: &Rendered, withheld: Option<&Self>) -> PackageSpec {
        let note = withheld.map(|it| format!("# The table has the values for Secrets, as of rollout {}.\n", it.since));
        PackageSpec { config: note.unwrap_or_default() + &rendered.spec.config, ..rendered.spec.clone() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Hold {
    Wanted,
    /// It has left the set's file, and keeps running.
    LeftOver,
    /// A rollout is taking it off the cluster, so a deleted Package is not made again.
    Removing,
    /// After `rollout forget` the spec stays valid, but edits are no longer reverted.
    Released,
}

fn locate(cluster: &str, name: &str) -> Address {
    Address { partition: format!("data/{PACKAGES}/pin/{cluster}"), name: name.into() }
}

impl Stored for Pin {
    fn address(&self) -> Address {
        locate(&self.cluster.name, &self.name)
    }
}

impl Pin {
    pub async fn read(table: &Table, cluster: &str, name: &str) -> Result<Option<Self>, Error> {
        Ok(table.get(&locate(cluster, name)).await?.map(|row| row.value))
    }

    /// One that cannot be read is an error, since its Package would be taken for nobody's.
    pub async fn all(table: &Table, cluster: &str) -> Result<Vec<Self>, Error> {
        let mut rows = Vec::new();
        table.survey(&locate(cluster, "").partition, |row| rows.push(row)).await?;
        Ok(rows.into_iter().collect::<Result<_, _>>()?)
    }

    pub fn digest(spec: &PackageSpec) -> String {
        digest_of(serde_json::json!(spec).to_string().as_bytes())
    }

    pub fn allows(&self, spec: &PackageSpec) -> bool {
        self.spec == Self::digest(spec)
    }

    /// How the add-on leaves the cluster, if a rollout is removing it.
    pub fn removal(&self) -> Option<Removal> {
        (self.hold == Hold::Removing).then(|| self.removal.unwrap_or(Removal::Uninstall))
    }

    /// The spec that it allows, and the values that the spec leaves out.
    pub(crate) async fn spec(&self, table: &Table) -> Result<(PackageSpec, Values), crate::error::Error> {
        let rendered = render(&table.blobs(&folder(&self.set)), &self.addon, &self.cluster).await?;
        Ok((Withheld::spec(&rendered, self.withheld.as_ref()), rendered.withheld))
    }

    /// Whether the set makes the Package again if it is deleted.
    pub fn keeps(&self) -> bool {
        matches!(self.hold, Hold::Wanted | Hold::LeftOver)
    }
}

/// Reads an add-on from its blob, and renders it for the cluster.
pub(crate) async fn render(blobs: &Blobs, addon: &str, cluster: &Profile) -> Result<Rendered, crate::error::Error> {
    let addon: Addon = blobs.read(addon).await?;
    Ok(addon.render(cluster).map_err(|source| SetError::Render { addon: addon.name.clone(), source })?)
}

/// The charts that sets keep in the table. It can only read them.
#[derive(Clone, Copy)]
pub(crate) struct StoredCharts<'a>(&'a Table);

impl<'a> StoredCharts<'a> {
    pub fn new(table: &'a Table) -> Self {
        Self(table)
    }

    /// The archive, checked against its digest. `None` if the address is not that of a stored chart.
    pub async fn pull(self, address: &str, digest: &str) -> Result<Option<Vec<u8>>, Error> {
        let Some(set) = address.strip_prefix(&stored_address("")) else { return Ok(None) };
        self.0.blobs(&folder(set)).get(digest).await.map(Some)
    }
}

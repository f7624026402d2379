//! The parts of a registration that someone wants changed. All that it does not name stays as it is.

use std::collections::{BTreeMap, BTreeSet};

use podless_core::{
    Settings,
    store::{Access, Registration},
};
use podless_sets::Profile;
use serde_json::Value;

use super::{
    roles::check_roles,
    spec::{InvalidCluster, check_profile},
};
use crate::{
    change::Part,
    reconcilers::{DEFAULT, Reconcilers},
};

/// The new value of each key, or `None` to remove the key.
pub type Edits<V> = BTreeMap<String, Option<V>>;

#[derive(Default)]
pub struct Amendment {
    /// They take the place of all that the cluster has.
    pub reconcilers: Option<BTreeSet<String>>,
    pub settings: Edits<String>,
    pub labels: Edits<String>,
    pub vars: Edits<Value>,
}

impl Amendment {
    /// Checks what can be judged without the registration.
    ///
    /// What is stored already is not judged again, since a build with other reconcilers may have stored it.
    pub fn check(&self, known: &Reconcilers) -> Result<(), InvalidCluster> {
        if self.reconcilers.as_ref().is_some_and(BTreeSet::is_empty) {
            return Err(InvalidCluster::NoReconcilers);
        }
        known.for_clusters(self.reconcilers.iter().flatten())?;
        Ok(Settings::from_iter(edited(&BTreeMap::new(), &self.settings)).check(&known.settings())?)
    }

    /// Refuses the removal of a key that is absent, which is most likely mistyped.
    ///
    /// It is apart from [`Amendment::apply`], which may be repeated on a row that holds its own result.
    pub(super) fn check_removals(&self, cluster: &Registration) -> Result<(), InvalidCluster> {
        check_removals(Part::Label, &cluster.labels, &self.labels)?;
        check_removals(Part::Variable, &cluster.vars, &self.vars)?;
        check_removals(Part::Setting, cluster.settings.given(), &self.settings)
    }

    /// `access` is `None` if the way in stays.
    pub(super) fn apply(
        &self,
        cluster: &Registration,
        access: Option<&Access>,
        known: &Reconcilers,
    ) -> Result<Registration, InvalidCluster> {
        let amended = Registration {
            name: cluster.name.clone(),
            paused: cluster.paused,
            reconcilers: self.reconcilers.as_ref().unwrap_or(&cluster.reconcilers).clone(),
            access: access.unwrap_or(&cluster.access).clone(),
            settings: edited(cluster.settings.given(), &self.settings).into_iter().collect(),
            labels: edited(&cluster.labels, &self.labels),
            vars: edited(&cluster.vars, &self.vars),
        };
        if let Access::Eks(eks) = &amended.access
            && (access.is_some() || self.reconcilers.is_some())
        {
            eks.check()?;
            check_roles(eks, &amended.reconcilers, known)?;
        }
        check_profile(&Profile::of(&amended))?;
        Ok(amended)
    }
}

/// What a name that is not registered yet starts from.
pub(super) fn blank(name: &str, access: Access) -> Registration {
    Registration::new(name, [DEFAULT.into()].into(), Settings::default(), access)
}

fn edited<V: Clone>(stored: &BTreeMap<String, V>, edits: &Edits<V>) -> BTreeMap<String, V> {
    let kept = stored.iter().filter(|(key, _)| !edits.contains_key(*key));
    let given = edits.iter().filter_map(|(key, value)| Some((key, value.as_ref()?)));
    kept.chain(given).map(|(key, value)| (key.clone(), value.clone())).collect()
}

fn check_removals<V>(part: Part, stored: &BTreeMap<String, V>, edits: &Edits<V>) -> Result<(), InvalidCluster> {
    let absent = edits.iter().find(|(key, value)| value.is_none() && !stored.contains_key(*key));
    absent.map_or(Ok(()), |(key, _)| Err(InvalidCluster::NothingToRemove { part, key: key.clone() }))
}

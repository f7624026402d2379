//! Which dependencies a Package still waits for, and which of them must be created.

use kube::ResourceExt;
use podless_core::Obstacle;
use podless_sets::package::{Package, State};

use super::order::{check_cycle, obstacle};
use crate::error::DependencyError;

#[derive(Debug, Default, PartialEq)]
pub struct Dependencies {
    /// Entry names in listed order, and then those of `spec.dependsOn`.
    pub unmet: Vec<String>,
    /// The Packages that could meet them.
    pub obstacles: Vec<Obstacle>,
    /// Whether one of those does not exist, and is not ours to create.
    pub is_incomplete: bool,
    pub create: Vec<Package>,
}

/// `needed` has a new Package for each of the bundle's dependencies, and `neighbours` those of the parent's namespace.
pub fn check(
    parent: &Package,
    needed: &[Package],
    neighbours: &[Package],
    is_up_to_date: impl Fn(&Package) -> bool,
) -> Result<Dependencies, DependencyError> {
    check_cycle(parent, neighbours)?;
    let is_installed = |other: &Package| {
        // A dependency that has gone bad holds nothing back, since the dependant's change may be the fix.
        let is_healthy = !other.spec.wait || other.has_been_ready();
        !other.is_deleted() && other.state() == Some(&State::Installed) && is_healthy && is_up_to_date(other)
    };
    let mut found = Dependencies::default();
    for new in needed {
        let (name, entry) = (new.name_any(), &new.spec.package_name);
        let candidates: Vec<_> =
            neighbours.iter().filter(|other| other.spec.package_name.to_lowercase() == name).collect();
        if candidates.is_empty() {
            if let Some(other) = neighbours.iter().find(|other| other.metadata.name == new.metadata.name) {
                let cause = format!("a Package of that name exists, and installs {}", other.spec.package_name);
                return Err(DependencyError::Creating { name, cause });
            }
            found.obstacles.push(obstacle(parent, &name, ""));
            found.create.push(new.clone());
        }
        if !candidates.iter().any(|candidate| is_installed(candidate)) {
            found.unmet.push(entry.clone());
            found.obstacles.extend(candidates.iter().map(|candidate| obstacle(parent, &candidate.name_any(), "")));
        }
    }
    for name in parent.spec.depends_on.iter().map(|dependency| &dependency.name) {
        let named = neighbours.iter().chain(&found.create).find(|other| other.metadata.name.as_ref() == Some(name));
        if named.is_some_and(|named| named.has_been_ready() && is_installed(named)) || found.unmet.contains(name) {
            continue;
        }
        found.is_incomplete |= named.is_none();
        found.obstacles.push(obstacle(parent, name, if named.is_none() { "it does not exist" } else { "" }));
        found.unmet.push(name.clone());
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::package;

    fn check_db(neighbours: &[Package]) -> Result<Dependencies, DependencyError> {
        let is_up_to_date = |other: &Package| other.status.as_ref().unwrap().source.version == "0.1.0";
        check(&package("web", ""), &[Package::new("db", package("db", "").spec)], neighbours, is_up_to_date)
    }

    #[test]
    fn a_dependency_is_met_by_any_ready_package_of_that_entry() {
        let (ready, busy) = (package("Db", "installed"), package("db", "installing"));
        let (mut outdated, mut leaving) = (ready.clone(), ready.clone());
        outdated.status.as_mut().unwrap().source.version = "from the last bundle".into();
        leaving.metadata.deletion_timestamp = Some(jiff::Timestamp::UNIX_EPOCH.into());
        for (case, neighbours, unmet, created) in [
            ("absent", vec![], 1, 1),
            ("on its way", vec![busy.clone()], 1, 0),
            ("ready, in another case", vec![ready.clone()], 0, 0),
            ("one of two is ready", vec![ready, busy], 0, 0),
            ("still on its old version", vec![outdated], 1, 0),
            ("being deleted", vec![leaving], 1, 0),
        ] {
            let found = check_db(&neighbours).unwrap();
            assert_eq!((found.unmet.len(), found.create.len()), (unmet, created), "{case}");
        }
    }

    #[test]
    fn a_taken_name_is_reported() {
        let error = check_db(&[Package::new("db", package("cache", "").spec)]).unwrap_err();
        assert_eq!(error.to_string(), "creating dependency db: a Package of that name exists, and installs cache");
    }
}

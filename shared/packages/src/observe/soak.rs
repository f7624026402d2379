//! How the objects of a ready Package are now. The Package's own step stops looking once they have been healthy.

use podless_core::{ObjectRef, Obstacle, cluster::Reader};
use podless_helm::{
    manifest::{self, Discovery, ObjectError},
    records::History,
    values::Mask,
};
use podless_sets::package::Package;

use super::health::{has_health, unhealthy};
use crate::{config::Config, error::Error};

const EXPLAINED: usize = 3;

pub async fn unhealthy_objects(cluster: &Reader, package: &Package) -> Result<Vec<Obstacle>, Error> {
    let (namespace, release) = (&package.spec.target_namespace, package.release_name());
    let history = History::read(cluster, namespace, release).await?;
    let Some(newest) = history.newest().filter(|newest| newest.is_deployed()) else {
        return Ok(vec![Obstacle {
            object: ObjectRef::new("Release", namespace, release),
            problem: "it is not deployed".into(),
        }]);
    };
    let failed = |source: ObjectError| Error::Objects { doing: "checking the health", release: release.into(), source };
    let bodies = manifest::parse(&newest.content(cluster).await?.manifest).map_err(failed)?;
    let objects =
        Discovery::default().locate(cluster, bodies.into_iter().filter(has_health).collect(), namespace).await?;
    let (found, mut obstacles) = (unhealthy(cluster, &objects).await?, Vec::new());
    if !found.is_empty() {
        let config = Config::read(cluster, package).await?;
        let mask = Mask::new(config.secrets.clone(), config.as_given());
        for object in found.iter().take(EXPLAINED) {
            obstacles.push(object.explained(cluster, &mask).await);
        }
    }
    Ok(obstacles)
}

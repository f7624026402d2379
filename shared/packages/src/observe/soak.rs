//! How the objects of a ready Package are now. The Package's own step stops looking once they have been healthy.

use podless_core::{ObjectRef, Obstacle, cluster::Reader};
use podless_helm::{manifest::ObjectError, object::Discovery, records::History, values::Mask};
use podless_release::health::{has_health, unhealthy};
use podless_sets::package::Package;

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
    let bodies = newest.content(cluster).await?.objects().map_err(failed)?.to_vec();
    let objects =
        Discovery::default().locate(cluster, bodies.into_iter().filter(has_health).collect(), namespace).await?;
    let (found, mut obstacles) = (unhealthy(cluster, &objects, true).await?, Vec::new());
    if !found.is_empty() {
        let config = Config::read(cluster, package).await?;
        let mask = Mask::new(config.secrets.clone(), config.as_given());
        for object in found.iter().take(EXPLAINED) {
            obstacles.push(object.explained(cluster, &mask).await);
        }
    }
    Ok(obstacles)
}

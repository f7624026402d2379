//! Applies the files of a chart's `crds/`.

use podless_core::{Cluster, ObjectRef};

use super::{ObjectError, condition, locate, parse, set_metadata};

/// Returns the CRDs that are not served yet.
pub async fn apply(cluster: &Cluster, files: &[String], namespace: &str) -> Result<Vec<ObjectRef>, ObjectError> {
    let mut pending = Vec::new();
    for mut described in locate(cluster, parse(&files.join("\n---\n"))?, namespace).await? {
        // Helm would delete one that the chart has moved here from its templates.
        set_metadata(&mut described.body, "annotations", "helm.sh/resource-policy", "keep");
        let applied = described.apply(cluster, &described.body, false).await?;
        if described.object.kind == "CustomResourceDefinition" && condition(&applied, "Established", "True").is_none() {
            if condition(&applied, "NamesAccepted", "False").is_some() {
                return Err(ObjectError::NamesTaken(described.object.name));
            }
            pending.push(described.object);
        }
    }
    Ok(pending)
}

//! What can be learnt from a chart's archive, and from rendering it twice.

use std::{collections::BTreeSet, path::Path};

use podless_core::util::yaml;
use podless_helm::chart::{Chart, Identity};
use podless_testbed::{Result, Run, tool};
use serde_json::{Value, json};

use super::{compare, snapshot::text};

pub fn identity(archive: &Path) -> Result<Identity> {
    Ok(yaml::parse_lenient(std::str::from_utf8(&Chart::read(std::fs::read(archive)?)?.metadata)?)?)
}

/// podless adds `sourceRegistry` to the values of a bundle's chart, unless it is set or the schema forbids it. Setting
/// it here gives Helm the same values.
pub fn with_source_registry(mut values: Value, archive: &Path) -> Result<Value> {
    let (name, registry) = ("sourceRegistry", json!("registry.example.com"));
    if Chart::read(std::fs::read(archive)?)?.schema.allows(name, &registry) {
        values[name] = registry;
    }
    Ok(values)
}

/// The objects of a manifest. Like Helm, it splits the text before it parses it.
pub fn objects(manifest: &str) -> Result<Vec<Value>> {
    let documents = manifest.split("\n---").map(yaml::document).collect::<Result<Vec<_>, _>>()?;
    let listed = |document: Value| document["items"].as_array().cloned().unwrap_or_else(|| vec![document]);
    Ok(documents.into_iter().flat_map(listed).filter(Value::is_object).collect())
}

/// The fields that differ from one rendering to the next, such as passwords and certificates.
#[derive(Default)]
pub struct Generated(BTreeSet<(Name, String)>);

/// An object's kind and name.
type Name = (String, String);

pub fn name(object: &Value) -> Name {
    (text(&object["kind"]).into(), text(&object["metadata"]["name"]).into())
}

impl Generated {
    /// Adds the fields in which two renderings differ.
    pub async fn learn(&mut self, release: &str, namespace: &str, archive: &Path, values: &Value) -> Result<()> {
        let render = async || {
            let mut helm = tool("helm")?;
            helm.args(["template", release, "--namespace", namespace, "--values=-"]).arg(archive);
            objects(&helm.feed(&values.to_string()).await?)
        };
        for (first, second) in render().await?.iter().zip(&render().await?) {
            for (field, ..) in compare::fields(first, second) {
                let escape = |part: &String| ["/".into(), part.replace('~', "~0").replace('/', "~1")];
                let pointer: String = field.iter().flat_map(escape).collect();
                // The API server moves a Secret's `stringData` to `data`.
                self.0.insert((name(first), pointer.replacen("/stringData/", "/data/", 1)));
                self.0.insert((name(first), pointer));
            }
        }
        Ok(())
    }

    /// A generated field must still be there, but may hold anything.
    pub fn mask(&self, mut object: Value) -> Value {
        let own = name(&object);
        for (_, pointer) in self.0.iter().filter(|(name, _)| *name == own) {
            if let Some(field) = object.pointer_mut(pointer) {
                *field = json!("(generated)");
            }
        }
        object
    }

    /// Masks the record's manifest and hooks. A document with nothing generated in it keeps its text.
    pub fn mask_record(&self, mut record: Value) -> Result<Value> {
        let hooks = (0..record["hooks"].as_array().map_or(0, Vec::len)).map(|index| format!("/hooks/{index}/manifest"));
        for pointer in hooks.chain(["/manifest".into()]).filter(|_| !self.0.is_empty()) {
            let Some(manifest) = record.pointer_mut(&pointer) else { continue };
            let mask = |document: &str| {
                let objects = objects(document)?;
                let masked: Vec<_> = objects.iter().map(|object| self.mask(object.clone())).collect();
                anyhow::Ok(if masked == objects { document.to_owned() } else { format!("\n{}", json!(masked)) })
            };
            *manifest = json!(text(manifest).split("\n---").map(mask).collect::<Result<Vec<_>>>()?.join("\n---"));
        }
        Ok(record)
    }
}

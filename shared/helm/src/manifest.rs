//! The Kubernetes objects of a release, as its manifest describes them.

use podless_core::{ClusterError, util::yaml};
use serde_json::Value;

use crate::values::to_file;

/// Whatever podless applies, it applies as Helm, so that Helm's next upgrade may change or remove it.
pub const HELM_MANAGER: &str = "helm";
pub const CRD: &str = "CustomResourceDefinition";
/// With the value `keep`, Helm does not delete the object.
pub const RESOURCE_POLICY: &str = "helm.sh/resource-policy";
const OWNER_NAME: &str = "meta.helm.sh/release-name";
const OWNER_NAMESPACE: &str = "meta.helm.sh/release-namespace";

#[derive(Debug, thiserror::Error)]
pub enum ObjectError {
    /// The cause is left out, as it could quote the release's values.
    #[error("document {0} of the manifest cannot be read")]
    Unreadable(usize),
    #[error("the cluster does not serve the kind {0}")]
    NotServed(String),
    #[error("it belongs to release {0}")]
    OtherOwner(String),
    #[error("the names of CRD {0} are taken by another")]
    NamesTaken(String),
    #[error(transparent)]
    Cluster(#[from] ClusterError),
}

/// The objects in a stream of YAML documents.
pub fn parse(manifest: &str) -> Result<Vec<Value>, ObjectError> {
    Ok(documents(manifest)?.into_iter().flat_map(|(_, objects)| objects).collect())
}

/// Each document's text and its objects. Like Helm, it splits the text before it parses it.
fn documents(manifest: &str) -> Result<Vec<(&str, Vec<Value>)>, ObjectError> {
    let texts = manifest.strip_prefix("---").unwrap_or(manifest).split("\n---").enumerate();
    let read = |(index, text)| {
        let mut document = yaml::document(text).map_err(|_| ObjectError::Unreadable(index + 1))?;
        let is_list = document["kind"].as_str().is_some_and(|kind| kind.ends_with("List"));
        let items = document.get_mut("items").and_then(Value::as_array_mut).filter(|_| is_list).map(std::mem::take);
        Ok((text, items.unwrap_or_else(|| vec![document]).into_iter().filter(Value::is_object).collect()))
    };
    texts.map(read).collect()
}

/// Replaces each object by what `edit` makes of it. Documents in which nothing changes keep their text.
pub fn rewrite(manifest: &str, edit: impl Fn(&Value) -> Option<Value>) -> Result<String, ObjectError> {
    let one = |(text, objects): (&str, Vec<Value>)| {
        let edited: Vec<_> = objects.iter().filter_map(&edit).collect();
        if edited == objects { format!("---{text}\n") } else { print(&edited) }
    };
    Ok(documents(manifest)?.into_iter().map(one).collect())
}

/// In JSON, which every YAML parser reads alike.
pub fn print(objects: &[Value]) -> String {
    objects.iter().flat_map(|object| ["---\n".into(), to_file(object)]).collect()
}

/// What makes two renderings the same object: the API group, kind, namespace and name.
pub fn identity<'a>(body: &'a Value, namespace: &'a str) -> [&'a str; 4] {
    let group = text(&body["apiVersion"]).rsplit_once('/').map_or("", |(group, _)| group);
    let own = Some(text(&body["metadata"]["namespace"])).filter(|own| !own.is_empty());
    let namespace = if matches!(text(&body["kind"]), CRD | "Namespace") { "" } else { own.unwrap_or(namespace) };
    [group, text(&body["kind"]), namespace, text(&body["metadata"]["name"])]
}

/// The namespace and the name of the release that Helm has marked a live object with.
pub fn owner(live: &Value) -> Option<(&str, &str)> {
    let annotations = &live["metadata"]["annotations"];
    annotations[OWNER_NAMESPACE].as_str().zip(annotations[OWNER_NAME].as_str())
}

/// Helm adds these marks when it applies an object, and leaves them out of the manifest.
pub fn set_owner(body: &mut Value, (namespace, release): (&str, &str)) {
    set_metadata(body, "labels", "app.kubernetes.io/managed-by", "Helm");
    set_metadata(body, "annotations", OWNER_NAMESPACE, namespace);
    set_metadata(body, "annotations", OWNER_NAME, release);
}

/// Helm's library goes by its program's name. Terraform's changes with each version.
pub fn is_helm_manager(manager: &str) -> bool {
    matches!(manager, HELM_MANAGER | "helm-controller") || manager.starts_with("terraform-provider-helm")
}

pub fn is_kept(body: &Value) -> bool {
    text(&body["metadata"]["annotations"][RESOURCE_POLICY]).trim().eq_ignore_ascii_case("keep")
}

/// Sets one label or annotation, whatever a chart has rendered in their place.
pub fn set_metadata(body: &mut Value, section: &str, name: &str, value: &str) {
    let section = &mut body["metadata"][section];
    if !section.is_object() {
        *section = Value::Null;
    }
    section[name] = value.into();
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// The condition of that type in an object's status, if it has that status.
pub fn condition<'a>(object: &'a Value, name: &str, status: &str) -> Option<&'a Value> {
    items(&object["status"]["conditions"]).find(|condition| condition["type"] == name && condition["status"] == status)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_real_charts_render_means_what_it_means_to_helm() {
        let manifest = "metadata: {name: a}\nenum:\n- =\n- '!='\n9000: ns/svc\nday: 2030-01-02\ncpu: 100m\ntwice: 1\ntwice: 2\nargs: [\n\"x\",\n]\n";
        let expected = serde_json::json!({"metadata": {"name": "a"}, "enum": ["=", "!="], "9000": "ns/svc", "day": "2030-01-02",
            "cpu": "100m", "twice": 2, "args": ["x"]});
        assert_eq!(parse(manifest).unwrap(), [expected]);
    }

    #[test]
    fn a_manifest_is_its_named_objects() {
        let manifest = "---\n# Source: empty.yaml\n--- # a comment\nmetadata: {name: a}\ndata:\n  x: |\n    ---\n\
                        ---\r\nkind: List\nitems: [{metadata: {name: b}}, 5]\n---\nkind: AllowList\nmetadata: {name: c}\n";
        let objects = parse(manifest).unwrap();
        assert_eq!(objects.iter().map(|object| text(&object["metadata"]["name"])).collect::<String>(), "abc");
        assert_eq!(objects[0]["data"]["x"], "---\n");
        assert_eq!(
            parse("a: 1\n---\nb: *hunter2").unwrap_err().to_string(),
            "document 2 of the manifest cannot be read"
        );
    }

    proptest::proptest! {
        #[test]
        fn no_text_within_an_object_splits_a_manifest(texts in proptest::collection::vec("(---|[a\n #]){0,8}", 0..4)) {
            let object = |text| serde_json::json!({"metadata": {"name": "a"}, "data": text});
            let objects: Vec<_> = texts.iter().map(object).collect();
            let manifest = podless_core::util::yaml::print_all(&objects).unwrap();
            assert_eq!(parse(&rewrite(&manifest, |object| Some(object.clone())).unwrap()).unwrap(), objects);
            assert_eq!(parse(&print(&objects)).unwrap(), objects);
        }
    }
}

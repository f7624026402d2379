//! The merge patches that stand in for server-side apply, or clear its way.

use podless_core::ClusterError;
use serde_json::{Value, json};

use super::{
    claim::{Claim, TAKEN_OVER},
    managers::{Predecessor, handed_over, without_kubectl},
};
use crate::facts::{Context, Found};

/// What must be sent before the object is applied. `refusal` is what a dry run of that apply said.
pub(crate) fn preparation(
    context: &Context,
    found: &Found,
    claim: &Claim,
    refusal: Option<&ClusterError>,
) -> Option<Value> {
    let (live, mut patch) = (found.live.as_ref()?, json!({}));
    if let Some(refusal) = refusal {
        clear_defaults(&mut patch, &refusal.to_string(), &found.object.body, live);
    }
    let predecessor = match claim {
        Claim::Own if context.is_adopted => Some(Predecessor::HelmLibrary),
        Claim::Own | Claim::FromRelease(_) => Some(Predecessor::Nobody),
        Claim::FromGitOps => Some(Predecessor::GitOps),
        _ => None,
    };
    let entries = &live["metadata"]["managedFields"];
    let handed = predecessor.and_then(|it| handed_over(entries, it, &dropped_keys(found, live)));
    let is_taken_over = matches!(claim, Claim::Own) && live["metadata"]["annotations"][TAKEN_OVER] == "true";
    let freed = is_taken_over.then(|| without_kubectl(handed.as_deref().unwrap_or(as_slice(entries)))).flatten();
    if let Some(entries) = freed.or(handed) {
        patch["metadata"] = json!({"managedFields": entries, "resourceVersion": live["metadata"]["resourceVersion"]});
    }
    (patch != json!({})).then_some(patch)
}

fn as_slice(entries: &Value) -> &[Value] {
    entries.as_array().map_or(&[], Vec::as_slice)
}

/// Does what a client-side apply does: it sets the wanted fields, and removes those that only earlier revisions had.
///
/// Unlike Helm's patch, it replaces each list whole, which is the only way to write one with a repeated key.
pub(crate) fn client_side(found: &Found, sent: &Value, refusal: &ClusterError) -> Value {
    let mut patch = sent.clone();
    found.earlier().for_each(|earlier| remove_dropped(&mut patch, earlier));
    let Some(live) = &found.live else { return patch };
    for key in dropped_keys(found, live) {
        patch["data"][key] = Value::Null;
    }
    let mut defaults = json!({});
    clear_defaults(&mut defaults, &refusal.to_string(), sent, live);
    remove_dropped(&mut patch, &defaults);
    patch
}

fn remove_dropped(patch: &mut Value, earlier: &Value) {
    let (Value::Object(patch), Value::Object(earlier)) = (patch, earlier) else { return };
    for (name, field) in earlier {
        // Others may have added to these mappings, so only the release's own keys go.
        let absent = if matches!(name.as_str(), "labels" | "annotations" | "data") { json!({}) } else { Value::Null };
        remove_dropped(patch.entry(name).or_insert(absent), field);
    }
}

/// The API server turns a Secret's `stringData` into `data`, which Helm then does not hold, and so never removes.
fn dropped_keys(found: &Found, live: &Value) -> Vec<String> {
    let keys = found.earlier().filter_map(|body| body["stringData"].as_object()).flat_map(|data| data.keys());
    let is_dropped =
        |key: &&String| ["stringData", "data"].iter().all(|field| found.object.body[field].get(key).is_none());
    keys.filter(|key| live["kind"] == "Secret" && live["data"].get(key).is_some()).filter(is_dropped).cloned().collect()
}

/// A default can clash with a new setting, as `rollingUpdate` does with `Recreate`. Nobody holds a default, so
/// server-side apply cannot remove it. The patch removes it, and makes the new setting in the same write.
fn clear_defaults(patch: &mut Value, refusal: &str, body: &Value, live: &Value) {
    let words: Vec<_> = refusal.split([' ', '[']).collect();
    let refused = words.windows(2).filter(|pair| matches!(pair[1], "Forbidden:" | "Invalid"));
    for path in refused.map(|pair| pair[0].trim_end_matches(':').split('.').collect::<Vec<_>>()) {
        let [parents @ .., field] = &path[..] else { continue };
        let [wanted, current] = [body, live].map(|body| parents.iter().fold(body, |value, name| &value[name]));
        if parents.len() > 1 && wanted.is_object() && wanted[field].is_null() && !current[field].is_null() {
            let parent = parents.iter().fold(&mut *patch, |value, name| &mut value[name]);
            parent.clone_from(wanted);
            parent[field] = Value::Null;
        }
    }
}

#[cfg(test)]
mod tests {
    use podless_helm::object::Object;

    use super::*;

    #[test]
    fn a_client_side_patch_removes_only_what_the_release_had() {
        let earlier = json!({"metadata": {"annotations": {"old": "1"}}, "spec": {"list": [1, 2], "gone": {"a": 1}}});
        let sent = json!({"metadata": {}, "spec": {"list": [3, 3]}});
        let found =
            Found { object: Object::unlocated(sent.clone(), "ns"), deployed: Some(earlier), ..Found::default() };
        let expected = json!({"metadata": {"annotations": {"old": null}}, "spec": {"list": [3, 3], "gone": null}});
        assert_eq!(client_side(&found, &sent, &ClusterError::TooLarge), expected);
    }
}

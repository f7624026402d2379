//! What must happen around a Helm call so that it destroys no data and touches nothing of anyone else's.

use podless_core::Obstacle;
use podless_helm::{
    crd,
    manifest::{CRD, Object, RESOURCE_POLICY, owner, set_metadata, set_owner, text},
};
use serde_json::{Value, json};

use super::managers::handed_over;
use crate::{
    error::Conflict,
    observe::{Change, Operation, Preview, Rendering, holds_data},
};

const NEWER_CRD: &str =
    "it was left as it is, since this chart's copy lacks a field or a version; to use that copy, apply it by hand";

/// What podless does around a Helm call, so that the call destroys nothing that a safeguard protects.
#[derive(Debug, Default)]
pub struct Corrections {
    /// Merge patches for live objects, sent before Helm runs.
    pub patches: Vec<(Object, Value)>,
    /// What failed attempts left behind, with the UIDs.
    pub deletions: Vec<(Object, String)>,
    /// To be taken out of the manifest that Helm compares with, so that it does not delete them.
    pub forgotten: Vec<Object>,
    /// To be replaced, or left out, in the manifest that Helm applies.
    pub replacements: Vec<(Object, Option<Value>)>,
    /// What stays although the chart says otherwise.
    pub kept: Vec<Obstacle>,
    pub client_side: bool,
    pub rendering: Rendering,
}

/// The files of `crds/` to apply, and the CRDs that stay as they are.
pub fn plan_crds(preview: &Preview, changes: Vec<Change>) -> (Vec<Change>, Vec<Obstacle>) {
    let (mut applied, mut plan) = (Vec::new(), Corrections::default());
    for mut change in changes {
        let live = change.live.as_ref().filter(|_| change.object.reference.kind == CRD);
        let is_outranked =
            change.written_by.is_some() && change.written_by != preview.chart && !outranks(preview, &change);
        let adds_nothing = live.is_some_and(|live| !crd::loses(&change.object.body, live));
        if let Some(why) =
            other_owner(preview, &change).or_else(|| is_step_back(preview, &change).then(|| NEWER_CRD.into()))
        {
            plan.keep(&change, &why);
        } else if !(is_outranked && adds_nothing) {
            // Helm would delete one that the chart has moved here from its templates.
            set_metadata(&mut change.object.body, "annotations", RESOURCE_POLICY, "keep");
            crd::note_writer(&mut change.object.body, preview.chart.as_ref());
            applied.push(change);
        }
    }
    (applied, plan.kept)
}

pub fn plan(preview: &Preview, rendering: Rendering) -> Result<Corrections, Conflict> {
    // Client-side apply takes a repeated `env` name, an object whose fields are held under an API version that is gone,
    // and whatever else it has taken for this release before.
    let needs_client_side = |change: &Change| {
        ["duplicate entries for key", "invalid group/version"].iter().any(|sign| change.refusal.contains(sign))
            || preview.was_client_side && change.refusal.contains("failed to create typed patch object")
    };
    let mut plan =
        Corrections { client_side: preview.changes.iter().any(needs_client_side), rendering, ..Corrections::default() };
    for change in &preview.changes {
        let Some(live) = &change.live else { continue };
        match (change.operation, other_owner(preview, change)) {
            (Operation::Apply, None) => plan.apply(preview, change, live),
            (Operation::Apply, Some(why)) if change.object.reference.kind == CRD => plan.leave_out(change, &why),
            (Operation::Apply, Some(why)) => return Err(Conflict::Object(change.object.reference.clone(), why)),
            (Operation::Recreate, _) => plan.recreate(preview, change),
            (Operation::Delete, Some(_)) => plan.forgotten.push(change.object.clone()),
            (Operation::Abandon, _) if owner(live) != Some((&preview.namespace, &preview.release)) => {}
            (Operation::Delete | Operation::Abandon, _) => plan.remove(preview, change, live),
        }
    }
    Ok(plan)
}

impl Corrections {
    fn apply(&mut self, preview: &Preview, change: &Change, live: &Value) {
        let (object, mut patch) = (&change.object, json!({}));
        if object.reference.kind == CRD && owner(live).is_none() && change.earlier.is_empty() {
            if !is_same_chart(preview, change) {
                return self.leave_out(change, "it was left as it is, since this chart did not make it");
            }
            // The chart has moved it here from `crds/`.
            set_owner(&mut patch, (&preview.namespace, &preview.release));
        }
        if is_step_back(preview, change) {
            let mut body = object.body.clone();
            body["spec"] = live["spec"].clone();
            crd::note_writer(&mut body, change.written_by.as_ref());
            self.replacements.push((object.clone(), Some(body)));
            self.keep(change, NEWER_CRD);
        } else if crd::noted_writer(live) != crd::Writer::NotAnnotated
            && (outranks(preview, change) || !is_same_chart(preview, change))
        {
            // Helm leaves the note as it is, and a stale one would let a lower version take fields away.
            crd::note_writer(&mut patch, preview.chart.as_ref());
        }
        if self.client_side {
            for key in dropped_keys(change, live) {
                patch["data"][key] = Value::Null;
            }
        } else if !change.earlier.is_empty() {
            clear_defaults(&mut patch, change, live);
            let entries =
                handed_over(&live["metadata"]["managedFields"], preview.is_adopted, &dropped_keys(change, live));
            if let Some(entries) = entries {
                patch["metadata"]["managedFields"] = entries.into();
                patch["metadata"]["resourceVersion"] = live["metadata"]["resourceVersion"].clone();
            }
        }
        self.patches.extend((patch != json!({})).then(|| (object.clone(), patch)));
    }

    fn recreate(&mut self, preview: &Preview, change: &Change) {
        let policy = text(&change.object.body["metadata"]["annotations"]["helm.sh/hook-delete-policy"]);
        // Helm never deletes a CRD that is a hook, and what the chart deletes after use holds nothing for long.
        match change.object.reference.kind.as_str() {
            CRD if is_step_back(preview, change) => self.leave_out(change, NEWER_CRD),
            CRD => {}
            _ if policy.contains("hook-succeeded") => {}
            _ => {
                self.leave_out(change, "it is a hook that Helm would delete and create again; to have that, delete it");
            }
        }
    }

    fn remove(&mut self, preview: &Preview, change: &Change, live: &Value) {
        let (object, is_marked) = (&change.object, live["metadata"]["annotations"][RESOURCE_POLICY] == "keep");
        let (stays, why) = match preview.chart {
            _ if live["metadata"]["deletionTimestamp"].is_string() => return,
            None => (change.is_shared, "another release is installed in it"),
            Some(_) => (is_marked || holds_data(live), "it is no longer in the release; delete it if it is not needed"),
        };
        if !stays {
            let is_ours_to_delete = change.operation == Operation::Abandon && preview.chart.is_some();
            return self
                .deletions
                .extend(is_ours_to_delete.then(|| (object.clone(), text(&live["metadata"]["uid"]).into())));
        }
        self.keep(change, why);
        if !is_marked {
            let mut patch = json!({"metadata": {"annotations": {RESOURCE_POLICY: "keep"}}});
            if object.reference.kind == CRD {
                crd::note_writer(&mut patch, change.written_by.as_ref());
            }
            self.patches.push((object.clone(), patch));
        }
        // An uninstall goes by the manifest's annotations, and not by the live object's.
        self.forgotten.extend(preview.chart.is_none().then(|| object.clone()));
    }

    fn leave_out(&mut self, change: &Change, why: &str) {
        self.replacements.push((change.object.clone(), None));
        self.forgotten.extend((!change.earlier.is_empty()).then(|| change.object.clone()));
        self.keep(change, why);
    }

    fn keep(&mut self, change: &Change, why: &str) {
        self.kept.push(Obstacle { object: change.object.reference.clone(), problem: why.into() });
    }
}

fn other_owner(preview: &Preview, change: &Change) -> Option<String> {
    let (namespace, release) = owner(change.live.as_ref()?)?;
    ((namespace, release) != (&preview.namespace, &preview.release))
        .then(|| format!("it belongs to release {namespace}/{release}"))
}

fn is_same_chart(preview: &Preview, change: &Change) -> bool {
    preview.chart.as_ref().zip(change.written_by.as_ref()).is_some_and(|(chart, writer)| chart.name == writer.name)
}

/// Whether the chart is a higher version of the one that last wrote the CRD.
fn outranks(preview: &Preview, change: &Change) -> bool {
    preview.chart.as_ref().zip(change.written_by.as_ref()).is_some_and(|(chart, writer)| chart.succeeds(writer))
}

/// A CRD may lose a field or a version only to a higher version of the chart that last wrote it.
fn is_step_back(preview: &Preview, change: &Change) -> bool {
    let live = change.live.as_ref().filter(|_| change.object.reference.kind == CRD);
    live.is_some_and(|live| crd::loses(live, &change.object.body)) && !outranks(preview, change)
}

/// The API server turns a Secret's `stringData` into `data`, which Helm then does not hold, and so never removes.
fn dropped_keys(change: &Change, live: &Value) -> Vec<String> {
    let keys = change.earlier.iter().filter_map(|body| body["stringData"].as_object()).flat_map(|data| data.keys());
    let is_dropped =
        |key: &&String| ["stringData", "data"].iter().all(|field| change.object.body[field].get(key).is_none());
    keys.filter(|key| live["kind"] == "Secret" && live["data"].get(key).is_some()).filter(is_dropped).cloned().collect()
}

/// A default can clash with a new setting, as `rollingUpdate` does with `Recreate`. Nobody holds a default, so
/// server-side apply cannot remove it. The patch removes it, and makes the new setting in the same write.
fn clear_defaults(patch: &mut Value, change: &Change, live: &Value) {
    let words: Vec<_> = change.refusal.split([' ', '[']).collect();
    let refused = words.windows(2).filter(|pair| matches!(pair[1], "Forbidden:" | "Invalid"));
    for path in refused.map(|pair| pair[0].trim_end_matches(':').split('.').collect::<Vec<_>>()) {
        let [parents @ .., field] = &path[..] else { continue };
        let [wanted, current] =
            [&change.object.body, live].map(|body| parents.iter().fold(body, |value, name| &value[name]));
        if parents.len() > 1 && wanted.is_object() && wanted[field].is_null() && !current[field].is_null() {
            let parent = parents.iter().fold(&mut *patch, |value, name| &mut value[name]);
            parent.clone_from(wanted);
            parent[field] = Value::Null;
        }
    }
}

#[cfg(test)]
mod tests {
    use podless_helm::chart::Identity;

    use super::*;

    /// A CRD whose objects have a field for each letter.
    fn crd(letters: &str) -> Value {
        let fields: Value = letters.chars().map(|name| (name.to_string(), json!({"type": "string"}))).collect();
        let version = json!({"name": "v1", "served": true, "schema": {"openAPIV3Schema": {"properties": fields}}});
        json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": CRD, "metadata": {"name": "a"}, "spec": {"versions": [version]}})
    }

    fn chart(text: &str) -> Option<Identity> {
        text.split_once('@').map(|(name, version)| Identity { name: name.into(), version: version.into() })
    }

    /// `release` owns the live object, if it is not empty.
    fn change(operation: Operation, body: &Value, mut live: Value, release: &str, writer: &str) -> Change {
        if !release.is_empty() {
            set_owner(&mut live, ("ns", release));
        }
        let (object, earlier) =
            (Object::unlocated(body.clone(), "ns"), Vec::from_iter((!release.is_empty()).then(|| live.clone())));
        Change { operation, object, earlier, live: Some(live), written_by: chart(writer), ..Change::default() }
    }

    fn preview(to: &str, changes: Vec<Change>) -> Preview {
        Preview { namespace: "ns".into(), release: "web".into(), chart: chart(to), changes, ..Preview::default() }
    }

    #[test]
    fn each_change_has_its_safeguards() {
        use Operation::*;
        let [claim, map] =
            ["PersistentVolumeClaim", "ConfigMap"].map(|kind| json!({"kind": kind, "metadata": {"name": "a"}}));
        let (old, new, mut noted) = (crd("a"), crd("ab"), crd("a"));
        crd::note_writer(&mut noted, chart("web@2").as_ref());
        for (case, to, change, expected) in [
            ("a volume is dropped", "web@2", change(Delete, &claim, claim.clone(), "web", ""), "patch keep"),
            ("a volume is uninstalled", "", change(Delete, &claim, claim.clone(), "web", ""), ""),
            ("a volume is a hook", "web@2", change(Recreate, &claim, claim.clone(), "", ""), "omit keep"),
            ("anything else is dropped", "web@2", change(Delete, &map, map.clone(), "web", ""), ""),
            ("a failed attempt made it", "web@2", change(Abandon, &map, map.clone(), "web", ""), "delete"),
            (
                "a failed attempt made a volume",
                "web@2",
                change(Abandon, &claim, claim.clone(), "web", ""),
                "patch keep",
            ),
            ("a failed attempt met it", "web@2", change(Abandon, &map, map.clone(), "", ""), ""),
            ("another's is dropped", "web@2", change(Delete, &map, map.clone(), "db", ""), "forget"),
            ("another's is changed", "web@2", change(Apply, &map, map.clone(), "db", ""), "conflict"),
            ("a CRD gains", "web@1", change(Apply, &new, old.clone(), "web", "web@2"), ""),
            ("a CRD loses to a higher version", "web@3", change(Apply, &old, new.clone(), "web", "web@2"), ""),
            (
                "a CRD loses to a lower version",
                "web@1",
                change(Apply, &old, new.clone(), "web", "web@2"),
                "replace keep",
            ),
            ("a CRD's note is outdated", "web@3", change(Apply, &new, noted.clone(), "web", "web@2"), "patch"),
            ("a CRD's note is higher", "web@1", change(Apply, &new, noted.clone(), "web", "web@2"), ""),
            ("a CRD of unknown age loses", "web@3", change(Apply, &old, new.clone(), "web", ""), "replace keep"),
            ("a CRD is another's", "web@3", change(Apply, &new, old.clone(), "db", ""), "forget omit keep"),
            ("a CRD moves out of crds/", "web@3", change(Apply, &new, old.clone(), "", "web@2"), "patch"),
            ("a CRD is in another's crds/", "web@3", change(Apply, &new, old.clone(), "", "db@2"), "omit keep"),
        ] {
            let summary = plan(&preview(to, vec![change]), Rendering::default()).map_or("conflict".into(), |plan| {
                let replacement =
                    plan.replacements.first().map(|(_, body)| if body.is_some() { "replace" } else { "omit" });
                let (patch, delete) = (plan.patches.first().map(|_| "patch"), plan.deletions.first().map(|_| "delete"));
                let (forget, keep) = (plan.forgotten.first().map(|_| "forget"), plan.kept.first().map(|_| "keep"));
                [patch, delete, forget, replacement, keep].into_iter().flatten().collect::<Vec<_>>().join(" ")
            });
            assert_eq!(summary, expected, "{case}");
        }
    }

    #[test]
    fn a_file_of_crds_replaces_only_what_is_no_newer() {
        for (ours, live, release, writer, applied, kept) in [
            ("a", "ab", "", "web@1.9.0", 1, 0),
            ("a", "ab", "", "web@v1.10", 0, 1),
            ("a", "ab", "", "other@0.1.0", 0, 1),
            ("a", "ab", "", "", 0, 1),
            ("ab", "a", "", "other@9.0.0", 1, 0),
            ("a", "a", "", "other@9.0.0", 0, 0),
            ("ab", "a", "db", "", 0, 1),
        ] {
            let change = change(Operation::Apply, &crd(ours), crd(live), release, writer);
            let (objects, warnings) = plan_crds(&preview("web@1.10.0", Vec::new()), vec![change]);
            assert_eq!((objects.len(), warnings.len()), (applied, kept), "{ours} over {live} by {writer}");
        }
    }
}

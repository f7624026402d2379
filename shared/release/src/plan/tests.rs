//! These tables are the specification of a plan.

use podless_core::ClusterError;
use podless_helm::{
    chart::Identity,
    crd,
    manifest::{CRD, set_owner, text},
    matcher::Matcher,
    object::Object,
};
use serde_json::json;

use super::*;
use crate::facts::{Context, Found, Trial};

/// A CRD whose objects have a field for each letter.
fn crd(letters: &str) -> Value {
    let fields: Value = letters.chars().map(|name| (name.to_string(), json!({"type": "string"}))).collect();
    let version = json!({"name": "v1", "served": true, "schema": {"openAPIV3Schema": {"properties": fields}}});
    let mut crd = body("apiextensions.k8s.io/v1", CRD);
    crd["spec"] = json!({"versions": [version]});
    crd
}

fn body(api_version: &str, kind: &str) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "a"}})
}

fn hook(mut body: Value, events: &str) -> Value {
    set_metadata(&mut body, "annotations", "helm.sh/hook", events);
    body
}

fn chart(text: &str) -> Option<Identity> {
    text.split_once('@').map(|(name, version)| Identity { name: name.into(), version: version.into() })
}

fn new(body: &Value) -> Found {
    Found { object: Object::unlocated(body.clone(), "ns"), ..Found::default() }
}

/// `release` owns the live object, if it is not empty, and `writer` is the chart that last wrote it.
fn found(body: &Value, live: &Value, release: &str, writer: &str) -> Found {
    let (deployed, mut live) = ((release == "web").then(|| live.clone()), live.clone());
    live["status"] = json!({"conditions": [{"type": "Established", "status": "True"}]});
    if !release.is_empty() {
        set_owner(&mut live, ("ns", release));
    }
    Found { live: Some(live), deployed, written_by: chart(writer), ..new(body) }
}

/// `to` is the chart that the release is to have, or empty for an uninstall.
fn survey(to: &str, wanted: Vec<Found>, unwanted: Vec<Found>) -> Survey {
    let context = Context { namespace: "ns".into(), release: "web".into(), chart: chart(to), ..Context::default() };
    Survey { context, has_objects: true, wanted, unwanted, hooks: Vec::new() }
}

fn planned(survey: Survey, hooks: &[Value], options: &Options) -> Plan {
    let mut content = Content::default();
    content.set_all_objects(survey.wanted.iter().map(|found| &found.object.body).chain(hooks).cloned().collect());
    let verb = if survey.context.chart.is_some() { Verb::Upgrade } else { Verb::Uninstall };
    plan(Attempt::new(verb, content.into()), survey, options).unwrap()
}

/// A word for the operation, and the kind of its object.
fn word(operation: &ObjectOperation) -> (String, &str) {
    let (word, object) = match operation {
        ObjectOperation::Write(write) => {
            (format!("{:?}{}", write.action, write.note.as_ref().map_or("", |_| " and note")), Some(&write.object))
        }
        ObjectOperation::Keep(keep) => {
            (format!("keep{}", keep.mark.as_ref().map_or("", |_| " and mark")), Some(&keep.object))
        }
        ObjectOperation::Delete(object, _) | ObjectOperation::Deleting(object) => ("delete".into(), Some(object)),
        ObjectOperation::Patch(object, _) => ("patch".into(), Some(object)),
        ObjectOperation::AwaitCrds { .. } | ObjectOperation::AwaitDeletion => ("wait".into(), None),
    };
    (word.to_lowercase(), object.map_or("", |object| &object.reference.kind))
}

/// What becomes of the one object of a plan.
fn fate(plan: &Plan) -> String {
    if let Some(refusal) = plan.refusals.first() {
        return format!("{refusal:?}").split(|it: char| !it.is_alphabetic()).next().unwrap().into();
    }
    let objects =
        plan.operations.iter().filter_map(|it| if let Operation::Objects(all) = it { Some(all) } else { None });
    objects.flatten().map(word).filter(|(_, kind)| !kind.is_empty()).map(|(word, _)| word).collect()
}

#[test]
fn each_object_that_is_dropped_has_its_safeguards() {
    let [claim, map, namespace] = ["PersistentVolumeClaim", "ConfigMap", "Namespace"].map(|kind| body("v1", kind));
    let of = |body: &Value, release: &str| found(body, body, release, "");
    let attempted = |body: &Value, release: &str| Found { deployed: None, ..of(body, release) };
    let mut taken = map.clone();
    set_metadata(&mut taken, "annotations", crate::rules::claim::TAKEN_OVER, "true");
    for (case, to, found, expected) in [
        ("a volume is dropped", "web@2", of(&claim, "web"), "keep and mark"),
        ("a volume is uninstalled", "", of(&claim, "web"), "delete"),
        ("anything else is dropped", "web@2", of(&map, "web"), "delete"),
        ("a failed attempt made it", "web@2", attempted(&map, "web"), "delete"),
        ("a failed attempt made a volume", "web@2", attempted(&claim, "web"), "keep and mark"),
        ("a failed attempt met it", "web@2", attempted(&map, ""), ""),
        ("another's is dropped", "web@2", of(&map, "db"), ""),
        ("it was there before the release", "", of(&taken, "web"), "keep and mark"),
        ("a Namespace that existed", "", Found { deployed: Some(namespace.clone()), ..of(&namespace, "") }, "keep"),
        ("a Namespace with another release", "", Found { is_shared: true, ..of(&namespace, "web") }, "keep and mark"),
    ] {
        assert_eq!(fate(&planned(survey(to, Vec::new(), vec![found]), &[], &Options::default())), expected, "{case}");
    }
}

#[test]
fn each_object_that_is_written_has_its_safeguards() {
    let (map, old, new, mut noted) = (body("v1", "ConfigMap"), crd("a"), crd("ab"), crd("a"));
    crd::note_writer(&mut noted, chart("web@2").as_ref());
    let in_use = Found { in_use: Some("b".into()), ..found(&old, &new, "web", "web@2") };
    for (case, to, found, expected) in [
        ("nothing changes", "web@2", found(&map, &map, "web", ""), ""),
        ("another's is changed", "web@2", found(&map, &map, "db", ""), "OtherRelease"),
        ("nobody's is changed", "web@2", found(&map, &map, "", ""), "Unowned"),
        ("a CRD gains", "web@1", found(&new, &old, "web", "web@2"), "change"),
        ("a CRD loses to a higher version", "web@3", found(&old, &new, "web", "web@2"), "change"),
        ("a CRD loses to a lower version", "web@1", found(&old, &new, "web", "web@2"), "keep and mark"),
        ("a CRD loses to the same version", "web@2", found(&old, &new, "web", "web@2"), "change"),
        ("a CRD loses what is in use", "web@2", in_use, "CrdInUse"),
        ("a CRD's note is outdated", "web@3", found(&new, &noted, "web", "web@2"), "change and note"),
        ("a CRD's note is higher", "web@1", found(&new, &noted, "web", "web@2"), "change"),
        ("a CRD of unknown age loses", "web@3", found(&old, &new, "web", ""), "keep and mark"),
        ("a CRD is another's", "web@3", found(&new, &old, "db", ""), "keep"),
        ("a CRD moves out of crds/", "web@3", found(&new, &old, "", "web@2"), "change"),
        ("a CRD is in another's crds/", "web@3", found(&new, &old, "", "db@2"), "keep"),
    ] {
        assert_eq!(fate(&planned(survey(to, vec![found], Vec::new()), &[], &Options::default())), expected, "{case}");
    }
}

#[test]
fn only_what_holds_no_data_is_recreated_and_only_if_it_is_listed() {
    let refusal = ClusterError::Api { code: 422, reason: "Invalid".into(), message: "field is immutable".into() };
    for (kind, listed, expected) in [
        ("Job", "Job", "recreate"),
        ("Job", "Service", "Immutable"),
        ("PersistentVolumeClaim", "PersistentVolumeClaim", "Immutable"),
    ] {
        let (body, target) = (body("v1", kind), serde_json::from_value(json!({"kind": listed})).unwrap());
        let otherwise = (expected == "recreate").then(|| Ok(body.clone()));
        let found =
            Found { trial: Some(Trial { applied: Err(refusal.clone()), otherwise }), ..found(&body, &body, "web", "") };
        let options = Options { recreate: vec![Matcher::new(&target).unwrap()], ..Options::default() };
        assert_eq!(fate(&planned(survey("web@2", vec![found], Vec::new()), &[], &options)), expected, "{kind}");
    }
}

#[test]
fn a_hook_that_holds_data_is_not_replaced() {
    let claim = hook(body("v1", "PersistentVolumeClaim"), "pre-upgrade");
    let mut survey = survey("web@2", Vec::new(), Vec::new());
    let id = crate::progress::HookId { event: podless_helm::hook::Event::PreUpgrade, hook: 0, item: 0 };
    survey.hooks.push((id, found(&claim, &claim, "", "")));
    let plan = planned(survey, &[claim], &Options::default());
    assert_eq!(fate(&plan), "keep");
    assert!(!plan.operations.iter().any(|operation| matches!(operation, Operation::RunHook(_))));
}

#[test]
fn crds_come_first_and_an_operator_goes_after_its_resources() {
    let wanted = [body("v1", "ConfigMap"), crd("a"), body("apps/v1", "Deployment")].iter().map(new).collect();
    let unwanted = [body("apps/v1", "DaemonSet"), body("a.example/v1", "Thing")].map(|it| found(&it, &it, "web", ""));
    let hooks = [hook(body("v1", "Pod"), "post-upgrade"), hook(body("batch/v1", "Job"), "pre-upgrade")];
    let describe = |operation: &Operation| match operation {
        Operation::Objects(all) => {
            all.iter().map(word).map(|(word, kind)| format!("{word} {kind}").trim().into()).collect()
        }
        Operation::RunHook(slot) => vec![format!("hook {}", text(&slot.body["kind"]))],
        Operation::Begin(_) | Operation::Finish => vec!["record".into()],
        _ => Vec::new(),
    };
    let plan = planned(survey("web@2", wanted, unwanted.into()), &hooks, &Options::default());
    assert_eq!(
        plan.operations.iter().flat_map(describe).collect::<Vec<String>>().join(", "),
        "record, hook Job, create CustomResourceDefinition, create ConfigMap, create Deployment, wait, delete Thing, wait, \
         delete DaemonSet, hook Pod, record"
    );
}

#[test]
fn the_same_object_twice_is_refused_however_it_is_spelt() {
    let mut named = body("v1", "ConfigMap");
    named["metadata"]["namespace"] = "ns".into();
    let survey = survey("web@1", vec![new(&body("v1", "ConfigMap")), new(&named)], Vec::new());
    assert_eq!(fate(&planned(survey, &[], &Options::default())), "Repeated");
}

#[test]
fn a_file_of_crds_replaces_only_what_is_no_newer() {
    for (ours, live, release, writer, expected) in [
        ("a", "ab", "", "web@1.9.0", "change"),
        ("a", "ab", "", "web@v1.10", "keep"),
        ("a", "ab", "", "other@0.1.0", "keep"),
        ("a", "ab", "", "", "keep"),
        ("ab", "a", "", "other@9.0.0", "change"),
        ("a", "a", "", "other@9.0.0", ""),
        ("ab", "a", "db", "", "keep"),
    ] {
        let survey = survey("web@1.10.0", vec![found(&crd(ours), &crd(live), release, writer)], Vec::new());
        let (operations, _) = plan_crds(survey, &Options::default(), false);
        assert_eq!(
            operations.iter().map(|it| word(it).0).collect::<String>(),
            expected,
            "{ours} over {live} by {writer}"
        );
    }
}

//! What applying each object would do, as the API server tells it in a dry run.

use podless_core::ClusterError;
use podless_helm::manifest::{CRD, Object, ObjectError, all, identity, owner, set_owner};
use podless_sets::forecast::{ErrorKind, ObjectChange, Operation};
use serde_json::{Map, Value};

use super::{diff, secrecy::Secrecy};
use crate::{
    decide::Corrections,
    error::Error,
    observe::{Change, Observer},
};

/// The API server's own, and notes that quote the whole object or that podless keeps for itself.
const NOT_SHOWN: [&str; 9] = [
    "/status",
    "/metadata/managedFields",
    "/metadata/resourceVersion",
    "/metadata/generation",
    "/metadata/uid",
    "/metadata/creationTimestamp",
    "/metadata/annotations/kubectl.kubernetes.io~1last-applied-configuration",
    "/metadata/annotations/deprecated.daemonset.template.generation",
    "/metadata/annotations/packages.eks.amazonaws.com~1chart",
];

/// How the API server says that a field cannot change.
const IMMUTABLE: [&str; 3] = ["immutable", "updates to statefulset spec", "may not change"];
/// Kubernetes's own groups that have lost a version, but for those without a dot.
const BUILT_IN: [&str; 9] = [
    "admissionregistration.k8s.io",
    "apiextensions.k8s.io",
    "apiregistration.k8s.io",
    "discovery.k8s.io",
    "flowcontrol.apiserver.k8s.io",
    "networking.k8s.io",
    "rbac.authorization.k8s.io",
    "scheduling.k8s.io",
    "storage.k8s.io",
];

pub struct Differ<'a> {
    observer: &'a Observer<'a>,
    secrecy: Secrecy,
}

impl<'a> Differ<'a> {
    pub fn new(observer: &'a Observer<'a>, secrecy: Secrecy) -> Self {
        Self { observer, secrecy }
    }

    /// For the files of `crds/`, which no values go into.
    pub fn plain(observer: &'a Observer<'a>) -> Self {
        Self::new(observer, Secrecy::default())
    }

    /// Those of the objects that would be created or changed. Helm marks them as the release's if `is_owned`.
    pub async fn applied(
        &self,
        objects: Vec<Object>,
        changes: &[Change],
        plan: &Corrections,
        is_owned: bool,
    ) -> Result<Vec<ObjectChange>, Error> {
        let one = |object: Object| {
            let earlier =
                changes.iter().find(|change| change.object.is(&object)).map_or(&[][..], |change| &change.earlier);
            self.one(object, earlier, plan, is_owned)
        };
        Ok(all(objects.into_iter().map(one).collect()).await?.into_iter().flatten().collect())
    }

    async fn one(
        &self,
        mut object: Object,
        earlier: &[Value],
        plan: &Corrections,
        is_owned: bool,
    ) -> Result<Option<ObjectChange>, ClusterError> {
        let (history, rendered) = (&self.observer.cache.history, object.body.clone());
        let release = (history.namespace.as_str(), history.release.as_str());
        if is_owned {
            set_owner(&mut object.body, release);
        }
        let (live, tried) = futures::join!(object.live(self.observer.cluster), object.dry_run(self.observer.cluster));
        let live = live?;
        let mut change = self.change(if live.is_some() { Operation::Change } else { Operation::Create }, &object);
        // The step patches such an object first, or applies it client-side, and a dry run can do neither.
        let patch = plan.patches.iter().find(|(patched, _)| patched.is(&object)).map(|(_, patch)| patch);
        let is_prepared = plan.client_side
            || patch.is_some_and(|it| it.get("spec").or(it.pointer("/metadata/managedFields")).is_some());
        let applied = match tried {
            Ok(applied) => Some(applied),
            Err(ObjectError::Cluster(error)) if error.is_unreachable() => return Err(error),
            Err(error) => {
                let (said, group) = (error.to_string(), change.group.as_str());
                let (text, is_immutable) =
                    (self.secrecy.mask.message(&said), IMMUTABLE.iter().any(|it| said.contains(it)));
                match &error {
                    // No CRD can bring back a version that Kubernetes has removed.
                    ObjectError::NotServed(_) if !group.contains('.') || BUILT_IN.contains(&group) => {
                        change.refuse(ErrorKind::Rejected, said);
                    }
                    ObjectError::NotServed(_) => change.not_validated = Some("its CRD does not exist yet".into()),
                    ObjectError::Cluster(error) if error.code() == Some(404) => {
                        change.not_validated = Some("its namespace does not exist yet".into());
                    }
                    _ if is_prepared && !is_immutable || said.contains("dry run") => {
                        change.not_validated = Some(text);
                    }
                    _ => change.refuse(ErrorKind::Rejected, text),
                }
                None
            }
        };
        let Some(live) = live else {
            change.diff = diff::created(&self.secrecy.hide_new(&rendered));
            return Ok(Some(change));
        };
        if is_owned && earlier.is_empty() && patch.is_none() && owner(&live) != Some(release) {
            change.refuse(
                ErrorKind::NotOwned,
                "it exists, and is not this release's, so Helm would refuse to touch it".into(),
            );
        }
        let is_emulated = applied.is_none() || plan.client_side || patch.is_some();
        let mut after = applied.unwrap_or_else(|| diff::overlaid(&live, &with_data(&object.body)));
        for before in earlier.iter().filter(|_| is_emulated) {
            diff::drop_removed(&mut after, &with_data(before), &with_data(&object.body));
        }
        let [mut before, mut after] = [live, after].map(|mut body| {
            for path in NOT_SHOWN.into_iter().chain(
                (!is_owned && object.reference.kind == CRD).then_some("/metadata/annotations/helm.sh~1resource-policy"),
            ) {
                diff::remove(&mut body, path);
            }
            body
        });
        if before == after && change.error.is_none() {
            return Ok(None);
        }
        diff::drop_unrelated(&mut before, &mut after, &with_data(&rendered));
        self.secrecy.hide(&mut before, &mut after, &rendered);
        change.diff = diff::changed(&before, &after);
        Ok(Some(change))
    }

    /// For an object that is kept, and so gets a mark.
    pub fn patched(&self, object: &Object, live: &Value, patch: &Value) -> ObjectChange {
        let (mut before, mut after) = (live.clone(), live.clone());
        json_patch::merge(&mut after, patch);
        diff::drop_unrelated(&mut before, &mut after, &Value::Null);
        ObjectChange { diff: diff::changed(&before, &after), ..self.change(Operation::Change, object) }
    }

    pub fn deleted(&self, object: &Object) -> ObjectChange {
        self.change(Operation::Delete, object)
    }

    fn change(&self, operation: Operation, object: &Object) -> ObjectChange {
        let (group, object) =
            (identity(&object.body, "")[0].into(), self.secrecy.mask.obstacle(&object.reference, String::new()).object);
        ObjectChange {
            operation,
            group,
            object,
            diff: String::new(),
            error: None,
            error_kind: None,
            not_validated: None,
        }
    }
}

/// The API server turns a Secret's `stringData` into `data`.
fn with_data(body: &Value) -> Value {
    use base64::prelude::{BASE64_STANDARD, Engine};
    let mut body = body.clone();
    let is_secret = body["kind"] == "Secret";
    if let Some(Value::Object(texts)) =
        body.as_object_mut().filter(|_| is_secret).and_then(|fields| fields.remove("stringData"))
    {
        let encoded = texts
            .into_iter()
            .map(|(key, text)| (key, BASE64_STANDARD.encode(text.as_str().unwrap_or_default()).into()));
        let data = body["data"].as_object().cloned().unwrap_or_default();
        body["data"] = data.into_iter().chain(encoded).collect::<Map<_, _>>().into();
    }
    body
}

//! Whose an object is, and so what the release may do to it.

use podless_helm::{
    hook::is_hook,
    manifest::{CRD, RESOURCE_POLICY, owner, set_owner, text},
    object::Object,
};
use serde_json::Value;

use super::{
    crds,
    kinds::{TTL, is_data, withhold_ttl},
};
use crate::{
    error::Refusal,
    facts::{Context, Found, Options},
    gitops,
};

/// The field manager of podless's own annotations, which no apply of Helm's may remove.
pub const OWN_MANAGER: &str = "podless";

/// On an object that was someone else's before the release took it over. The release never deletes it.
pub const TAKEN_OVER: &str = "packages.eks.amazonaws.com/taken-over";

/// On an object that the release has taken from others of its set. It lists them, each as `NAMESPACE/NAME`.
pub const TAKEN_FROM: &str = "packages.eks.amazonaws.com/taken-from";

#[derive(Debug)]
pub(crate) enum Claim {
    /// It is absent, or it is the release's already.
    Own,
    /// A Namespace that the release did not make. It gets the chart's labels and annotations, and no owner.
    Shared,
    /// Argo CD or Flux made it, and it is now as much the release's as any other.
    FromGitOps,
    /// The release of this namespace and name has let go of it.
    FromRelease(String),
    /// Someone else made it, and may need it after the release has gone.
    FromOthers,
    /// A CRD that stays as it is, for this reason. The rest of the release goes on.
    LeftOut(String),
    Refused(Refusal),
}

pub(crate) fn claim(context: &Context, options: &Options, found: &Found) -> Claim {
    let Some(live) = found.live.as_ref().filter(|live| !context.owns(live)) else { return Claim::Own };
    let object = found.object.reference.clone();
    match (found.kind(), context.other_owner(live)) {
        ("Namespace", _) => Claim::Shared,
        (_, Some(release)) if context.yielded.contains(&found.object.key()) => Claim::FromRelease(release),
        (CRD, Some(release)) => Claim::LeftOut(format!("it belongs to release {release}")),
        (_, Some(release)) => Claim::Refused(Refusal::OtherRelease { object, release }),
        // Someone has replaced the release's object, and with it the marks.
        _ if found.deployed.is_some() => Claim::Own,
        // The chart has made an ordinary object of its hook.
        _ if found.was_hook && is_hook(live) => Claim::Own,
        // The chart has moved it here from `crds/`.
        (CRD, None) if crds::is_same_chart(context, found) => Claim::Own,
        (CRD, None) if !options.adopts => {
            Claim::LeftOut("it was left as it is, since this chart did not make it".into())
        }
        _ if !options.adopts => Claim::Refused(Refusal::Unowned(object)),
        _ => match found.manager.clone() {
            Some(manager) => Claim::Refused(Refusal::Managed { object, manager }),
            None if gitops::has_made(live) => Claim::FromGitOps,
            None => Claim::FromOthers,
        },
    }
}

/// The object as it is sent to the cluster.
pub(crate) fn as_sent(context: &Context, found: &Found) -> Object {
    let mut object = found.object.clone();
    if !found.live.as_ref().is_some_and(|live| shared_namespace(&mut object, live, context.owner())) {
        set_owner(&mut object.body, context.owner());
    }
    // A Job that expired before the attempt has ended would be made again when that resumes.
    if object.expires() && found.live.as_ref().is_none_or(|live| live["spec"][TTL].is_null()) {
        withhold_ttl(&mut object.body);
    }
    object
}

/// Whether the object may be deleted and created again.
pub(crate) fn may_recreate(options: &Options, object: &Object) -> bool {
    !is_data(&object.body) && options.recreate.iter().any(|it| it.matches_in(&object.body, &object.reference.namespace))
}

/// If it is a Namespace that the release did not make, makes it fit to be applied there, and returns true.
///
/// It is written under a field manager of this release alone, so that it takes no label away from another release.
pub fn shared_namespace(object: &mut Object, live: &Value, release: (&str, &str)) -> bool {
    let is_shared = object.reference.kind == "Namespace" && owner(live) != Some(release);
    if is_shared {
        object.manager = Some(format!("podless/{}/{}", release.0, release.1));
        // The record has this annotation only so that real Helm spares the Namespace too.
        if let Some(Value::Object(annotations)) = object.body.pointer_mut("/metadata/annotations") {
            annotations.remove(RESOURCE_POLICY);
        }
    }
    is_shared
}

/// The releases that an object was taken from, oldest first, each as its namespace and name.
pub(crate) fn taken_from(live: &Value) -> impl DoubleEndedIterator<Item = (&str, &str)> {
    text(&live["metadata"]["annotations"][TAKEN_FROM]).split(',').filter_map(|release| release.split_once('/'))
}

//! What to do with each object that the release is to have.

use std::collections::BTreeSet;

use podless_core::ClusterError;
use podless_helm::{
    crd::{self, Writer},
    manifest::{CRD, HELM_MANAGER, RESOURCE_POLICY, condition, identity, is_kept, text},
    rbac,
};
use serde_json::{Value, json};

use crate::{
    error::Refusal,
    facts::{Context, Found, Options, Trial},
    operation::{Action, Keep, ObjectOperation, Write},
    rules::{
        claim::{Claim, OWN_MANAGER, TAKEN_FROM, TAKEN_OVER, as_sent, claim, may_recreate, taken_from},
        compare::{Guess, applied_fields, differ, guess},
        crds::{self, Loss, NEWER_CRD},
        kinds::{TTL, created_at, is_data, is_deleting, outcome},
        patches,
        refusals::{is_immutable, is_mistyped, needs_client_side},
    },
};

#[derive(Default)]
pub struct Writes {
    pub operations: Vec<ObjectOperation>,
    pub kept: Vec<ObjectOperation>,
    pub refusals: Vec<Refusal>,
    /// The CRDs that are someone else's, and the Namespaces that the release did not make.
    pub left_out: Vec<Value>,
    pub shared: Vec<Value>,
    pub is_client_side: bool,
    /// The release has Jobs with a TTL, and none of them has been given it yet.
    pub holds_jobs: bool,
    /// The roles that a hook may use before the writes. Some charts delete an object that way to change an immutable field.
    hook_rights: Vec<Value>,
}

impl Writes {
    /// `hooks` are the release's. With `has_pods_first`, some of them run programs before these writes.
    pub fn new(
        context: &Context,
        options: &Options,
        mut wanted: Vec<Found>,
        hooks: &[Value],
        has_pods_first: bool,
    ) -> Self {
        let bodies = wanted.iter().map(|found| &found.object.body).chain(hooks);
        let hook_rights =
            bodies.filter(|body| has_pods_first && identity(body, "")[0] == rbac::GROUP).cloned().collect();
        let mut writes = Self { hook_rights, ..Self::default() };
        writes.check(context, &wanted, options, hooks);
        let is_held = |found: &Found| {
            found.live.as_ref().map_or_else(|| !has_expired(context, found), |live| live["spec"][TTL].is_null())
        };
        let mut jobs = wanted.iter().filter(|found| found.object.expires()).peekable();
        writes.holds_jobs = jobs.peek().is_some() && jobs.all(is_held);
        let lacks_kinds = wanted.iter().any(|found| !found.object.is_served());
        // A manifest is in Helm's order of kinds already, with the items of a list last.
        wanted.sort_by_key(|found| found.kind() != CRD);
        let others = wanted.split_off(wanted.iter().take_while(|found| found.kind() == CRD).count());

        let (mut unserved, mut has_dependants) = (Vec::new(), false);
        for found in wanted {
            let (crd, was_served, count) =
                (found.object.outline(), is_served_as_wanted(&found), writes.operations.len());
            let is_used =
                others.iter().map(|it| &it.object.body).chain(hooks).any(|it| crd::serves(&found.object.body, it));
            let is_established =
                found.live.as_ref().is_some_and(|live| condition(live, "Established", "True").is_some());
            writes.add(context, options, found);
            let is_written = writes.operations.len() > count;
            has_dependants |= is_written && is_used;
            unserved.extend((is_written && (is_used || !was_served) || !is_established).then_some(crd));
        }
        // The API server takes a moment to serve a kind, and another to check resources by its new schema.
        if lacks_kinds || has_dependants {
            writes.operations.push(ObjectOperation::AwaitCrds { crds: std::mem::take(&mut unserved), ends_step: true });
        }
        for found in others {
            writes.add(context, options, found);
        }
        if !unserved.is_empty() {
            writes.operations.push(ObjectOperation::AwaitCrds { crds: unserved, ends_step: false });
        }
        writes
    }

    /// Finds what is wrong with the manifest itself.
    fn check(&mut self, context: &Context, wanted: &[Found], options: &Options, hooks: &[Value]) {
        let is_written = |found: &&Found| {
            !matches!(claim(context, options, found), Claim::LeftOut(_))
                && crds::loss(context, options, found) != Loss::StepBack
        };
        // A step has applied `crds/` by now, and only a plan has not.
        let assumed = options.crds.iter().filter(|_| options.tries_all);
        let templated =
            || wanted.iter().filter(|found| found.kind() == CRD).filter(is_written).map(|it| &it.object.body);
        let crds = || templated().chain(hooks).chain(assumed.clone()).filter(|it| it["kind"] == CRD);
        let mut seen = BTreeSet::new();
        for Found { object, .. } in wanted {
            let (body, reference) = (&object.body, object.reference.clone());
            let fields = [
                ("apiVersion", &body["apiVersion"]),
                ("kind", &body["kind"]),
                ("metadata.name", &body["metadata"]["name"]),
            ];
            self.refusals.extend(match fields.into_iter().find(|(_, value)| text(value).is_empty()) {
                Some((field, _)) => Some(Refusal::Incomplete(reference, field)),
                None if !seen.insert(object.key()) => Some(Refusal::Repeated(reference)),
                None if object.is_served() || crds().any(|crd| crd::serves(crd, body)) => None,
                None => Some(Refusal::NotServed { object: reference, api_version: text(&body["apiVersion"]).into() }),
            });
        }
    }

    fn add(&mut self, context: &Context, options: &Options, found: Found) {
        let (claim, reference) = (claim(context, options, &found), found.object.reference.clone());
        match (&claim, crds::loss(context, options, &found), &found.in_use) {
            (Claim::LeftOut(why), ..) => {
                self.left_out.push(found.object.outline().body);
                return self.keep(found, why, None);
            }
            (Claim::Refused(refusal), ..) => self.refusals.push(refusal.clone()),
            (_, Loss::StepBack, _) => {
                // The revision that wrote the CRD will leave the history, so the CRD itself must say which chart that was.
                let mut note = json!({});
                crd::note_writer(&mut note, found.written_by.as_ref());
                let is_noted =
                    found.live.as_ref().is_some_and(|live| crd::noted_writer(live) == crd::noted_writer(&note));
                return self.keep(found, NEWER_CRD, (!is_noted).then_some((OWN_MANAGER, note)));
            }
            (_, Loss::IfUnused, Some(used)) => {
                self.refusals.push(Refusal::CrdInUse { object: reference.clone(), used: used.clone() });
            }
            (Claim::Shared, ..) => self.shared.push(found.object.outline().body),
            _ => {}
        }
        let refusal = found.trial.as_ref().and_then(|trial| trial.applied.as_ref().err());
        self.is_client_side |= refusal.is_some_and(|error| needs_client_side(error, context.was_client_side));
        let Some(write) = write(context, options, found, &claim) else { return };
        if let Some(Err(source)) = &write.verdict
            && is_immutable(source)
            && !self
                .hook_rights
                .iter()
                .any(|role| rbac::grants(role, "delete", write.object.group(), write.object.plural()))
            && !matches!(claim, Claim::Refused(_))
        {
            let holds_data = is_data(&write.object.body);
            self.refusals.push(Refusal::Immutable { object: reference, source: source.clone(), holds_data });
        }
        self.operations.push(ObjectOperation::Write(write.into()));
    }

    fn keep(&mut self, found: Found, why: &str, mark: Option<(&'static str, Value)>) {
        let keep = Keep {
            object: found.object.outline(),
            live: found.live.unwrap_or_default(),
            why: why.into(),
            mark,
            is_abandoned: false,
        };
        self.kept.push(ObjectOperation::Keep(keep.into()));
    }
}

fn is_served_as_wanted(found: &Found) -> bool {
    let serves_all = |live: &Value| {
        crd::served_versions(&found.object.body).all(|it| crd::served_versions(live).any(|old| old == it))
    };
    found.live.as_ref().is_some_and(serves_all)
}

/// `None` if the object needs no write.
fn write(context: &Context, options: &Options, found: Found, claim: &Claim) -> Option<Write> {
    let object = as_sent(context, &found);
    let refusal = found.trial.as_ref().and_then(|trial| trial.applied.as_ref().err());
    let client_side = refusal.filter(|error| found.live.is_some() && needs_client_side(error, context.was_client_side));
    let client_side = client_side.map(|error| patches::client_side(&found, &object.body, error));
    let preparation = patches::preparation(context, &found, claim, refusal).filter(|_| client_side.is_none());
    let (note, mut verdict) = (note(context, &found, claim), found.trial.clone().map(verdict));
    let loses_mark = preparation.as_ref().is_some_and(hands_over_keep_mark) && !is_kept(&object.body);
    let action = match &found.live {
        None if has_expired(context, &found) => return None,
        None => Action::Create,
        Some(live) if is_spent_job(context, &found, live) || is_deleting(live) && found.deployed.is_none() => {
            verdict = None;
            Action::Recreate
        }
        Some(live)
            if may_recreate(options, &object)
                && (is_deleting(live) || refusal.is_some_and(is_immutable) && matches!(verdict, Some(Ok(_)))) =>
        {
            Action::Recreate
        }
        Some(_) if matches!(claim, Claim::FromGitOps | Claim::FromOthers) => Action::TakeOver,
        Some(_) if matches!(claim, Claim::FromRelease(_)) => Action::Change,
        Some(live) => {
            let manager = object.manager.as_deref().unwrap_or(HELM_MANAGER);
            let (changes, takes_fields) = match &verdict {
                Some(Ok(after)) => {
                    (differ(live, after), applied_fields(live, manager) != applied_fields(after, manager))
                }
                Some(Err(_)) => (true, true),
                None => (guess(context, &found, &object, live) != Guess::Unchanged, false),
            };
            // What the release no longer renders goes only once its fields are handed over, so no dry run shows that.
            let drops_fields = preparation.is_some() && found.earlier().any(|earlier| *earlier != found.object.body);
            if changes || drops_fields || loses_mark || note.is_some() {
                Action::Change
            } else if preparation.is_some() || takes_fields && client_side.is_none() {
                Action::HandOver
            } else {
                return None;
            }
        }
    };
    let mark = loses_mark.then(|| json!({"metadata": {"annotations": {RESOURCE_POLICY: "keep"}}}));
    let earlier = found.deployed.into_iter().chain(found.attempted).chain(mark).collect();
    Some(Write {
        action,
        object,
        rendered: found.object.body,
        live: found.live,
        earlier,
        note,
        preparation,
        client_side,
        may_be_mistyped: context.was_client_side,
        verdict,
    })
}

/// An object that was kept and is wanted again loses the mark that it got then, once the release holds that field.
fn hands_over_keep_mark(preparation: &Value) -> bool {
    let annotations = applied_fields(preparation, HELM_MANAGER).map(|fields| &fields["f:metadata"]["f:annotations"]);
    annotations.is_some_and(|annotations| annotations.get(format!("f:{RESOURCE_POLICY}")).is_some())
}

/// For an object that is absent: whether it is a Job that has done this very work, and has gone by its TTL.
fn has_expired(context: &Context, found: &Found) -> bool {
    let is_same = found.deployed.as_ref().is_some_and(|it| it["spec"] == found.object.body["spec"]);
    found.object.expires() && is_same && !context.holds_jobs
}

/// Of two refusals, the one that says more.
fn verdict(Trial { applied, otherwise }: Trial) -> Result<Value, ClusterError> {
    match (applied, otherwise) {
        (Err(first), Some(Err(_))) if is_mistyped(&first) && !needs_client_side(&first, false) => Err(first),
        (applied, otherwise) => otherwise.unwrap_or(applied),
    }
}

/// A Job of an earlier revision that would have expired by now, had its TTL not been withheld, and that must run again.
fn is_spent_job(context: &Context, found: &Found, live: &Value) -> bool {
    let is_held =
        found.kind() == "Job" && live["spec"][TTL].is_null() && found.earlier().any(|it| !it["spec"][TTL].is_null());
    let is_changed = found.earlier().last().is_some_and(|earlier| earlier["spec"] != found.object.body["spec"]);
    is_held
        && context.began.is_none_or(|began| created_at(live) < began)
        && outcome(live).is_some_and(|has_succeeded| !has_succeeded || is_changed)
}

fn note(context: &Context, found: &Found, claim: &Claim) -> Option<Value> {
    let (live, mut note) = (found.live.as_ref()?, json!({}));
    if matches!(claim, Claim::FromOthers) {
        note["metadata"]["annotations"] = json!({TAKEN_OVER: "true", RESOURCE_POLICY: "keep"});
    }
    if let Claim::FromRelease(release) = claim {
        let earlier =
            taken_from(live).map(|(namespace, name)| format!("{namespace}/{name}")).filter(|it| it != release);
        note["metadata"]["annotations"][TAKEN_FROM] =
            earlier.chain([release.clone()]).collect::<Vec<_>>().join(",").into();
    }
    // A note that is out of date would let a lower version of the chart take fields away.
    if crd::noted_writer(live) != Writer::NotAnnotated
        && found.kind() == CRD
        && (crds::outranks(context, found) || !crds::is_same_chart(context, found))
    {
        crd::note_writer(&mut note, context.chart.as_ref());
    }
    (note != json!({})).then_some(note)
}

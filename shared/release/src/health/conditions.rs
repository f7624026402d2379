//! Judges the kinds that run no pods. A condition's message is always left out, since it may quote anything.

use podless_helm::{
    health_check::{HealthCheck, Status},
    manifest::{condition, identity, items, text},
};
use serde_json::Value;

use super::{
    seen::{Seen, since},
    trouble::{Grade, Trouble},
};

const GATEWAY_API: &str = "gateway.networking.k8s.io";
const UNSEEN: &str = "its controller has not seen the change";

pub fn judge(seen: &Seen<'_>) -> Option<Trouble> {
    let live = seen.live;
    let [group, kind, ..] = identity(live, "");
    match (group, kind) {
        _ if live["metadata"]["deletionTimestamp"].is_string() => {
            Some(Trouble::settling(text(&live["metadata"]["deletionTimestamp"]).parse().ok(), "it is being deleted"))
        }
        // A claim may be pending until a pod needs it, and then that pod's workload tells.
        ("", "PersistentVolumeClaim") => {
            (live["status"]["phase"] == "Lost").then(|| Trouble::new(Grade::Failing, "its volume is lost"))
        }
        // It is unavailable whenever its only pod is replaced.
        ("apiregistration.k8s.io", "APIService") => awaiting(&live["status"], "Available"),
        (GATEWAY_API, _) => by_gateway_api(live),
        _ => by_kstatus(live, seen.printed),
    }
}

pub fn by_rule(live: &Value, check: &HealthCheck) -> Option<Trouble> {
    match check.evaluate(live) {
        _ if is_stale(live, &live["status"]) => Some(Trouble::settling(None, UNSEEN)),
        Ok(Status::Current) => None,
        Ok(Status::Failed) => Some(Trouble::new(Grade::Final, "its health check says that it has failed")),
        Ok(Status::InProgress) => Some(Trouble::settling(None, "its health check says that it is in progress")),
        Ok(Status::Undecided) => Some(Trouble::settling(None, "its health check does not say that it is current")),
        Err(error) => Some(Trouble::settling(None, format!("in its health check, {error}"))),
    }
}

/// By the conventions of kstatus, which Flux and Helm follow.
fn by_kstatus(live: &Value, printed: &[String]) -> Option<Trouble> {
    let (status, ready) = (&live["status"], find(&live["status"], "Ready"));
    let has_status = status.as_object().is_some_and(|status| !status.is_empty());
    // Some of the printed conditions appear only if something is wrong.
    let awaited = printed.iter().find(|name| *name == "Ready").or(printed.first().filter(|_| !has_status));
    if is_stale(live, status) || ready.is_some_and(|ready| is_stale(live, ready)) {
        return Some(Trouble::settling(None, UNSEEN));
    } else if let Some(stalled) = condition(live, "Stalled", "True") {
        return Some(Trouble::new(Grade::Final, says(stalled)));
    } else if let Some(reconciling) = condition(live, "Reconciling", "True") {
        return Some(settling(reconciling));
    }
    match ready {
        // cert-manager says `Issuing` where others say `Reconciling`.
        Some(ready) if ready["status"] == "False" && condition(live, "Issuing", "True").is_none() => {
            Some(Trouble::new(Grade::Failing, says(ready)))
        }
        Some(_) => awaiting(status, "Ready"),
        None => awaiting(status, awaited?),
    }
}

/// A route has a status for each of its parents, a policy for each of its ancestors, and a Gateway for each listener.
fn by_gateway_api(live: &Value) -> Option<Trouble> {
    let (status, kind) = (&live["status"], text(&live["kind"]));
    let is_unattached = kind.ends_with("Route") && items(&live["spec"]["parentRefs"]).next().is_none();
    if kind == "ReferenceGrant" || is_unattached {
        return None;
    }
    // A controller may leave behind the status for a parent that the route no longer has.
    let is_current = |part: &&Value| {
        let mut conditions = items(&part["conditions"]).peekable();
        conditions.peek().is_some() && conditions.all(|condition| !is_stale(live, condition))
    };
    let attachments = ["parents", "ancestors"].iter().flat_map(|list| items(&status[list]));
    let own = attachments.chain([status]).filter(is_current).collect::<Vec<_>>();
    if own.is_empty() {
        return Some(Trouble::settling(None, UNSEEN));
    }
    let parts = own.iter().copied().chain(items(&status["listeners"]).filter(is_current));
    let conditions = parts.flat_map(|part| items(&part["conditions"])).collect::<Vec<_>>();
    let is_refusal = |it: &&&Value| {
        matches!(text(&it["type"]), "Accepted" | "ResolvedRefs") && it["status"] == "False" && it["reason"] != "Pending"
    };
    let is_unprogrammed = |it: &&&Value| it["type"] == "Programmed" && it["status"] != "True";
    (conditions.iter().find(is_refusal).map(|it| Trouble::new(Grade::Failing, says(it))))
        .or_else(|| own.iter().find_map(|part| awaiting(part, "Accepted")))
        .or_else(|| conditions.iter().find(is_unprogrammed).map(|it| settling(it)))
        .or_else(|| awaiting(status, "Programmed").filter(|_| kind == "Gateway"))
}

/// It is settling until this condition is true.
fn awaiting(status: &Value, name: &str) -> Option<Trouble> {
    match find(status, name) {
        Some(found) => (found["status"] != "True").then(|| settling(found)),
        None => Some(Trouble::settling(None, format!("it has no condition {name} yet"))),
    }
}

fn find<'a>(status: &'a Value, name: &str) -> Option<&'a Value> {
    items(&status["conditions"]).find(|condition| condition["type"] == name)
}

fn is_stale(live: &Value, part: &Value) -> bool {
    part["observedGeneration"].as_i64().is_some_and(|seen| Some(seen) < live["metadata"]["generation"].as_i64())
}

fn settling(condition: &Value) -> Trouble {
    // The Gateway API's CRDs give a new object conditions that are dated 1970.
    Trouble::settling(since(condition).filter(|time| time.as_second() > 0), says(condition))
}

fn says(condition: &Value) -> String {
    let reason = Some(text(&condition["reason"])).filter(|it| !it.is_empty() && it.chars().all(char::is_alphanumeric));
    let reason = reason.map(|reason| format!(": {reason}")).unwrap_or_default();
    format!("{} is {}{reason}", text(&condition["type"]), text(&condition["status"]))
}

//! Every way in which podless is meant to differ from Helm. Any other difference fails the comparison.
//!
//! The first entries change what Helm is asked to do, or how the order of writes is read. The rest excuse a difference
//! that was found. That post-delete hooks wait until the objects are gone needs no entry, since the calls are the same.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{
    compare::{self, Difference, Facts, Subject},
    order::is_hook,
    rendering::{name, objects},
    snapshot::{Snapshot, items, text},
    story::{Action, Apply, Fault},
};

const OWN_PREFIX: &str = "packages.eks.amazonaws.com/";
const CRD: &str = "CustomResourceDefinition";
const HOLD_DATA: [&str; 4] = ["PersistentVolumeClaim", "PersistentVolume", "Namespace", CRD];
const RECORDS_KEPT: usize = 5;

/// Helm applies `crds/` only on an install, and podless also before each upgrade. So the test applies them for Helm,
/// but those of a lower version of the chart only if they add a field or a version, and take none away.
pub fn crd_is_upgraded(live: &Value, wanted: &Value, goes_back: bool) -> bool {
    let (live, wanted) = (schema_fields(live), schema_fields(wanted));
    !goes_back || live.is_subset(&wanted) && live != wanted
}

/// A first install that failed is retried as an install, so that its install hooks run.
pub const RETRY_OF_AN_INSTALL: &[&str] = &["install", "--replace"];

/// podless deletes custom resources before their operator, so one line of the order stands for a run of deletions.
pub const ANY_DELETIONS: &str = "delete objects";

/// podless applies the CRDs among the templates before all other kinds, so that their resources can follow.
pub fn is_out_of_order(plural: &str) -> bool {
    plural == "customresourcedefinitions"
}

/// A change of an immutable field stalls before any write, and makes no revision. Helm is then not run, so podless
/// must have left its cluster as Helm's still is.
pub fn stalled_before_any_write(before: &Snapshot, now: &Snapshot) -> bool {
    now.records.keys().last() == before.records.keys().last()
}

pub fn is_intended(difference: &Difference, facts: &Facts) -> bool {
    let field: Vec<_> = difference.field.iter().map(String::as_str).collect();
    match &difference.subject {
        Subject::Object(path) => {
            let (helm, podless) = (facts.now.helm.objects.get(path), facts.now.podless.objects.get(path));
            let Some(object) = helm.or(podless) else { return false };
            let case = ObjectCase { difference, facts, field: &field, path, object };
            let entries = [
                ObjectCase::own_marks_on_hooks_and_crds,
                ObjectCase::crds_of_the_folder_are_marked_keep,
                ObjectCase::data_is_kept_on_upgrade,
                ObjectCase::a_crd_loses_no_field_by_going_back,
                ObjectCase::leftovers_of_a_failure_are_deleted,
                ObjectCase::leftover_data_is_marked_keep,
                ObjectCase::a_refused_attempt_may_leave_what_is_kept,
                ObjectCase::an_item_of_a_list_is_kept_if_it_asks,
                ObjectCase::an_attempt_stops_at_a_refusal,
                ObjectCase::a_ttl_is_set_after_the_outcome,
                ObjectCase::an_expired_job_is_not_made_again,
                ObjectCase::a_key_dropped_from_string_data_is_removed,
            ];
            entries.iter().any(|entry| entry(&case))
        }
        Subject::Record(revision) => {
            let case = RecordCase { difference, facts, field: &field, revision: *revision };
            let entries = [
                RecordCase::own_marks,
                RecordCase::times_differ,
                RecordCase::failures_are_described_differently,
                RecordCase::a_failed_delete_hook_is_recorded,
                RecordCase::repeated_failures_are_pruned,
                RecordCase::five_are_kept,
            ];
            entries.iter().any(|entry| entry(&case))
        }
        Subject::Order | Subject::Printed => false,
    }
}

struct ObjectCase<'a> {
    difference: &'a Difference,
    facts: &'a Facts<'a>,
    field: &'a [&'a str],
    path: &'a str,
    /// As Helm's cluster has it, or else as podless's has it.
    object: &'a Value,
}

impl ObjectCase<'_> {
    /// A hook carries its attempt, and a CRD the chart that wrote it.
    fn own_marks_on_hooks_and_crds(&self) -> bool {
        (is_hook(self.object) || self.object["kind"] == CRD) && self.adds_mark(|key| key.starts_with(OWN_PREFIX))
    }

    /// A CRD from `crds/` gets `helm.sh/resource-policy: keep`, so that Helm spares it if it moves to the templates.
    fn crds_of_the_folder_are_marked_keep(&self) -> bool {
        self.object["kind"] == CRD && !is_owned(self.object) && self.adds_mark(|key| key == "helm.sh/resource-policy")
    }

    /// An upgrade or a rollback deletes no volume, namespace or CRD. The uninstall no longer knows of what was kept.
    fn data_is_kept_on_upgrade(&self) -> bool {
        let holds_data = HOLD_DATA.contains(&text(&self.object["kind"]));
        let is_uninstalled =
            self.facts.now.helm.records.is_empty() && self.facts.before.helm.objects.contains_key(self.path);
        holds_data && self.field.is_empty() && self.difference.helm.is_null() && !is_uninstalled
    }

    /// A CRD loses a field or a version only to a higher version of the chart, so a rollback leaves it as it is.
    fn a_crd_loses_no_field_by_going_back(&self) -> bool {
        let (before, now) = (&self.facts.before.podless, &self.facts.now.podless);
        let Some(kept) = now.objects.get(self.path).filter(|kept| kept["kind"] == CRD) else { return false };
        let is_untouched = || before.objects.get(self.path).is_some_and(|old| old["spec"] == kept["spec"]);
        let applies: Vec<_> = self.facts.actions.iter().filter_map(Action::apply).collect();
        let went_back = match applies[..] {
            [.., last] if last.fault.is_some() && last.rolls_back => true,
            // A failed attempt, or an uninstall, may leave alone what an earlier action kept.
            [.., last] if last.fault.is_some() || now.records.is_empty() => is_untouched(),
            [.., earlier, last] => is_untouched() && last.archive < earlier.archive,
            _ => false,
        };
        let mut known = self.facts.has_more_fields.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
        let has_more = || !schema_fields(kept).is_subset(&schema_fields(self.object));
        went_back && *known.entry(self.path.into()).or_insert_with(has_more)
    }

    /// After a failed attempt Helm loses track of objects, since it prunes against one revision. podless deletes them.
    fn leftovers_of_a_failure_are_deleted(&self) -> bool {
        let has_failed = self.facts.actions.iter().any(|action| action.fault().is_some());
        self.is_only_in_helms_cluster() && has_failed && is_owned(self.object) && !self.is_kept() && !self.is_wanted()
    }

    /// If such a leftover holds data, podless keeps it too. It marks it, so that real Helm would spare it as well.
    fn leftover_data_is_marked_keep(&self) -> bool {
        let is_marked = self.adds_mark(|key| key == "helm.sh/resource-policy");
        HOLD_DATA.contains(&text(&self.object["kind"])) && is_marked && !self.is_wanted()
    }

    /// The two may stop at different objects when one is refused, and what the chart asks to keep then stays for good.
    fn a_refused_attempt_may_leave_what_is_kept(&self) -> bool {
        let was_refused = self.facts.actions.iter().any(|action| action.fault() == Some(Fault::Refusal));
        let last = self.facts.actions.iter().filter_map(Action::apply).next_back();
        let is_final = !self.is_wanted() || last.is_some_and(|last| last.fault == Some(Fault::Refusal));
        was_refused && self.field.is_empty() && self.is_kept() && is_final
    }

    /// Helm's uninstall looks for `helm.sh/resource-policy` only on a list itself, and podless on each of its items.
    fn an_item_of_a_list_is_kept_if_it_asks(&self) -> bool {
        let manifest = self.facts.before.helm.records.values().last().map_or("", |record| text(&record["manifest"]));
        let documents = podless_core::util::yaml::manifest_nodes(manifest).unwrap_or_default();
        let is_listed = |list: Value| items(&list["items"]).any(|item| name(item) == name(self.object));
        let is_uninstalled = self.facts.now.helm.records.is_empty() && self.difference.helm.is_null();
        is_uninstalled
            && self.field.is_empty()
            && self.is_kept()
            && documents.into_iter().map(Value::from).any(is_listed)
    }

    /// podless stops at the first kind with a refused object, and Helm goes on with some others. Until an attempt or a
    /// rollback has applied every object again, only the hooks and the records can be compared.
    fn an_attempt_stops_at_a_refusal(&self) -> bool {
        let reached_the_objects = |apply: &&Apply| {
            apply.rolls_back || !matches!(apply.fault, Some(Fault::Hook("pre-install" | "pre-upgrade")))
        };
        let last = self.facts.actions.iter().filter_map(Action::apply).rfind(reached_the_objects);
        let was_rolled_back = |apply: &Apply| apply.rolls_back && self.facts.now.helm.newest("deployed").is_some();
        let is_half_applied = last.is_some_and(|last| {
            matches!(last.fault, Some(Fault::Refusal | Fault::Immutable)) && !was_rolled_back(last)
        });
        is_half_applied && !is_hook(self.object) && !self.facts.now.helm.records.is_empty()
    }

    /// A Job's TTL is set only once its outcome is recorded, in a write of its own.
    fn a_ttl_is_set_after_the_outcome(&self) -> bool {
        let ours = self.facts.now.podless.objects.get(self.path).unwrap_or(&Value::Null);
        let is_running =
            !items(&ours["status"]["conditions"]).any(|it| it["type"] == "Complete" || it["type"] == "Failed");
        self.object["kind"] == "Job"
            && match self.field {
                ["owners", _, "f:spec f:ttlSecondsAfterFinished"] => true,
                ["spec", "ttlSecondsAfterFinished"] => self.difference.podless.is_null() && is_running,
                _ => false,
            }
    }

    /// Helm makes a Job again on each upgrade after its TTL has deleted it. podless does so only if the Job changed.
    fn an_expired_job_is_not_made_again(&self) -> bool {
        let before = &self.facts.before.podless;
        let had_expired = before.seen.contains(self.path) && !before.objects.contains_key(self.path);
        let has_ttl = self.object["kind"] == "Job" && self.object["spec"]["ttlSecondsAfterFinished"].is_number();
        let wanted = |snapshot: &Snapshot| {
            let manifest = text(&snapshot.records.values().last()?["manifest"]);
            objects(manifest).ok()?.into_iter().find(|it| name(it) == name(self.object))
        };
        let is_unchanged = || wanted(before).is_some_and(|old| Some(old) == wanted(&self.facts.now.podless));
        self.is_only_in_helms_cluster() && had_expired && has_ttl && is_unchanged()
    }

    /// The API server turns `stringData` into `data` that nobody owns, so with Helm a dropped key stays for ever.
    fn a_key_dropped_from_string_data_is_removed(&self) -> bool {
        let ["data", key] = self.field else { return false };
        let has_owner = items(&self.object["metadata"]["managedFields"]).any(|entry| {
            ["f:data", "f:stringData"].iter().any(|section| !entry["fieldsV1"][section][format!("f:{key}")].is_null())
        });
        self.object["kind"] == "Secret" && self.difference.podless.is_null() && !has_owner
    }

    /// Whether Helm's newest manifest has it. Once the release is uninstalled, its last manifest counts.
    fn is_wanted(&self) -> bool {
        let (before, now) = (&self.facts.before.helm, &self.facts.now.helm);
        let records = now.records.values().chain(before.records.values());
        let wanted = records.max_by_key(|record| record["version"].as_u64()).map(|it| objects(text(&it["manifest"])));
        wanted.is_some_and(|wanted| wanted.map_or(true, |all| all.iter().any(|it| name(it) == name(self.object))))
    }

    fn is_kept(&self) -> bool {
        self.object["metadata"]["annotations"]["helm.sh/resource-policy"] == "keep"
    }

    fn is_only_in_helms_cluster(&self) -> bool {
        self.field.is_empty() && self.difference.podless.is_null()
    }

    /// Whether podless has a label or an annotation with such a key, or owns one, and Helm does not.
    fn adds_mark(&self, is_meant: impl Fn(&str) -> bool) -> bool {
        let key = match self.field {
            ["metadata", "labels" | "annotations", key] => Some(*key),
            ["owners", _, field] => ["f:metadata f:labels f:", "f:metadata f:annotations f:"]
                .iter()
                .find_map(|section| field.strip_prefix(section)),
            _ => None,
        };
        self.difference.helm.is_null() && key.is_some_and(is_meant)
    }
}

/// Whether the object came from a release's templates, and is no hook.
fn is_owned(object: &Value) -> bool {
    object["metadata"]["annotations"]["meta.helm.sh/release-name"].is_string()
}

/// A CRD's versions, and the path of each field of each.
fn schema_fields(crd: &Value) -> BTreeSet<Vec<String>> {
    let schema = |version: &Value| (text(&version["name"]).to_owned(), version["schema"].clone());
    let leaves = compare::fields(&items(&crd["spec"]["versions"]).map(schema).collect(), &Value::Null);
    leaves.into_iter().map(|(path, ..)| path).filter(|path| path.last().is_some_and(|last| last == "type")).collect()
}

struct RecordCase<'a> {
    difference: &'a Difference,
    facts: &'a Facts<'a>,
    field: &'a [&'a str],
    revision: u64,
}

impl RecordCase<'_> {
    /// A record says which Package it belongs to, and how far its attempt has come.
    fn own_marks(&self) -> bool {
        matches!(self.field, ["secret", "labels" | "annotations", key] if key.starts_with(OWN_PREFIX))
    }

    /// The two clusters do not act at the same instant. Both must have set the time, though.
    fn times_differ(&self) -> bool {
        let is_set = |time: &Value| !text(time).is_empty() && !text(time).starts_with("0001-");
        match self.field {
            ["info", "last_deployed" | "deleted"] | ["hooks", _, "last_run", "started_at" | "completed_at"] => {
                is_set(&self.difference.helm) && is_set(&self.difference.podless)
            }
            // Which of these two a record has depends on how often it was written.
            ["secret", "labels", "createdAt" | "modifiedAt"] => true,
            _ => false,
        }
    }

    /// Each says in its own words why a revision failed.
    fn failures_are_described_differently(&self) -> bool {
        self.field == ["info", "description"]
            && self.has_failed(self.revision)
            && !text(&self.difference.podless).is_empty()
    }

    /// Helm saves nothing after a `pre-delete` hook has failed, so its record says for ever that the hook is running.
    fn a_failed_delete_hook_is_recorded(&self) -> bool {
        let is_uninstalling =
            self.facts.now.helm.records.get(&self.revision).is_some_and(|it| it["info"]["status"] == "uninstalling");
        is_uninstalling
            && match self.field {
                ["hooks", _, "last_run", "phase"] => {
                    self.difference.helm == "Running" && self.difference.podless == "Failed"
                }
                ["hooks", _, "last_run", "completed_at"] => self.difference.helm.is_null(),
                _ => false,
            }
    }

    /// Of a run of failed revisions and their rollbacks, only the last failure and what follows it are kept.
    fn repeated_failures_are_pruned(&self) -> bool {
        let records = &self.facts.now.helm.records;
        let is_rollback = |record: &Value| text(&record["info"]["description"]).starts_with("Rollback to");
        let run =
            records.range(self.revision..).take_while(|(number, it)| self.has_failed(**number) || is_rollback(it));
        self.is_pruned() && run.skip(1).any(|(number, _)| self.has_failed(*number))
    }

    /// Helm keeps every revision here, and podless drops the oldest that are not deployed.
    fn five_are_kept(&self) -> bool {
        let (before, now) = (self.facts.before, self.facts.now);
        if before.helm.records.contains_key(&self.revision) && !before.podless.records.contains_key(&self.revision) {
            // It was judged when it was pruned.
            return self.is_pruned();
        }
        let all: BTreeSet<_> = before.podless.records.keys().chain(now.podless.records.keys()).copied().collect();
        let spare = all.iter().filter(|revision| Some(**revision) != before.podless.newest("deployed"));
        self.is_pruned()
            && spare.take(all.len().saturating_sub(RECORDS_KEPT)).any(|revision| *revision == self.revision)
    }

    fn is_pruned(&self) -> bool {
        let is_deployed = self.facts.now.helm.newest("deployed") == Some(self.revision);
        self.field.is_empty() && self.difference.podless.is_null() && !is_deployed
    }

    fn has_failed(&self, revision: u64) -> bool {
        self.facts.now.helm.records.get(&revision).is_some_and(|record| record["info"]["status"] == "failed")
    }
}

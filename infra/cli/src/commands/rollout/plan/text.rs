//! A plan for a terminal, and the words that Markdown shares with it.

use std::collections::{BTreeMap, BTreeSet};

use podless_core::util::text::{count, shorten, some};
use podless_fleet::view::rollout::{change_lines, left_over};
use podless_rollouts::admin::{Group, Plan, PlannedWave};
use podless_sets::forecast::{ErrorKind, Forecast, Intent, ObjectChange, Operation};

use crate::output::{self, Cell, Tone};

/// The most lines that are shown of one object's diff. `-o json` has more.
const CHANGED_LINES: usize = 80;
const CREATED_LINES: usize = 30;
const LINE_WIDTH: usize = 200;
const CRD: &str = "CustomResourceDefinition";

pub const WAVE_COLUMNS: [&str; 4] = ["WAVE", "CLUSTERS", "GATES", "ADD-ONS"];

pub fn render(plan: &Plan) -> String {
    let mut lines = vec![format!("Plan for {}", plan.name)];
    lines.extend(hazards(plan).map(|hazard| Cell::toned(&hazard, Tone::Bad).0));
    lines.extend(change_lines(&plan.change_list).into_iter().map(|line| Cell::from(line).0));
    lines.push(output::table(WAVE_COLUMNS, plan.waves.iter().map(wave_row)));
    for group in shown(plan) {
        lines.extend([String::new(), Cell::from(heading(group)).0]);
        for line in body(&group.forecast) {
            lines.push(format!(
                "  {}",
                match line.chars().next() {
                    Some('+') => Cell::toned(&line, Tone::Good).0,
                    Some('-' | '!') => Cell::toned(&line, Tone::Bad).0,
                    Some('~' | '?') => Cell::toned(&line, Tone::Busy).0,
                    _ => Cell::from(line).0,
                }
            ));
        }
    }
    lines.push(String::new());
    lines.extend(closing(plan));
    lines.join("\n")
}

/// What can hurt, which is said before anything else.
pub fn hazards(plan: &Plan) -> impl Iterator<Item = String> {
    plan.addons.iter().flat_map(|Group { name, clusters, forecast }| {
        forecast.hazards.iter().map(move |hazard| format!("Take care: on {}, {name} {hazard}", some(clusters)))
    })
}

pub fn shown(plan: &Plan) -> impl Iterator<Item = &Group> {
    plan.addons.iter().filter(|it| {
        let Forecast { action, notes, hooks, drift, .. } = &it.forecast;
        *action != Intent::Unchanged || !notes.is_empty() || !hooks.is_empty() || !drift.is_empty()
    })
}

pub fn wave_row(wave: &PlannedWave) -> [String; 4] {
    let mut tally = BTreeMap::<_, usize>::new();
    for action in wave.clusters.iter().flat_map(|cluster| cluster.addons.values()) {
        *tally.entry(*action).or_default() += 1;
    }
    let tally: Vec<_> = tally.into_iter().map(|(action, number)| format!("{number} {}", word(action))).collect();
    let names: Vec<_> = wave.clusters.iter().map(|cluster| &cluster.name).collect();
    [wave.name.clone(), some(&names), wave.gates.join(", "), tally.join(", ")]
}

fn word(action: Intent) -> &'static str {
    match action {
        Intent::Install => "to install",
        Intent::Upgrade => "to upgrade",
        Intent::Uninstall => "to uninstall",
        Intent::Configure => "to configure",
        Intent::Adopt => "to adopt unchanged",
        Intent::Unchanged => "unchanged",
        Intent::Stall => "would stall",
        Intent::Unknown => "unknown",
    }
}

pub fn heading(Group { name, clusters, forecast }: &Group) -> String {
    let versions = match (&forecast.from, &forecast.to) {
        (Some(from), Some(to)) if from != to => format!(" {from} -> {to}"),
        (from, to) => {
            to.iter().chain(from).find(|version| *version != "0.0.0").map(|it| format!(" {it}")).unwrap_or_default()
        }
    };
    format!("{name}{versions}: {} on {}", word(forecast.action), some(clusters))
}

/// Each line begins with a sign: `!` for an error, `?` for a doubt, and `+`, `~` or `-` as in a diff.
pub fn body(forecast: &Forecast) -> Vec<String> {
    let mut lines: Vec<_> = forecast.errors.iter().map(|error| format!("! {error}")).collect();
    lines.extend(forecast.notes.iter().map(|note| format!("? {note}")));
    lines.extend(forecast.drift.iter().map(|drift| format!("? drift: {drift}")));
    lines.extend(forecast.hooks.iter().map(|hook| format!("  runs: {hook}")));
    lines.extend(forecast.kept.iter().map(|kept| format!("  keeps: {kept}")));
    if forecast.action == Intent::Upgrade && forecast.objects.is_empty() && forecast.notes.is_empty() {
        lines.push("  a new revision, in which no object changes".into());
    }
    // What is refused or deleted matters most.
    let mut objects: Vec<_> = forecast.objects.iter().collect();
    objects.sort_by_key(|change| (change.error.is_none(), change.operation != Operation::Delete));
    // A new version changes the same labels on most objects, and that is shown once.
    let mut first_with = BTreeMap::new();
    for change in objects {
        let changed = change.diff.lines().filter(|line| line.starts_with(['+', '-']));
        let changed: Vec<_> = changed.map(|line| (&line[..1], line[1..].trim())).collect();
        let is_plain = change.operation == Operation::Change
            && !change.recreated
            && change.error.is_none()
            && change.not_validated.is_none()
            && !changed.is_empty();
        let first = if is_plain { *first_with.entry(changed).or_insert(&change.object) } else { &change.object };
        if *first == change.object {
            object(change, &mut lines);
        } else {
            lines.push(format!("~ change {} (the same lines as {first})", change.object));
        }
    }
    lines
}

fn object(change: &ObjectChange, lines: &mut Vec<String>) {
    let (sign, verb, limit) = match change.operation {
        Operation::Create => ('+', "create", if change.object.kind == CRD { 0 } else { CREATED_LINES }),
        Operation::Change if change.recreated => ('~', "recreate", CHANGED_LINES),
        Operation::Change => ('~', "change", if change.object.kind == CRD { CREATED_LINES } else { CHANGED_LINES }),
        Operation::Delete => ('-', "delete", 0),
    };
    let doubt = change.not_validated.as_ref().map(|why| format!(" (not validated: {why})")).unwrap_or_default();
    lines.push(format!("{sign} {verb} {}{doubt}", change.object));
    let is_ours = matches!(change.error_kind, Some(ErrorKind::NotOwned | ErrorKind::Unsafe));
    let who = if is_ours { "podless" } else { "the cluster" };
    lines.extend(change.error.as_ref().map(|error| format!("! {who} would refuse it: {error}")));
    let indented = |line: &str| {
        let (sign, rest) = line.split_at_checked(1).unwrap_or_default();
        format!("{sign}   {}", shorten(rest, LINE_WIDTH))
    };
    lines.extend(change.diff.lines().take(limit).map(indented));
    let more = change.diff.lines().count().saturating_sub(limit);
    lines.extend((more > 0 && limit > 0).then(|| format!("@    and {}, which -o json has", count(more, "more line"))));
}

pub fn clusters_where(plan: &Plan, is: impl Fn(&Forecast) -> bool) -> usize {
    plan.addons
        .iter()
        .filter(|group| is(&group.forecast))
        .flat_map(|group| &group.clusters)
        .collect::<BTreeSet<_>>()
        .len()
}

/// What is left over, and the totals.
pub fn closing(plan: &Plan) -> Vec<String> {
    let clusters = || plan.waves.iter().flat_map(|wave| &wave.clusters);
    let mut lines = left_over(clusters().map(|cluster| (&*cluster.name, &cluster.left_over[..])));
    let total = |is: &dyn Fn(&ObjectChange) -> bool| {
        plan.addons
            .iter()
            .map(|it| it.clusters.len() * it.forecast.objects.iter().filter(|change| is(change)).count())
            .sum::<usize>()
    };
    let [created, changed, deleted] = [Operation::Create, Operation::Change, Operation::Delete]
        .map(|operation| total(&|it| it.operation == operation));
    let crds = Some(total(&|change| change.object.kind == CRD))
        .filter(|crds| *crds > 0)
        .map(|crds| format!(", of which {}", count(crds, "CRD")));
    let (changing, unknown) =
        (clusters_where(plan, Forecast::has_changes), clusters_where(plan, |it| it.action >= Intent::Stall));
    let drifted = clusters_where(plan, |forecast| !forecast.drift.is_empty());
    if drifted > 0 {
        let clusters = count(drifted, "cluster");
        lines.push(format!("Objects have drifted on {clusters}. `podless wake --repair` puts them back."));
    }
    lines.extend((!plan.notify.is_empty()).then(|| format!("Notifications: {}.", plan.notify.join("; "))));
    lines.push(match (changing, unknown) {
        (0, 0) if !plan.notify.is_empty() => "No changes on any cluster.".into(),
        (0, 0) if drifted > 0 => "The file changes nothing.".into(),
        (0, 0) => "No changes.".into(),
        (0, _) => "No changes are known.".into(),
        _ => format!(
            "On {changing} of {}: {} to create, {changed} to change and {deleted} to delete{}.",
            count(clusters().count(), "cluster"),
            count(created, "object"),
            crds.unwrap_or_default()
        ),
    });
    lines
}

#[cfg(test)]
mod tests {
    use podless_core::ObjectRef;

    use super::*;

    #[test]
    fn lines_that_change_alike_in_several_objects_are_shown_once() {
        let change = |(name, diff): (&str, &str)| ObjectChange {
            object: ObjectRef::new("Role", "", name),
            diff: diff.into(),
            ..ObjectChange::default()
        };
        let objects = [("a", "- v: 1\n+ v: 2"), ("b", "  b:\n-   v: 1\n+   v: 2"), ("c", "- v: 1\n+ v: 3")];
        let lines = body(&Forecast { objects: objects.map(change).into(), ..Forecast::default() });
        let expected = "~ change Role/a\n-    v: 1\n+    v: 2\n~ change Role/b (the same lines as Role/a)\n\
                        ~ change Role/c\n-    v: 1\n+    v: 3";
        assert_eq!(lines.join("\n"), expected);
    }
}

//! How one policy differs from the one before, and whether it lets a change through more easily.

use podless_sets::Profile;

use crate::policy::{Policy, Wave};

/// Each difference in words, with the names that the file has for the fields.
pub fn differences(old: &Policy, new: &Policy) -> Vec<String> {
    let named = |policy: &Policy, name: &str| policy.waves.iter().position(|wave| wave.name == name);
    let removed = old.waves.iter().filter(|wave| named(new, &wave.name).is_none());
    let mut found: Vec<_> = removed.map(|wave| format!("remove wave {}", wave.name)).collect();
    for wave in &new.waves {
        found.extend(match named(old, &wave.name).map(|index| fields(&old.waves[index], wave)) {
            None => Some(format!("add wave {}", wave.name)),
            Some(fields) if fields.is_empty() => None,
            Some(fields) => Some(format!("change wave {} ({})", wave.name, fields.join(", "))),
        });
    }
    let is_reordered = !new.waves.iter().filter_map(|wave| named(old, &wave.name)).is_sorted();
    let others = [
        (is_reordered, "the order of the waves"),
        (old.deadline != new.deadline, "deadline"),
        (old.rolls_back != new.rolls_back, "onFailure"),
    ];
    found.extend(others.into_iter().filter(|(differs, _)| *differs).map(|(_, what)| format!("change {what}")));
    found
}

fn fields(old: &Wave, new: &Wave) -> Vec<&'static str> {
    let all = [
        (old.clusters != new.clusters, "clusters"),
        (old.at_once != new.at_once, "atOnce"),
        (old.soak != new.soak, "soak"),
        (old.approve != new.approve, "approve"),
        (old.window != new.window, "window"),
        (old.alarms != new.alarms, "alarms"),
        (old.max_unreachable != new.max_unreachable, "maxUnreachable"),
        (old.max_failed != new.max_failed, "maxFailed"),
    ];
    all.into_iter().filter(|(differs, _)| *differs).map(|(_, field)| field).collect()
}

/// The first gate that one of these clusters has under the old policy and lacks under the new, in words.
///
/// Each cluster may come with the wave that it has been in, which then counts in place of what its labels say now.
pub fn loosened(old: &Policy, new: &Policy, clusters: &[(&Profile, Option<&str>)]) -> Option<String> {
    // A cluster that no wave matches is put into the last.
    let place = |policy: &Policy, cluster| policy.wave_of(cluster).unwrap_or(policy.waves.len().saturating_sub(1));
    let mut places = std::collections::BTreeMap::<_, Vec<_>>::new();
    for (cluster, wave) in clusters {
        let was_in = old.waves.iter().position(|it| Some(&*it.name) == *wave).unwrap_or(place(old, cluster));
        places.entry((was_in, place(new, cluster))).or_default().push(&cluster.name);
    }
    let size =
        |is_in: &dyn Fn(&(usize, usize)) -> bool| places.iter().filter(|it| is_in(it.0)).map(|it| it.1.len()).sum();
    places.iter().find_map(|(&(from, to), names)| {
        let (before, after) = (old.waves.get(from)?, new.waves.get(to)?);
        let (old_size, new_size): (usize, usize) = (size(&|it| it.0 == from), size(&|it| it.1 == to));
        let gates = [
            (before.approve && !after.approve, "its approval"),
            (after.soak < before.soak, "part of its soak"),
            (before.window.is_some() && before.window != after.window, "its window"),
            (before.alarms.iter().any(|alarm| !after.alarms.contains(alarm)), "an alarm"),
            (places.keys().any(|other| other.0 < from && other.1 >= to), "its wait for an earlier wave"),
            (after.max_failed > before.max_failed, "its limit maxFailed"),
            (after.max_unreachable > before.max_unreachable, "its limit maxUnreachable"),
            (after.at_once.of(new_size).min(new_size) > before.at_once.of(old_size), "its limit atOnce"),
        ];
        let (_, gate) = gates.into_iter().find(|(is_lost, _)| *is_lost)?;
        Some(format!("cluster {} loses {gate}", names.first()?))
    })
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use podless_sets::Selector;

    use super::*;
    use crate::policy::AtOnce;

    #[test]
    fn a_label_that_takes_a_cluster_into_another_wave_can_loosen_its_gate() {
        let cluster = Profile {
            name: "prod-1".into(),
            labels: std::collections::BTreeMap::from([("env".into(), "dev".into())]).into(),
            ..<_>::default()
        };
        let canary =
            Wave { clusters: Selector::Labels([("env".into(), vec!["dev".into()])].into()), ..Wave::named("canary") };
        let policy = Policy { waves: vec![canary, Wave { approve: true, ..Wave::named("prod") }], ..Policy::default() };
        let losses = [Some("prod"), Some("canary"), None].map(|wave| loosened(&policy, &policy, &[(&cluster, wave)]));
        assert_eq!(losses, [Some("cluster prod-1 loses its approval".into()), None, None]);
    }

    #[test]
    fn a_gate_counts_for_the_clusters_behind_it_whatever_their_wave_is_called() {
        type Edit = fn(&mut Policy);
        let cluster = |name: &str| Profile { name: name.into(), ..Profile::default() };
        let clusters = ["dev", "prod-1", "prod-2"].map(cluster);
        let canary =
            Wave { clusters: Selector::Labels([("name".into(), vec!["dev".into()])].into()), ..Wave::named("canary") };
        let prod =
            Wave { approve: true, soak: Duration::from_mins(5), at_once: AtOnce::Clusters(1), ..Wave::named("prod") };
        let old = Policy { waves: vec![canary, prod], ..Policy::default() };
        let edits: [(Edit, &str, &str); 8] = [
            (|_| {}, "", ""),
            (|it| it.waves[1].name = "rest".into(), "", "remove wave prod; add wave rest"),
            (|it| it.waves[1].soak *= 2, "", "change wave prod (soak)"),
            (|it| it.deadline *= 2, "", "change deadline"),
            (|it| it.waves[1].soak /= 2, "cluster prod-1 loses part of its soak", "change wave prod (soak)"),
            (
                |it| it.waves[1].at_once = AtOnce::Percent(100),
                "cluster prod-1 loses its limit atOnce",
                "change wave prod (atOnce)",
            ),
            (|it| drop(it.waves.remove(0)), "cluster prod-1 loses its wait for an earlier wave", "remove wave canary"),
            (
                |it| it.waves[0].clusters = Selector::default(),
                "cluster prod-1 loses its approval",
                "change wave canary (clusters)",
            ),
        ];
        for (edit, loss, words) in edits {
            let mut new = old.clone();
            edit(&mut new);
            assert_eq!(
                loosened(&old, &new, &clusters.each_ref().map(|cluster| (cluster, None))).unwrap_or_default(),
                loss
            );
            assert_eq!(differences(&old, &new).join("; "), words);
        }
    }
}

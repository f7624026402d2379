//! Puts the add-ons that have taken the same turn into one notification.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use podless_core::util::text::{count, some};
use podless_sets::notification::{Event, Notification};
use serde_json::json;

use crate::cases::Place;

/// `None` if there are no places. `causes` has those that are in trouble now.
pub fn digest(event: Event, places: &[Place], causes: &BTreeMap<Place, &str>, now: Timestamp) -> Option<Notification> {
    let (first, mut by_addon) = (places.first()?, BTreeMap::<_, Vec<_>>::new());
    for place in places {
        by_addon.entry(&place.addon).or_default().push(place);
    }
    let line = |(addon, places): (&&String, &Vec<&Place>)| {
        let clusters: Vec<_> = places.iter().map(|place| &place.cluster).collect();
        // Pods have other names on each cluster, so the first cluster's cause stands for all.
        let cause = places.iter().find_map(|place| causes.get(*place)).map(|cause| format!(": {cause}"));
        format!("{addon} on {}{}", some(&clusters), cause.unwrap_or_default())
    };
    let (lines, addons): (Vec<_>, Vec<_>) = by_addon.iter().map(|it| (line(it), (*it.0).clone())).unzip();
    let clusters = Vec::from_iter(places.iter().map(|place| place.cluster.clone()).collect::<BTreeSet<_>>());

    let target = format!("package/{} --cluster {}", first.addon, first.cluster);
    let (is, has) = if addons.len() == 1 { ("is", "has") } else { ("are", "have") };
    let (turn, remedy) = match event {
        Event::Degraded => (format!("{is} degraded"), Some(format!("Run `podless why {target}`."))),
        Event::Drifted => {
            (format!("{has} drifted"), Some(format!("Undo the edit, or run `podless wake {target} --repair`.")))
        }
        _ => (format!("{is} no longer degraded"), None),
    };
    let on = if clusters.len() == 1 { first.cluster.clone() } else { count(clusters.len(), "cluster") };
    // The summary says all that one line with no cause would.
    let lines = if causes.contains_key(first) || places.len() > 1 { lines } else { Vec::new() };
    let notification =
        Notification::new(event, &json!([places, now]), now, &format!("{} {turn} on {on}", some(&addons)));
    Some(Notification { remedy, addons, ..notification.about(&lines, clusters) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_addon_has_one_line_however_many_clusters_there_are() {
        let place = |addon: &str, number| Place { addon: addon.into(), cluster: format!("c{number:03}") };
        let places: Vec<_> = (0..300).map(|number| place("dns", number)).chain([place("web", 7)]).collect();
        let causes = places.iter().map(|place| (place.clone(), "it crashes")).collect();
        let found = digest(Event::Degraded, &places, &causes, Timestamp::UNIX_EPOCH).unwrap();
        assert_eq!(found.summary, "dns, web are degraded on 300 clusters");
        assert_eq!(
            found.details,
            ["dns on c000, c001, c002, c003, c004 and 295 more: it crashes", "web on c007: it crashes"]
        );
        assert_eq!(found.remedy.unwrap(), "Run `podless why package/dns --cluster c000`.");

        let found = digest(Event::Recovered, &places[300..], &[].into(), Timestamp::UNIX_EPOCH).unwrap();
        assert_eq!((&*found.summary, found.details.len()), ("web is no longer degraded on c007", 0));
    }
}

//! `apply` and `plan` of ten add-ons on four clusters, against a loop of `helm upgrade --install`.

use anyhow::{Result, ensure};
use futures::{TryStreamExt, stream};
use podless_testbed::{Chart, Run, fleet::Fleet};

use crate::{
    profile::{Timed, compare, time},
    report::Report,
    trial::CONCURRENCY,
};

const ADDONS: usize = 10;
const CLUSTERS: [&str; 4] = ["a", "b", "c", "d"];
/// Each measure, with its target.
const MEASURES: [(&str, f64); 3] = [("apply", 1.0), ("apply, unchanged", 0.2), ("plan, changed", 1.0)];

pub async fn measure(report: &mut Report, rounds: usize) -> Result<()> {
    let mut measured = Vec::new();
    for _ in 0..rounds {
        measured.push(round().await?);
    }
    for (index, (title, at_most)) in MEASURES.into_iter().enumerate() {
        let sides = measured.iter().map(|(ours, bare)| (&ours[index], &bare[index.min(1)]));
        let ratio = compare(report, title, ADDONS * CLUSTERS.len(), sides.unzip());
        report.hold(&format!("{title}: podless against bare Helm"), "times", [ratio], at_most);
    }
    Ok(())
}

/// podless's three measures; and the loop's install, and its upgrade, which is the baseline of the other two.
async fn round() -> Result<([Timed; 3], [Timed; 2])> {
    let (mut fleet, chart) = (Fleet::new(None)?, Chart::new("web", "1.0.0"));
    for cluster in CLUSTERS {
        fleet.add(cluster, "").await?;
    }
    fleet.put(&chart)?;
    let (fleet, archive) = (&fleet, &chart.package().await?);
    let file = |size: u32| {
        let addon = |number| {
            format!("  web-{number}: {{chart: ./charts/web, namespace: NAMESPACE, values: {{size: {size}}}}}\n")
        };
        fleet.write("addons.yaml", &format!("name: platform\naddons:\n{}", (0..ADDONS).map(addon).collect::<String>()))
    };
    let ours = async |line: &str| time(async { fleet.podless(line)?.read().await.map(drop) }).await;
    let bare = async || {
        let releases = stream::iter((0..ADDONS).flat_map(|number| CLUSTERS.map(|cluster| Ok((number, cluster)))));
        let all = releases.try_for_each_concurrent(CONCURRENCY, |(number, cluster)| async move {
            let mut helm = fleet.plane(cluster)?.helm()?;
            helm.args(["upgrade", "--install", "--create-namespace", "--set=size=1", &format!("bare-{number}")])
                .arg(archive);
            helm.arg(format!("--namespace={}-bare", fleet.namespace)).read().await.map(drop)
        });
        time(all).await
    };

    file(1)?;
    let first = (ours("apply -f addons.yaml").await?, bare().await?);
    let again = (ours("apply -f addons.yaml").await?, bare().await?);
    ensure!(fleet.revisions("d", "web-9").await? == ["deployed"], "the add-ons are not installed once");
    file(2)?;
    Ok(([first.0, again.0, ours("plan -f addons.yaml").await?], [first.1, again.1]))
}

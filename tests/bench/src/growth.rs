//! Whether ten times as many Packages take ten times as much, to delete and to put in order.

use anyhow::Result;
use podless_testbed::{ControlPlane, Crds, Embedded};

use crate::{
    report::Report,
    trial::{CLUSTER, Shape, Trial},
};

struct Spent {
    listed_while_installing: f64,
    seconds_deleting: f64,
    lists_deleting: f64,
}

pub async fn measure(report: &mut Report, rounds: usize) -> Result<()> {
    let shapes = [("a chain", Shape::Chain as fn(_) -> _, 6), ("independent Packages", Shape::Independent, 10)];
    for (title, shape, few) in shapes {
        let (mut small, mut large) = (Vec::new(), Vec::new());
        for _ in 0..rounds {
            small.push(spend(shape(few)).await?);
            large.push(spend(shape(10 * few)).await?);
        }
        let mut compare = |doing: &str, unit, figure: fn(&Spent) -> f64| {
            let name = |count| format!("{doing}: {title}, {count}");
            let (small, large) = (
                report.add(&name(few), unit, small.iter().map(figure)),
                report.add(&name(10 * few), unit, large.iter().map(figure)),
            );
            report.hold(&format!("{} against {few}", name(10 * few)), "times", [large / small], 12.0);
        };
        compare("processor time of deleting", "s", |spent| spent.seconds_deleting);
        compare("listed while installing", "kB", |spent| spent.listed_while_installing / 1e3);
        let lists = large.iter().map(|spent| spent.lists_deleting / (10 * few) as f64);
        report.hold(&format!("lists for each while deleting: {title}"), "", lists, 4.0);
    }
    Ok(())
}

async fn spend(shape: Shape) -> Result<Spent> {
    let plane = ControlPlane::start(&[Crds::Ours("packages")]).await?;
    let trial = Trial::prepare(&plane, shape).await?;
    let _podless =
        Embedded::start(CLUSTER, plane.kubeconfig(), &["--only=packages", "--set=SCAN_INTERVAL=off"]).await?;
    let listed = async |part: &str| {
        plane.metric(&format!("apiserver_response_sizes_{part}"), &[r#"resource="packages""#, r#"verb="LIST""#]).await
    };
    trial.with_podless().await?;
    let (listed_while_installing, lists) = (listed("sum").await?, listed("count").await?);
    let mut profile = trial.delete_with_podless().await?.profile;
    profile.remove("bench");
    let seconds_deleting = profile.values().map(std::time::Duration::as_secs_f64).sum();
    Ok(Spent { listed_while_installing, seconds_deleting, lists_deleting: listed("count").await? - lists })
}

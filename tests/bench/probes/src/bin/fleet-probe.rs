//! Fills a state folder with a made-up fleet, and times the embedded engine's sweep of it.

use std::{path::Path, sync::Arc, time::Instant};

use anyhow::{Context, Result, bail};
use podless_core::{
    Key, Ports, Settings, format,
    store::{Access, Record, Registration, health::Health},
};
use podless_local::{Queue, StateDir};
use serde_json::json;

const RECONCILER: &str = "packages";

#[tokio::main]
async fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let open = |state| anyhow::Ok(StateDir::create(Path::new(state))?.ports(None));
    match &arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["fill", state, clusters, records, model] => {
            fill(&open(*state)?, clusters.parse()?, records.parse()?, &format::decode(model)?).await
        }
        ["sweep", state, due] => sweep(open(*state)?, due.parse()?).await,
        _ => bail!("usage: fleet-probe fill STATE CLUSTERS RECORDS MODEL | sweep STATE DUE"),
    }
}

/// Every record is a settled copy of `model`.
async fn fill(ports: &Ports, clusters: usize, records: usize, model: &Record) -> Result<()> {
    let later = Some(ports.now() + std::time::Duration::from_hours(10));
    for cluster in (0..clusters).map(|number| format!("cluster-{number}")) {
        let access = Access::Secret { reference: cluster.clone() };
        ports.table.put(&Registration::new(&cluster, [RECONCILER.into()].into(), Settings::default(), access)).await?;
        ports.table.put(&Health::new(&cluster, RECONCILER, ports.now())).await?;
        for number in 0..records / clusters {
            let mut key = Key::new(RECONCILER, &cluster, model.key.object.clone());
            key.object.name = format!("package-{number}");
            ports.table.put(&Record { key, due: later, sweep_at: later, ..model.clone() }).await?;
        }
    }
    Ok(())
}

/// Makes that many records due first.
async fn sweep(ports: Ports, due: usize) -> Result<()> {
    let (mut clusters, mut left) = (ports.table.clusters().await?.into_iter(), due);
    while left > 0 {
        let cluster = clusters.next().context("there are too few records")?;
        for record in ports.table.records(RECONCILER, &cluster.name).await?.into_iter().take(left) {
            ports
                .table
                .put(&Record { due: Some(ports.now()), sweep_at: Some(ports.now()), resends: 0, ..record })
                .await?;
            left -= 1;
        }
    }
    let (ports, began) = (Ports { waker: Arc::new(Queue::new([RECONCILER])), ..ports }, Instant::now());
    let swept = podless_core::engine::sweep(&ports, &Settings::default(), &[RECONCILER]).await?;
    println!("{}", json!({"seconds": began.elapsed().as_secs_f64(), "scans": swept.scans, "resent": swept.resent}));
    Ok(())
}

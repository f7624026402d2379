//! The memory that reading a file takes: with a very large index, and with many add-ons that share a values file.

use std::{fmt::Write, process::Stdio, time::Duration};

use anyhow::{Result, ensure};
use podless_testbed::{Chart, Process, fleet::Fleet};
use wiremock::{Mock, MockServer, ResponseTemplate, matchers::path};

use crate::report::{Report, megabytes};

const TARGET: f64 = 150.0;
const INDEX_SIZE: usize = 120_000_000;

pub async fn measure(report: &mut Report) -> Result<()> {
    let (server, chart) = (MockServer::start().await, Chart::new("web", "1.0.0"));
    let mut index = "apiVersion: v1\nentries:\n  web:\n  - {version: 1.0.0, urls: [web.tgz]}\n".to_owned();
    for number in 0.. {
        if index.len() > INDEX_SIZE {
            break;
        }
        writeln!(index, "  chart-{number}:")?;
        for version in 0..200 {
            let about = "A chart that stands in for the thousands of versions in a large public repository";
            writeln!(index, "  - description: {about}\n    digest: {:064x}\n    keywords: [a, b, c]", version + 10)?;
            writeln!(
                index,
                "    urls:\n    - https://charts.example.com/chart-{number}-{version}.tgz\n    version: 1.0.{version}"
            )?;
        }
    }
    for (file, body) in [("/index.yaml", index.into_bytes()), ("/web.tgz", std::fs::read(chart.package().await?)?)] {
        Mock::given(path(file)).respond_with(ResponseTemplate::new(200).set_body_bytes(body)).mount(&server).await;
    }
    let mut fleet = Fleet::new(None)?;
    fleet.add("dev", "").await?;
    fleet.write(
        "addons.yaml",
        &format!("name: index\naddons: {{indexed: {{chart: web, repository: '{}'}}}}", server.uri()),
    )?;
    report.hold("apply with an index of 120 MB: peak memory", "MB", [peak_of_apply(&fleet).await?], TARGET);

    fleet.put(&chart)?;
    let mut addons = "name: shared\ndefaults: {chart: ./charts/web, valuesFiles: [values.yaml]}\naddons:\n".to_owned();
    (0..200).try_for_each(|number| writeln!(addons, "  web-{number}: {{}}"))?;
    fleet.write("addons.yaml", &addons)?;
    for (edition, name) in ["first", "second"].into_iter().enumerate() {
        let mut values = String::new();
        (0..6000).try_for_each(|key| {
            writeln!(values, "key-{key}: {{size: {edition}, names: [one, two], text: some words}}")
        })?;
        fleet.write("values.yaml", &values)?;
        let name = format!("{name} apply of 200 add-ons that share {} kB of values: peak memory", values.len() / 1000);
        report.hold(&name, "MB", [peak_of_apply(&fleet).await?], TARGET);
    }
    Ok(())
}

/// The command only reads the file and stores the rollout.
async fn peak_of_apply(fleet: &Fleet<'_>) -> Result<f64> {
    let mut child = fleet.podless("apply -f addons.yaml --no-wait")?.stdout(Stdio::null()).spawn()?;
    let (process, mut peak) = (Process(child.id().try_into()?), 0);
    loop {
        peak = process.peak_memory().unwrap_or(peak);
        if let Some(status) = child.try_wait()? {
            ensure!(status.success(), "apply ended with {status}");
            return Ok(megabytes(peak));
        }
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

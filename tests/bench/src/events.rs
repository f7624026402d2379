//! The webhook on the emulated stack, with scans off.

use std::time::Instant;

use anyhow::{Context, Result};
use jiff::Timestamp;
use podless_testbed::{Chart, ControlPlane, Crds, Stack, eventually, packages::Site};
use serde_json::json;

use crate::report::{Report, millis};

pub async fn measure(report: &mut Report, writes: usize) -> Result<()> {
    let (crds, parameters) = ([Crds::Ours("packages")], [Stack::WEBHOOK, ("ScanInterval", "off")]);
    let (plane, stack) = tokio::try_join!(ControlPlane::start(&crds), Stack::deploy(&parameters))?;
    stack.register("bench", &plane, &[]).await?;
    let site = Site::new(&plane, "bench", &[Chart::new("web", "1.0.0")]).await?;
    site.wait_quiet().await?;
    let create = async |name: &str| {
        let began = Instant::now();
        site.apply(name, json!({"packageName": "web"})).await.map(|()| millis(began.elapsed()))
    };

    let (mut hooked, mut waits, mut plain) = (Vec::new(), Vec::new(), Vec::new());
    for number in 0..writes {
        stack.drained("packages").await?;
        let (name, began) = (format!("hooked-{number}"), Timestamp::now());
        hooked.push(create(&name).await?);
        site.wait_installed(&name).await?;
        let logged =
            || async { stack.steps("packages", &format!("/{name}")).await?.into_iter().next().context("none") };
        waits.push(eventually("its step", logged).await?.started.duration_since(began).as_secs_f64());
    }
    let steps = stack.steps("packages", "").await?.iter().filter(|step| step.span.key.contains("/hooked-")).count();
    stack.register("bench", &plane, &["--no-webhook"]).await?;
    stack.drained("packages").await?;
    for number in 0..writes {
        plain.push(create(&format!("plain-{number}")).await?);
    }

    report.hold("webhook: from the write to the step's start", "s", waits, 2.0);
    report.hold("webhook: steps per Package", "", [steps as f64 / writes as f64], 3.0);
    let (hooked, plain) =
        (report.add("webhook: a write with it", "ms", hooked), report.add("webhook: a write without", "ms", plain));
    report.add("webhook: what it adds to a write", "ms", [hooked - plain]);
    Ok(())
}

//! From the start of a function's process to its first poll of the Runtime API.

use anyhow::Result;
use podless_testbed::metered::{Aws, Function, command};
use serde_json::Value;

use crate::report::{Report, millis};

pub async fn measure(report: &mut Report, rounds: usize) -> Result<()> {
    let mut names = vec!["bare".to_owned()];
    names.extend(xtask::function_names(&std::fs::read_to_string(xtask::workspace()?.join("infra/template.yaml"))?));
    let (aws, mut times) = (Aws::start("", Value::Null).await?, vec![Vec::new(); names.len()]);
    for _ in 0..rounds {
        for (name, times) in names.iter().zip(&mut times) {
            times.push(millis(Function::start(name, command(name, &aws)?).await?.cold_start().await?));
        }
    }
    let mut medians =
        names.iter().zip(times).map(|(name, times)| report.add(&format!("cold start: {name}"), "ms", times));
    let (bare, slowest) = (medians.next().unwrap_or(f64::NAN), medians.fold(0.0, f64::max));
    report.hold("cold start: the slowest against bare", "times", [slowest / bare], 10.0);
    report.hold("cold start: connections to AWS", "", [f64::from(aws.was_reached())], 0.0);
    Ok(())
}

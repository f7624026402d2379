//! The body of the CloudWatch dashboard. A reconciler that is switched off has no data, and so draws no line.

use podless_core::{
    Reconciler,
    ports::metrics::{FAILED_STEPS, OVERDUE_RECORDS, STALLED_OBJECTS, UNREACHABLE_CLUSTERS},
};
use podless_fleet::Reconcilers;
use serde_json::{Value, json};

const STACK: &str = "${AWS::StackName}";

/// JSON with one widget to a line.
pub fn dashboard(known: &Reconcilers) -> String {
    let reconcilers: Vec<_> = known.all().map(Reconciler::name).collect();
    let each = |metric: &dyn Fn(&str) -> Value| reconcilers.iter().map(|name| metric(name)).collect::<Vec<_>>();
    let steps = each(&|name| json!(["podless", FAILED_STEPS, "reconciler", name, "stack", STACK, {"label": name}]));
    let queues = |metric: &str, suffix: &str| {
        each(&|name| json!(["AWS/SQS", metric, "QueueName", format!("{STACK}-{name}{suffix}"), {"label": name}]))
    };
    let functions = |metric: &str| {
        let line =
            |name: &&str| json!(["AWS/Lambda", metric, "FunctionName", format!("{STACK}-{name}"), {"label": name}]);
        reconcilers.iter().chain(&["sweep", "ingest"]).map(line).collect()
    };
    let fleet = [STALLED_OBJECTS, UNREACHABLE_CLUSTERS, OVERDUE_RECORDS];
    let fleet = fleet.into_iter().chain(known.all().flat_map(Reconciler::alert_metrics).copied());
    let widgets = [
        ("Needs attention", "Maximum", fleet.map(|metric| json!(["podless", metric, "stack", STACK])).collect()),
        ("Steps", "SampleCount", steps.clone()),
        ("Failed steps", "Sum", steps),
        ("Waiting in the inbox", "Maximum", queues("ApproximateNumberOfMessagesVisible", "")),
        ("Dead letters", "Maximum", queues("ApproximateNumberOfMessagesVisible", "-dead")),
        ("Function errors", "Sum", functions("Errors")),
    ];
    let widgets = widgets.map(|(title, stat, metrics)| {
        let properties =
            json!({"title": title, "region": "${AWS::Region}", "stat": stat, "period": 300, "metrics": metrics});
        format!("  {}", json!({"type": "metric", "width": 8, "height": 6, "properties": properties}))
    });
    format!("{{\"widgets\": [\n{}\n]}}", widgets.join(",\n"))
}

//! What only an aggregated API server does. No CRD can behave so, which is why this one is a stand-in.

use std::sync::{Arc, Mutex, PoisonError};

use podless_core::{Next, store::Access};
use podless_testbed::{Result, scratch};
use serde_json::{Value, json};
use wiremock::{Mock, MockServer, Request, ResponseTemplate, matchers::any};

use super::{Bench, VERSIONS};

#[tokio::test]
async fn a_chart_with_no_finalizer_gets_only_the_finalize_put() -> Result<()> {
    let (bench, server) = (Bench::new().await?, MockServer::builder().start().await);
    let (namespace, name) = (&bench.group.namespace, &bench.group.name);
    bench.museum.stock(name, "web", VERSIONS);
    let chart = json!({
        "apiVersion": "registry.tkestack.io/v1",
        "kind": "Chart",
        "metadata": {"name": "web", "namespace": namespace, "uid": "u", "resourceVersion": "7", "deletionTimestamp": "2020-01-01T00:00:00Z"},
        "spec": {"name": "web", "tenantID": "t", "chartGroupName": name, "finalizers": ["chart"], "unmodelled": 1},
        "status": {"phase": "Available", "versions": [{"version": VERSIONS[0]}, {"version": VERSIONS[1]}]},
    });
    let group =
        json!({"metadata": {"name": namespace}, "spec": {"name": name, "tenantID": "t"}, "status": {"chartCount": 1}});
    let objects = Arc::new(Mutex::new((Some(chart.clone()), group)));
    let respond = move |request: &Request| {
        let (chart, group) = &mut *objects.lock().unwrap_or_else(PoisonError::into_inner);
        let (path, sent) = (request.url.path(), request.body_json::<Value>().unwrap_or_default());
        let found = match request.method.as_str() {
            "GET" if path.contains("/chartgroups/") => Some(group.clone()),
            "GET" if path.ends_with("/chartgroups") => Some(json!({"items": [group]})),
            "GET" if path.ends_with("/charts") => Some(json!({"items": Vec::from_iter(chart.clone())})),
            "GET" if path.contains("/customresourcedefinitions/") => None,
            "GET" => chart.clone(),
            _ if path.contains("/chartgroups/") => {
                group["status"] = sent["status"].clone();
                Some(group.clone())
            }
            // Any update removes a deleting object that has no finalizer.
            _ => chart.take(),
        };
        let missing =
            ResponseTemplate::new(404).set_body_json(json!({"kind": "Status", "status": "Failure", "code": 404}));
        found.map_or(missing, |found| ResponseTemplate::new(200).set_body_json(found))
    };
    Mock::given(any()).respond_with(respond).mount(&server).await;

    let (table, kubeconfig) = (&bench.stepper.ports.table, scratch("aggregated")?.join("kubeconfig"));
    let mut config: Value = serde_json::from_slice(&std::fs::read(&bench.stepper.proxy.kubeconfig)?)?;
    config["clusters"][0]["cluster"]["server"] = server.uri().into();
    std::fs::write(&kubeconfig, config.to_string())?;
    let mut cluster = table.clusters().await?.remove(0);
    cluster.access = Access::Files { paths: vec![kubeconfig], context: None };
    table.register(&cluster).await?;
    let writes = || async {
        let requests = server.received_requests().await.unwrap_or_default().into_iter();
        let writes = requests.filter(|request| request.method != "GET");
        writes
            .map(|write| {
                (format!("{} {}", write.method, write.url.path()), write.body_json::<Value>().unwrap_or_default())
            })
            .collect::<Vec<_>>()
    };

    bench.museum.refuse(VERSIONS[1], 500);
    assert!(bench.settle("web").await?.next.is_err() && writes().await.is_empty(), "not even a failure is written");
    bench.museum.shelf().faults.clear();
    assert_eq!((bench.settle("web").await?.next, bench.packages().len()), (Ok(Next::Gone), 0));

    let (lines, bodies): (Vec<_>, Vec<_>) = writes().await.into_iter().unzip();
    let api = "/apis/registry.tkestack.io/v1";
    assert_eq!(
        lines,
        [
            format!("PATCH {api}/chartgroups/{namespace}/status"),
            format!("PUT {api}/namespaces/{namespace}/charts/web/finalize")
        ]
    );
    let mut finalized = chart;
    finalized["spec"]["finalizers"] = json!([]);
    assert_eq!((&bodies[0]["status"], &bodies[1]), (&json!({"chartCount": 0}), &finalized));
    Ok(())
}

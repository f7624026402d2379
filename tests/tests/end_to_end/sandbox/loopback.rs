//! The API server dials nothing that a chart or a Node names, unless it is a URL on loopback.
//!
//! Every address here is that of the test's own listener, or is no address at all. So nothing leaves this machine even
//! if the API server does dial.

use std::{io::ErrorKind, net::TcpListener};

use anyhow::ensure;
use podless_testbed::{Result, eventually};
use serde_json::{Value, json};

use super::{Site, object, pod, reserved_node};

fn listen() -> Result<(TcpListener, u16)> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    listener.set_nonblocking(true)?;
    let port = listener.local_addr()?.port();
    Ok((listener, port))
}

fn was_dialled(listener: &TcpListener) -> bool {
    !listener.accept().is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
}

#[tokio::test]
async fn a_charts_webhook_is_not_dialled_though_its_pod_is_ready() -> Result<()> {
    let (site, (listener, port)) = (Site::new("webhooks").await?, listen()?);
    let ports = json!([{"port": 443, "targetPort": port}]);
    let service =
        object("v1", "Service", "hook", &json!({"clusterIP": "None", "selector": {"app": "hook"}, "ports": ports}));
    site.apply(&[pod("hook", "hook"), service]).await?;
    site.shows(
        "pod/hook",
        "{.status.containerStatuses[0].ready} {.status.podIP} {.status.hostIP}",
        "true 127.0.0.1 127.0.0.1",
    )
    .await?;

    let webhook = |resource: &str, client: Value| {
        let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": [resource]});
        json!({"name": format!("{resource}.hook.test"), "clientConfig": client, "rules": [rule], "timeoutSeconds": 2,
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": site.namespace}},
            "sideEffects": "None", "admissionReviewVersions": ["v1"]})
    };
    let webhooks = [
        webhook("secrets", json!({"service": {"namespace": site.namespace, "name": "hook"}})),
        // The API server does not count this address as loopback, though Linux would deliver it there.
        webhook("configmaps", json!({"url": format!("https://0.0.0.0:{port}")})),
    ];
    site.apply(&[json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": "hook"}, "webhooks": webhooks})])
        .await?;
    for (kind, expected) in [("secret generic", "no endpoints available for service"), ("configmap", "proxyconnect")] {
        let refused = || async {
            let refusal = site.refusal(&format!("create {kind} any --dry-run=server")).await;
            ensure!(refusal.contains(expected), "{refusal}");
            Ok(())
        };
        eventually("the refusal", refused).await?;
    }
    assert_eq!(site.kubectl("get endpoints,endpointslices -o=name").await?, "");
    assert!(!was_dialled(&listener));
    site.kubectl("delete validatingwebhookconfiguration/hook").await.map(drop)
}

#[tokio::test]
async fn no_kubelet_is_dialled_for_logs_or_exec() -> Result<()> {
    let (site, (listener, port)) = (Site::new("logs").await?, listen()?);
    let (node, mut web) = (reserved_node("listening"), pod("web", "web"));
    web["spec"]["nodeName"] = node["metadata"]["name"].clone();
    site.apply(&[node, web]).await?;
    let endpoint = json!({"status": {"daemonEndpoints": {"kubeletEndpoint": {"Port": port}}}});
    site.kubectl(&format!("patch node/listening --subresource=status --type=merge --patch={endpoint}")).await?;
    site.shows("pod/web", "{.status.phase}", "Running").await?;
    site.shows("node/listening", "{.status.addresses[*].address}", "127.0.0.1").await?;

    for line in ["logs web --request-timeout=10s", "exec web --request-timeout=10s -- true"] {
        let refusal = site.refusal(line).await;
        assert!(refusal.contains("dial unix no-container-runs-in-this-cluster"), "{refusal}");
    }
    assert!(!was_dialled(&listener));
    site.kubectl("delete pod/web").await?;
    site.kubectl("delete node/listening").await.map(drop)
}

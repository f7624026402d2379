//! What the ingest function makes of a call, on a state folder and with no cluster.

use std::sync::{Arc, Mutex};

use anyhow::Result;
use jiff::Timestamp;
use podless_aws::ingest::{BODY_LIMIT, Ingest, Ingested, Watched};
use podless_core::{
    Id, Key, Message, Ports, Settings, async_trait,
    ports::{PortError, Waker, eks::EksCluster},
    store::{Access, Registration, Webhook},
};
use podless_local::StateDir;
use serde_json::{Value, json};
use tempfile::TempDir;

/// Keeps what is published.
#[derive(Default)]
struct Bus(Mutex<Vec<Message>>);

#[async_trait]
impl Waker for Bus {
    async fn publish(&self, messages: &[Message]) -> Result<(), PortError> {
        self.0.lock().unwrap().extend_from_slice(messages);
        Ok(())
    }

    async fn arm(&self, _: &Key, _: &Id, _: Timestamp) -> Result<(), PortError> {
        unreachable!("the ingest function sets no timer")
    }
}

/// The clusters `a` and `b`, with the tokens `for-a` and `for-b`. In EKS they are `Prod_A` and `a`.
async fn function(state: &TempDir) -> Result<(Ingest, Arc<Bus>)> {
    let sent = Arc::new(Bus::default());
    let ports = Ports { waker: sent.clone(), ..StateDir::create(state.path())?.ports(None) };
    for (name, eks_name) in [("a", "Prod_A"), ("b", "a")] {
        let access = Access::Eks(EksCluster { name: eks_name.into(), ..EksCluster::default() });
        ports.table.register(&Registration::new(name, ["packages".into()].into(), Settings::default(), access)).await?;
        ports.table.put(&Webhook::new(name, "", ["packages".into()].into(), &format!("for-{name}"))).await?;
    }
    let watched = super::reconcilers().iter().flat_map(|reconciler| Watched::by(&**reconciler)).collect();
    Ok((Ingest { watched, ports, defaults: Settings::default(), region: "us-east-1".into() }, sent))
}

fn review(resource: &str, namespace: &str, name: &str, dry_run: bool) -> String {
    let (plural, group) = resource.split_once('.').unwrap_or((resource, ""));
    let request = json!({
        "uid": "u1", "operation": "CREATE", "name": name, "userInfo": {}, "dryRun": dry_run,
        "kind": {"group": group, "version": "v1", "kind": "Any"},
        "resource": {"group": group, "version": "v1", "resource": plural},
        "object": {"metadata": {"namespace": namespace, "name": name}, "spec": {"config": "hunter2"}},
    });
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request}).to_string()
}

#[tokio::test]
async fn every_review_is_allowed_and_only_a_right_token_wakes_its_own_cluster() -> Result<()> {
    const PACKAGES: &str = "packages.packages.eks.amazonaws.com";
    let state = tempfile::tempdir()?;
    let ((ingest, sent), package) = (function(&state).await?, review(PACKAGES, "ns", "web", false));
    for (path, body, status, expected) in [
        ("/a/for-a", package.clone(), 200, &["a Package ns/web"][..]),
        ("/b/for-b", package.clone(), 200, &["b Package ns/web"]),
        ("/b/for-a", package.clone(), 200, &[]),
        ("/a/", package.clone(), 200, &[]),
        ("/a/for-a/more", package.clone(), 200, &[]),
        ("/nobody/for-a", package.clone(), 200, &[]),
        ("/", package.clone(), 200, &[]),
        ("/a/for-a", review(PACKAGES, "ns", "web", true), 200, &[]),
        ("/a/for-a", review(PACKAGES, "ns", &"w".repeat(5_000), false), 200, &[]),
        (
            "/a/for-a",
            review("configmaps", "eksa-packages-a", "values", false),
            200,
            &["a ConfigMap eksa-packages-a/values"],
        ),
        ("/a/for-a", review("configmaps", "default", "values", false), 200, &[]),
        ("/a/for-a", review("jobs.batch", "ns", "of-another-reconciler", false), 200, &[]),
        ("/a/for-a", package[..40].into(), 400, &[]),
        ("/a/for-a", " ".repeat(BODY_LIMIT + 1), 413, &["a scan"]),
        ("/a/wrong", " ".repeat(BODY_LIMIT + 1), 413, &[]),
    ] {
        let context = json!({"timeEpoch": 0, "http": {}});
        let call =
            json!({"rawPath": path, "body": body, "headers": {}, "isBase64Encoded": false, "requestContext": context});
        let reply = ingest.answer(&serde_json::from_value(call)?).await;
        let answer: Value = serde_json::from_str(reply["body"].as_str().unwrap_or_default())?;
        assert_eq!(reply["statusCode"], status, "{path}: {reply}");
        assert!(status != 200 || answer["response"]["allowed"] == true && answer["response"]["uid"] == "u1", "{reply}");

        let messages = std::mem::take(&mut *sent.0.lock().unwrap());
        assert!(!format!("{messages:?}{reply}").contains("hunter2"));
        let describe = |message: &Message| match message {
            Message::Change(change) => format!(
                "{} {} {}/{}",
                change.cluster,
                change.kind,
                change.namespace,
                change.name.as_deref().unwrap_or_default()
            ),
            Message::Scan { cluster, .. } => format!("{cluster} scan"),
            other => format!("{other:?}"),
        };
        assert_eq!(messages.iter().map(describe).collect::<Vec<_>>(), expected, "{path}");
    }
    Ok(())
}

#[tokio::test]
async fn an_audit_log_finds_its_cluster_by_the_name_in_eks() -> Result<()> {
    let state = tempfile::tempdir()?;
    let (ingest, _) = function(&state).await?;
    for (eks_name, expected) in [("Prod_A", Some("a")), ("a", Some("b")), ("b", None)] {
        let delivery = super::batches::delivery_from(&format!("/aws/eks/{eks_name}/cluster"))?;
        match ingest.audit(&delivery).await? {
            Ingested::Published { cluster, .. } => assert_eq!(Some(&*cluster), expected),
            other => assert_eq!((other, expected), (Ingested::Unregistered { cluster: eks_name.into() }, None)),
        }
    }
    Ok(())
}

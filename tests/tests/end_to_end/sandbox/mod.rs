//! The sandbox's program, and the played node with the real controllers. `rollouts::manual` runs its page.

use podless_testbed::{ControlPlane, Result, Run, eventually};
use serde_json::{Value, json};

mod loopback;
mod node;
mod program;

/// A namespace of its own on the shared control plane that has a played node.
struct Site {
    plane: &'static ControlPlane,
    namespace: &'static str,
}

impl Site {
    async fn new(namespace: &'static str) -> Result<Self> {
        let site = Self { plane: ControlPlane::shared_played().await?, namespace };
        site.plane.create_namespace(namespace).await?;
        site.shows("serviceaccount/default", "{.metadata.name}", "default").await?;
        Ok(site)
    }

    /// The words of `line` are separated by spaces.
    async fn kubectl(&self, line: &str) -> Result<String> {
        self.plane.kubectl()?.args(["-n", self.namespace]).args(line.split(' ')).read().await
    }

    /// What `kubectl` says when it fails.
    async fn refusal(&self, line: &str) -> String {
        self.kubectl(line).await.map_or_else(|error| error.to_string(), |output| format!("it succeeded: {output}"))
    }

    async fn apply(&self, objects: &[Value]) -> Result<()> {
        let list = json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string();
        self.plane
            .kubectl()?
            .args(["-n", self.namespace, "apply", "--server-side", "-f", "-"])
            .feed(&list)
            .await
            .map(drop)
    }

    /// Waits until `kubectl get WHAT` has this text at the path.
    async fn shows(&self, what: &str, path: &str, expected: &str) -> Result<()> {
        let shown = || async {
            let mut get = self.plane.kubectl()?;
            get.args(["-n", self.namespace, "get", &format!("-o=jsonpath={path}")]).args(what.split(' '));
            let shown = get.read().await?;
            anyhow::ensure!(shown == expected, "it is {shown:?}");
            Ok(())
        };
        eventually(&format!("{path} of {what} to be {expected:?}"), shown).await
    }
}

fn object(api_version: &str, kind: &str, name: &str, spec: &Value) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "labels": {"app": name}}, "spec": spec})
}

fn pod_spec(image: &str) -> Value {
    json!({"containers": [{"name": "app", "image": image}]})
}

fn pod(name: &str, image: &str) -> Value {
    object("v1", "Pod", name, &pod_spec(image))
}

/// A node with a taint of its own name, so that it gets no other test's pods.
fn reserved_node(name: &str) -> Value {
    object("v1", "Node", name, &json!({"taints": [{"key": name, "effect": "NoSchedule"}]}))
}

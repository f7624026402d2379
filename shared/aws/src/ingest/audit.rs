//! The few fields of an `audit.k8s.io/v1` event that tell who wrote what.

use serde::Deserialize;
use serde_json::Value;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Event {
    stage: String,
    verb: String,
    #[serde(rename = "requestURI")]
    request_uri: String,
    #[serde(default)]
    user: User,
    object_ref: Option<ObjectReference>,
    response_status: Option<Status>,
    /// EKS logs it for built-in kinds such as Jobs, but not for custom resources, Secrets or `ConfigMaps`.
    response_object: Option<Response>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct User {
    groups: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ObjectReference {
    pub api_group: String,
    /// The plural, as in a URL.
    pub resource: String,
    namespace: String,
    name: Option<String>,
}

impl ObjectReference {
    /// Empty for a cluster-scoped object. The API server logs a Namespace as if it were inside itself.
    pub fn namespace(&self) -> &str {
        if self.api_group.is_empty() && self.resource == "namespaces" { "" } else { &self.namespace }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    code: u16,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Response {
    metadata: Value,
}

impl Event {
    /// What the request wrote to, unless it was a read, a dry run, rejected or not yet answered.
    pub fn written(&self) -> Option<&ObjectReference> {
        let writes = matches!(self.verb.as_str(), "create" | "update" | "patch" | "delete" | "deletecollection");
        let accepted = self.response_status.as_ref().is_some_and(|status| (200..300).contains(&status.code));
        let stored = writes && accepted && self.stage == "ResponseComplete" && self.parameter("dryRun").is_none();
        self.object_ref.as_ref().filter(|_| stored)
    }

    /// `None` after `deletecollection`, and after a create with `generateName` whose response is not logged.
    pub fn name(&self) -> Option<&str> {
        if self.verb == "deletecollection" {
            return None;
        }
        let requested = self.object_ref.as_ref()?.name.as_deref().filter(|name| !name.is_empty());
        requested.or_else(|| self.metadata()?.get("name")?.as_str())
    }

    /// The object's metadata after the write, where the log has it.
    pub fn metadata(&self) -> Option<&Value> {
        self.response_object.as_ref().map(|response| &response.metadata)
    }

    /// Whether the request came from that reconciler's function, going by its Kubernetes group.
    pub fn is_by(&self, reconciler: &str) -> bool {
        self.user.groups.iter().any(|group| group.strip_prefix("podless:") == Some(reconciler))
    }

    pub fn parameter(&self, name: &str) -> Option<&str> {
        let (_, query) = self.request_uri.split_once('?')?;
        query.split('&').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
    }
}

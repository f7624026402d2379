//! Access to one Kubernetes cluster, which notes what a step reads and writes so that reconcilers need not.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use futures::AsyncReadExt;
use kube::{
    Resource,
    api::{ApiResource, DynamicObject, ObjectMeta},
    core::Request,
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{Change, Inputs, Watch, inputs::Reads, ports::Waker, text::describe};

mod connection;
mod dynamic;
mod error;
mod event;
mod kubeconfig;
mod page;
mod read;
mod select;
mod write;

pub use connection::Connection;
pub(crate) use connection::Connections;
pub use dynamic::{Place, Served};
pub use error::ClusterError;
pub use kubeconfig::Kubeconfig;
pub use select::Freshness;

/// A page of 500 large objects has a few megabytes.
const REPLY_LIMIT: u64 = 48 << 20;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

type Built = Result<http::Request<Vec<u8>>, kube::core::request::Error>;

/// A typed Kubernetes object. Read `PartialObjectMeta<K>` to fetch only the metadata of a `K`.
pub trait Object: Resource<DynamicType = ()> + serde::Serialize + DeserializeOwned + Clone + Send + Sync {}

impl<K: Resource<DynamicType = ()> + serde::Serialize + DeserializeOwned + Clone + Send + Sync> Object for K {}

/// Wherever a method takes a namespace, an empty one means that the kind is cluster-scoped.
pub struct Cluster {
    name: String,
    connection: Connection,
    watches: Arc<[Watch]>,
    notes: Mutex<Notes>,
    waker: Option<Arc<dyn Waker>>,
}

#[derive(Default)]
struct Notes {
    reads: Reads,
    changes: Vec<Change>,
    /// Calls that failed on their way, or were given up.
    unanswered: u32,
}

impl Cluster {
    pub fn new(name: &str, connection: Connection, watches: Arc<[Watch]>) -> Self {
        Self { name: name.into(), connection, watches, notes: Mutex::default(), waker: None }
    }

    /// For a step, whose changes the engine publishes.
    pub(crate) fn publishing_to(self, waker: Arc<dyn Waker>) -> Self {
        Self { waker: Some(waker), ..self }
    }

    /// The name under which the cluster is registered.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn connection(&self) -> &Connection {
        &self.connection
    }

    /// Drops this step's reads of a kind, after a child process changed such objects on its behalf.
    ///
    /// Read them again afterwards, or the step will not be woken when they change.
    pub fn forget<K: Object>(&self) {
        self.notes().reads.forget(&K::kind(&()));
    }

    pub(crate) fn lost_contact(&self) -> bool {
        self.notes().unanswered > 0
    }

    pub(crate) fn into_notes(self) -> (Option<Inputs>, Vec<Change>) {
        let notes = self.notes.into_inner().unwrap_or_else(PoisonError::into_inner);
        (notes.reads.inputs(), notes.changes)
    }

    fn notes(&self) -> MutexGuard<'_, Notes> {
        self.notes.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn watch_for(&self, resource: &ApiResource, namespace: &str, name: Option<&str>) -> Option<&Watch> {
        self.watches_for(resource, namespace, name).find(|watch| !watch.is_referenced())
    }

    fn watches_for(&self, resource: &ApiResource, namespace: &str, name: Option<&str>) -> impl Iterator<Item = &Watch> {
        self.watches
            .iter()
            .filter(move |watch| watch.is_kind(&resource.group, &resource.kind) && watch.reaches(namespace, name))
    }

    async fn send(&self, request: Built) -> Result<Value, ClusterError> {
        self.send_for(request).await
    }

    async fn send_for<T: DeserializeOwned + Send>(&self, request: Built) -> Result<T, ClusterError> {
        let request = request.map_err(|error| ClusterError::malformed("the request", error))?;
        // A pooled connection may have been closed while the function was frozen, and a read is safe to repeat.
        // A failure to connect is not repeated: it would double the wait for a cluster that is down.
        let again = (request.method() == http::Method::GET).then(|| request.clone());
        match (self.send_once(request).await, again) {
            (Err(ClusterError::Transport(why)), Some(request)) if !why.contains("(Connect)") => {
                self.send_once(request).await
            }
            (result, _) => result,
        }
    }

    async fn send_once<T: DeserializeOwned>(&self, request: http::Request<Vec<u8>>) -> Result<T, ClusterError> {
        self.notes().unanswered += 1;
        let reply = tokio::time::timeout(REQUEST_TIMEOUT, self.read_reply(request)).await;
        let reply = reply.map_err(|_| ClusterError::TimedOut(REQUEST_TIMEOUT))?;
        if !reply.as_ref().is_err_and(ClusterError::is_unreachable) {
            self.notes().unanswered -= 1;
        }
        serde_json::from_slice(&reply?).map_err(|error| ClusterError::malformed("the API server's reply", error))
    }

    async fn read_reply(&self, request: http::Request<Vec<u8>>) -> Result<Vec<u8>, ClusterError> {
        let (stream, mut body) = (self.connection.client.request_stream(request).await?, Vec::new());
        let read = futures::io::copy_buf(stream.take(REPLY_LIMIT + 1), &mut body).await;
        if read.map_err(|error| ClusterError::Transport(describe(&error)))? > REPLY_LIMIT {
            return Err(ClusterError::malformed(
                "the API server's reply",
                format!("it has more than {} MiB", REPLY_LIMIT >> 20),
            ));
        }
        Ok(body)
    }
}

/// Whether `text` can name a namespace: a DNS label in lower case.
pub fn is_dns_label(text: &str) -> bool {
    (1..=63).contains(&text.len())
        && text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
        && !text.starts_with('-')
        && !text.ends_with('-')
}

/// Names often come from users' fields and go into a URL or a selector, where they must stay names.
fn checked(name: &str) -> Result<&str, ClusterError> {
    let plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._:".contains(&byte));
    if plain && !matches!(name, "" | "." | "..") { Ok(name) } else { Err(ClusterError::InvalidName(name.into())) }
}

fn collection(resource: &ApiResource, namespace: &str) -> Result<Request, ClusterError> {
    let namespace = if namespace.is_empty() { None } else { Some(checked(namespace)?) };
    Ok(Request::new(DynamicObject::url_path(resource, namespace)))
}

fn metadata(object: &Value) -> Result<ObjectMeta, ClusterError> {
    ObjectMeta::deserialize(&object["metadata"]).map_err(|error| ClusterError::malformed("an object's metadata", error))
}

fn typed<K: Object>(object: Value) -> Result<K, ClusterError> {
    serde_path_to_error::deserialize(object).map_err(|error| ClusterError::malformed(&K::kind(&()), error))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_change_the_request() {
        for name in ["", ".", "..", "../secrets/x", "a?watch=true", "a#b", "a%2Fb", "a b", "a,b=c"] {
            assert!(matches!(checked(name), Err(ClusterError::InvalidName(_))), "{name:?}");
        }
        assert!(checked("sh.helm.release.v1.web-1.v2").is_ok());
    }
}

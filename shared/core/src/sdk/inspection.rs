//! How a reconciler has a scan look at objects that are too many, or change too often, to be a step's inputs.

use async_trait::async_trait;
use jiff::Timestamp;

use crate::{
    cluster::{ClusterError, Reader},
    model::ObjectRef,
    store::Record,
};

/// One scan's look. It cannot write, so it only names the keys whose steps should look for themselves.
#[async_trait]
pub trait Inspection: Send {
    /// It is given each record that is not paused, and should keep little of it.
    fn add(&mut self, record: &Record);

    /// The objects of the keys to wake.
    async fn suspects(self: Box<Self>, cluster: &Reader, now: Timestamp) -> Result<Vec<ObjectRef>, ClusterError>;
}

//! Kubernetes watches as a source of messages.

use futures::{Stream, StreamExt, stream};
use jiff::Timestamp;
use kube::{
    Api,
    api::{DynamicObject, ObjectMeta, PartialObjectMeta},
    runtime::{WatchStreamExt, watcher},
};
use podless_core::{Message, Watch, cluster::Connection, last_version_of, util::text::describe, version_of};

use crate::Queue;

/// How many changes may wait for a step's write to be answered.
const MAX_HELD: usize = 256;

/// Follows the metadata of what one reconciler watches in one cluster. It reconnects by itself, and never ends.
///
/// Whenever a watch starts afresh, changes may have been missed, so it asks for a scan.
pub fn watch(
    connection: &Connection,
    cluster: &str,
    reconciler: &str,
    watches: Vec<Watch>,
) -> impl Stream<Item = Message> + use<> {
    versioned(connection, cluster, reconciler, watches).map(|(message, _)| message)
}

/// Like [`watch`], without the writes of the steps that publish to `queue`.
pub fn watch_others<'a>(
    queue: &'a Queue,
    connection: &Connection,
    cluster: &str,
    reconciler: &str,
    watches: Vec<Watch>,
) -> impl Stream<Item = Message> + use<'a> {
    let news = move |(message, version): (Message, String)| async move {
        (!queue.is_echo(&message, &version).await).then_some(message)
    };
    versioned(connection, cluster, reconciler, watches)
        .map(news)
        .buffer_unordered(MAX_HELD)
        .filter_map(std::future::ready)
}

/// A change comes with the object's new version; anything else with an empty one.
fn versioned(
    connection: &Connection,
    cluster: &str,
    reconciler: &str,
    watches: Vec<Watch>,
) -> impl Stream<Item = (Message, String)> + use<> {
    stream::select_all(watches.into_iter().map(|watch| {
        let client = connection.client.clone();
        let api: Api<PartialObjectMeta<DynamicObject>> = match &watch.namespace {
            Some(namespace) => Api::namespaced_with(client, namespace, &watch.resource),
            None => Api::all_with(client, &watch.resource),
        };
        let config = watcher::Config {
            label_selector: watch.label_selector(None),
            field_selector: watch.field_selector(),
            ..watcher::Config::default()
        };
        let (cluster, reconciler) = (cluster.to_owned(), reconciler.to_owned());
        let translate = move |event: watcher::Result<watcher::Event<PartialObjectMeta<DynamicObject>>>| {
            let changed = |meta: &ObjectMeta, version| {
                let change = watch.change(&cluster, meta);
                // The API server cannot select namespaces by prefix.
                watch.reaches(&change.namespace, None).then_some((Message::Change(change), version))
            };
            match event {
                Ok(watcher::Event::Apply(object)) => changed(&object.metadata, version_of(&object.metadata)),
                Ok(watcher::Event::Delete(object)) => changed(&object.metadata, last_version_of(&object.metadata)),
                Ok(watcher::Event::InitDone) => {
                    let (reconciler, cluster) = (reconciler.clone(), cluster.clone());
                    Some((Message::Scan { reconciler, cluster, asked_at: Timestamp::now() }, String::new()))
                }
                Ok(watcher::Event::Init | watcher::Event::InitApply(_)) => None,
                Err(error) => {
                    tracing::warn!(
                        cluster,
                        kind = watch.resource.kind,
                        error = describe(&error),
                        "watch failed; retrying"
                    );
                    None
                }
            }
        };
        watcher(api, config).default_backoff().filter_map(move |event| std::future::ready(translate(event))).boxed()
    }))
}

//! Kubernetes watches as a source of messages.

use futures::{Stream, StreamExt, stream};
use jiff::Timestamp;
use kube::{
    Api,
    api::{DynamicObject, PartialObjectMeta},
    runtime::{WatchStreamExt, watcher},
};
use podless_core::{Message, Watch, cluster::Connection, text::describe};

/// Follows the metadata of what one reconciler watches in one cluster. It reconnects by itself, and never ends.
///
/// Whenever a watch starts afresh, changes may have been missed, so it asks for a scan.
pub fn watch(
    connection: &Connection,
    cluster: &str,
    reconciler: &str,
    watches: Vec<Watch>,
) -> impl Stream<Item = Message> + use<> {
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
        let translate = move |event: watcher::Result<watcher::Event<PartialObjectMeta<DynamicObject>>>| match event {
            Ok(watcher::Event::Apply(object) | watcher::Event::Delete(object)) => {
                // The API server cannot select namespaces by prefix.
                let change = watch.change(&cluster, &object.metadata);
                watch.reaches(&change.namespace, None).then_some(Message::Change(change))
            }
            Ok(watcher::Event::InitDone) => Some(Message::Scan {
                reconciler: reconciler.clone(),
                cluster: cluster.clone(),
                asked_at: Timestamp::now(),
            }),
            Ok(watcher::Event::Init | watcher::Event::InitApply(_)) => None,
            Err(error) => {
                tracing::warn!(cluster, kind = watch.resource.kind, error = describe(&error), "watch failed; retrying");
                None
            }
        };
        watcher(api, config).default_backoff().filter_map(move |event| std::future::ready(translate(event))).boxed()
    }))
}

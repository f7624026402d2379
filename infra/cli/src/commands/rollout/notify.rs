//! `podless notify`

use std::time::Duration;

use anyhow::{Context, ensure};
use clap::Subcommand;
use podless_core::{Id, Ports, store::Record, util::text::count};
use podless_fleet::Reconcilers;
use podless_notify::{Memo, Tested};
use podless_rollouts::admin::Set;
use podless_sets::{
    NOTIFY,
    notification::{Subscription, Test, key},
};
use serde_json::json;

use super::engine;
use crate::{
    args::{BackendArgs, Opened},
    output::{Cell, OutputArgs},
};

/// A step that is running may wait for a receiver, and so may the one that sends the samples.
const TIMEOUT: Duration = Duration::from_mins(2);

#[derive(Subcommand)]
pub enum NotifyCommand {
    /// Send a sample to each receiver of the file that was applied last, and say which took it
    Test {
        /// The set's name [default: the only one]
        set: Option<String>,
        #[command(flatten)]
        backend: BackendArgs,
        #[command(flatten)]
        output: OutputArgs,
    },
}

impl NotifyCommand {
    pub async fn execute(self, known: &Reconcilers) -> anyhow::Result<()> {
        let Self::Test { set, backend, output } = self;
        let opened = backend.open_whole(known).await?;
        opened.backend.require([NOTIFY])?;
        let set = Set::choose(&opened.backend.ports, set.as_deref()).await?.name;
        let id = ask(&opened.backend.ports, &set).await?;
        let tested = tokio::time::timeout(TIMEOUT, Box::pin(answer(&opened, &set, &id))).await;
        let Tested { errors, .. } = tested.ok().context("no step has sent it yet; `podless doctor` may say why")??;

        let line = |(receiver, error): (&String, &Option<String>)| {
            Cell::from(format!("{receiver}: {}", error.as_deref().unwrap_or("delivered"))).0
        };
        let shown: Vec<_> =
            errors.iter().map(|(receiver, error)| json!({"receiver": receiver, "error": error})).collect();
        output.print(&shown, |_| errors.iter().map(line).collect::<Vec<_>>().join("\n"))?;
        let failed = errors.values().flatten().count();
        ensure!(failed == 0, "{} did not take the sample", count(failed, "receiver"));
        Ok(())
    }
}

/// The notifier's own step sends the samples, so they prove its rights and its network too.
async fn ask(ports: &Ports, set: &str) -> anyhow::Result<Id> {
    let source = ports.table.record(&podless_sources::key(set)).await?;
    let commit = source.as_ref().map(podless_sources::Memo::of).transpose()?.and_then(|memo| memo.commit);
    let test = Test { id: Id::random(), commit };
    let with_test = |record: &Record| {
        let subscription = Subscription::of(&record.request)?;
        let subscription =
            subscription.with_context(|| format!("set {set} has no receivers; apply a file that has `notify`"))?;
        ensure!(!record.paused, "its steps are paused; `podless resume notifier/{set}` ends that");
        Ok(json!(Subscription { test: Some(test.clone()), ..subscription }))
    };
    ports.request(&key(set), with_test).await??;
    Ok(test.id)
}

async fn answer(opened: &Opened, set: &str, id: &Id) -> anyhow::Result<Tested> {
    let look = async || {
        let record = opened.backend.ports.table.record(&key(set)).await?.context("the set has lost its receivers")?;
        Ok(Memo::of(&record)?.tested.filter(|tested| tested.id == *id))
    };
    engine::until(opened, opened.backend.reconcilers.runnable("".into(), &[NOTIFY.into()]), look).await
}

use anyhow::ensure;
use clap::Args;
use podless_core::ports::SecretError;
use podless_fleet::Reconcilers;
use podless_rollouts::{
    Scope,
    admin::{self, Applied, Set},
    stored::State,
};
use podless_sets::{
    NOTIFY, ROLLOUTS,
    notification::{Service, Subscription},
};

use super::{engine, file::FileArgs, follow::Follower, only::OnlyArgs, recheck, source, start::StartArgs};
use crate::{
    args::BackendArgs,
    output::{self, OutputArgs},
};

#[derive(Args)]
pub struct ApplyArgs {
    #[command(flatten)]
    file: FileArgs,
    #[command(flatten)]
    backend: BackendArgs,
    #[command(flatten)]
    start: StartArgs,
    #[command(flatten)]
    only: OnlyArgs,
    #[command(flatten)]
    output: OutputArgs,
}

impl ApplyArgs {
    pub async fn execute(self, known: &Reconcilers) -> anyhow::Result<()> {
        let opened = self.backend.open_whole(known).await?;
        let (backend, ports) = (&opened.backend, &opened.backend.ports);
        backend.require([ROLLOUTS])?;
        // Read before the file, which takes a while, so that an apply that gets in between is noticed.
        let (sets, mut fleet) = futures::try_join!(Set::all(ports), admin::fleet(ports))?;
        let (loaded, mut client) = self.file.load(backend, &mut fleet, &self.start.helm).await?;
        source::refuse_if_synced(&opened, &loaded.proposal.name).await?;
        let (subscription, stored) =
            (&loaded.proposal.subscription, Subscription::read(ports, &loaded.proposal.name).await?);
        backend.require(subscription.receivers.first().map(|_| NOTIFY))?;
        if subscription.receivers.iter().any(|receiver| receiver.service == Service::GitHub) {
            output::note("warning: `github` sets no status, since this file is not applied by a Git source");
        }
        // A pipeline need not be allowed to read the secrets, so only one that is known to be absent is named.
        for receiver in subscription.receivers.iter().filter(|receiver| !stored.receivers.contains(receiver)) {
            if let Err(error @ SecretError::Missing(_)) = ports.secrets.get(&receiver.secret).await {
                output::note(&output::Cell::from(format!("warning: notify: {error}, so its receiver gets nothing")).0);
            }
        }
        engine::check(backend, &self.start).await?;
        loaded.mirror(&mut client).await?;

        let (name, by) = (&loaded.proposal.name, backend.caller().await?);
        let set = sets.into_iter().find(|set| set.name == *name);
        let unfinished = set.as_ref().map(|set| (set.number(), set.state_of(set.number())));
        let follower = Follower::new(&opened, &self.output, name);
        let scope = Scope { prune: self.start.prune, only: self.only.names() };
        let apply = async |set| admin::apply(ports, set, &loaded.proposal, &fleet.clusters, &scope, &by).await;
        let (mut applied, mut troubles) = (apply(set).await?, Vec::new());
        if let changes @ [_, ..] = &subscription.changes_from(&stored)[..] {
            follower.say(&format!("From now on: {}", changes.join("; ")));
        }
        if matches!(applied, Applied::Unchanged(_)) && !self.start.no_wait {
            // It may come to light that a cluster is ahead of the table.
            troubles = recheck::troubles(&opened, name, &self.start).await?;
            let set = follower.read().await?;
            if set.status(ports).await?.is_behind {
                applied = apply(Some(set)).await?;
            }
        }
        let (number, line) = match applied {
            Applied::Started(number) => {
                if let Some((earlier, _)) = unfinished.filter(|(_, state)| *state != State::Complete) {
                    follower.say(&format!(
                        "Rollout {earlier} is unfinished, and ends here. Its approvals no longer count."
                    ));
                }
                return follower.follow(number, &self.start).await;
            }
            Applied::Needless(number) => {
                follower.say("The hot fix would change no cluster, so no rollout was started");
                return follower.conclude_at(number).await;
            }
            Applied::Running(number) => {
                (number, format!("Rollout {number} of {name} is under way with the same content, so none was started"))
            }
            Applied::Unchanged(number) => {
                (number, format!("Nothing has changed since rollout {number} of {name}, so none was started"))
            }
        };
        follower.say(&line);
        if follower.read().await?.retry_failed(ports, &by).await? {
            follower.say("The clusters that have failed are tried again");
            return follower.follow(number, &self.start).await;
        } else if matches!(applied, Applied::Running(_)) {
            return follower.follow(number, &self.start).await;
        }
        follower.catch_up(number, &self.start).await?;
        ensure!(troubles.is_empty(), "the set is not in good order: {}", troubles.join("; "));
        Ok(())
    }
}

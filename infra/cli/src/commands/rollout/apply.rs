use clap::Args;
use podless_fleet::Reconcilers;
use podless_rollouts::admin::{self, Applied, Set};
use podless_sets::ROLLOUTS;

use super::{engine, file::FileArgs, follow::Follower, source, start::StartArgs};
use crate::{args::BackendArgs, output::OutputArgs};

#[derive(Args)]
pub struct ApplyArgs {
    #[command(flatten)]
    file: FileArgs,
    #[command(flatten)]
    backend: BackendArgs,
    #[command(flatten)]
    start: StartArgs,
    #[command(flatten)]
    output: OutputArgs,
}

impl ApplyArgs {
    pub async fn execute(self, known: &Reconcilers) -> anyhow::Result<()> {
        let opened = self.backend.open_whole(known).await?;
        let (backend, ports) = (&opened.backend, &opened.backend.ports);
        backend.require([ROLLOUTS])?;
        // Read before the file, which takes a while, so that an apply that gets in between is noticed.
        let (sets, fleet) = futures::try_join!(Set::all(ports), admin::fleet(ports))?;
        let (loaded, mut client) = self.file.load(&fleet, &self.start.helm).await?;
        source::refuse_if_synced(&opened, &loaded.proposal.name).await?;
        engine::check(backend, &self.start).await?;
        loaded.mirror(&mut client).await?;

        let (name, by) = (&loaded.proposal.name, backend.caller().await?);
        let set = sets.into_iter().find(|set| set.name == *name);
        let follower = Follower::new(&opened, &self.output, name);
        let number = match admin::apply(ports, set, &loaded.proposal, fleet.clusters, self.start.prune, &by).await? {
            Applied::Started(number) => number,
            Applied::Running(number) => {
                follower.say(&format!(
                    "Rollout {number} of {name} is under way with the same content, so none was started"
                ));
                number
            }
            Applied::Unchanged(number) => {
                follower.say(&format!("Nothing has changed since rollout {number} of {name}, so none was started"));
                return follower.catch_up(number, &self.start).await;
            }
        };
        follower.follow(number, &self.start).await
    }
}

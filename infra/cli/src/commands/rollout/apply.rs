use clap::Args;
use podless_rollouts::admin::{self, Applied, Set};
use podless_sets::ROLLOUTS;

use super::{Follower, How, engine, file::FileArgs, source};
use crate::{backend::BackendArgs, output::OutputArgs};

#[derive(Args)]
pub struct Apply {
    #[command(flatten)]
    file: FileArgs,
    #[command(flatten)]
    backend: BackendArgs,
    #[command(flatten)]
    how: How,
    #[command(flatten)]
    output: OutputArgs,
}

impl Apply {
    pub async fn execute(self) -> anyhow::Result<()> {
        let backend = self.backend.open_whole().await?;
        backend.require([ROLLOUTS])?;
        let ports = &backend.ports;
        // Read before the file, which takes a while, so that an apply that gets in between is noticed.
        let (sets, fleet) = futures::try_join!(Set::all(ports), admin::fleet(ports))?;
        let (loaded, mut client) = self.file.load(&fleet, &self.how.helm).await?;
        source::refuse_if_synced(ports, &loaded.proposal.name, &self.backend).await?;
        engine::check(&backend, &self.how).await?;
        loaded.mirror(&mut client).await?;

        let (name, by) = (&loaded.proposal.name, backend.caller().await?);
        let set = sets.into_iter().find(|set| set.name == *name);
        let follower = Follower::new(&backend, &self.backend, &self.output, name);
        let number = match admin::apply(ports, set, &loaded.proposal, fleet.clusters, self.how.prune, &by).await? {
            Applied::Started(number) => number,
            Applied::Running(number) => {
                follower.say(&format!(
                    "Rollout {number} of {name} is under way with the same content, so none was started"
                ));
                number
            }
            Applied::Unchanged(number) => {
                follower.say(&format!("Nothing has changed since rollout {number} of {name}, so none was started"));
                return follower.catch_up(number, &self.how).await;
            }
        };
        follower.follow(number, &self.how).await
    }
}

use std::collections::HashSet;

use anyhow::Result;
use podless_hive::Phase;
use podless_testbed::{
    Run, Stack,
    hive::{READY, Subject, start_shard, store_secrets, zonal_failure_log},
};

use crate::{Stage, say};

pub async fn play(keep: bool) -> Result<()> {
    let prefix = format!("podless/{}/", Stack::NAME);
    let shards = format!("1={prefix}hive/shards/1");
    let parameters = [
        ("AroAdoptByHive", "true"),
        ("AroInstallViaHive", "true"),
        ("HiveShards", &shards),
        ("HiveCheckInterval", "1s"),
    ];
    let stage = Stage::around("hive", Box::pin(start_shard()), &parameters, keep).await?;
    let (ports, seen) = (stage.stack.ports().await, &mut HashSet::new());
    say("Putting the shard's kubeconfig and the clusters' credentials into Secrets Manager");
    store_secrets(&ports, &[stage.plane.kubeconfig()]).await?;
    let submit = async |subject: &Subject<'_>| {
        stage.stack.podless(&["hive", "submit", "-"])?.feed(&subject.document.to_string()).await
    };

    let adopted = Subject::new("Adopt", &stage.plane, &prefix);
    say("podless hive submit: a running cluster to adopt. Hive cannot run here, so the demo reports it ready");
    print!("{}{}", podless_core::util::yaml::print(&adopted.document)?, submit(&adopted).await?);
    let adoption = async {
        adopted.wait_for(&ports, Phase::WaitingReady).await?;
        adopted.set_conditions(&READY).await?;
        adopted.wait_for(&ports, Phase::Ready).await.map(drop)
    };
    stage.narrate(seen, adoption).await?;

    let doomed = Subject::new("Install", &stage.plane, &prefix);
    say("podless hive submit: a cluster to install. The demo fails it with an installer's log");
    print!("{}", submit(&doomed).await?);
    let failure = async {
        doomed.wait_for(&ports, Phase::Installing).await?;
        doomed.fail_install("UnknownError", &[&zonal_failure_log()]).await?;
        doomed.wait_for(&ports, Phase::Failed).await.map(drop)
    };
    Box::pin(stage.narrate(seen, failure)).await?;
    print!("{}", podless_core::util::yaml::print(&doomed.status(&ports).await?.error)?);

    say("podless hive delete --wait");
    print!("{}", stage.stack.podless(&["hive", "delete", &doomed.id, "--wait"])?.read().await?);
    stage.show_status().await?;
    stage.finish()
}

//! What `--prune` keeps, and when it is refused.

use podless_testbed::{Chart, Result, eventually, fleet::Fleet};

use super::{
    super::{dev_and_prod, turn, web},
    CLAIM, GATED, approve, crd, follow, kubectl, only_dev, printed_command, push, says, set, uids, versions,
};

/// Kubernetes would delete its claims with it.
const STATEFUL_SET: &str = "{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: db}, spec: {serviceName: db, \
    persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete}, selector: {matchLabels: {app: db}}, \
    template: {metadata: {labels: {app: db}}, spec: {containers: [{name: db, image: db}]}}, volumeClaimTemplates: \
    [{metadata: {name: log}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}]}}";

#[tokio::test]
async fn a_prune_keeps_and_names_what_holds_data_and_a_later_install_takes_it_back() -> Result<()> {
    let (_turn, mut fleet) = (turn().await, Fleet::new(None)?);
    fleet.add_played("dev", "").await?;
    let (team, (things, manifest)) = (format!("team-{}", fleet.namespace), crd(&fleet, &[("v1", true)]));
    let namespace = format!("{{apiVersion: v1, kind: Namespace, metadata: {{name: {team}}}}}");
    fleet.put(&web("1.0.0").file("templates/team.yaml", &namespace).file("templates/crd.yaml", &manifest))?;
    let in_team =
        [CLAIM, STATEFUL_SET].map(|it| it.replacen("metadata: {", &format!("metadata: {{namespace: {team}, "), 1));
    fleet.put(&Chart::new("db", "1.0.0").file("templates/data.yaml", &in_team.join("\n---\n")))?;
    let (both, _engine) = (set(&[("web", ""), ("db", "dependsOn: [web]")], ""), fleet.run(&[]).await?);
    fleet.apply(&both, "", 0).await?;
    let data = format!("namespace/{team} crd/{things} pvc/data pvc/log-db-0 -n {team}");
    let before = uids(&fleet, "dev", &data).await?;

    let printed = fleet.apply(&set(&[("db", "")], ""), "--prune", 0).await?;
    let commands = [format!("namespace {team}"), format!("customresourcedefinition {things}")];
    says(&printed, &["uninstall web 1.0.0", "On dev, web kept "]);
    for it in &commands {
        says(&printed, &[&format!("`kubectl delete {it} --context CONTEXT`")]);
    }
    assert_eq!(versions(&fleet, "web", &["dev"]).await?, "-");
    assert_eq!(uids(&fleet, "dev", &data).await?, before);

    let printed = fleet.apply(&set(&[], ""), "--prune", 0).await?;
    for claim in ["data", "log-db-0"] {
        says(&printed, &[&format!("`kubectl delete persistentvolumeclaim {claim} -n {team} --context CONTEXT`")]);
    }
    let emptied = || async {
        let left = kubectl(&fleet, "dev", &format!("get statefulsets,pods -o=name -n {team}")).await?;
        anyhow::ensure!(left.is_empty(), left);
        Ok(())
    };
    eventually("the garbage collector", emptied).await?;
    assert_eq!(uids(&fleet, "dev", &data).await?, before);

    let again = fleet.apply(&both, "", 0).await?;
    assert!(!again.contains(" kept "), "{again}");
    assert_eq!(uids(&fleet, "dev", &data).await?, before);
    assert_eq!(fleet.revisions("dev", "db").await?, ["deployed"]);
    let delete = printed_command(&printed, "kubectl delete persistentvolumeclaim data")?;
    // As it is printed, it could otherwise delete a claim on whichever cluster is the current one.
    assert!(kubectl(&fleet, "dev", &delete).await.is_err());
    let delete = delete.replace(" --context CONTEXT", "");
    says(&kubectl(&fleet, "dev", &format!("{delete} --dry-run=server")).await?, &["\"data\" deleted"]);
    Ok(())
}

#[tokio::test]
async fn a_prune_that_looks_like_an_accident_is_refused_and_works_in_two_steps() -> Result<()> {
    let (_turn, fleet) = (turn().await, dev_and_prod(None).await?);
    let (things, manifest) = crd(&fleet, &[("v1", true)]);
    fleet.put(&Chart::new("db", "1.0.0").file("templates/data.yaml", CLAIM).file("templates/crd.yaml", &manifest))?;
    let with_db = |env: &str| set(&[("web", ""), ("db", &format!("wait: false, clusters: {{env: {env}}}"))], GATED);
    let _engine = fleet.run(&[]).await?;
    fleet.apply(&with_db("prod"), "", 0).await?;
    approve(&fleet, 1).await?;
    let (data, cut_off) = (format!("pvc/data crd/{things}"), set(&[("web", "")], ""));
    let before = uids(&fleet, "prod", &data).await?;

    for (file, why) in [(&with_db("prdo"), "its new selector matches no cluster"), (&cut_off, "approval")] {
        says(&fleet.apply(file, "--prune", 1).await?, &["would uninstall db", why, "two steps"]);
        says(&fleet.expect("plan -f addons.yaml --prune", 1).await?, &["would uninstall db", why]);
    }
    assert_eq!(fleet.summary().await?, "1 complete: dev done, prod done");
    assert_eq!(fleet.revisions("prod", "db").await?, ["deployed"]);

    says(&fleet.apply(&cut_off, "", 0).await?, &["left over: db on prod"]);
    says(&fleet.apply(&cut_off, "--prune", 0).await?, &["On prod:\n    uninstall db 1.0.0"]);
    assert_eq!(fleet.revisions("prod", "db").await?, [""; 0]);
    assert_eq!(uids(&fleet, "prod", &data).await?, before);
    Ok(())
}

#[tokio::test]
async fn a_source_prunes_one_add_on_and_never_all() -> Result<()> {
    let (_turn, fleet) = (turn().await, only_dev().await?);
    let git = follow(&fleet, "--prune").await?;
    push(&fleet, &git, &set(&[("web", ""), ("db", "")], ""), &[web("1.0.0"), Chart::new("db", "1.0.0")]).await?;
    fleet.expect("source sync platform", 0).await?;
    let before = uids(&fleet, "dev", "configmap/web configmap/db").await?;

    push(&fleet, &git, &set(&[], ""), &[]).await?;
    says(&fleet.expect("source sync platform", 1).await?, &["would uninstall every add-on", "two steps"]);
    assert_eq!(fleet.summary().await?, "1 complete: dev done");
    assert_eq!(uids(&fleet, "dev", "configmap/web configmap/db").await?, before);

    push(&fleet, &git, &set(&[("web", "")], ""), &[]).await?;
    says(&fleet.expect("source sync platform", 0).await?, &["uninstall db 1.0.0", "Rollout 2 is complete"]);
    assert_eq!(uids(&fleet, "dev", "configmap/web").await?, before[..1]);
    assert_eq!(versions(&fleet, "db", &["dev"]).await?, "-");
    Ok(())
}

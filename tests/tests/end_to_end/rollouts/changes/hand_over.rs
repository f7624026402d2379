//! Objects and releases that go from one add-on to another keep their UIDs.

use kube::{ResourceExt, api::ListParams};
use podless_testbed::{Chart, Result, eventually, fleet::Fleet};
use serde_json::json;

use super::{
    super::{turn, web},
    crd, kubectl, only_dev, says, set, uids, versions,
};

async fn packages(fleet: &Fleet<'_>) -> Result<Vec<String>> {
    Ok(fleet.packages("dev").await?.list(&ListParams::default()).await?.iter().map(ResourceExt::name_any).collect())
}

/// The name of the release that an object belongs to.
async fn release_of(fleet: &Fleet<'_>, object: &str) -> Result<String> {
    let field = r"{.metadata.annotations.meta\.helm\.sh/release-name}";
    kubectl(fleet, "dev", &format!("get {object} -o=jsonpath={field}")).await
}

#[tokio::test]
async fn a_renamed_add_on_keeps_its_crd_and_with_release_name_and_adopt_its_revision() -> Result<()> {
    let (_turn, fleet) = (turn().await, only_dev().await?);
    let (things, manifest) = crd(&fleet, &[("v1", true)]);
    fleet.put(&Chart::new("op", "1.0.0").file("templates/crd.yaml", &manifest))?;
    let _engine = fleet.run(&[]).await?;
    fleet.apply(&set(&[("op", "")], ""), "", 0).await?;
    let (version, metadata) =
        (format!("{}.example/v1", fleet.namespace), json!({"name": "a", "namespace": fleet.namespace}));
    fleet
        .plane("dev")?
        .apply(&json!({"apiVersion": version, "kind": "Thing", "metadata": metadata}).to_string())
        .await?;
    let data = format!("crd/{things} {things}/a");
    let before = uids(&fleet, "dev", &data).await?;

    let renamed = set(&[("operator", "chart: ./charts/op")], "");
    let hint = ["op goes, and operator comes with the same chart", "`releaseName: op` and `adopt: true`"];
    fleet.write("addons.yaml", &renamed)?;
    says(&fleet.expect("plan -f addons.yaml --prune", 0).await?, &hint);
    let printed = fleet.apply(&renamed, "--prune", 0).await?;
    says(&printed, &[&hint[..], &["uninstall op 1.0.0", "install operator 1.0.0"]].concat());
    assert_eq!(uids(&fleet, "dev", &data).await?, before);
    assert_eq!(release_of(&fleet, &format!("crd/{things}")).await?, "operator");
    assert_eq!(fleet.revisions("dev", "op").await?, [""; 0]);

    let whole = format!("{data} configmap/operator secret/sh.helm.release.v1.operator.v1");
    let before = uids(&fleet, "dev", &whole).await?;
    let is_named = async |name: &str| {
        assert_eq!(packages(&fleet).await?, [name]);
        assert_eq!(fleet.revisions("dev", "operator").await?, ["deployed"], "as {name}");
        assert_eq!(uids(&fleet, "dev", &whole).await?, before, "as {name}");
        anyhow::Ok(())
    };
    for (old, new, flags) in [("operator", "controller", "--prune"), ("controller", "manager", "")] {
        let file = set(&[(new, "chart: ./charts/op, releaseName: operator, adopt: true")], "");
        fleet.write("addons.yaml", &file)?;
        let planned = fleet.expect(&format!("plan -f addons.yaml {flags}"), 0).await?;
        for printed in [planned, fleet.apply(&file, flags, 0).await?] {
            says(&printed, &[&format!("rename {old} to {new}\n")]);
            assert!(!printed.contains("left over") && !printed.contains("uninstall"), "{printed}");
        }
        is_named(new).await?;
    }
    says(&fleet.expect("rollout undo --prune", 0).await?, &["rename manager to controller"]);
    is_named("controller").await
}

#[tokio::test]
async fn a_secret_that_moves_to_another_add_on_keeps_its_uid_and_what_a_controller_wrote() -> Result<()> {
    let (_turn, fleet) = (turn().await, only_dev().await?);
    let secret =
        "{{ if .Values.has }}{apiVersion: v1, kind: Secret, metadata: {name: moved}, stringData: {a: b} }{{ end }}";
    let old = "{{ if .Values.old }}{apiVersion: v1, kind: Secret, metadata: {name: dropped} }{{ end }}";
    for name in ["first", "second"] {
        fleet.put(&Chart::new(name, "1.0.0").file("templates/moved.yaml", secret).file("templates/old.yaml", old))?;
    }
    let file = |first: &str, second: &str| {
        let [first, second] = [format!("values: {{{first}}}"), format!("dependsOn: [first], values: {{{second}}}")];
        set(&[("first", &first), ("second", &second)], "")
    };
    let _engine = fleet.run(&[]).await?;
    fleet.apply(&file("has: true, old: true", ""), "", 0).await?;
    kubectl(&fleet, "dev", r#"patch secret/moved --field-manager=issuer -p={"data":{"key":"a2V5"}}"#).await?;
    let before = uids(&fleet, "dev", "secret/moved").await?;
    let is_with = async |release: &str| {
        assert_eq!(uids(&fleet, "dev", "secret/moved").await?, before);
        assert_eq!(kubectl(&fleet, "dev", "get secret/moved -o=jsonpath={.data.key}").await?, "a2V5");
        assert_eq!(release_of(&fleet, "secret/moved").await?, release);
        anyhow::Ok(())
    };

    // The add-on that is to take it fails, so the one that has dropped it must not delete it.
    fleet.put(&web("1.0.0").file("templates/moved.yaml", secret))?;
    let broken =
        set(&[("first", ""), ("second", "dependsOn: [first]"), ("web", "values: {has: true, fail: broken}")], "");
    fleet.apply(&broken, "", 1).await?;
    is_with("first").await?;

    // The giver is upgraded before the taker, and then the taker before the giver.
    for (file, taker) in [(file("", "has: true"), "second"), (file("has: true", ""), "first")] {
        fleet.write("addons.yaml", &file)?;
        let planned = fleet.expect("plan -f addons.yaml", 0).await?;
        assert!(!planned.contains("delete Secret/moved"), "{planned}");
        fleet.apply(&file, "", 0).await?;
        is_with(taker).await?;
        assert_eq!(kubectl(&fleet, "dev", "get secret/dropped --ignore-not-found").await?, "");
    }
    fleet.expect("rollout undo", 0).await?;
    is_with("second").await?;
    fleet.apply(&set(&[("first", "values: {has: true}")], ""), "--prune", 0).await?;
    assert_eq!(packages(&fleet).await?, ["first"]);
    is_with("first").await
}

#[tokio::test]
async fn an_add_on_that_another_set_is_to_adopt_is_not_pruned() -> Result<()> {
    let (_turn, fleet) = (turn().await, only_dev().await?);
    fleet.put(&web("1.0.0"))?;
    fleet.put(&Chart::new("db", "1.0.0"))?;
    let _engine = fleet.run(&[]).await?;
    fleet.apply(&set(&[("web", ""), ("db", "")], ""), "", 0).await?;
    let before = uids(&fleet, "dev", "configmap/web").await?;
    let other = set(&[("web", "adopt: true")], "waves: [{name: all, approve: true}]\n").replace("platform", "shop");
    says(&fleet.apply(&other, "", 1).await?, &["web belongs to the set platform"]);
    says(&fleet.apply(&set(&[("db", "")], ""), "", 0).await?, &["left over: web on dev"]);
    says(&fleet.apply(&other, "", 0).await?, &["adopt web 1.0.0", "awaiting approval"]);

    let printed = fleet.apply(&set(&[], ""), "--prune", 0).await?;
    assert!(printed.contains("uninstall db") && !printed.contains("uninstall web"), "{printed}");
    assert_eq!(versions(&fleet, "db", &["dev"]).await?, "-");
    assert_eq!(uids(&fleet, "dev", "configmap/web").await?, before);

    fleet.expect("rollout approve shop --wave all", 0).await?;
    says(&fleet.expect("rollout status shop --watch", 0).await?, &["Rollout 1 is complete"]);
    assert_eq!(fleet.packages("dev").await?.get("web").await?.set(), Some("shop"));
    let printed = fleet.apply(&set(&[], ""), "--prune", 0).await?;
    assert!(!printed.contains("uninstall web"), "{printed}");
    assert_eq!(uids(&fleet, "dev", "configmap/web").await?, before);
    assert_eq!(fleet.revisions("dev", "web").await?, ["deployed"]);
    Ok(())
}

#[tokio::test]
async fn a_hot_fix_keeps_an_object_that_the_file_has_moved_to_an_add_on_which_it_leaves_out() -> Result<()> {
    let (_turn, fleet) = (turn().await, only_dev().await?);
    let secrets =
        "{{ range .Values.has }}\n---\n{apiVersion: v1, kind: Secret, metadata: {name: {{ . }} } }\n{{ end }}";
    for name in ["first", "second"] {
        fleet.put(&Chart::new(name, "1.0.0").file("templates/secrets.yaml", secrets))?;
    }
    let _engine = fleet.run(&[]).await?;
    fleet.apply(&set(&[("first", "values: {has: [moved, dropped]}"), ("second", "")], ""), "", 0).await?;
    let (before, file) =
        (uids(&fleet, "dev", "secret/moved").await?, set(&[("first", ""), ("second", "values: {has: [moved]}")], ""));

    fleet.write("addons.yaml", &file)?;
    for command in ["plan", "apply"] {
        let printed = fleet.expect(&format!("{command} -f addons.yaml --only first"), 0).await?;
        says(&printed, &["the file has moved it to an add-on that the hot fix leaves as it is"]);
    }
    assert_eq!(kubectl(&fleet, "dev", "get secret/dropped --ignore-not-found").await?, "");
    fleet.apply(&file, "", 0).await?;
    assert_eq!(uids(&fleet, "dev", "secret/moved").await?, before);
    assert_eq!(release_of(&fleet, "secret/moved").await?, "second");

    // The mark that kept it has gone with the move.
    fleet.apply(&set(&[("first", ""), ("second", "")], ""), "", 0).await?;
    assert_eq!(kubectl(&fleet, "dev", "get secret/moved --ignore-not-found").await?, "");
    Ok(())
}

#[tokio::test]
async fn a_set_no_longer_counts_what_another_has_adopted_as_left_over() -> Result<()> {
    let (_turn, fleet) = (turn().await, only_dev().await?);
    fleet.put(&web("1.0.0"))?;
    let _engine = fleet.run(&[]).await?;
    fleet.apply(&set(&[("web", "")], ""), "", 0).await?;
    says(&fleet.apply(&set(&[], ""), "", 0).await?, &["left over: web on dev"]);
    fleet.apply(&set(&[("web", "adopt: true")], "").replace("platform", "shop"), "", 0).await?;
    let forgotten = || async {
        let status = fleet.expect("rollout status platform", 0).await?;
        anyhow::ensure!(!status.contains("left over"), status);
        Ok(())
    };
    eventually("the first set to be told", forgotten).await?;
    says(&fleet.expect("rollout undo platform", 0).await?, &["no change on any cluster", "Rollout 3 is complete"]);
    assert_eq!(fleet.packages("dev").await?.get("web").await?.set(), Some("shop"));
    Ok(())
}

#[tokio::test]
async fn a_take_over_that_would_move_the_release_changes_nothing_and_its_undo_uninstalls_nothing() -> Result<()> {
    let (_turn, fleet) = (turn().await, only_dev().await?);
    fleet.put(&web("1.0.0"))?;
    let _engine = fleet.run(&[]).await?;
    let shop = |addons: &[(&str, &str)]| set(addons, "").replace("platform", "shop");
    fleet.apply(&set(&[("web", "releaseName: old")], ""), "", 0).await?;
    fleet.apply(&set(&[], ""), "", 0).await?;
    fleet.apply(&shop(&[("first", "chart: ./charts/web")]), "", 0).await?;
    let before = fleet.packages("dev").await?.get("web").await?.spec;

    let printed = fleet.apply(&shop(&[("first", "chart: ./charts/web"), ("web", "adopt: true")]), "", 1).await?;
    says(&printed, &["taking over the Package web would drop releaseName: old"]);
    fleet.expect("rollout undo shop --prune", 0).await?;
    assert_eq!(fleet.packages("dev").await?.get("web").await?.spec, before);
    assert_eq!(fleet.revisions("dev", "old").await?, ["deployed"]);
    Ok(())
}

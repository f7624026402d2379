//! Nothing is shipped or destroyed unseen. Each test ends at what the live clusters hold.

use anyhow::{Context, ensure};
use podless_testbed::{
    Chart, Result, Run,
    fleet::{Fleet, GitServer},
};
use serde_json::{Value, json};

mod approvals;
mod hand_over;
mod hot_fixes;
mod removal;
mod restore;
mod undo;

/// A canary, and then the rest after an approval.
const GATED: &str = "waves:\n  - {name: canary, clusters: {env: dev}}\n  - {name: prod, approve: true}\n";

const CLAIM: &str = "{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, \
    spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}";

/// The file of the set `platform`. Each add-on is its name and more fields; its chart is `charts/NAME` unless they name one.
fn set(addons: &[(&str, &str)], more: &str) -> String {
    let line = |(name, fields): &(&str, &str)| {
        let chart = if fields.contains("chart:") { String::new() } else { format!("chart: ./charts/{name}, ") };
        format!("  {name}: {{{chart}namespace: NAMESPACE, {fields}}},\n")
    };
    format!("name: platform\naddons: {{\n{}  }}\n{more}", addons.iter().map(line).collect::<String>())
}

async fn only_dev() -> Result<Fleet<'static>> {
    let mut fleet = Fleet::new(None)?;
    fleet.add("dev", "--label env=dev").await?;
    Ok(fleet)
}

/// The name and the manifest of a CRD of the fleet's own. Each version has a name and whether it is served.
fn crd(fleet: &Fleet<'_>, versions: &[(&str, bool)]) -> (String, String) {
    let version = |(name, served): &(&str, bool)| {
        let schema = json!({"openAPIV3Schema": {"type": "object"}});
        json!({"name": name, "served": served, "storage": *name == "v1", "schema": schema})
    };
    let group = format!("{}.example", fleet.namespace);
    let spec = json!({"group": group, "scope": "Namespaced", "names": {"kind": "Thing", "plural": "things"},
        "versions": versions.iter().map(version).collect::<Vec<_>>()});
    let name = format!("things.{group}");
    let kind = "CustomResourceDefinition";
    let crd = json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec});
    (name, format!("{crd:#}"))
}

/// `kubectl LINE` in the add-ons' namespace, unless the line names another.
async fn kubectl(fleet: &Fleet<'_>, cluster: &str, line: &str) -> Result<String> {
    fleet.plane(cluster)?.kubectl()?.args(["-n", &fleet.namespace]).args(line.split(' ')).read().await
}

/// The UIDs of the objects, which are given as to `kubectl get`. It fails if one is gone or is being deleted.
async fn uids(fleet: &Fleet<'_>, cluster: &str, objects: &str) -> Result<Vec<String>> {
    let found: Value = serde_json::from_str(&kubectl(fleet, cluster, &format!("get {objects} -o=json")).await?)?;
    let uid = |object: &Value| {
        let metadata = &object["metadata"];
        ensure!(metadata["deletionTimestamp"].is_null(), "{} is being deleted", metadata["name"]);
        Ok(metadata["uid"].as_str().context("it has no UID")?.to_owned())
    };
    found["items"].as_array().map_or(std::slice::from_ref(&found), Vec::as_slice).iter().map(uid).collect()
}

/// The release's chart version on each of the clusters, with `-` for none.
async fn versions(fleet: &Fleet<'_>, release: &str, clusters: &[&str]) -> Result<String> {
    let mut found = Vec::new();
    for cluster in clusters {
        found.push(fleet.live(cluster, release).await?[0].as_str().unwrap_or("-").to_owned());
    }
    Ok(found.join(" "))
}

#[track_caller]
fn says(printed: &str, parts: &[&str]) {
    for part in parts {
        assert!(printed.contains(part), "it did not say {part:?}:\n{printed}");
    }
}

/// The first command in backticks that begins with `start`, without its program and its state folder.
fn printed_command(printed: &str, start: &str) -> Result<String> {
    let command = printed.split('`').find(|it| it.starts_with(start)).with_context(|| format!("{start}: {printed}"))?;
    Ok(command.split_once(' ').context("it has no arguments")?.1.replace(" --state state", ""))
}

/// Approves the wave `prod`, and waits for the rollout to be complete. An engine must be running.
async fn approve(fleet: &Fleet<'_>, number: u64) -> Result<String> {
    let printed = fleet.expect(&format!("rollout approve platform --wave prod --rollout {number}"), 0).await?;
    says(&fleet.expect("rollout status platform --watch", 0).await?, &[&format!("Rollout {number} is complete")]);
    Ok(printed)
}

/// Makes the fleet's folder `repo` the set's source.
async fn follow(fleet: &Fleet<'_>, flags: &str) -> Result<GitServer> {
    fleet.write("repo/README.md", "The set platform")?;
    let git = GitServer::start(&fleet.folder.join("repo")).await?;
    fleet.expect(&format!("source add platform --git {} {flags}", git.url), 0).await?;
    Ok(git)
}

/// Commits the file and these charts.
async fn push(fleet: &Fleet<'_>, git: &GitServer, file: &str, charts: &[Chart]) -> Result<()> {
    for chart in charts {
        chart.write(&fleet.folder.join("repo/charts").join(&chart.name))?;
    }
    fleet.write("repo/addons.yaml", file)?;
    git.commit().await.map(drop)
}

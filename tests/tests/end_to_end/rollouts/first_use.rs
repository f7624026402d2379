//! From nothing but Helm and a kubeconfig.

use anyhow::Context;
use podless_core::util::digest_of;
use podless_testbed::{Chart, Kubelet, Registry, Result, Run, Stack, fleet::Fleet, shell};
use serde_json::json;
use wiremock::{Mock, MockServer, ResponseTemplate, matchers::path};

use super::{file, turn, web};

#[tokio::test]
async fn two_commands_install_two_dependent_add_ons() -> Result<()> {
    let _turn = turn().await;
    let fleet = Box::pin(two_dependent_add_ons(None)).await?;
    let status = fleet.expect("status", 0).await?;
    assert!(status.contains("4 objects: 4 ready") && !status.contains("not scanned"), "{status}");
    Ok(())
}

/// A digest of the state folder's whole database.
async fn rows(fleet: &Fleet<'_>) -> Result<String> {
    shell("cat state/podless.db* | sha256sum")?.current_dir(&fleet.folder).read().await
}

pub async fn two_dependent_add_ons(stack: Option<&Stack>) -> Result<Fleet<'_>> {
    let (mut fleet, registry) = (Fleet::new(stack)?, Registry::start().await?);
    fleet.add("dev", "").await?;
    for version in ["1.2.0", "1.10.0", "2.0.0"] {
        registry.push("charts", &Chart::new("db", version)).await?;
    }
    let needs_db =
        r#"{{ if not (lookup "v1" "ConfigMap" .Release.Namespace "db") }}{{ fail "db comes first" }}{{ end }}"#;
    fleet.put(&web("1.0.0").file("templates/order.yaml", needs_db))?;
    let db = format!(
        "    dependsOn: [db]\n  db: {{chart: 'oci://{}/charts/db', version: ^1, namespace: NAMESPACE}}\n",
        registry.host
    );
    let file = file("{sourceRegistry: 7}", &db);

    let printed = fleet.apply(&file, "", 0).await?;
    assert!(printed.starts_with("Rollout 1 of platform: install db 1.10.0; install web 1.0.0\n"), "{printed}");
    assert!(printed.contains("  all/dev done\n") && printed.ends_with("Rollout 1 is complete\n"), "{printed}");
    assert_eq!(fleet.live("dev", "db").await?, json!(["1.10.0", {}]));
    assert_eq!(fleet.live("dev", "web").await?, json!(["1.0.0", {"sourceRegistry": 7}]));

    let (package, before) = (fleet.packages("dev").await?.get("web").await?, rows(&fleet).await?);
    let unchanged = "Nothing has changed since rollout 1 of platform, so none was started\n";
    assert_eq!(fleet.apply(&file, "--no-wait", 0).await?, unchanged);
    assert_eq!(rows(&fleet).await?, before);
    // An apply that waits looks at the cluster again, and its steps are recorded.
    let status = fleet.status().await?;
    assert_eq!(fleet.apply(&file, "", 0).await?, unchanged);
    assert_eq!(fleet.status().await?, status);
    assert_eq!(fleet.summary().await?, "1 complete: dev done");
    assert_eq!(fleet.packages("dev").await?.get("web").await?, package);
    assert_eq!(fleet.revisions("dev", "web").await?, ["deployed"]);
    Ok(fleet)
}

const MANIFESTS: &str = "\
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: issuers.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Issuer, plural: issuers}
  versions:
    - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
---
apiVersion: example.com/v1
kind: Issuer
metadata: {name: main}
spec: {email: 'ops@${vars.domain}', tries: '${vars.tries}', text: '{{ .Values }} $${vars.x} ${HOME}'}
";

#[tokio::test]
async fn a_repository_a_folder_and_manifests_need_no_key_registry_or_engine() -> Result<()> {
    let (_turn, mut fleet, server) = (turn().await, Fleet::new(None)?, MockServer::builder().start().await);
    let archive = std::fs::read(Chart::new("dns", "1.19.0").package().await?)?;
    let entry = json!({"version": "1.19.0", "urls": ["dns.tgz"], "digest": digest_of(&archive)[7..]});
    for (file, body) in
        [("/index.yaml", json!({"entries": {"dns": [entry]}}).to_string().into_bytes()), ("/dns.tgz", archive)]
    {
        Mock::given(path(file)).respond_with(ResponseTemplate::new(200).set_body_bytes(body)).mount(&server).await;
    }
    // The kubeconfig gets its token from a program, as the one from `aws eks update-kubeconfig` does.
    let plane = fleet.add("dev", "").await?;
    let mut kubeconfig: serde_json::Value = serde_json::from_slice(&std::fs::read(plane.kubeconfig())?)?;
    let (user, version) = (&mut kubeconfig["users"][0]["user"], "client.authentication.k8s.io/v1");
    let credential = json!({"apiVersion": version, "kind": "ExecCredential", "status": {"token": user["token"]}});
    *user = json!({"exec": {"apiVersion": version, "command": "echo", "args": [credential.to_string()], "interactiveMode": "Never"}});
    let own = plane.kubeconfig().with_file_name("with-plugin");
    std::fs::write(&own, kubeconfig.to_string())?;
    fleet.podless("cluster add dev --var domain=example.com --var tries=3")?.env("KUBECONFIG", own).read().await?;

    fleet.put(&web("1.0.0"))?;
    fleet.write("issuers/all.yaml", MANIFESTS)?;
    let more = format!(
        "  dns: {{repository: '{}', chart: dns, namespace: NAMESPACE}}\n  issuers: {{manifests: ./issuers, namespace: NAMESPACE}}\n",
        server.uri()
    );
    fleet.write("addons.yaml", &file("{}", &more))?;
    // On a terminal, which gets bars that are redrawn in place.
    let python = xtask::EMULATOR.bin()?.join("python");
    let spawn =
        r#"import pty; pty.spawn(["sh", "-c", "stty cols 100 rows 30; podless apply -f addons.yaml --state state"])"#;
    let screen =
        shell(&format!("TERM=xterm '{}' -c '{spawn}'", python.display()))?.current_dir(&fleet.folder).read().await?;
    assert!(screen.contains("0/1") && screen.contains("\u{1b}[2K") && screen.contains("complete"), "{screen}");

    assert_eq!(fleet.summary().await?, "1 complete: dev done");
    assert_eq!(
        [fleet.live("dev", "dns").await?, fleet.live("dev", "web").await?],
        [json!(["1.19.0", {}]), json!(["1.0.0", {}])]
    );
    let issuer =
        plane.kubectl()?.args(["get", "issuer", "main", "-o=jsonpath={.spec}", "-n", &fleet.namespace]).read().await?;
    let expected = json!({"email": "ops@example.com", "tries": 3, "text": "{{ .Values }} ${vars.x} ${HOME}"});
    assert_eq!(serde_json::from_str::<serde_json::Value>(&issuer)?, expected);
    Ok(())
}

#[tokio::test]
async fn three_mistakes_are_reported_with_their_lines_and_nothing_is_stored() -> Result<()> {
    let fleet = Fleet::new(None)?;
    fleet.expect("cluster add dev --eks dev", 0).await?;
    fleet.put(&web("1.0.0"))?;
    let before = rows(&fleet).await?;
    let printed = fleet
        .apply(&file("{host: '${vars.domain}'}", "    dependOn: [db]\n  db:\n    chart: ./charts/db\n"), "", 1)
        .await?;
    let lines: Vec<_> = printed.lines().collect();
    for (line, (start, word)) in lines.iter().zip([
        ("addons.yaml:6: ", "vars.domain"),
        ("addons.yaml:7: ", "dependsOn"),
        ("addons.yaml:9: ", "charts/db"),
    ]) {
        assert!(line.starts_with(start) && line.contains(word), "{printed}");
    }
    assert_eq!(lines[3..], ["error: addons.yaml has 3 mistakes, so nothing was stored"]);
    assert_eq!(rows(&fleet).await?, before);
    Ok(())
}

#[tokio::test]
async fn a_cluster_is_done_only_once_the_charts_tests_pass() -> Result<()> {
    let (_turn, mut fleet) = (turn().await, Fleet::new(None)?);
    let plane = fleet.add("dev", "").await?;
    let pod = "{apiVersion: v1, kind: Pod, metadata: {name: probe, annotations: {helm.sh/hook: test}}, \
               spec: {restartPolicy: Never, containers: [{name: probe, image: none}]}}";
    fleet.put(&web("1.0.0").file("templates/test.yaml", pod))?;
    let (_engine, kubelet) = (fleet.run(&[("RETRY_FIRST", "1h")]).await?, Kubelet::new(plane, &fleet.namespace).await?);
    let end_test = async |code| {
        let started = || async { kubelet.waiting().await?.pop().context("no pod") };
        kubelet.exit(&podless_testbed::eventually("the test's pod", started).await?, code).await
    };
    let file = file("{}", "    test: true\n");
    let (printed, ()) = tokio::try_join!(fleet.apply(&file, "", 1), end_test(3))?;
    assert!(printed.contains("testing helm chart web") && printed.contains("exited with code 3"), "{printed}");

    fleet.expect("rollout resume", 0).await?;
    end_test(0).await?;
    fleet.wait_for("1 complete: dev done").await?;
    assert_eq!(fleet.revisions("dev", "web").await?, ["deployed"]);
    Ok(())
}

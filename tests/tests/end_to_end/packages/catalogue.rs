//! `podless bundle`, and the manual's examples of bundles and Packages.

use std::{fs, path::Path, process::Command};

use anyhow::{Context, ensure};
use podless_bundles::PackageBundle;
use podless_core::util::digest_of;
use podless_testbed::{Chart, ControlPlane, Daemon, Gate, Registry, Result, Run, eventually, podless, scratch, shell};
use serde_json::{Value, json};
use wiremock::{Mock, MockServer, ResponseTemplate, matchers::path};

/// A classic repository. Each chart's digest in the index is right, unless its version is 6.6.6.
async fn repository(charts: &[Chart]) -> Result<MockServer> {
    let (server, mut entries) = (MockServer::start().await, json!({}));
    for chart in charts {
        let (archive, file) =
            (fs::read(chart.package().await?)?, format!("files/{}-{}.tgz", chart.name, chart.version));
        let digest = digest_of(if chart.version == "6.6.6" { b"other" } else { &archive }).replace("sha256:", "");
        let listed = json!({"version": chart.version, "urls": [file], "digest": digest, "description": "unused"});
        entries[&chart.name] = entries[&chart.name].as_array().into_iter().flatten().cloned().chain([listed]).collect();
        Mock::given(path(format!("/repo/{file}")))
            .respond_with(ResponseTemplate::new(200).set_body_bytes(archive))
            .mount(&server)
            .await;
    }
    let index = podless_core::util::yaml::print(&json!({"apiVersion": "v1", "entries": entries}))?;
    Mock::given(path("/repo/index.yaml"))
        .respond_with(ResponseTemplate::new(200).set_body_string(index))
        .mount(&server)
        .await;
    Ok(server)
}

fn in_folder(folder: &Path, line: &str) -> Result<Command> {
    let mut command = podless()?;
    command.current_dir(folder).env("DOCKER_CONFIG", folder).arg("bundle").args(line.split(' '));
    Ok(command)
}

/// The fenced blocks of one language, under one heading.
fn blocks(manual: &str, heading: &str, language: &str) -> Vec<String> {
    let section =
        manual.split("\n#").find(|section| section.trim_start_matches(['#', ' ']).starts_with(&format!("{heading}\n")));
    let fenced = section.unwrap_or_default().split("```").skip(1).step_by(2);
    fenced.filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).map(str::to_owned).collect()
}

#[tokio::test]
async fn the_manual_leads_from_a_list_of_charts_to_installed_ones() -> Result<()> {
    let (plane, registry) = tokio::try_join!(ControlPlane::start(&[]), Registry::start())?;
    let (folder, classic) = (
        scratch("manual")?,
        repository(&[Chart::new("external-dns", "1.19.0"), Chart::new("external-dns", "1.18.0")]).await?,
    );
    registry.push("jetstack", &Chart::new("cert-manager", "v1.19.1")).await?;
    let schema = r#"{"required": ["replicas"], "properties": {"replicas": {"type": "integer"}}}"#;
    Chart::new("web", "0.1.0")
        .file("values.schema.json", schema)
        .file("values.yaml", "replicas: 1")
        .write(&folder.join("charts/web"))?;
    let manual = [
        include_str!("../../../../docs/reconcilers/bundles.md"),
        include_str!("../../../../docs/reference/packages.md"),
        include_str!("../../../../docs/guides/remove-add-ons.md"),
        include_str!("../../../../docs/guides/registries.md"),
    ]
    .concat()
    .replace("registry.example.com", &registry.host)
    .replace("quay.io/jetstack/charts", &format!("{}/jetstack", registry.host))
    .replace("https://kubernetes-sigs.github.io/external-dns", &format!("{}/repo", classic.uri()));
    let command = |line: &str| {
        let mut command = shell(line)?;
        command.current_dir(&folder).env("KUBECONFIG", plane.kubeconfig());
        anyhow::Ok(command)
    };
    let run_all = async |heading: &str| {
        let script = blocks(&manual, heading, "sh").concat();
        ensure!(!script.is_empty(), "the manual has no commands under {heading:?}");
        command(&script)?.read().await
    };

    let list = &blocks(&manual, "Example", "yaml")[0];
    assert_eq!(list.matches("://").count(), list.matches("://127.0.0.1").count(), "every address must be on loopback");
    fs::write(folder.join("charts.yaml"), list)?;
    let script = blocks(&manual, "Example", "sh").concat();
    let [before @ .., run] = &script.lines().collect::<Vec<_>>()[..] else { anyhow::bail!("no commands") };
    assert!(before.len() < 5);
    for line in before {
        command(line)?.read().await?;
    }
    let engine = Daemon::start("podless", &mut command(run)?)?;
    let listed = async |count: usize| {
        let listed = plane.helm()?.args(["list", "--all-namespaces", "--deployed", "--output=json"]).read().await?;
        ensure!(serde_json::from_str::<Vec<Value>>(&listed)?.len() == count, "Helm lists {listed}");
        Ok(())
    };
    engine.wait_for("three releases", || listed(3)).await?;
    assert!(!engine.log().contains("WARN"), "a first run that goes well logs no warning:\n{}", engine.log());

    let sources = "kubectl create configmap web-defaults -n eksa-packages-dev --from-literal=values.yaml='replicas: 1'
        kubectl create secret generic web-db -n eksa-packages-dev --from-literal=password=hunter2";
    command(sources)?.read().await?;
    plane.apply(&blocks(&manual, "Fields", "yaml")[0]).await?;
    let reconfigured = || async {
        let values = plane.helm()?.args(["get", "values", "web", "-n", "web"]).read().await?;
        (values.contains("replicas: 2") && values.contains("password: hunter2")).then_some(()).context(values)
    };
    eventually("the new config", reconfigured).await?;

    fs::write(folder.join("charts.yaml"), list.replace("[1.19.0, 1.18.0]", "[1.18.0]"))?;
    run_all("Publish and activate a new bundle").await?;
    let activated = || async {
        let listed = plane.helm()?.args(["list", "--all-namespaces", "--output=json"]).read().await?;
        let revisions: Vec<_> = serde_json::from_str::<Vec<Value>>(&listed)?
            .iter()
            .map(|release| json!([release["chart"], release["revision"]]))
            .collect();
        let expected = json!([["cert-manager-v1.19.1", "1"], ["external-dns-1.18.0", "2"], ["web-0.1.0", "2"]]);
        (json!(revisions) == expected).then_some(()).context(listed)
    };
    eventually("only the changed chart to be upgraded", activated).await?;

    fs::write(folder.join("config.json"), r#"{"auths": {}}"#)?;
    fs::copy(plane.kubeconfig().with_file_name("certs/apiserver.crt"), folder.join("ca.crt"))?;
    run_all("Let go of a Package").await?;
    drop(engine);
    run_all("A login or a CA").await?;
    assert!(!plane.kubectl()?.args(["get", "packages", "-A", "-o=name"]).read().await?.contains("/web"));
    listed(3).await
}

#[tokio::test]
#[ignore = "runs with --full"]
async fn build_sign_push_and_verify_one_at_a_time_against_a_private_registry() -> Result<()> {
    let (plane, registry, folder) = (super::embedded::turn().await?, Registry::start().await?, scratch("catalogue")?);
    let gate = Gate::start(&registry, &plane, "pusher:pass").await?;
    let classic =
        repository(&[Chart::new("dns", "1.0"), Chart::new("dns", "2.0.0+b1"), Chart::new("dns", "6.6.6")]).await?;
    fs::write(folder.join("ca.crt"), &gate.authority)?;
    let list = |dns: &str, web: &str| {
        let charts = format!(
            "- {{name: names, chart: dns, from: '{}/repo/', versions: [{dns}], kubernetes: [1.30]}}\n- {{name: web, from: web, versions: [{web}]}}",
            classic.uri()
        );
        fs::write(
            folder.join("list.yaml"),
            format!("registry: {}/team\nkubernetes: [1.30, 1.34]\ncharts:\n{charts}\n", gate.host),
        )
    };
    let (run, fails) = (
        async |line: &str| in_folder(&folder, line)?.read().await,
        async |line: &str, message: &str| {
            let ended = in_folder(&folder, line)?.finish("").await?;
            ensure!(ended.code == Some(1) && ended.stderr.contains(message), "{line}: {ended:?}");
            Ok(())
        },
    );
    let read =
        |name: &str| anyhow::Ok(podless_bundles::parse(&fs::read(folder.join(format!("bundles/{name}.yaml")))?)?);
    let versions = |bundle: &PackageBundle| -> Vec<String> {
        let of = |entry: &podless_bundles::Entry| {
            entry.source.versions.iter().map(|version| version.name.clone()).collect::<Vec<_>>()
        };
        bundle.spec.packages.iter().flat_map(of).collect()
    };

    Chart::new("web", "1.0.0").write(&folder.join("web"))?;
    list("2.0.0+b1, 1.0", "")?;
    fails("build list.yaml --ca-file ca.crt", "pushing to").await?;
    fs::write(folder.join("config.json"), gate.docker_config("pusher:pass"))?;
    run("build list.yaml --ca-file ca.crt --build 1").await?;
    assert_eq!(
        (versions(&read("v1-30-1")?), versions(&read("v1-34-1")?)),
        (["2.0.0+b1", "1.0", "1.0.0"].map(String::from).into(), vec!["1.0.0".into()])
    );
    let mirrored = format!("oci://{}/team/names", registry.host);
    assert!(
        plane
            .helm()?
            .args(["show", "chart", &mirrored, "--version=2.0.0+b1", "--plain-http"])
            .read()
            .await?
            .contains("name: dns")
    );

    // The folder moves on, and its older version is kept from the mirror.
    Chart::new("web", "1.1.0").write(&folder.join("web"))?;
    list("1.0", "1.1.0, 1.0.0")?;
    run("build list.yaml --ca-file ca.crt --build 2").await?;
    assert_eq!(
        read("v1-34-2")?.spec.packages[0].source.versions[1],
        read("v1-34-1")?.spec.packages[0].source.versions[0]
    );
    for (dns, web, message) in
        [("6.6.6", "", "does not match the digest"), ("3", "", "has no version 3"), ("1.0", "9", "holds version 1.1.0")]
    {
        list(dns, web)?;
        fails("build list.yaml --ca-file ca.crt", message).await?;
    }

    let push = format!("push bundles/v1-30-2.yaml bundles/v1-30-1.yaml --ca-file ca.crt --registry {}/team", gate.host);
    fails(&push, "is not signed").await?;
    run("keygen").await?;
    fails("keygen", "never overwritten").await?;
    fails("verify bundles/v1-30-2.yaml --key podless.pub", "Missing signature").await?;
    fails("sign bundles/v1-30-2.yaml --key podless.pub", "expected an unencrypted P-256 private key").await?;
    run("sign bundles/v1-30-1.yaml bundles/v1-30-2.yaml --key podless.key").await?;
    assert_eq!(run("verify bundles/v1-30-2.yaml --key podless.pub").await?, "v1-30-2: the signature holds\n");
    assert!(run(&push).await?.ends_with(":v1-30-2 and :v1-30-latest\n"));
    assert!(registry.has("team/eks-anywhere-packages-bundles:v1-30-latest").await?);
    Ok(())
}

//! What `podless bundle` reads, and what it refuses to publish.

use std::{fs, path::PathBuf};

use anyhow::ensure;
use podless_testbed::{Chart, Finished, Registry, Result, Run, scratch, shell};
use serde_json::json;
use wiremock::{
    Mock, MockBuilder, MockServer, ResponseTemplate,
    matchers::{basic_auth, path, query_param},
};

const BUILD: &str = "podless bundle build charts.yaml --key ../podless.key --push";
const BUNDLES: &str = "team/eks-anywhere-packages-bundles";

/// A folder to work in, with a key pair one level up, and a registry.
struct Desk {
    folder: PathBuf,
    registry: Registry,
}

impl Desk {
    async fn new() -> Result<Self> {
        let desk = Self { folder: scratch("desk")?.join("work"), registry: Registry::start().await? };
        fs::create_dir(&desk.folder)?;
        desk.run("podless bundle keygen ../podless").await?;
        Ok(desk)
    }

    fn list(&self, charts: &str) -> Result<()> {
        let list = format!("registry: {}/team\nkubernetes: [1.34]\ncharts: [{charts}]\n", self.registry.host);
        Ok(fs::write(self.folder.join("charts.yaml"), list)?)
    }

    async fn finish(&self, script: &str) -> Result<Finished> {
        shell(script)?.current_dir(&self.folder).env("HELM_CONFIG_HOME", self.folder.join("../helm")).finish("").await
    }

    async fn run(&self, script: &str) -> Result<String> {
        let ended = self.finish(script).await?;
        ensure!(ended.code == Some(0), "{script}: {ended:?}");
        Ok(ended.stdout + &ended.stderr)
    }

    async fn refuses(&self, script: &str, message: &str) -> Result<String> {
        let ended = self.finish(script).await?;
        ensure!(ended.code == Some(1) && ended.stderr.contains(message), "{script}: {ended:?}");
        Ok(ended.stdout + &ended.stderr)
    }

    async fn digest(&self, reference: &str) -> Result<String> {
        self.run(&format!("crane digest --insecure {}/{reference}", self.registry.host)).await
    }
}

#[tokio::test]
async fn no_key_and_none_of_our_output_is_packed() -> Result<()> {
    let desk = Desk::new().await?;
    Chart::new("db", "1.0.0").write(&desk.folder.join("../db"))?;
    Chart::new("web", "1.0.0").write(&desk.folder)?;
    desk.list("{name: db, from: ../db}, {name: web, from: .}")?;
    desk.run("podless bundle keygen").await?;
    for script in ["podless bundle build charts.yaml --key podless.key --push", "podless bundle build charts.yaml"] {
        desk.refuses(script, "podless.key holds a private key").await?;
    }
    assert!(!desk.registry.has("team/db:1.0.0").await? && !desk.registry.has("team/web:1.0.0").await?);

    desk.run(&format!("rm podless.key; podless cluster add a --eks a --state state; {BUILD} --cluster dev")).await?;
    desk.run(&format!("{BUILD} --out other")).await?;
    let pull =
        format!("helm pull oci://{}/team/web --version 1.0.0 --plain-http -d .. >/dev/null 2>&1", desk.registry.host);
    let packed = desk.run(&format!("{pull}; tar tzf ../web-1.0.0.tgz")).await?;
    assert_eq!(packed, "web/Chart.yaml\nweb/templates/config.yaml\n");
    Ok(())
}

#[tokio::test]
async fn a_published_version_keeps_its_content() -> Result<()> {
    let (desk, edited) = (Desk::new().await?, |name| Chart::new(name, "1.0.0").file("values.yaml", "edited: true"));
    // Helm packs the same files differently, which is no change.
    let by_helm = desk.registry.push("team", &Chart::new("web", "1.0.0")).await?;
    desk.registry.push("theirs", &Chart::new("db", "1.0.0")).await?;
    Chart::new("web", "1.0.0").write(&desk.folder.join("web"))?;
    desk.list(&format!(
        "{{name: web, from: web}}, {{name: db, from: 'oci://{}/theirs/db', versions: [1.0.0]}}",
        desk.registry.host
    ))?;
    desk.run(BUILD).await?;

    edited("web").write(&desk.folder.join("web"))?;
    for script in [BUILD, "podless bundle build charts.yaml"] {
        desk.refuses(script, "web:1.0.0 is published already, with other files").await?;
    }
    assert_eq!(desk.digest("team/web:1.0.0").await?.trim(), by_helm);
    desk.run(&format!("{BUILD} --force")).await?;
    assert_ne!(desk.digest("team/web:1.0.0").await?.trim(), by_helm);

    desk.registry.push("theirs", &edited("db")).await?;
    desk.refuses(BUILD, "db 1.0.0 is another chart than it was in v1-34-").await.map(drop)
}

#[tokio::test]
async fn a_bundle_that_would_never_be_offered_is_refused() -> Result<()> {
    let desk = Desk::new().await?;
    Chart::new("web", "1.0.0").write(&desk.folder.join("web"))?;
    desk.list("{name: web, from: web}")?;
    desk.run(&format!("{BUILD} --build 1; {BUILD} --build 4000000000; {BUILD} --build 4000000000")).await?;
    let latest = desk.digest(&format!("{BUNDLES}:v1-34-latest")).await?;

    Chart::new("web", "1.1.0").write(&desk.folder.join("web"))?;
    desk.refuses(
        BUILD,
        "older than v1-34-4000000000, so no cluster would be offered it; build it with --build 4000000001",
    )
    .await?;
    desk.refuses(&format!("{BUILD} --build 4000000000"), "published already, with other content").await?;
    assert!(!desk.registry.has("team/web:1.1.0").await?);

    let push = format!("podless bundle push --registry {}/team", desk.registry.host);
    desk.run(&format!("{push} bundles/v1-34-1.yaml; podless bundle build charts.yaml --key ../podless.key --build 2"))
        .await?;
    desk.refuses(&format!("{push} bundles/v1-34-2.yaml"), "v1-34-2 is older than").await?;
    assert_eq!(desk.digest(&format!("{BUNDLES}:v1-34-latest")).await?, latest);
    Ok(())
}

#[tokio::test]
async fn a_chart_that_could_not_be_installed_is_refused() -> Result<()> {
    let desk = Desk::new().await?;
    Chart::new("web", "1.0.0").write(&desk.folder.join("web"))?;
    desk.list("{name: web, from: web}")?;
    let mut random = fastrand::Rng::with_seed(3);
    for (files, size, message) in
        [(1, 1_000_000, "Helm can store a release of 768 KiB"), (6, 4_000_000, "at most 20 MiB")]
    {
        for number in 0..files {
            let mut noise = vec![0; size];
            random.fill(&mut noise);
            fs::write(desk.folder.join(format!("web/noise-{number}")), noise)?;
        }
        desk.refuses(BUILD, message).await?;
    }
    assert!(!desk.registry.has("team/web:1.0.0").await?);
    Ok(())
}

const INDEX: &str = "apiVersion: v1\nentries:\n  web:\n  - name: web\n    description: café\n    version: 1.0.0\n    urls:\n    - web.tgz\n";

/// Serves `index` and the chart `web` under `/NAME`, to requests that pass `guard`.
async fn serve(server: &MockServer, name: &str, index: Vec<u8>, guard: fn(MockBuilder) -> MockBuilder) -> Result<()> {
    for (file, body) in [("index.yaml", index), ("web.tgz", fs::read(Chart::new("web", "1.0.0").package().await?)?)] {
        let reply = ResponseTemplate::new(200).set_body_bytes(body);
        guard(Mock::given(path(format!("/{name}/{file}")))).respond_with(reply).mount(server).await;
    }
    Ok(())
}

/// Builds from each index, and expects one result.
async fn same_from_all(desk: &Desk, indexes: Vec<Vec<u8>>) -> Result<()> {
    let (server, mut results) = (MockServer::start().await, Vec::new());
    for (number, index) in indexes.into_iter().enumerate() {
        serve(&server, &number.to_string(), index, |any| any).await?;
        desk.list(&format!("{{name: web, from: '{}/{number}', versions: [1.0.0]}}", server.uri()))?;
        results.push(desk.run("podless bundle build charts.yaml --build 1; cat bundles/*").await?);
    }
    results.dedup();
    ensure!(results.len() == 1, "{results:#?}");
    Ok(())
}

#[tokio::test]
async fn an_index_that_helm_reads_is_read() -> Result<()> {
    let desk = Desk::new().await?;
    desk.registry.push("theirs", &Chart::new("web", "1.0.0")).await?;
    let others =
        "  - {name: web, urls: [x]}\n  -\n  a: [{name: a}]\n  b: [{version: 1, urls: null, digest: null}]\n  c:\n";
    let in_oci = INDEX.replace("web.tgz", &format!("oci://{}/theirs/web:1.0.0", desk.registry.host));
    let json = json!({"apiVersion": "v1", "entries": {"web": [{"version": "1.0.0", "urls": ["web.tgz"], "description": "EMOJI"}]}});
    let indexes =
        [INDEX.into(), format!("{INDEX}{others}"), in_oci, json.to_string().replace("EMOJI", r"\ud83d\ude00")];
    same_from_all(&desk, indexes.map(String::into_bytes).into()).await
}

#[tokio::test]
async fn an_index_means_the_same_however_it_was_saved() -> Result<()> {
    same_from_all(&Desk::new().await?, super::files::in_any_encoding(INDEX)).await
}

#[tokio::test]
async fn a_repository_may_need_credentials_which_stay_out_of_sight() -> Result<()> {
    let (desk, server, elsewhere) = (Desk::new().await?, MockServer::start().await, MockServer::start().await);
    let login = |mock: MockBuilder| mock.and(basic_auth("ann", "s3cret/@"));
    serve(&server, "closed", INDEX.into(), login).await?;
    serve(&server, "signed", INDEX.into(), |mock| mock.and(query_param("sig", "s3cret"))).await?;
    serve(&server, "split", INDEX.replace("web.tgz", &format!("{}/open/web.tgz", elsewhere.uri())).into(), login)
        .await?;
    serve(&elsewhere, "open", Vec::new(), |any| any).await?;
    let (host, mut seen) = (server.address(), String::new());
    let list = |from: &str, version: &str| desk.list(&format!("{{name: web, from: '{from}', versions: [{version}]}}"));

    let with_login = format!("http://ann:s3cret%2F%40@{host}");
    for from in
        [format!("{with_login}/closed"), format!("{with_login}/split"), format!("http://{host}/signed?sig=s3cret")]
    {
        list(&from, "1.0.0")?;
        seen += &desk.run(&format!("{BUILD} --cluster dev; cat bundles/* dev.yaml")).await?;
        list(&from, "2.0.0")?;
        seen += &desk.refuses(BUILD, "has no version 2.0.0").await?;
    }
    for from in [format!("http://ann:s3cret@{host}/closed?s3cret"), format!("oci://ann:s3cret@{host}/web")] {
        list(&from, "1.0.0")?;
        seen += &desk.refuses(BUILD, &host.to_string()).await?;
    }
    list(&format!("http://{host}/closed/"), "1.0.0")?;
    let add = format!("helm repo add closed http://{host}/closed --username ann --password s3cret/@");
    seen += &desk.run(&format!("{add}; {BUILD}")).await?;

    assert!(!seen.contains("s3cret"), "{seen}");
    let abroad = elsewhere.received_requests().await.unwrap_or_default();
    assert!(!abroad.is_empty() && abroad.iter().all(|request| !request.headers.contains_key("authorization")));
    Ok(())
}

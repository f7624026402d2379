//! The dependencies of a chart's folder, and what a second reading of a file fetches.

use std::fs;

use podless_core::util::yaml;
use serde_json::json;
use wiremock::{
    Mock, MockServer, ResponseTemplate,
    matchers::{header, path},
};

use super::{Desk, archive, stored};
use crate::{Cache, disk};

const FILE: &str = "name: s\naddons: {a: {chart: ./app}}";

/// It has these versions of `db`, and an index that never changes.
async fn repository(versions: &[&str]) -> MockServer {
    let (server, entry) =
        (MockServer::start().await, |it| json!({"name": "db", "version": it, "urls": [format!("db-{it}.tgz")]}));
    let index = json!({"apiVersion": "v1", "entries": {"db": versions.iter().map(entry).collect::<Vec<_>>(), "other": [{"version": [1]}]}});
    let index = ResponseTemplate::new(200).set_body_string(yaml::print(&index).unwrap()).insert_header("etag", "\"1\"");
    Mock::given(header("if-none-match", "\"1\"")).respond_with(ResponseTemplate::new(304)).mount(&server).await;
    Mock::given(path("/index.yaml")).respond_with(index).mount(&server).await;
    for version in versions {
        let reply = ResponseTemplate::new(200).set_body_bytes(archive("db", version));
        Mock::given(path(format!("/db-{version}.tgz"))).respond_with(reply).mount(&server).await;
    }
    server
}

fn chart(desk: &Desk, name: &str, dependencies: &str) {
    desk.write(
        &format!("{name}/Chart.yaml"),
        format!("apiVersion: v2\nname: {name}\nversion: 1.0.0\ndependencies: {dependencies}"),
    );
}

/// What real Helm renders of the chart that podless has packed.
async fn rendered(desk: &Desk) -> String {
    desk.write("made.tgz", &desk.proposal(FILE).await.charts[0]);
    desk.helm(&["template", "made.tgz"]).unwrap()
}

#[tokio::test]
async fn a_local_dependency_is_built_afresh_as_helm_builds_it_and_the_folder_is_not_touched() {
    let desk = Desk::new();
    chart(&desk, "app", "[{name: lib, version: ^1, repository: 'file://../lib'}]");
    chart(&desk, "lib", "[]");
    desk.write("lib/templates/a.yaml", "kind: Old");
    let before = stored(&desk.proposal(FILE).await);
    assert_eq!(disk::walk(&desk.folder.path().join("app"), |_| true).unwrap().len(), 1);

    desk.helm(&["dependency", "build", "app"]).unwrap();
    assert_eq!(rendered(&desk).await, desk.helm(&["template", "app"]).unwrap());
    fs::remove_file(desk.folder.path().join("app/Chart.lock")).unwrap();
    assert_eq!(stored(&desk.proposal(FILE).await), before);
    desk.write("lib/templates/a.yaml", "kind: New");
    assert!(rendered(&desk).await.contains("kind: New"));

    chart(&desk, "lib", "[{name: app, repository: 'file://../app'}]");
    desk.refuses(FILE, &["2: a: its dependency lib: its dependency app: the dependencies go round in a circle"]).await;
    chart(&desk, "app", "[{name: lib, repository: 'file://../gone'}]");
    desk.refuses(FILE, &["2: a: its dependency lib: there is no gone"]).await;
}

#[tokio::test]
async fn a_remote_dependency_goes_by_the_lock_and_a_stale_archive_is_never_installed() {
    let (desk, server) = (Desk::new(), repository(&["1.0.0", "1.1.0", "2.0.0"]).await);
    let needs = |version: &str| format!("[{{name: db, version: '{version}', repository: '{}'}}]", server.uri());
    let subcharts = async || {
        desk.write(
            "app/templates/a.yaml",
            "kind: A\n# {{ range .Subcharts }}{{ .Chart.Name }}-{{ .Chart.Version }} {{ end }}.",
        );
        rendered(&desk).await.lines().last().unwrap().to_owned()
    };
    chart(&desk, "app", &needs("^1"));
    assert_eq!(subcharts().await, "# db-1.1.0 .");
    desk.write("app/Chart.lock", format!("dependencies: {}", needs("1.0.0")));
    desk.write("app/charts/db-1.1.0.tgz", archive("db", "1.1.0"));
    desk.write("app/charts/old-1.0.0.tgz", archive("old", "1.0.0"));
    assert_eq!(subcharts().await, "# db-1.0.0 .");
    chart(&desk, "app", &needs("^2"));
    assert_eq!(subcharts().await, "# db-2.0.0 .");

    server.reset().await;
    desk.write("app/charts/db-2.1.0.tgz", archive("db", "2.1.0"));
    assert_eq!(subcharts().await, "# db-2.1.0 .");
}

#[tokio::test]
async fn two_versions_of_one_dependency_are_both_installed_and_always_packed_alike() {
    let (desk, server) = (Desk::new(), repository(&["1.0.0", "1.1.0"]).await);
    let needs =
        |(alias, version)| json!({"name": "db", "alias": alias, "version": version, "repository": server.uri()});
    chart(&desk, "app", &json!([("new", "1.1.0"), ("old", "1.0.0")].map(needs)).to_string());
    desk.write(
        "app/templates/a.yaml",
        "kind: A\n# {{ range .Subcharts }}{{ .Chart.Name }}-{{ .Chart.Version }} {{ end }}.",
    );
    assert_eq!(rendered(&desk).await.lines().last(), Some("# new-1.1.0 old-1.0.0 ."));
    let first = stored(&desk.proposal(FILE).await);
    for _ in 0..8 {
        assert_eq!(stored(&desk.proposal(FILE).await), first);
    }
}

#[tokio::test]
async fn a_folder_is_packed_without_gits_files_and_not_with_encrypted_defaults() {
    let desk = Desk::new();
    chart(&desk, "app", "[]");
    let before = stored(&desk.proposal(FILE).await);
    desk.write("app/.git/config", "url = https://token@example.com");
    assert_eq!(stored(&desk.proposal(FILE).await), before);
    desk.write("app/values.yaml", "a: ENC[AES256_GCM,data:x]\nsops: {}");
    desk.refuses(FILE, &["2: a: app/values.yaml: SOPS has encrypted"]).await;
}

#[tokio::test]
async fn a_second_reading_fetches_no_chart_and_asks_for_an_index_only_if_it_has_changed() {
    let (desk, server) = (Desk::new(), repository(&["1.0.0", "2.0.0"]).await);
    let (url, private) = (server.uri(), format!("http://ann:s3cret@{}", server.address()));
    chart(&desk, "app", &format!("[{{name: db, version: 1.0.0, repository: '{url}'}}]"));
    let pinned = format!(
        "name: s\naddons:\n  a: {{chart: ./app}}\n  b: {{chart: db, version: 1.0.0, repository: '{url}'}}
  c: {{chart: db, version: 2.0.0, repository: '{private}'}}\n  d: {{chart: '{url}/db-2.0.0.tgz'}}\n"
    );
    let ranged = format!("{pinned}  e: {{chart: db, version: ^2, repository: '{url}'}}");
    for (text, expected) in [(pinned, &[][..]), (ranged, &[true])] {
        let cache = Cache::default();
        let first = stored(&desk.load_with(&text, &cache).await.unwrap().proposal);
        let (kept, before) = (cache.encode().unwrap(), server.received_requests().await.unwrap().len());
        let cache = Cache::decode(&kept);
        assert_eq!(stored(&desk.load_with(&text, &cache).await.unwrap().proposal), first);
        let requests = server.received_requests().await.unwrap().split_off(before);
        assert_eq!(requests.iter().map(|it| it.headers.contains_key("if-none-match")).collect::<Vec<_>>(), expected);
        assert!(!String::from_utf8(kept).unwrap().contains("s3cret"));
    }
}

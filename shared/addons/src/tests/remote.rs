use std::{net::TcpListener, process::Stdio, time::Duration};

use podless_core::util::digest_of;
use podless_helm::registry::Address;
use serde_json::{Value, json};
use wiremock::{
    Mock, MockServer, ResponseTemplate,
    matchers::{basic_auth, path, query_param, query_param_is_missing},
};

use super::{Desk, archive, client, stored, tool};
use crate::charts::{Artifact, range, read_chart};

fn index(versions: &[&str]) -> ResponseTemplate {
    let entry = |it| json!({"apiVersion": "v2", "name": "web", "version": it, "urls": [format!("web-{it}.tgz")]});
    let entries: Vec<_> = versions.iter().map(entry).collect();
    ResponseTemplate::new(200).set_body_json(json!({"apiVersion": "v1", "entries": {"web": entries}}))
}

/// It ends when it is dropped.
async fn registry() -> (String, tokio::process::Child) {
    let host = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    let mut crane = tokio::process::Command::new(tool("crane"));
    crane.args(["registry", "serve", "--address", &host]).stderr(Stdio::null()).kill_on_drop(true);
    let mut child = crane.spawn().unwrap();
    while tokio::net::TcpStream::connect(&host).await.is_err() {
        assert_eq!(child.try_wait().unwrap(), None);
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    (host, child)
}

async fn push(repository: &str, version: &str) -> String {
    let artifact = Artifact::chart(&read_chart(archive("web", version)).unwrap()).unwrap();
    client().push(&Address::parse(repository, "").unwrap(), &[version.replace('+', "_")], &artifact).await.unwrap();
    artifact.digest()
}

#[tokio::test]
async fn ranges_allow_what_they_allow_for_helm() {
    let mut random = fastrand::Rng::with_seed(19);
    let mut pick = |choices: &str| random.choice(choices.split('/').collect::<Vec<_>>()).unwrap().to_owned();
    let mut ranges: Vec<_> = "*/^*/1.1/^0.0/~0.0.0/>=0.0.0-0/1 - 2.1/>= 1,<2/1.x || ^0.1/latest/1.2.1.0/>1,/1 -2"
        .split('/')
        .map(String::from)
        .collect();
    for _ in 0..30 {
        let parts = [
            "/=/!=/>/</>=/<=/~/~>/^/=>/=< ",
            "//v",
            "0/1/2/0/1/2/x",
            "/.0/.1/.x/.0.0/.0.1/.1.1/.2.0/.1.*",
            "///-rc.1/-0",
        ];
        let (one, other) = (parts.map(&mut pick).concat(), parts.map(&mut pick).concat());
        ranges.push([one.clone(), format!("{one}{}{other}", pick(" /, / || "))][ranges.len() % 2].clone());
    }
    let all: Vec<_> =
        (0..81).map(|n| format!("{}.{}.{}{}", n / 27, n / 9 % 3, n / 3 % 3, ["", "-rc.1", "-rc.10"][n % 3])).collect();
    let all: Vec<_> = all.iter().map(String::as_str).chain(["v3.0.0", "3.1", "3.2.0+b1", "3.03.0"]).collect();

    let (desk, server) = (Desk::new(), MockServer::start().await);
    Mock::given(path("/index.yaml")).respond_with(index(&all)).mount(&server).await;
    desk.helm(&["repo", "add", "ours", &server.uri()]).unwrap();
    for wanted in &ranges {
        let theirs =
            desk.helm(&["search", "repo", "--versions", "-o=json", &format!("--version={wanted}")]).ok().map(|json| {
                let found: Vec<Value> = serde_json::from_str(&json).unwrap();
                found.iter().map(|chart| chart["version"].as_str().unwrap().to_owned()).collect::<Vec<_>>()
            });
        let ours = range::choose(&[], wanted).ok().map(|_| {
            // The space keeps the very text from winning, which it does not in a search.
            let (mut left, mut found) = (all.clone(), Vec::new());
            while let Some(newest) = range::choose(&left, &format!("{wanted} ")).unwrap() {
                left.retain(|version| *version != newest);
                found.push(newest.to_owned());
            }
            found
        });
        assert_eq!(ours, theirs, "{wanted}");
    }
}

#[tokio::test]
async fn a_chart_in_a_repository_is_stored_only_if_it_takes_a_credential() {
    let (desk, server) = (Desk::new(), MockServer::start().await);
    let versions = ["1.10", "1.10.3", "2.0.0", "3.0.0-rc.1"];
    let files =
        versions.map(|it| (format!("web-{it}.tgz"), ResponseTemplate::new(200).set_body_bytes(archive("web", it))));
    for (file, reply) in files.into_iter().chain([("index.yaml".into(), index(&versions))]) {
        let at = |folder| Mock::given(path(format!("/{folder}/{file}")));
        for mock in
            [at("open"), at("closed").and(basic_auth("ann", "s3cret")), at("signed").and(query_param("sig", "s3cret"))]
        {
            mock.respond_with(reply.clone()).mount(&server).await;
        }
    }
    let (host, open) = (server.address(), format!("{}/open", server.uri()));
    let file =
        |url: &str, rest: &str| format!("name: s\naddons:\n  web:\n    repository: {url}\n    chart: web\n    {rest}");
    for (wanted, version) in [("", "2.0.0"), ("1.10", "1.10"), ("^1", "1.10.3"), ("v2.0.0", "2.0.0")] {
        let proposal = desk.proposal(file(&open, &format!("version: {wanted}"))).await;
        let chart =
            json!({"address": format!("{open}/web-{version}.tgz"), "digest": digest_of(&archive("web", version))});
        assert_eq!((&desk.spec(&proposal, 0)["chart"], proposal.charts.len()), (&chart, 0));
        let helms = desk.helm(&["show", "chart", "web", "--repo", &open, "--version", wanted]).unwrap();
        assert!(helms.replace('"', "").contains(&format!("version: {version}\n")), "{helms}");
    }
    for url in [format!("http://ann:s3cret@{host}/closed"), format!("http://{host}/signed?sig=s3cret")] {
        let proposal = desk.proposal(file(&url, "")).await;
        assert_eq!(desk.spec(&proposal, 0)["chart"]["address"], "table://s");
        assert!(proposal.charts == [archive("web", "2.0.0")] && !stored(&proposal).to_string().contains("s3cret"));
        let problems = desk.load(file(&url, "version: 9")).await.err().unwrap().to_string();
        assert!(problems.contains(":6: web: ") && !problems.contains("s3cret"), "{problems}");
    }
}

#[tokio::test]
async fn a_chart_in_a_registry_is_found_by_tag_range_or_digest() {
    let (desk, (host, _registry)) = (Desk::new(), registry().await);
    let (repository, mut digests) = (format!("oci://{host}/team/web"), Vec::new());
    for version in ["1.0.0", "1.2.0+b1", "2.0.0-rc.1", "v1.5.0"] {
        digests.push(push(&repository, version).await);
    }
    for (fields, expected) in [
        (format!("chart: '{repository}'"), 1),
        (format!("chart: '{repository}', version: 1.2.0+b1"), 1),
        (format!("chart: '{repository}', version: '>=1.0.0-0'"), 2),
        (format!("chart: '{repository}', version: v1.5.0"), 3),
        (format!("chart: '{repository}:1.0.0'"), 0),
        (format!("chart: '{repository}@{}'", digests[2]), 2),
        (format!("chart: web, repository: 'oci://{host}/team/', version: ~1.0"), 0),
    ] {
        let proposal = desk.proposal(format!("name: s\naddons: {{a: {{{fields}}}}}")).await;
        assert_eq!(
            desk.spec(&proposal, 0)["chart"],
            json!({"address": repository, "digest": digests[expected]}),
            "{fields}"
        );
    }
    let text = format!(
        "name: s\naddons:\n  a: {{chart: '{repository}', version: 1.1.0}}\n  b: {{chart: '{repository}s'}}\n  \
         c: {{chart: 'oci://ann:s3cret@{host}/web'}}\n  d: {{chart: '{repository}', version: ^1.5}}"
    );
    let lacking =
        format!("3: a: {host}/team/web has no version 1.1.0 of it; it has 2.0.0-rc.1, v1.5.0, 1.2.0+b1, 1.0.0");
    desk.refuses(&text, &[&lacking, "4: b: listing the tags of", "5: c: \"***@", "6: d: as for Helm, a range"]).await;
}

#[tokio::test]
async fn every_page_of_tags_is_read() {
    let (server, list) = (MockServer::start().await, || Mock::given(path("/v2/web/tags/list")));
    let page = |tag| ResponseTemplate::new(200).set_body_json(json!({"tags": [tag]}));
    let first = page("1.0.0").insert_header("link", "</v2/web/tags/list?last=1.0.0>; rel=\"next\"");
    list().and(query_param_is_missing("last")).respond_with(first).mount(&server).await;
    list().and(query_param("last", "1.0.0")).respond_with(page("2.0.0")).mount(&server).await;
    let address = Address::parse(&server.address().to_string(), "web").unwrap();
    assert_eq!(client().tags(&address).await.unwrap(), ["1.0.0", "2.0.0"]);
}

#[tokio::test]
async fn the_mirror_gets_what_it_lacks_and_no_tag_moves() {
    let (desk, (host, _registry)) = (Desk::new(), registry().await);
    let (address, mut digests) = (Address::parse(&host, "copies/a").unwrap(), Vec::new());
    let text = format!("name: s\nmirror: oci://{host}/copies\naddons: {{a: {{manifests: a.yaml}}}}");
    for (name, is_lacking) in [("one", true), ("two", true), ("one", false), ("two", false)] {
        desk.write("a.yaml", format!("apiVersion: v1\nkind: A\nmetadata: {{name: {name}}}"));
        let loaded = desk.load(&text).await.unwrap_or_else(|problems| panic!("{problems}"));
        let chart = &desk.spec(&loaded.proposal, 0)["chart"];
        assert_eq!((&chart["address"], loaded.proposal.charts.len()), (&json!(format!("oci://{address}")), 0));
        let digest = chart["digest"].as_str().unwrap().to_owned();
        assert_eq!(client().find_chart(&address, &digest).await.is_err(), is_lacking);
        loaded.mirror(&mut client()).await.unwrap();
        digests.push(client().find_chart(&address, &digest).await.unwrap().0);
    }
    assert!(digests[0] != digests[1] && digests[..2] == digests[2..]);
    assert_eq!(client().find_chart(&address, "0.0.0").await.unwrap().0, digests[0]);
}

use std::{fmt::Write, time::Duration};

use podless_core::util::yaml;
use podless_rollouts::{Claim, policy::AtOnce};
use podless_sets::Profile;
use serde_json::{Value, json};

use super::{Desk, stored};

const FULL: &str = "\
name: platform
addons:
  a: &common
    chart: ./web.tgz
    version: 1.10
    namespace: apps
    valuesFiles: [values.yaml]
    values: {<<: {k: 1, m: 1}, m: 0x2, m: 010, on: yes, owner: '${cluster.name}'}
    dependsOn: [b]
    driftDetection: {mode: enabled}
    overrides:
      - clusters: {on: 010, env: [dev, 1.30]}
        wait: false
        values: {deep: {size: '${vars.n}'}}
  b:
    dependsOn: []
    <<: *common
waves:
  - {name: canary, clusters: {env: dev}, soak: 10m}
  - {name: rest, approve: true, atOnce: 25%, window: Mon-Thu 09:00-16:00 Europe/Berlin, maxFailed: 2, soak: 0}
  - {name: spare}
onFailure: rollback
";
const VALUES: &str = "deep: {size: 1.10}\ntext: |\n  é\n  two\n";

#[tokio::test]
async fn structure_is_read_as_text_and_values_as_helm_reads_them() {
    let desk = Desk::new();
    desk.write("values.yaml", VALUES);
    let loaded = desk.load(FULL).await.unwrap_or_else(|problems| panic!("{problems}"));
    let (dev, prod) = (desk.spec(&loaded.proposal, 0), desk.spec(&loaded.proposal, 1));
    let config = |spec: &Value| serde_json::from_str::<Value>(spec["config"].as_str().unwrap()).unwrap();
    let expected = json!({"deep": {"size": 1.1}, "text": "é\ntwo\n", "k": 1, "m": 8, "true": true, "owner": "prod"});
    assert_eq!((config(&prod), &config(&dev)["deep"]["size"]), (expected, &json!(1_000_000)));
    let fields = json!([dev["wait"], prod["wait"], dev["targetNamespace"], dev["dependsOn"], dev["packageVersion"]]);
    assert_eq!(fields, json!([false, true, "apps", [{"name": "b"}], "1.10.0"]));

    let (policy, warning) = (&loaded.proposal.policy, &loaded.warnings[..]);
    let (canary, rest) = (&policy.waves[0], &policy.waves[1]);
    assert_eq!((canary.soak, rest.at_once, rest.max_failed), (Duration::from_mins(10), AtOnce::Percent(25), 2));
    assert!(policy.rolls_back && rest.approve && rest.window.is_some());
    assert!(matches!(warning, [it] if it.line == 21 && it.message == "wave spare matches no cluster"), "{warning:?}");
}

#[tokio::test]
async fn the_way_that_files_were_saved_makes_no_difference() {
    let savers: [fn(&str) -> Vec<u8>; 4] = [
        |text| text.into(),
        |text| format!("\u{feff}{}", text.replace('\n', "\r\n")).into(),
        |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        |text| format!("# note\n\n---\n{text}---\n# end").into(),
    ];
    let mut proposals = Vec::new();
    for save in savers {
        let desk = Desk::new();
        desk.write("values.yaml", save(VALUES));
        desk.write("plain/a.yaml", save("apiVersion: v1\nkind: A\nmetadata: {name: '${cluster.name}'}\n"));
        proposals.push(stored(&desk.proposal(save(&FULL.replace("waves:", "  c: {manifests: plain}\nwaves:"))).await));
    }
    assert!(proposals.iter().all(|proposal| *proposal == proposals[0]));
}

#[tokio::test]
async fn every_mistake_is_reported_once_with_its_line() {
    let desk = Desk::new();
    desk.write("bad.yaml", "a: 1\nb: *gone\n");
    desk.write("vars.yaml", "a:\n  - ${vars.n}\n");
    let text = "\
name: Platform
addons:
  a: {chrat: ./web.tgz, dependsOn: [b]}
  b: {chart: ./web.tgz, version: 2.0.0, dependsOn: [a, bb]}
  c: {chart: ./gone, wait: maybe, targetNamespace: x, timeout: soon}
  d: {chart: web.tgz, valuesFiles: [bad.yaml, gone.yaml, vars.yaml], dependsOn: [e]}
  e: {chart: web.tgz, clusters: {env: dev}, releaseName: d, namespace: d}
  f: {chart: web.tgz, driftDetection: {mod: warn, ignore: [{paths: [spec.replicas]}]}, crds: skip, overrides: [{test: true}]}
  g: {chart: web.tgz, values: {}, values: {}, timeout: '${vars.n}'}
  h: {chart: web.tgz, healthChecks: [{apiVersion: a.b/v1, kind: C, current: 'x =='}], overrides: [{clusters: {env: later}, dependsOn: [h]}]}
  i:
waves:
  - {name: one, clusters: {env: dev}, atOnce: 0, maxFailed: 101}
  - {name: one, clusters: {env: dev}, window: always}
";
    let expected = [
        "1: name cannot be \"Platform\"",
        "3: the dependencies form a cycle: a -> b -> a",
        "3: unknown field `chrat` in addons.a; did you mean `chart`?",
        "4: b depends on bb, which is not in the file",
        "4: b: web.tgz has no version 2.0.0 of it; it has 1.10.0",
        "5: addons.c.wait must be true or false, not text",
        "5: c: there is no folder or archive gone",
        "5: timeout cannot be \"soon\"",
        "5: unknown field `targetNamespace` in addons.c; did you mean `namespace`?",
        "6: cannot read gone.yaml",
        "6: d depends on e, which is not selected, on cluster prod",
        "7: d and e would both be the release d/d, on cluster dev",
        "8: addons.f.crds must be CreateReplace or Create or Skip, not \"skip\"",
        "8: addons.f.overrides[0] needs `clusters`",
        "8: f: driftDetection: ignore[0]: the path \"spec.replicas\" must be empty or start with /",
        "8: unknown field `mod` in addons.f.driftDetection; did you mean `mode`?",
        "9: addons.g has `values` twice",
        "9: addons.g.timeout has a variable",
        "10: h: healthChecks[0]: `current` is not valid CEL",
        "10: the dependencies form a cycle: h -> h",
        "11: addons.i must be a mapping, not empty",
        "12: no wave matches, so nothing would be installed, on cluster prod",
        "13: atOnce cannot be \"0\"",
        "13: waves[0].maxFailed must be at most 100",
        "14: two waves are called one",
        "14: window cannot be \"always\"",
        "bad.yaml:2: it cannot be read as YAML: an alias has no anchor",
        "vars.yaml:2: d: ${vars.n} is not defined, at a[0], on cluster prod",
    ];
    desk.refuses(text, &expected).await;
}

#[tokio::test]
async fn receivers_have_their_default_events_and_a_pasted_secret_is_not_quoted() {
    let (desk, top) = (Desk::new(), "name: s\naddons: {}\nnotify:\n");
    let proposal =
        desk.proposal(format!("{top}  - {{slack: a, on: [halted, rolledBack]}}\n  - slack: b\n  - webhook: a\n")).await;
    let events: Vec<_> = proposal.subscription.receivers.iter().map(|it| (it.to_string(), it.on.len())).collect();
    assert_eq!(events, [("slack a".into(), 2), ("slack b".into(), 7), ("webhook a".into(), 9)]);

    let mistakes = "  \
  - slack: https://hooks.example.com/hunter2
  - github: ghp_hunter2
  - {slack: a, webhook: b}
  - {on: [halted]}
  - {slak: a}
  - {slack: a, on: [failed]}
  - {slack: a, on: []}
  - {github: a, on: [degraded]}
  - {webhook: a}
  - {webhook: a, on: [halted]}
";
    let expected = [
        "4: `slack` must be the name of a secret",
        "5: `github` must be the name of a secret",
        "6: each entry of notify needs exactly one of",
        "7: each entry of notify needs exactly one of",
        "8: unknown field `slak` in notify[4]; did you mean `slack`?",
        "9: notify[5].on[0] must be started or approval or",
        "10: notify[6].on must not be empty",
        "11: `github` cannot be told of `degraded`",
        "13: notify has webhook a twice",
    ];
    desk.refuses(&format!("{top}{mistakes}"), &expected).await;
    assert!(!desk.load(format!("{top}{mistakes}")).await.err().unwrap().to_string().contains("hunter2"));
}

#[tokio::test]
async fn a_mistake_on_many_clusters_is_one_line() {
    let mut desk = Desk::new();
    desk.fleet.clusters = (0..1000).map(|n| Profile { name: format!("c{n:03}"), ..Profile::default() }).collect();
    let expected = "4: a: ${labels.x} is not defined, at k, on clusters c000, c001, c002 and 997 more";
    desk.refuses("name: s\naddons:\n  a: {chart: web.tgz,\n    values: {k: '${labels.x}'}}", &[expected]).await;
}

#[tokio::test]
async fn only_what_another_set_left_over_can_be_adopted() {
    for (set, is_left_over, adopt, expected) in [
        ("s", false, false, &[][..]),
        ("other", true, true, &[]),
        ("other", true, false, &["2: a needs `adopt: true`, since it is left over from the set other, on cluster dev"]),
        ("other", false, true, &["2: a belongs to the set other, on cluster dev"]),
    ] {
        let mut desk = Desk::new();
        desk.fleet.add_claims("dev".into(), [Claim { addon: "a".into(), set: set.into(), is_left_over }]);
        desk.refuses(&format!("name: s\naddons: {{a: {{chart: web.tgz, adopt: {adopt}}}}}"), expected).await;
    }
}

#[tokio::test]
async fn an_origin_may_be_incomplete_only_where_no_cluster_has_it() {
    let desk = Desk::new();
    let text =
        |envs| format!("name: s\naddons:\n  a:\n    overrides: [{{clusters: {{env: {envs}}}, chart: ./web.tgz}}]");
    desk.refuses(&text("[dev, prod]"), &[]).await;
    desk.refuses(&text("dev"), &["3: a: it needs `chart`, `manifests` or `kustomize`"]).await;
}

#[tokio::test]
async fn past_a_limit_no_chart_is_looked_for() {
    let (desk, server) = (Desk::new(), wiremock::MockServer::start().await);
    let start = format!("name: s\naddons:\n  a: {{chart: a, repository: '{}'}}\n", server.uri());
    let many = |count, line: &str| {
        (0..count).fold(String::new(), |mut text, n: u32| {
            writeln!(text, "{}", line.replace('N', &n.to_string())).unwrap();
            text
        })
    };
    let (half, mut noise) = ("x".repeat(300 << 10), vec![0; 5 << 20]);
    fastrand::Rng::with_seed(1).fill(&mut noise);
    desk.write("heavy/noise", noise);
    desk.write("long.yaml", "#".repeat(3 << 20));
    let overridden = format!("values: {{a: {half}}}, overrides: [{{clusters: {{env: dev}}, values: {{b: {half}}}}}]");
    for (rest, expected) in [
        (many(200, "  aN: {chart: web.tgz}"), "2: there are 201 addons, and the limit is 200"),
        (format!("waves:\n{}", many(51, "- name: wN")), "4: there are 51 waves, and the limit is 50"),
        (format!("  b: {{chart: web.tgz, values: {{a: {half}{half}}}}}"), "4: b: its values have more than 512 KiB"),
        (format!("  b: {{chart: web.tgz, {overridden}}}"), "4: b: its values have 601 KiB"),
        ("  b: {chart: web.tgz, valuesFiles: [long.yaml]}".into(), "4: cannot read long.yaml: it has more than 2 MiB"),
        ("  b: {chart: ./heavy}".into(), "4: b: it has more than 4 MiB packed"),
        ("#".repeat(5 << 20), "1: cannot read the file: it has more than 2 MiB"),
    ] {
        desk.refuses(&format!("{start}{rest}"), &[expected]).await;
    }
    assert!(server.received_requests().await.unwrap().is_empty());
}

#[test]
fn the_schema_takes_a_good_file_and_every_field_is_in_the_manual() {
    let (schema, manual) = (crate::schema(), include_str!("../../../../docs/reference/addons-file.md"));
    let example = manual.split("```yaml\n").nth(1).and_then(|rest| rest.split("```").next()).unwrap();
    let mut file: Value = yaml::parse(example).unwrap();
    assert_eq!(jsonschema::validate(&schema, &file).map_err(|error| error.to_string()), Ok(()));
    file["addons"]["web"]["driftDetection"] = json!({"mod": "warn"});
    assert!(!jsonschema::is_valid(&schema, &file));

    for part in ["", "/properties/addons/additionalProperties", "/properties/waves/items"] {
        for (name, field) in schema.pointer(part).unwrap()["properties"].as_object().unwrap() {
            assert!(field["description"].is_string() && manual.contains(&format!("`{name}`")), "{name}");
        }
    }
}

#[tokio::test]
async fn a_patch_that_cannot_be_read_is_a_mistake_with_its_line() {
    let file = "name: platform\naddons:\n  web:\n    chart: ./web.tgz\n    patches:
      - {patch: '{kind: Service, metadata: {name: web}}'}
      - {patch: '[{op: remove, path: /spec}]'}
      - {patch: '[{op: drop, path: /spec}]', target: {kind: Service}}
      - {patch: '[]', target: {name: '('}}
      - {patch: 'a: ['}\n";
    let expected = [
        "7: web: patches[1]: a JSON patch needs a `target`",
        "8: web: patches[2]: operation 1 needs a known `op`",
        "9: web: patches[3]: target.name is not a regular expression",
        "10: web: patches[4]: it is not valid YAML",
    ];
    Desk::new().refuses(file, &expected).await;
}

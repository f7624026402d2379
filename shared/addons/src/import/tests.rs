//! From surveys to a file, and back through the reader of files.

use podless_core::util::yaml;
use podless_helm::{
    records::Installed,
    values::{SourceError, Values},
};
use podless_sets::{ChartSource, Profile};
use serde_json::{Value, json};

use super::{Imported, Sources, Survey, from_flux, from_helm, names};
use crate::{home::Home, problem::Report};

fn parse(text: &str) -> Value {
    yaml::document(text).unwrap()
}

fn installed(name: &str, version: &str, values: &Value) -> Installed {
    Installed {
        name: name.into(),
        namespace: "apps".into(),
        storage: "apps".into(),
        chart: "web".into(),
        version: version.into(),
        values: values.as_object().cloned().unwrap_or_default(),
        status: "deployed".into(),
        ..Installed::default()
    }
}

/// The spec of an add-on's Package, with its origin and with `config` parsed. Null if the cluster does not get it.
fn spec_on(imported: &Imported, addon: &str, cluster: &str) -> Value {
    let (folder, mut report) = (tempfile::tempdir().unwrap(), Report::new("addons.yaml"));
    let file = &folder.path().join("addons.yaml");
    std::fs::write(file, &imported.file).unwrap();
    let set = crate::file::read(Home { file, confinement: None }, &mut report);
    assert!(!report.has_errors(), "{}\n{}", report.into_errors(), imported.file);
    let mut addon = set.unwrap().drafts.into_iter().map(|draft| draft.addon).find(|it| it.name == addon).unwrap();
    let cluster = Profile { name: cluster.into(), ..Profile::default() };
    if !addon.clusters.matches(&cluster) {
        return Value::Null;
    }
    let origin = addon.origin_for(&cluster);
    addon.sources = vec![ChartSource { origin: origin.clone(), ..ChartSource::default() }];
    let mut spec = addon.render(&cluster).unwrap().written;
    spec["config"] = serde_json::from_str(spec["config"].as_str().unwrap()).unwrap();
    spec["origin"] = json!([origin.repository, origin.chart, origin.version]);
    spec
}

const SOURCES: &str = "
HelmRepository/http: {spec: {url: 'https://charts.example.com/'}}
HelmRepository/private: {spec: {url: 'https://me:hunter2@charts.example.com', secretRef: {name: login}}}
HelmRepository/oci: {spec: {url: 'oci://example.com/charts', type: oci}}
GitRepository/git: {spec: {url: 'https://example.com/repo.git'}}
HelmChart/chart: {spec: {chart: web, version: 1.2.3, sourceRef: {kind: HelmRepository, name: oci}}}
OCIRepository/range: {spec: {url: 'oci://example.com/web', ref: {semver: 1.x}}, status: {artifact: {revision: 'v1.2.3@sha256:ab'}}}
OCIRepository/latest: {spec: {url: 'oci://example.com/web'}, status: {artifact: {revision: 'latest@sha256:ab'}}}
";

/// Each has what is merged into the spec of the `HelmRelease` apps/web, some fields of the Package, and a part of each
/// note. The release has `installed` for its values, and the entries of `valuesFrom` hold `contents`.
const CASES: &str = r#"
- spec: {interval: 5m, install: {createNamespace: true}}
  package: {origin: ['https://charts.example.com', web, 1.2.3], adopt: true, targetNamespace: apps, releaseName: null,
    storageNamespace: null, wait: true, timeout: 5m, crds: Create, driftDetection: {mode: disabled}, upgrade: null}
- spec: {targetNamespace: other, chart: {spec: {version: null}}}
  package: {releaseName: other-web, targetNamespace: other, storageNamespace: apps, origin: ['https://charts.example.com', web, '*']}
  notes: [has not installed it]
- spec: {targetNamespace: a-namespace-whose-name-is-so-long-that-it-needs-a-hash}
  package: {releaseName: a-namespace-whose-name-is-so-long-that-i-72902cbb41d4}
  notes: [has not installed it]
- spec: {chart: {spec: {version: ^1, sourceRef: {name: oci}}}}
  package: {origin: [null, 'oci://example.com/charts/web', 1.2.3]}
  notes: [asks for version ^1]
- spec: {chart: {spec: {sourceRef: {name: private}}}}
  notes: [login or CA, login or query]
- spec: {chart: {spec: {chart: charts/web, sourceRef: {kind: GitRepository, name: git}}}}
  package: {origin: [null, ./charts/web, 1.2.3]}
  notes: [in GitRepository https://example.com/repo.git]
- spec: {chartRef: {kind: HelmChart, name: chart}}
  package: {origin: [null, 'oci://example.com/charts/web', 1.2.3]}
- spec: {chartRef: {kind: OCIRepository, name: range}}
  version: 1.2.3+ab
  package: {origin: [null, 'oci://example.com/web', v1.2.3]}
  notes: [asks for version 1.x]
- spec: {chartRef: {kind: OCIRepository, name: latest}}
  package: {origin: [null, 'oci://example.com/web@sha256:ab', null]}
  notes: [follows the tag latest]
- spec: {chartRef: {kind: ExternalArtifact, name: other}}
  notes: [ExternalArtifact apps/other]
- spec: {timeout: 1m, upgrade: {timeout: 10m0s, disableWait: true, crds: CreateReplace, remediation: {retries: 3}},
    install: {disableWait: true}, test: {enable: true}}
  package: {timeout: 10m0s, wait: false, crds: null, test: true, upgrade: {remediation: {strategy: rollback}}}
  notes: [install.timeout differs]
- spec: {install: {crds: Skip, disableHooks: true}, upgrade: {disableHooks: true, force: true}, suspend: true,
    serviceAccountName: deployer, test: {enable: true, ignoreFailures: true}}
  package: {crds: Skip, disableHooks: true, test: null}
  notes: [tests are not run, suspended, serviceAccountName, upgrade.force]
- spec: {healthCheckExprs: [{apiVersion: example.com/v1, kind: Pool, current: status.up, failed: status.down}]}
  package: {healthChecks: [{apiVersion: example.com/v1, kind: Pool, current: status.up, failed: status.down}]}
- spec: {driftDetection: {mode: enabled, ignore: [{paths: [/spec/replicas], target: {kind: Deployment, group: apps}}]}}
  package: {driftDetection: {mode: enabled, ignore: [{paths: [/spec/replicas], target: {kind: Deployment}}]}}
- spec: {dependsOn: [{name: db, namespace: data}, {name: db}]}
  package: {dependsOn: [{name: db}]}
  notes: ['HelmRelease apps/db, which is not']
- spec: {values: {db: {tls: true}, top: inline}, valuesFrom: [{kind: Secret, name: a, targetPath: db.tls},
    {kind: Secret, name: b, targetPath: top}, {kind: Secret, name: c, targetPath: text, literal: true}]}
  contents: ['false', hunter2, 'hunter2,3']
  installed: {db: {tls: false}, top: inline, text: 'hunter2,3'}
  package: {config: {db: {tls: true}, top: inline}, valuesFrom: [
    {kind: Secret, namespace: apps, name: a, targetPath: db.tls, helmFlag: set},
    {kind: Secret, namespace: apps, name: c, targetPath: text, helmFlag: set-literal}]}
  notes: [lost the entry for top]
- spec: {valuesFrom: [{kind: ConfigMap, name: a}, {kind: Secret, name: b, optional: true}, {kind: Secret, name: c}]}
  contents: ['', null, 'password: hunter2']
  installed: {password: hunter2-old}
  package: {valuesFrom: [{kind: ConfigMap, namespace: apps, name: a, optional: true}, {kind: Secret, namespace: apps, name: c}]}
  notes: [marked optional, apps/b is left out, other values at password]
- spec: {postRenderStrategy: nohooks, commonMetadata: {labels: {team: 'on'}},
    postRenderers: [{kustomize: {patches: [{patch: '[]', target: {kind: Job}}], images: [{name: web, newName: mirror/web}]}}]}
  package:
    patches:
      - {patch: '[]', target: {kind: Job, annotationSelector: '!helm.sh/hook'}}
      - target: {kind: Pod, name: web, annotationSelector: '!helm.sh/hook'}
        patch: "- op: test\n  path: /spec/containers/1/name\n  value: b\n- op: replace\n  path: /spec/containers/1/image\n  value: mirror/web:1\n"
      - target: {name: '.*', annotationSelector: '!helm.sh/hook'}
        patch: "kind: Any\nmetadata:\n  labels:\n    team: \"on\"\n  name: any\n"
  notes: [the image web is patched]
"#;

fn survey_of(case: &Value) -> Survey {
    let plain = parse("chart: {spec: {chart: web, version: 1.2.3, sourceRef: {kind: HelmRepository, name: http}}}");
    let mut spec: Values = plain.as_object().unwrap().clone();
    podless_helm::values::merge(&mut spec, case["spec"].as_object().unwrap().clone());
    spec["chart"]["spec"].as_object_mut().unwrap().retain(|_, value| !value.is_null());
    let helm_releases = json!([
        {"metadata": {"namespace": "apps", "name": "web"}, "spec": spec},
        {"metadata": {"namespace": "data", "name": "db"}, "spec": plain},
    ]);
    let source = |(key, source): (&String, &Value)| {
        let (kind, name) = key.split_once('/').unwrap();
        ((kind.into(), ("apps".into(), name.into())), serde_json::from_value(source.clone()).unwrap())
    };
    let content = |text: &Value| text.as_str().map(Vec::from).ok_or(SourceError::NoKey("values.yaml".into()));
    let contents = case["contents"].as_array().into_iter().flatten().map(content).collect();
    let pod = "{kind: Pod, metadata: {name: web}, spec: {containers: [{name: a, image: mirror/website}, {name: b, image: 'mirror/web:1'}]}}";
    let release = installed("web", case["version"].as_str().unwrap_or("1.2.3"), &case["installed"]);
    Survey {
        context: "dev".into(),
        releases: vec![Installed { objects: vec![parse(pod)], ..release }],
        helm_releases: serde_json::from_value(helm_releases).unwrap(),
        sources: parse(SOURCES).as_object().unwrap().iter().map(source).collect(),
        contents: [(("apps".into(), "web".into()), contents)].into(),
        ..Survey::default()
    }
}

#[test]
fn an_add_on_means_what_its_helm_release_meant() {
    for case in parse(CASES).as_array().unwrap() {
        let imported = from_flux("platform", &[survey_of(case)]);
        let (spec, file) = (spec_on(&imported, "web", "dev"), &imported.file);
        for (name, expected) in case["package"].as_object().into_iter().flatten() {
            assert_eq!(&spec[name], expected, "{name} in\n{file}");
        }
        let notes: Vec<_> = imported.notes.iter().filter_map(|note| note.strip_prefix("web: ")).collect();
        let expected: Vec<_> = case["notes"].as_array().into_iter().flatten().filter_map(Value::as_str).collect();
        assert!(
            notes.len() == expected.len() && notes.iter().zip(expected).all(|(it, part)| it.contains(part)),
            "{file}"
        );
        assert!(notes.iter().all(|note| file.contains(note)) && !file.contains("hunter2"), "{file}");
    }
}

#[test]
fn a_helm_release_for_another_cluster_is_left_out() {
    let imported = from_flux("platform", &[survey_of(&parse("spec: {kubeConfig: {secretRef: {name: other}}}"))]);
    assert_eq!(
        (imported.addons, &*imported.notes[0]),
        (1, "left out: HelmRelease apps/web installs on another cluster")
    );
}

#[test]
fn what_is_common_is_written_once() {
    let survey = |context: &str, version, size, more: &[Installed]| Survey {
        context: context.into(),
        releases: [&[installed("web", version, &json!({"all": 1, "size": size}))], more].concat(),
        ..Survey::default()
    };
    let ours = Installed { has_package: true, ..installed("ours", "1", &Value::Null) };
    let surveys = [
        survey("a", "1.10", 1, &[Installed { chart: "db".into(), ..installed("db", "1", &Value::Null) }]),
        survey("arn:aws:eks:eu-west-1:123456789012:cluster/B_1", "1.9", 1, &[ours]),
        survey("c", "1.10", 2, &[]),
    ];
    let sources = Sources { given: [("web".into(), "https://example.com".into())].into(), ..Sources::default() };
    let imported = from_helm("platform", &surveys, &sources);
    let expected = r#"
  web:
    clusters: {name: [a, b-1, c]}
    repository: https://example.com
    chart: web
    version: "1.10"
    namespace: apps
    adopt: true
    crds: Create
    values:
      all: 1
      size: 1
    overrides:
      - clusters: {name: [b-1]}
        version: "1.9"
      - clusters: {name: [c]}
        values:
          size: 2
"#;
    assert!(imported.file.ends_with(expected), "{}", imported.file);
    assert!(spec_on(&imported, "db", "c").is_null() && !spec_on(&imported, "db", "a").is_null());
    let parts = ["may hold secrets", "on b-1: left out: podless manages release apps/ours", "db: Helm does not record"];
    assert!(imported.notes.len() == 3 && imported.notes.iter().zip(parts).all(|(note, part)| note.contains(part)));
}

#[test]
fn each_cluster_gets_back_exactly_its_own_values() {
    fn any(random: &mut fastrand::Rng, depth: u8) -> Value {
        let words = [
            "on",
            "1.10",
            "010",
            "",
            " ",
            "a",
            "~",
            "<<",
            "- ",
            ": ",
            "#",
            "\n",
            "\t",
            "\r",
            "\u{85}",
            "é",
            "---",
            "$",
            "${vars.a}",
            "${HOME}",
            "1_0",
            "'",
        ];
        let text = |random: &mut fastrand::Rng, most| {
            (0..random.u8(1..=most)).map(|_| *random.choice(&words).unwrap()).collect::<String>()
        };
        let keys = ["a", "on", "1.10"];
        match random.u8(..if depth == 0 { 4 } else { 8 }) {
            0 => random
                .choice([json!(null), json!(true), json!(1.5), json!(1e300), json!(u64::MAX), json!(i64::MIN)])
                .unwrap(),
            1..=3 => text(random, 5).into(),
            4 => (0..random.u8(..3)).map(|_| any(random, depth - 1)).collect(),
            5 => json!({text(random, 2): any(random, depth - 1)}),
            _ => (0..random.u8(..5)).map(|_| (*random.choice(&keys).unwrap(), any(random, depth - 1))).collect(),
        }
    }
    for seed in 0..500 {
        let (mut random, clusters) = (fastrand::Rng::with_seed(seed), ["a", "b", "on"]);
        let pool: Vec<_> = (0..3).map(|_| any(&mut random, 3)).collect();
        let values = clusters.map(|_| json!({"x": random.choice(&pool), "y": any(&mut random, 2)}));
        let survey = |(context, values): (&&str, &Value)| Survey {
            context: (*context).into(),
            releases: vec![installed("web", "1", values)],
            ..Survey::default()
        };
        let imported =
            from_helm("platform", &clusters.iter().zip(&values).map(survey).collect::<Vec<_>>(), &Sources::default());
        for (cluster, values) in clusters.iter().zip(&values) {
            assert_eq!(&spec_on(&imported, "web", cluster)["config"], values, "seed {seed}\n{}", imported.file);
        }
    }
}

#[test]
fn names_are_labels_and_differ() {
    let contexts =
        ["me@prod.eu-west-1.eksctl.io", "arn:aws:eks:us-east-1:1:cluster/prod", "gke_p_Z_c", "é", &"x".repeat(60)];
    assert_eq!(names::of_clusters(contexts.into_iter()), ["prod", "prod-2", "gke-p-z-c", "cluster", &"x".repeat(49)]);
    let ids =
        |all: &[(&str, &str)]| all.iter().map(|(namespace, name)| ((*namespace).into(), (*name).into())).collect();
    let names = names::of_addons([ids(&[("a", "db"), ("b", "db"), ("a", "w.x")]), ids(&[("c", "w.x")])].into_iter());
    assert_eq!(names.values().collect::<Vec<_>>(), ["a-db", "w-x", "b-db", "w-x"]);
}

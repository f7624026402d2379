//! `podless plan`, held against what `apply` then does.

use std::collections::{BTreeMap, BTreeSet};

use base64::prelude::{BASE64_STANDARD, Engine};
use podless_testbed::{Chart, Result, Run, Stack, fleet::Fleet};
use serde_json::{Value, json};

use super::{dev_and_prod, file, kubectl, turn, web};

const KINDS: &str = "configmaps,secrets,services,deployments,serviceaccounts,persistentvolumeclaims";
const OBJECTS: &str = r#"
{{- range $name, $data := .Values.maps }}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: {{ $name }}}, data: {{ toJson $data }}}
{{- end }}
{{- if .Values.account }}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: web, labels: {{ toJson .Values.labels }}}}
{{- end }}
{{- if .Values.volume }}
---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}
{{- end }}
---
apiVersion: v1
kind: Secret
metadata: {name: login}
stringData: {password: {{ .Values.password | default "none" | quote }}, {{ .Values.key | default "user" }}: plain-in-the-chart}
---
{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {ports: [{port: {{ .Values.port | default 80 }}}]}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, labels: {{ toJson .Values.labels }}}
spec:
  {{- with .Values.replicas }}
  replicas: {{ . }}
  {{- end }}
  selector: {matchLabels: {app: {{ .Values.app | default "web" }}}}
  template:
    metadata: {labels: {app: {{ .Values.app | default "web" }}}}
    spec:
      containers:
        - name: web
          image: web:{{ .Chart.Version }}
          resources: {limits: {cpu: {{ .Values.cpu | default "1" | quote }}}}
          env: [{name: URL, value: {{ printf "db://%s" (.Values.password | default "none") | b64enc }}}]
"#;
/// No kubelet makes the Deployment available.
const NO_WAIT: &str = "    wait: false\n";

fn shop(version: &str) -> Chart {
    web(version).file("templates/config.yaml", "").file("templates/objects.yaml", OBJECTS)
}

/// What each object of the namespace holds, by `KIND/NAME`, but for those that Kubernetes itself makes.
async fn snapshot(fleet: &Fleet<'_>) -> Result<BTreeMap<String, Value>> {
    let listed: Value = serde_json::from_str(&kubectl(fleet, &format!("get {KINDS} -l owner!=helm -o json")).await?)?;
    let described = listed["items"].as_array().into_iter().flatten().cloned().map(|mut object| {
        (object["status"], object["metadata"]["resourceVersion"]) = (Value::Null, Value::Null);
        (format!("{}/{}", object["kind"], object["metadata"]["name"]).replace('"', ""), object)
    });
    Ok(described
        .filter(|(name, _)| !["ServiceAccount/default", "ConfigMap/kube-root-ca.crt"].contains(&&**name))
        .collect())
}

/// Plans, applies, and checks that the two agree. Returns the plan's changes, such as `create Service/web`.
async fn plan_and_apply(fleet: &Fleet<'_>, file: &str, flags: &str) -> Result<Vec<String>> {
    fleet.write("addons.yaml", file)?;
    let before = snapshot(fleet).await?;
    let plan: Value = serde_json::from_str(&fleet.expect(&format!("plan -f addons.yaml -o json {flags}"), 0).await?)?;
    assert_eq!(snapshot(fleet).await?, before);
    let objects = plan["addons"].as_array().into_iter().flatten().filter_map(|it| it["objects"].as_array()).flatten();
    let planned: BTreeSet<_> =
        objects.map(|it| format!("{} {}/{}", it["operation"], it["kind"], it["name"]).replace('"', "")).collect();

    let hook = || kubectl(fleet, "get role/hook --ignore-not-found -o=jsonpath={.metadata.uid}");
    let hook_before = hook().await?;
    fleet.apply(file, flags, 0).await?;
    assert_eq!(plan.to_string().contains("pre-upgrade Role/hook"), hook().await? != hook_before, "{plan:#}");
    let after = snapshot(fleet).await?;
    let changed = before.keys().chain(after.keys()).filter_map(|name| match (before.get(name), after.get(name)) {
        (None, _) => Some(format!("create {name}")),
        (_, None) => Some(format!("delete {name}")),
        (old, new) => (old != new).then(|| format!("change {name}")),
    });
    assert_eq!(planned, changed.collect(), "{file}\n{plan:#}");
    Ok(planned.into_iter().collect())
}

#[tokio::test]
async fn a_plan_names_what_apply_changes_shows_no_secret_and_catches_an_immutable_field() -> Result<()> {
    let _turn = turn().await;
    Box::pin(objects_secrets_and_an_immutable_field(None)).await.map(drop)
}

pub async fn objects_secrets_and_an_immutable_field(stack: Option<&Stack>) -> Result<Fleet<'_>> {
    let mut fleet = Fleet::new(stack)?;
    fleet.add("dev", "").await?;
    fleet.put(&shop("1.0.0"))?;
    let first = file("{maps: {old: {a: b}, same: {a: b}}, volume: true}", NO_WAIT);
    assert_eq!(plan_and_apply(&fleet, &first, "").await?.len(), 6);
    assert!(fleet.expect("plan -f addons.yaml --exit-code", 0).await?.ends_with("No changes.\n"));

    let hook = "{apiVersion: v1, kind: Pod, metadata: {name: after, annotations: {helm.sh/hook: pre-delete}},\n\
        spec: {containers: [{name: hook, image: none}]}}";
    fleet.put(&shop("2.0.0").file("templates/hook.yaml", hook))?;
    kubectl(&fleet, "create secret generic db --from-literal=password=hunter2-hunter2").await?;
    let from =
        "    valuesFrom: [{kind: Secret, name: db, namespace: NAMESPACE, valuesKey: password, targetPath: password}]\n";
    let more = format!("{NO_WAIT}{from}");
    let second = file("{maps: {new: {a: b}, same: {a: b}}}", &more);
    fleet.write("addons.yaml", &second)?;
    let secrets = ["hunter2-hunter2", "db://hunter2-hunter2", "db://none", "plain-in-the-chart"];
    for format in ["json", "markdown", "text"] {
        let printed = fleet.expect(&format!("plan -f addons.yaml --exit-code -o {format}"), 3).await?;
        for secret in secrets.into_iter().flat_map(|secret| [secret.into(), BASE64_STANDARD.encode(secret)]) {
            assert!(!printed.contains(&secret), "{printed}");
        }
        let words = printed.split_whitespace().collect::<Vec<_>>().join(" ");
        for part in
            ["- image: web:1.0.0", "+ image: web:2.0.0", "password: (hidden, changed)", "no longer in the release"]
        {
            assert!(words.contains(part), "{part}: {printed}");
        }
    }
    let changes = [
        "change Deployment/web",
        "change PersistentVolumeClaim/data",
        "change Secret/login",
        "create ConfigMap/new",
        "delete ConfigMap/old",
    ];
    assert_eq!(plan_and_apply(&fleet, &second, "").await?, changes);

    fleet.write("addons.yaml", &file("{maps: {new: {a: b}, same: {a: b}}, app: other}", &more))?;
    let printed = fleet.expect("plan -f addons.yaml", 1).await?;
    assert!(printed.contains("spec.selector") && printed.contains("immutable"), "{printed}");

    fleet.write("addons.yaml", "name: platform\naddons: {}\n")?;
    let printed = fleet.expect("plan -f addons.yaml --exit-code", 0).await?;
    assert!(printed.to_lowercase().contains("left over"), "{printed}");
    let printed = fleet.expect("plan -f addons.yaml --prune", 0).await?;
    assert!(printed.contains("- delete Deployment/") && printed.contains("runs: pre-delete Pod/after"), "{printed}");
    assert_eq!(fleet.summary().await?, "2 complete: dev done");
    Ok(fleet)
}

/// Values that each make an upgrade fail in another way.
const FAULTS: [&str; 6] = [
    r#"{"app": "other"}"#,
    r#"{"port": 99999}"#,
    r#"{"labels": {"a": true}}"#,
    r#"{"maps": {"theirs": {}}}"#,
    r#"{"maps": {"stray, namespace: nowhere": {}}}"#,
    r#"{"fail": "on purpose"}"#,
];

async fn fail_alike(fleet: &Fleet<'_>, values: &Value, fault: &str) -> Result<()> {
    let mut values = values.clone();
    json_patch::merge(&mut values, &serde_json::from_str(fault)?);
    let file = file(&values.to_string(), NO_WAIT);
    fleet.write("addons.yaml", &file)?;
    kubectl(fleet, "create configmap theirs").await?;
    fleet.expect("plan -f addons.yaml", 1).await?;
    fleet.apply(&file, "", 1).await?;
    kubectl(fleet, "delete configmap theirs").await.map(drop)
}

#[tokio::test]
#[ignore = "runs with --full"]
async fn after_random_edits_a_plan_names_what_apply_changes_and_fails_when_it_does() -> Result<()> {
    let (_turn, mut fleet) = (turn().await, Fleet::new(None)?);
    fleet.add("dev", "").await?;
    let (mut random, mut values, mut seen) = (fastrand::Rng::with_seed(20), json!({}), BTreeSet::new());
    // The hook is of a kind that no snapshot has.
    let hook = "{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: hook, annotations: {helm.sh/hook: pre-upgrade}}}";
    let shop = |version: &str| shop(version).file("templates/hook.yaml", hook);
    fleet.put(&shop("1.0.0"))?;
    let more = format!("{NO_WAIT}    recreate: [{{kind: Deployment}}]\n");
    for round in 0..20 {
        for _ in 0..random.usize(1..4) {
            let (word, on) = (["one", "two", "three"][random.usize(..3)], random.bool());
            match random.u8(..10) {
                0 => values["maps"][word] = json!({"round": round.to_string()}),
                1 => drop(values["maps"].as_object_mut().map(|maps| maps.remove(word))),
                2 => values["labels"] = if on { json!({word: "yes"}) } else { Value::Null },
                3 => values[if word == "one" { "volume" } else { "account" }] = on.into(),
                4 => values["replicas"] = random.u8(..3).into(),
                5 => values[if on { "key" } else { "password" }] = format!("secret-{word}").into(),
                // Another spelling of the same quantity, and a value that no template reads.
                6 => (values["cpu"], values["unused"]) = (json!(if on { "1000m" } else { "1" }), round.into()),
                7 => values["port"] = random.u16(80..82).into(),
                8 => fleet.put(&shop(&format!("1.{round}.0")))?,
                _ if round == 0 => {}
                _ if on => drop(kubectl(&fleet, "set image deployment/web web=by-hand").await?),
                _ => drop(kubectl(&fleet, &format!("annotate service/web --overwrite theirs={round}")).await?),
            }
        }
        if round % 3 == 2 {
            fail_alike(&fleet, &values, FAULTS[round / 3 % FAULTS.len()]).await?;
        }
        // A new selector is an immutable change, which this file allows.
        values["app"] = format!("web-{}", round / 7).into();
        let file = file(&values.to_string(), &more);
        let changes = plan_and_apply(&fleet, &file, "").await?;
        seen.extend(changes.iter().filter(|_| round > 0).map(|change| change[..6].to_owned()));
    }
    assert_eq!(Vec::from_iter(seen), ["change", "create", "delete"]);
    plan_and_apply(&fleet, &file("{volume: true}", &more), "").await?;
    assert!(!plan_and_apply(&fleet, "name: platform\naddons: {}\n", "--prune").await?.is_empty());
    Ok(())
}

/// Two API servers stand for the thirty, which a plan allows since it claims no cluster.
#[tokio::test]
async fn thirty_like_clusters_share_one_diff_and_an_unreachable_one_is_unknown() -> Result<()> {
    let (_turn, fleet) = (turn().await, dev_and_prod(None).await?);
    for (number, name) in (0..28).zip(["dev", "prod"].into_iter().cycle()) {
        let mut add = fleet.podless(&format!("cluster add like-{number}"))?;
        add.env("KUBECONFIG", fleet.plane(name)?.kubeconfig()).read().await?;
    }
    fleet.put(&shop("1.0.0"))?;
    for name in ["dev", "prod"] {
        let line = ["install", "web", "charts/web", "--create-namespace", "-n", &fleet.namespace];
        fleet.plane(name)?.helm()?.current_dir(&fleet.folder).args(line).read().await?;
    }
    let random = "{apiVersion: v1, kind: ConfigMap, metadata: {name: salt}, data: {salt: s{{ randAlphaNum 20 }}}}";
    fleet.put(&shop("2.0.0").file("templates/salt.yaml", random))?;
    fleet.write("addons.yaml", &file("{port: 81}", &format!("{NO_WAIT}    adopt: true\n")))?;
    let printed = fleet.expect("plan -f addons.yaml --full", 0).await?;
    assert!(printed.contains("Take care: on all 30 clusters, web: it takes over the release"), "{printed}");
    assert_eq!(printed.matches("image: web:2.0.0").count(), 1, "{printed}");
    assert!(printed.contains("salt: (generated)") && printed.contains("On 30 of 30 clusters"), "{printed}");

    let away = fleet.plane("prod")?;
    away.stop().await;
    let printed = fleet.expect("plan -f addons.yaml --cluster prod", 1).await;
    away.restart().await?;
    let printed = printed?;
    assert!(printed.contains("web: unknown on prod") && printed.contains("No changes are known"), "{printed}");
    assert_eq!(fleet.revisions("prod", "web").await?, ["deployed"]);
    assert!(fleet.packages("dev").await?.get("web").await.is_err());
    fleet.expect("rollout status", 1).await.map(drop)
}

#[tokio::test]
async fn a_plan_for_an_adopted_release_hides_its_old_secrets_and_passes_what_apply_prepares() -> Result<()> {
    let (_turn, mut fleet) = (turn().await, Fleet::new(None)?);
    let plane = fleet.add("dev", "").await?;
    let objects = "{apiVersion: v1, kind: ConfigMap, metadata: {name: db}, data: {login: '{{ .Values.login }}', \
        admin: '{{ .Values.adminPassword }}', user: '{{ .Values.user }}'}}\n---\n\
        {apiVersion: v1, kind: Service, metadata: {name: web}, spec: {ports: [{name: http, port: {{ .Values.port }}}]}}";
    let chart = web("1.0.0").file("templates/config.yaml", objects).file("README.md", "It needs postgres.");
    fleet.put(&chart)?;
    let line = "install web charts/web --create-namespace --server-side=false \
        --set-string login=hunter2-hunter2,user=postgres,adminPassword=the-old-one,port=80 -n";
    plane.helm()?.current_dir(&fleet.folder).args(line.split(' ')).arg(&fleet.namespace).read().await?;
    kubectl(&fleet, "create secret generic db --from-literal=login=hunter2-hunter2 --from-literal=user=postgres")
        .await?;
    let from =
        |key: &str| format!("{{kind: Secret, name: db, namespace: NAMESPACE, valuesKey: {key}, targetPath: {key}}}");
    let more = format!("    adopt: true\n    valuesFrom: [{}, {}]\n", from("login"), from("user"));
    fleet.apply(&file("{port: '80', adminPassword: the-old-one}", &more), "", 0).await?;
    assert_eq!(fleet.revisions("dev", "web").await?, ["deployed"]);

    let values = "{port: 81, adminPassword: the-new-one, login: none}";
    for more in ["", &format!("    valuesFrom: [{}]\n", from("user"))] {
        fleet.write("addons.yaml", &file(values, more))?;
        let printed = fleet.expect("plan -f addons.yaml -o json", 0).await?;
        assert!(!printed.contains("hunter2") && !printed.contains("-one"), "{printed}");
        assert!(more.is_empty() || !printed.contains("postgres"), "{printed}");
    }
    assert_eq!(plan_and_apply(&fleet, &file(values, ""), "").await?, ["change ConfigMap/db", "change Service/web"]);

    fleet.expect("pause package/web", 0).await?;
    plane.helm()?.args(["rollback", "web", "-n", &fleet.namespace]).read().await?;
    assert!(fleet.expect("plan -f addons.yaml --exit-code", 0).await?.contains("it is paused"));
    Ok(())
}

#[tokio::test]
async fn an_unchanged_file_says_when_it_has_put_a_release_back() -> Result<()> {
    let (_turn, mut fleet) = (turn().await, Fleet::new(None)?);
    fleet.add("dev", "").await?;
    fleet.put(&super::web("1.0.0"))?;
    let file = |value| {
        format!(
            "name: platform\naddons: {{web: {{chart: ./charts/web, namespace: NAMESPACE, values: {{a: {value}}}}}}}"
        )
    };
    fleet.apply(&file(1), "", 0).await?;
    fleet.apply(&file(2), "", 0).await?;
    fleet.plane("dev")?.helm()?.args(["rollback", "web", "-n", &fleet.namespace]).read().await?;
    let said = fleet.podless("apply -f addons.yaml")?.finish("").await?.stderr;
    assert!(said.contains("On dev, web was not as the file says, and now has the revision 4"), "{said}");
    Ok(())
}

#[tokio::test]
async fn a_plan_fails_for_what_no_dependency_could_mend() -> Result<()> {
    let (_turn, mut fleet) = (turn().await, Fleet::new(None)?);
    fleet.add("dev", "").await?;
    fleet.put(&Chart::new("db", "1.0.0"))?;
    fleet
        .write("addons.yaml", &file("{}", "    dependsOn: [db]\n  db: {chart: ./charts/db, namespace: NAMESPACE}\n"))?;
    for (path, content, code, said) in [
        // CRDs outlive a test on the shared clusters, so this is a kind that no test defines.
        (
            "templates/a.yaml",
            "{apiVersion: example.com/v1, kind: Absent, metadata: {name: a}}",
            1,
            "nothing in the set",
        ),
        ("templates/a.yaml", "{{ fail \"no db\" }}", 0, "before db is installed"),
        ("templates/a.yaml", "{apiVersion: batch/v1beta1, kind: CronJob, metadata: {name: a}}", 1, "would refuse"),
        ("templates/a.yaml", "{{ if }}", 1, "would stall"),
        ("values.schema.json", r#"{"required": ["host"]}"#, 1, "host"),
    ] {
        fleet.put(&web("1.0.0").file(path, content))?;
        let printed = fleet.expect("plan -f addons.yaml", code).await?;
        assert!(printed.contains(said), "{printed}");
    }
    Ok(())
}

#[tokio::test]
async fn a_plan_hides_what_a_value_or_an_earlier_revision_has_generated() -> Result<()> {
    let (_turn, mut fleet) = (turn().await, Fleet::new(None)?);
    fleet.add("dev", "").await?;
    let chart = |cookie: &str, mode: &str| {
        let data = format!("{{cookie: '{cookie}', extra: '{{{{ tpl .Values.extra . }}}}', mode: {mode}}}");
        let object = format!("{{apiVersion: v1, kind: ConfigMap, metadata: {{name: web}}, data: {data} }}");
        web("1.0.0").file("templates/config.yaml", &object)
    };
    let (random, plain) = ("{extra: 'RND{{ randAlphaNum 16 }}'}", "{extra: none}");
    for (old_cookie, old_values, new_values) in
        [("none", random, random), ("none", random, plain), ("RND{{ randAlphaNum 16 }}", plain, plain)]
    {
        fleet.put(&chart(old_cookie, "conservative"))?;
        fleet.apply(&file(old_values, ""), "", 0).await?;
        fleet.put(&chart("none", "adventurous"))?;
        fleet.write("addons.yaml", &file(new_values, ""))?;
        let printed = fleet.expect("plan -f addons.yaml", 0).await?;
        assert!(!printed.contains("RND") && printed.contains("mode: conservative"), "{printed}");
    }
    Ok(())
}

#[tokio::test]
async fn a_plan_hides_what_only_an_old_subchart_has_generated() -> Result<()> {
    let (_turn, mut fleet) = (turn().await, Fleet::new(None)?);
    fleet.add("dev", "").await?;
    let chart = |cookie: &str| {
        let data = format!("{{cookie: '{cookie}', mode: '{{{{ .Values.mode }}}}'}}");
        let object = format!("{{apiVersion: v1, kind: ConfigMap, metadata: {{name: cache}}, data: {data} }}");
        web("1.0.0")
            .file("charts/cache/Chart.yaml", "{apiVersion: v2, name: cache, version: 1.0.0}")
            .file("charts/cache/values.yaml", "mode: conservative")
            .file("charts/cache/templates/config.yaml", &object)
    };
    fleet.put(&chart("RND{{ randAlphaNum 16 }}"))?;
    fleet.apply(&file("{}", ""), "", 0).await?;
    fleet.put(&chart("none"))?;
    fleet.write("addons.yaml", &file("{cache: {mode: adventurous}}", ""))?;
    let printed = fleet.expect("plan -f addons.yaml", 0).await?;
    assert!(!printed.contains("RND") && printed.contains("mode: conservative"), "{printed}");
    Ok(())
}

#[tokio::test]
async fn a_plan_hides_a_generated_value_that_a_lookup_keeps() -> Result<()> {
    let (_turn, mut fleet) = (turn().await, Fleet::new(None)?);
    fleet.add("dev", "").await?;
    let live = r#"((lookup "v1" "ConfigMap" .Release.Namespace "web").data).cookie"#;
    let cookie = format!(r#"{{{{ {live} | default (print "RND" (randAlphaNum 16)) }}}}"#);
    let data = format!("{{cookie: '{cookie}', mode: '{{{{ .Values.mode }}}}'}}");
    let object = format!("{{apiVersion: v1, kind: ConfigMap, metadata: {{name: web}}, data: {data} }}");
    fleet.put(&web("1.0.0").file("templates/config.yaml", &object))?;
    fleet.apply(&file("{mode: conservative}", ""), "", 0).await?;
    fleet.write("addons.yaml", &file("{mode: adventurous}", ""))?;
    let printed = fleet.expect("plan -f addons.yaml", 0).await?;
    assert!(!printed.contains("RND") && printed.contains("mode: conservative"), "{printed}");
    Ok(())
}

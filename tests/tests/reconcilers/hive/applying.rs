use anyhow::Context;
use k8s_openapi::{ByteString, api::core::v1::Secret};
use podless_core::Message;
use podless_hive::{Answer, Phase, Request};
use podless_testbed::{Call, Crds, Fault, Result, hive::READY};
use serde_json::{Value, json};

use super::{Bench, CHECK};

const CREDENTIALS: &str = "cluster-service-principal-secret";
const KUBECONFIG: &str = "aro-service-kubeconfig-secret";

fn use_workload_identity(bench: &mut Bench) {
    bench.subject.document["servicePrincipal"] = Value::Null;
    bench.subject.document["workloadIdentity"] = json!({"signingKeyRef": "hive/documents/key"});
}

#[tokio::test]
async fn resource_keys_are_lower_case_and_a_bad_document_is_not_stored() -> Result<()> {
    let fields = Bench::waiting("Adopt").await?.log_fields().await?;
    let resource = "/subscriptions/ab-1/resourcegroups/shop/providers/microsoft.redhatopenshift/openshiftclusters/prod";
    let expected = json!({
        "resource_id": resource, "subscription_id": "ab-1", "resource_group": "shop", "resource_name": "prod",
        "correlation_id": "c-1", "client_request_id": "", "request_id": "", "client_principal_name": "",
    });
    assert_eq!(fields, expected);

    let mut bench = Bench::new("Install").await?;
    use_workload_identity(&mut bench);
    for (field, value, target) in [
        ("resourceId", json!("/prod"), "resourceId"),
        ("workloadIdentity", json!({}), "workloadIdentity.signingKeyRef"),
    ] {
        let mut document = bench.subject.document.clone();
        document[field] = value;
        assert!(
            matches!(bench.ask(Request::Submit(document)).await?, Answer::Refused(refusal) if refusal.target == target)
        );
    }
    assert!(bench.stepper.ports.table.records("hive", "").await?.is_empty());
    Ok(())
}

#[tokio::test]
async fn each_identity_gets_its_own_secrets() -> Result<()> {
    for workload in [true, false] {
        let mut bench = Bench::new("Install").await?;
        if workload {
            use_workload_identity(&mut bench);
        }
        bench.submit().await?;
        bench.settle_in(Phase::Installing).await?;
        let key = bench.secret("bound-service-account-signing-key").await?;
        let reference = &bench.subject.deployment().await?["spec"]["boundServiceAccountSigningKeySecretRef"];
        let principal =
            bench.secret(CREDENTIALS).await?.context("no credentials")?.contains_key("osServicePrincipal.json");
        assert_eq!((key.is_some(), reference.is_object(), principal), (workload, workload, !workload));

        let pull = bench.secret("aro-pullsecret").await?.context("no pull secret")?;
        let auths =
            json!({"base.example": {"auth": "ba53-auth-07"}, "images.example": {"auth": "cHVsbGVyOnIzZy1wYTU1LTc0"}});
        assert_eq!(serde_json::from_str::<Value>(&pull[".dockerconfigjson"])?, json!({"auths": auths}));
    }
    Ok(())
}

#[tokio::test]
async fn a_step_may_die_at_any_write_or_run_twice() -> Result<()> {
    for (mode, writes) in [("Adopt", 4), ("Install", 7)] {
        for (dies_at, fault) in (1..=writes).flat_map(|write| [(write, Fault::StallBefore), (write, Fault::StallAfter)])
        {
            let bench = Bench::new(mode).await?;
            let (stepper, key) = (&bench.stepper, podless_hive::key(&bench.subject.id));
            bench.submit().await?;
            bench.step().await?;
            let mut count = 0;
            stepper.proxy.spoil(move |call| {
                count += usize::from(call.is_write());
                (call.is_write() && count == dies_at).then_some(fault)
            });
            assert!(
                stepper.step_until(&key, stepper.proxy.stalled()).await?.is_none(),
                "{mode} has fewer than {dies_at} writes"
            );
            let mut made: Vec<_> = stepper.proxy.take_calls().into_iter().filter(Call::is_write).collect();
            if matches!(fault, Fault::StallBefore) {
                made.pop();
            }

            stepper.proxy.mend();
            stepper.outlast_lease();
            let poke = Message::Poke { key: key.clone() };
            tokio::try_join!(stepper.handle(&poke), stepper.handle(&poke))?;
            made.extend(stepper.proxy.take_calls().into_iter().filter(Call::is_write));
            assert_eq!(bench.settle().await?.next, Ok(CHECK));
            let kinds: Vec<_> = made.iter().filter_map(|call| call.path.rsplit('/').next()).collect();
            let expected = [vec!["namespaces"], vec!["secrets"; writes - 2], vec!["clusterdeployments"]].concat();
            assert_eq!(kinds, expected, "{mode}, {fault:?} write {dies_at}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_rotated_kubeconfig_replaces_the_one_that_hive_copied() -> Result<()> {
    let mut bench = Bench::ready("Adopt").await?;
    let cluster = bench.subject.shard.cluster().await?;
    let mut secret: Secret = cluster.get(&bench.subject.namespace(), KUBECONFIG).await?.context("no kubeconfig")?;
    let as_hive_does = |secret: &mut Secret| {
        let data = secret.data.get_or_insert_default();
        let ours = data.insert("kubeconfig".into(), ByteString(b"with more CAs".into()));
        data.extend(ours.map(|ours| ("raw-kubeconfig".into(), ours)));
    };
    cluster.update(&mut secret, as_hive_does).await?;
    let hives = json!({"metadata": {"labels": {"hive.openshift.io/version": "4"}}, "spec": {"clusterMetadata": {"adminPasswordSecretRef": {"name": "p"}}}});
    bench.subject.patch(hives).await?;
    bench.subject.set_conditions(&[READY[0]]).await?;
    let before = bench.subject.deployment().await?;

    bench.submit_next().await?;
    bench.settle_in(Phase::Ready).await?;
    assert_eq!(
        bench.secret(KUBECONFIG).await?.context("no kubeconfig")?["kubeconfig"],
        "with more CAs",
        "it has not changed"
    );

    bench.stepper.ports.secrets.put("hive/documents/kubeconfig", "token: rotated\n").await?;
    assert!(matches!(bench.ask(Request::Submit(bench.subject.document.clone())).await?, Answer::Ignored { .. }));
    assert!(bench.settle_in(Phase::Ready).await?.writes.is_empty());
    bench.submit_next().await?;
    bench.settle_in(Phase::Ready).await?;
    assert_eq!(bench.secret(KUBECONFIG).await?, Some([("kubeconfig".into(), "token: rotated\n".into())].into()));
    let after = bench.subject.deployment().await?;
    assert_eq!((&after["spec"], &after["metadata"]["labels"]), (&before["spec"], &before["metadata"]["labels"]));
    Ok(())
}

#[tokio::test]
async fn a_new_client_secret_changes_only_its_secret() -> Result<()> {
    let mut bench = Bench::ready("Install").await?;
    let before = bench.subject.deployment().await?;
    bench.stepper.ports.secrets.put("hive/documents/client", "rotated").await?;
    bench.subject.document["correlation"] = Value::Null;
    bench.submit_next().await?;
    let writes = bench.settle_in(Phase::Installing).await?.writes;
    assert!(matches!(&*writes, [only] if only.path.ends_with(CREDENTIALS)), "{writes:?}");
    bench.settle_in(Phase::Ready).await?;
    assert!(
        bench.secret(CREDENTIALS).await?.context("no credentials")?["osServicePrincipal.json"].contains(r#""rotated""#)
    );
    assert_eq!(bench.subject.deployment().await?["spec"], before["spec"]);
    Ok(())
}

#[tokio::test]
async fn every_write_passes_strict_validation_against_the_crds_from_upstream() -> Result<()> {
    // Without that folder, the shard has CRDs that take any field.
    Crds::upstream("hive")?;
    for (mode, workload) in [("Adopt", false), ("Adopt", true), ("Install", false), ("Install", true)] {
        let mut bench = Bench::new(mode).await?;
        if workload {
            use_workload_identity(&mut bench);
        }
        bench.submit().await?;
        let mut writes = bench.settle().await?.writes;
        bench.subject.document["domain"] = json!("moved.example");
        bench.submit_next().await?;
        writes.extend(bench.settle().await?.writes);
        bench.succeed().await?;
        writes.extend(bench.settle_in(Phase::Ready).await?.writes);
        assert_eq!(writes.iter().filter(|call| call.path.contains("clusterdeployments")).count(), 3);

        let client = bench.subject.shard.client().await?;
        let replay = async |call: &Call, extra: Option<&str>| {
            let mut body: Value = serde_json::from_str(&call.body)?;
            body["metadata"].as_object_mut().context("no metadata")?.remove("resourceVersion");
            let content = if call.method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
            if call.method == "POST" {
                body["metadata"]["name"] = json!("replayed");
            }
            if let Some(field) = extra {
                body[field] = json!(1);
            }
            let request = http::Request::builder().method(&*call.method).header("content-type", content);
            let request = request.uri(format!("{}?dryRun=All&fieldValidation=Strict", call.path));
            anyhow::Ok(client.request_text(request.body(body.to_string().into_bytes())?).await?)
        };
        for call in &writes {
            replay(call, None).await.with_context(|| format!("{} {}", call.method, call.path))?;
            assert!(replay(call, Some("misspelt")).await.is_err(), "the check must be able to fail");
        }
    }
    Ok(())
}

use std::{cell::Cell, collections::BTreeSet, time::Duration};

use anyhow::{Context, ensure};
use kube::ResourceExt;
use podless_core::{Change, Message, Next};
use podless_operations::api::{
    AppDeploymentSpec as App, OPERATION_FINALIZER, OperationPhase as Phase, OperationSpec as Op, RequirementSpec, Spec,
};
use podless_testbed::{
    ControlPlane, Result, eventually,
    operations::{graph, in_seconds},
};
use serde_json::{Value, json};

use super::{Bench, with};

pub async fn a_new_operation_gets_its_finalizer_id_and_key(plane: &ControlPlane) -> Result<()> {
    let bench = Bench::new(plane).await?;
    bench.site.create::<Op>("op", graph("web")).await?;
    assert_eq!(bench.step::<Op>("op").await?.next, Ok(Next::Now));

    let operation = bench.site.get::<Op>("op").await?;
    let status = operation.status();
    assert_eq!(operation.finalizers(), [OPERATION_FINALIZER]);
    assert_eq!(hex::encode(hex::decode(&status.operation_id)?), status.operation_id);
    assert_eq!((status.operation_id.len(), status.phase), (32, Phase::Reconciling));
    assert_eq!(status.cache_key, podless_operations::cache_key(&operation.spec.applications));
    bench.site.has_no::<App>().await
}

pub async fn children_are_created_updated_and_deleted(plane: &ControlPlane) -> Result<()> {
    let bench = Bench::new(plane).await?;
    bench.start::<Op>("op", graph("app2 app3")).await?;
    let before = bench.site.list::<App>().await?;
    let pointer = "applications/1/provision/template/spec/containers/0/args";
    bench.site.edit::<Op>("op", with(graph("app1 app2"), pointer, json!(["z", "a"]))).await?;
    bench.settle::<Op>("op").await?;

    let (operation, after) = (bench.site.get::<Op>("op").await?, bench.site.list::<App>().await?);
    let id = operation.status().operation_id;
    assert_eq!(bench.site.names::<App>().await?, [format!("{id}-app1"), format!("{id}-app2")]);
    assert_eq!(
        (after[1].uid(), &after[1].spec.provision),
        (before[0].uid(), &operation.spec.applications[1].provision)
    );
    assert!(operation.owns(&after[0]) && after[0].owner_references()[0].block_owner_deletion == Some(true));
    assert_eq!((&after[0].spec.op_id, operation.status().phase), (&id, Phase::Reconciling));
    Ok(())
}

pub async fn ready_children_make_an_operation_reconciled(plane: &ControlPlane) -> Result<()> {
    let bench = Bench::new(plane).await?;
    assert_eq!(bench.start::<Op>("op", graph("a b")).await?, Next::Settled);
    for child in bench.site.names::<App>().await? {
        assert_eq!(bench.site.status::<Op>("op").await?.phase, Phase::Reconciling);
        bench.site.force_phase::<App>(&child, "Ready").await?;
        assert_eq!(bench.settle::<Op>("op").await?, Next::Settled);
    }
    bench.is_reconciled("op").await?;
    assert!(bench.step::<Op>("op").await?.writes.is_empty() && bench.site.warnings("op").await?.is_empty());
    Ok(())
}

pub async fn an_expired_object_is_deleted(plane: &ControlPlane) -> Result<()> {
    async fn check<S: Spec>(plane: &ControlPlane, spec: Value) -> Result<()> {
        let bench = Bench::new(plane).await?;
        bench.site.create::<S>("old", with(spec.clone(), "expireAt", json!(in_seconds(-3600)))).await?;
        bench.refuse("DELETE", "/old");
        assert!(bench.step::<S>("old").await?.retries_in(10));
        bench.warned("old", "DeleteFailed: boom").await?;
        bench.stepper.proxy.mend();
        assert_eq!(bench.settle::<S>("old").await?, Next::Gone);
        bench.site.has_no::<Op>().await?;
        bench.site.has_no::<App>().await?;

        assert_eq!(
            bench.start::<S>("odd", with(spec, "expireAt", json!("2020-13-45T00:00:00Z"))).await?,
            Next::Settled
        );
        bench.warned("odd", "InvalidExpireTime: spec.expireAt").await?;
        bench.settle::<Op>("odd").await?;
        assert_eq!(bench.site.names::<App>().await?.len(), 1);
        Ok(())
    }
    check::<Op>(plane, graph("web")).await?;
    check::<RequirementSpec>(plane, json!({"template": graph("web"), "enableCache": false})).await
}

pub async fn a_deleted_operation_outlasts_its_children(plane: &ControlPlane) -> Result<()> {
    let bench = Bench::new(plane).await?;
    bench.start::<Op>("op", graph("a:b b:c c")).await?;
    let children = bench.site.names::<App>().await?;
    for child in &children {
        bench.step::<App>(child).await?;
    }
    bench.site.delete::<Op>("op").await?;
    for child in &children {
        assert_eq!(bench.settle::<Op>("op").await?, Next::Settled);
        assert_eq!(bench.site.status::<Op>("op").await?.phase, Phase::Deleting);
        assert!(bench.site.list::<App>().await?.iter().all(podless_operations::api::Object::is_terminating));
        bench.settle::<App>(child).await?;
        bench.end_job(&format!("teardown-{child}"), 0).await?;
        assert_eq!(bench.settle::<App>(child).await?, Next::Gone);
    }
    bench.step::<Op>("op").await?;
    assert_eq!(bench.site.status::<Op>("op").await?.phase, Phase::Deleted);
    assert_eq!(bench.step::<Op>("op").await?.next, Ok(Next::Gone));
    bench.site.has_no::<Op>().await
}

pub async fn cache_keys_match_the_vectors_in_any_order(plane: &ControlPlane) -> Result<()> {
    let app = |name: &str, mut container: Value, dependencies: &[&str]| {
        container["name"] = json!("main");
        let provision = json!({"template": {"spec": {"containers": [container]}}});
        json!({"name": name, "provision": provision, "teardown": {"template": {}}, "dependencies": dependencies})
    };
    let nginx = json!({"image": "nginx:latest", "command": ["nginx"]});
    let (one, two) = (app("test-app-1", nginx.clone(), &[]), app("test-app-2", nginx, &["test-app-1"]));
    let mode = json!({"name": "mode", "value": "caf\u{e9}"});
    let token = json!({"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "s", "key": "k"}}});
    let web = |env: Value, dependencies: &[&str]| {
        let container =
            json!({"image": "shop:2", "command": ["sh", "-c"], "args": ["run", "--fast"], "workingDir": "/srv"});
        app("web", with(container, "env", env), dependencies)
    };
    let (queue, db) = (app("queue", json!({"image": "mq:1"}), &[]), app("db", json!({"image": "pg:16"}), &[]));
    let shops = [
        json!([web(json!([mode, token]), &["queue", "db"]), queue, db]),
        json!([db, web(json!([token, mode]), &["db", "queue"]), queue]),
    ];

    let bench = Bench::new(plane).await?;
    for (key, orders) in [
        ("fac2c1ee35f29e0cf01df3d2d087aa63f816cddcf37519b86f9788a8fe437db0", &[json!([one])][..]),
        ("4ad519825833e792749137e9ff7ad3efcab0907f9d3adc8751eef2cf871648a4", &[json!([one, two]), json!([two, one])]),
        ("8d318e9c5ad35efb8635bb3360854920f0aebd9781092d86ee54e2088255b7f1", &shops),
    ] {
        for (index, applications) in orders.iter().enumerate() {
            let name = format!("{key}-{index}");
            bench.site.create::<Op>(&name, json!({"applications": applications})).await?;
            bench.step::<Op>(&name).await?;
            assert_eq!(bench.site.status::<Op>(&name).await?.cache_key, key);
        }
    }
    Ok(())
}

pub async fn namesakes_leave_each_others_children_alone(plane: &ControlPlane) -> Result<()> {
    let (here, there) = (Bench::new(plane).await?, Bench::new(plane).await?);
    here.start::<Op>("op", graph("a")).await?;
    let before = here.site.list::<App>().await?;
    there.start::<Op>("op", graph("b")).await?;
    assert!(here.step::<Op>("op").await?.writes.is_empty());
    assert_eq!((before.len(), there.site.names::<App>().await?.len()), (1, 1));

    there.site.delete::<Op>("op").await?;
    assert_eq!(there.settle::<Op>("op").await?, Next::Gone);
    assert_eq!(here.site.list::<App>().await?, before);
    Ok(())
}

pub async fn an_operation_asks_to_be_woken_at_its_expiry(plane: &ControlPlane) -> Result<()> {
    let (bench, expiry) = (Bench::new(plane).await?, in_seconds(90));
    bench.site.create::<Op>("op", with(graph("a"), "expireAt", json!(expiry))).await?;
    assert_eq!(bench.fake_provision("op").await?, Next::At(expiry.parse()?));
    bench.is_reconciled("op").await?;
    bench.stepper.advance(Duration::from_secs(90));
    assert_eq!(bench.settle::<Op>("op").await?, Next::Gone);
    Ok(())
}

pub async fn a_failing_operation_still_expires_on_time(plane: &ControlPlane) -> Result<()> {
    let (bench, expiry) = (Bench::new(plane).await?, in_seconds(600));
    bench.site.create::<Op>("op", with(graph("a"), "expireAt", json!(expiry))).await?;
    bench.step::<Op>("op").await?;
    bench.refuse("POST", "/appdeployments");
    for seconds in [10, 20, 40, 80, 160, 320] {
        assert!(bench.step::<Op>("op").await?.retries_in(seconds));
    }
    assert_eq!(bench.step::<Op>("op").await?.next, Ok(Next::At(expiry.parse()?)));
    bench.warned("op", "ReconcileFailed: boom").await
}

pub async fn a_crash_after_every_write_repeats_no_job(plane: &ControlPlane) -> Result<()> {
    let (bench, crashes) = (Bench::new(plane).await?, Cell::new(0));
    let ids = std::cell::RefCell::new(BTreeSet::new());
    let turn = async || {
        for key in bench.due().await? {
            while bench.crash(&key).await? {
                crashes.set(crashes.get() + 1);
                let operations = bench.site.list::<Op>().await?;
                ids.borrow_mut().extend(operations.iter().filter_map(|op| Some(op.status.clone()?.operation_id)));
            }
        }
        bench.site.kubelet.succeed_all().await
    };
    bench.site.create::<RequirementSpec>("env", json!({"template": graph("web:db db"), "enableCache": false})).await?;
    eventually("the Requirement", || async { turn().await.and(bench.is_ready("env").await) }).await?;
    let id = bench.site.status::<RequirementSpec>("env").await?.operation_id;

    bench.site.delete::<RequirementSpec>("env").await?;
    eventually("the teardown", || async { turn().await.and(bench.site.has_no::<Op>().await) }).await?;
    let mut ran = bench.site.kubelet.images_run();
    ran[2..].sort();
    assert_eq!(ran, ["db:up", "web:up", "db:down", "web:down"]);
    assert_eq!(ids.take(), BTreeSet::from([id]));
    ensure!(crashes.get() >= 30 && bench.jobs().await?.is_empty(), "after {} crashes", crashes.get());
    Ok(())
}

/// An audit log names the object that changed, and nothing else.
pub async fn a_change_without_an_owner_wakes_the_owner(plane: &ControlPlane) -> Result<()> {
    let bench = Bench::new(plane).await?;
    let tell = async |group: &str, kind: &str, name: &str| {
        let (cluster, namespace, name) = ("c".into(), bench.site.namespace.clone(), Some(name.into()));
        let change = Change {
            cluster,
            group: group.into(),
            kind: kind.into(),
            namespace,
            name,
            owner: None,
            by: None,
            pending: None,
        };
        bench.stepper.handle(&Message::Change(change)).await?;
        for (message, _) in bench.stepper.sent.take().iter().filter(|(sent, _)| matches!(sent, Message::Poke { .. })) {
            bench.stepper.handle(message).await?;
        }
        anyhow::Ok(())
    };
    bench.start::<RequirementSpec>("env", json!({"template": graph("a"), "enableCache": false})).await?;
    bench.settle::<Op>("env").await?;
    let child = bench.site.names::<App>().await?.pop().context("no child")?;
    bench.settle::<App>(&child).await?;
    bench.end_job(&format!("provision-{child}"), 0).await?;

    tell("batch", "Job", &format!("provision-{child}")).await?;
    tell(App::GROUP, App::KIND, &child).await?;
    tell(Op::GROUP, Op::KIND, "env").await?;
    bench.is_ready("env").await
}

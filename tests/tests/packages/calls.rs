//! How many calls a step and a scan make. Their times are the benchmark's business.

use std::{slice, sync::Arc, time::Duration};

use futures::{StreamExt, TryStreamExt, stream};
use kube::{
    Api, Client,
    api::{Patch, PatchParams, PostParams},
};
use podless_core::{Change, Message, Ports, Watch, engine::Engine};
use podless_local::{Queue, watch_others};
use podless_packages::Packages;
use podless_sets::package::{Package, PackageStatus, State};
use podless_testbed::{
    Call, Chart, ControlPlane, Crds, Embedded, Proxy, Result, Stack, Stepper,
    metered::{self, Aws, AwsCall, Function, Metered, scan_of},
    packages::Site,
};
use serde_json::{Value, json};

const CRDS: &[Crds] = &[Crds::Ours("packages")];

#[tokio::test]
#[ignore = "runs with --full"]
async fn the_function_keeps_to_its_calls() -> Result<()> {
    let (plane, stack) = tokio::try_join!(ControlPlane::start(CRDS), Stack::deploy(Stack::QUICK))?;
    let site = Site::new(&plane, "c1", &[Chart::new("web", "1.0.0").needs("db"), Chart::new("db", "1.0.0")]).await?;
    let metered = Metered::new(&stack, &plane).await?;
    metered.register("c1").await?;
    let (function, mut invocations) = (&mut metered.start("packages").await?, Vec::new());
    for config in ["a: 1", "a: 2"] {
        site.apply("web", json!({"config": config})).await?;
        invocations.extend(metered.settle(slice::from_mut(function), scan_of("c1")).await?);
    }

    let idle = metered.deliver(function, &scan_of("c1")).await?;
    assert_eq!((idle.steps(), idle.helm_runs, idle.kubernetes.len(), idle.kubernetes_writes()), (0, 0, 4, 0));
    assert!(matches!(idle.aws[..], [AwsCall::Read { .. }, AwsCall::Read { .. }, AwsCall::Read { .. }]), "{idle:?}");

    site.delete("web").await?;
    invocations.extend(metered.settle(slice::from_mut(function), scan_of("c1")).await?);
    assert_eq!(site.releases().await?, ["db"]);
    // Helm renders for the two installs and for the upgrade.
    assert_eq!(invocations.iter().map(|invoked| invoked.helm_runs).sum::<usize>(), 3);
    let steps: Vec<_> = invocations.iter().filter(|invoked| invoked.steps() == 1).collect();
    assert!(steps.len() >= 5);
    for step in steps {
        // A Package's step also reads its pin, since only the table can tell whether a set holds it.
        let reads = if step.log.contains("packages/c1/Package/") { 5 } else { 4 };
        assert_eq!((step.writes("record/"), step.writes("history/"), step.reads()), (2, 1, reads), "{step:?}");
        assert!(step.timers() <= 1 && step.bus_calls() <= 1, "{step:?}");
    }

    for number in 0..25 {
        site.apply(&format!("new-{number}"), json!({})).await?;
    }
    let busy = metered.deliver(function, &scan_of("c1")).await?;
    assert_eq!((busy.events().len(), busy.bus_calls()), (25, 3));
    Ok(())
}

/// All that reaches the API server for the Package counts: Helm's calls, and those that route each change.
#[tokio::test]
async fn an_install_and_an_upgrade_take_few_steps_and_calls() -> Result<()> {
    let plane = ControlPlane::start(CRDS).await?;
    // The second chart has ten objects, of which its upgrade changes one.
    let charts = [Chart::new("web", "1.0.0"), Chart::addon("ten", 1)];
    let (site, proxy) = (Site::new(&plane, "c1", &charts).await?, Proxy::start(&plane).await?);
    let podless = Embedded::start("c1", &proxy.kubeconfig, &["--only=packages", "--set=SCAN_INTERVAL=off"]).await?;
    site.wait_quiet().await?;
    calls_until_quiet(&proxy).await;
    for (name, generation, most_calls) in [("web", 1, 24), ("web", 2, 24), ("ten", 1, 42), ("ten", 2, 30)] {
        let before = podless.steps(&format!("/{name}")).len();
        site.apply(name, json!({"config": format!("size: {generation}")})).await?;
        let is_done = |status: &PackageStatus| {
            status.observed_generation == Some(generation) && status.state == Some(State::Installed)
        };
        site.wait_for(name, is_done).await?;
        let calls: Vec<_> =
            calls_until_quiet(&proxy).await.into_iter().map(|call| format!("{} {}", call.method, call.path)).collect();
        let steps = podless.steps(&format!("/{name}")).len() - before;
        println!("{name}, generation {generation}: {steps} steps, {} calls", calls.len());
        assert!(steps <= 2 && calls.len() <= most_calls, "{steps} steps, and {} calls: {calls:#?}", calls.len());
    }
    Ok(())
}

#[tokio::test]
async fn no_function_calls_aws_before_its_first_poll() -> Result<()> {
    let aws = Aws::start("", Value::Null).await?;
    for name in xtask::function_names(include_str!("../../../infra/template.yaml")) {
        Function::start(&name, metered::command(&name, &aws)?).await?.cold_start().await?;
        assert!(!aws.was_reached(), "{name}");
    }
    Ok(())
}

#[tokio::test]
#[ignore = "runs with --full"]
async fn an_idle_scan_grows_only_by_paging() -> Result<()> {
    let plane = ControlPlane::start(CRDS).await?;
    let stepper = Stepper::new(Packages::new("no-helm".into()), &plane, "c1", &[]).await?;
    let client = &plane.client().await?;
    // The first scan also asks for the version.
    stepper.scan().await?;
    for (numbers, pages) in [(0..10, 1), (10..501, 2)] {
        let settle = async |number| {
            let name = format!("p{number}");
            create(client, &name).await?;
            stepper.handle(&Message::Poke { key: stepper.key("Package", "default", &name) }).await
        };
        stream::iter(numbers).map(Ok).try_for_each_concurrent(4, settle).await?;
        stepper.proxy.take_calls();
        assert_eq!(stepper.scan().await?, []);
        let methods: Vec<_> = stepper.proxy.take_calls().into_iter().map(|call| call.method).collect();
        assert_eq!(methods, vec!["GET"; 3 + pages]);
    }
    Ok(())
}

/// Otherwise installing many Packages would take time that grows with the square of their number.
#[tokio::test]
async fn a_change_to_one_package_does_not_fetch_the_others() -> Result<()> {
    let plane = ControlPlane::shared(CRDS).await?;
    let site = Site::new(plane, "c1", &[]).await?;
    let stepper = Stepper::new(Packages::new("no-helm".into()), plane, "c1", &[]).await?;
    site.apply("web", json!({"dependsOn": [{"name": "db"}]})).await?;
    site.apply("db", json!({})).await?;
    let status = PackageStatus { state: Some(State::Installed), ..PackageStatus::default() };
    let installed = Patch::Merge(json!({"status": status}));
    site.packages().patch_status("db", &PatchParams::default(), &installed).await?;
    for (group, kind, name, expected) in [
        ("packages.eks.amazonaws.com", "Package", "web", 0),
        ("packages.eks.amazonaws.com", "Package", "db", 2),
        ("", "Secret", "sh.helm.release.v1.web.v1", 0),
        ("", "Secret", "sh.helm.release.v1.renamed.v1", 1),
    ] {
        let change = Change {
            cluster: "c1".into(),
            group: group.into(),
            kind: kind.into(),
            namespace: site.namespace.clone(),
            name: Some(name.into()),
            owner: None,
            pending: None,
            by: Some(stepper.key("Package", &site.namespace, if name == "db" { "db" } else { "web" })),
        };
        stepper.handle(&Message::Change(change)).await?;
        let mut lists = stepper.proxy.take_calls();
        lists.retain(|call| call.path.ends_with("/packages"));
        let is_narrow = |query: &str| query.contains("Selector=") && query.contains("resourceVersion=");
        assert!(lists.len() == expected && lists.iter().all(|call| is_narrow(&call.query)), "{name}: {lists:?}");
    }
    Ok(())
}

/// Otherwise a long chain would take time that grows with the square of its length, or with the cube.
#[tokio::test]
async fn a_chain_is_installed_and_deleted_with_few_lists() -> Result<()> {
    const LENGTH: usize = 6;
    let plane = &ControlPlane::start(CRDS).await?;
    let (site, proxy) = (Site::new(plane, "chain", &[Chart::new("web", "1.0.0")]).await?, Proxy::start(plane).await?);
    // Steps begin in order of the names, so each but the last has to wait.
    for number in 0..LENGTH {
        let next = Vec::from_iter((number + 1 < LENGTH).then(|| json!({"name": format!("p{}", number + 1)})));
        site.apply(&format!("p{number}"), json!({"packageName": "web", "dependsOn": next})).await?;
    }
    let flags = ["--only=packages", "--concurrency=1", "--set=SCAN_INTERVAL=off"];
    let _podless = Embedded::start("chain", &proxy.kubeconfig, &flags).await?;
    let lists = async || {
        let mut calls = calls_until_quiet(&proxy).await;
        calls.retain(|call| call.method == "GET" && call.path.ends_with("/packages") && !call.query.contains("watch"));
        calls
    };
    site.wait_installed("p0").await?;
    let is_whole = |list: &Call| list.path.contains(&site.namespace) && !list.query.contains("Selector");
    assert_eq!(lists().await.into_iter().filter(is_whole).count(), 1);

    for number in (0..LENGTH).rev() {
        site.packages().delete(&format!("p{number}"), &<_>::default()).await?;
    }
    site.wait_gone(&format!("p{}", LENGTH - 1)).await?;
    let lists = lists().await;
    assert!(lists.len() <= 4 * LENGTH, "{} lists: {lists:#?}", lists.len());
    assert_eq!(site.releases().await?, [""; 0]);
    Ok(())
}

#[tokio::test]
async fn the_embedded_engine_does_not_hear_its_own_writes_twice() -> Result<()> {
    let (plane, queue) = (ControlPlane::start(CRDS).await?, Arc::new(Queue::new([])));
    let reconciler = || Packages::new("no-helm".into());
    let stepper = Stepper::new(reconciler(), &plane, "c1", &[]).await?;
    let engine =
        Engine::new(Arc::new(reconciler()), Ports { waker: queue.clone(), ..stepper.ports.clone() }, <_>::default());
    let watches = vec![Watch::reconciled::<Package>()];
    let mut messages = watch_others(&queue, plane.cluster().await?.connection(), "c1", "packages", watches).boxed();
    assert!(matches!(messages.next().await, Some(Message::Scan { .. })));

    for name in ["first", "second"] {
        create(&plane.client().await?, name).await?;
        let poke = Message::Poke { key: stepper.key("Package", "default", name) };
        engine.handle(&poke, stepper.ports.now() + Duration::from_mins(1)).await?;
    }
    assert_eq!(stepper.proxy.take_calls().iter().filter(|call| call.is_write()).count(), 2);
    let name = |message| if let Message::Change(change) = message { change.name } else { None };
    let names: Vec<_> = messages.take(2).map(name).collect().await;
    assert_eq!(names, [Some("first".into()), Some("second".into())]);
    Ok(())
}

/// Whatever a step sets off has arrived once the proxy has been quiet for a while.
async fn calls_until_quiet(proxy: &Proxy) -> Vec<Call> {
    let mut calls = proxy.take_calls();
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        match proxy.take_calls() {
            more if more.is_empty() => break calls,
            more => calls.extend(more),
        }
    }
}

/// A Package in the wrong namespace, which settles in one step and without Helm.
async fn create(client: &Client, name: &str) -> Result<()> {
    let packages = Api::namespaced(client.clone(), "default");
    packages.create(&PostParams::default(), &Package::new(name, <_>::default())).await?;
    Ok(())
}

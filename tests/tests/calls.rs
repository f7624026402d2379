//! How many calls a step and a scan make. Their times are the benchmark's business.

use podless_core::{Change, Message};
use podless_packages::{Packages, api::Package};
use podless_testbed::{
    Chart, ControlPlane, Crds, Result, Stack, Stepper,
    metered::{self, Aws, AwsCall, Function, Invoked, Metered, scan_of},
    packages::Site,
};
use serde_json::{Value, json};

const CRDS: &[Crds] = &[Crds::Ours("packages")];

#[tokio::test]
async fn the_function_keeps_to_its_calls() -> Result<()> {
    let (plane, stack) = tokio::try_join!(ControlPlane::start(CRDS), Stack::deploy(Stack::QUICK))?;
    let site = Site::new(&plane, "c1", &[Chart::new("web", "1.0.0").needs("db"), Chart::new("db", "1.0.0")]).await?;
    let metered = Metered::new(&stack, &plane).await?;
    metered.register("c1").await?;
    let (function, mut invocations) = (&mut metered.start("packages").await?, Vec::new());
    for config in ["a: 1", "a: 2"] {
        site.apply("web", json!({"config": config})).await?;
        invocations.extend(metered.settle(function, scan_of("c1")).await?);
    }

    let idle = metered.deliver(function, &scan_of("c1")).await?;
    assert_eq!((idle.steps(), idle.helm_runs, idle.kubernetes.len(), idle.kubernetes_writes()), (0, 0, 4, 0));
    assert!(matches!(idle.aws[..], [AwsCall::Read { .. }, AwsCall::Read { .. }, AwsCall::Read { .. }]), "{idle:?}");

    site.delete("web").await?;
    invocations.extend(metered.settle(function, scan_of("c1")).await?);
    assert_eq!(site.releases().await?, ["db"]);
    assert_eq!(invocations.iter().map(|invoked| invoked.helm_runs).sum::<usize>(), 4);
    let steps: Vec<_> = invocations.iter().filter(|invoked| invoked.steps() == 1).collect();
    assert!(steps.len() > 10);
    for step in steps {
        assert_eq!((step.writes("record/"), step.writes("history/"), step.reads()), (2, 1, 4), "{step:?}");
        assert!(step.timers() <= 1 && step.bus_calls() <= 1, "{step:?}");
    }

    for number in 0..25 {
        site.apply(&format!("new-{number}"), json!({})).await?;
    }
    let busy: Invoked = metered.deliver(function, &scan_of("c1")).await?;
    assert_eq!((busy.events().len(), busy.bus_calls()), (25, 3));
    Ok(())
}

#[tokio::test]
async fn no_function_calls_aws_before_its_first_poll() -> Result<()> {
    let aws = Aws::start("", Value::Null).await?;
    for name in xtask::function_names(include_str!("../../infra/template.yaml")) {
        Function::start(metered::command(&name, &aws)?).await?.cold_start().await?;
        assert!(!aws.was_reached(), "{name}");
    }
    Ok(())
}

/// Packages in the wrong namespace settle in one step, without Helm.
#[tokio::test]
async fn an_idle_scan_grows_only_by_paging() -> Result<()> {
    let plane = ControlPlane::start(CRDS).await?;
    let stepper = Stepper::new(Packages::new("no-helm".into()), &plane, "c1", &[]).await?;
    let packages = kube::Api::<Package>::namespaced(plane.client().await?, "default");
    for (numbers, pages) in [(0..10, 1), (10..1_000, 2)] {
        for name in numbers.map(|number| format!("p{number}")) {
            packages.create(&kube::api::PostParams::default(), &Package::new(&name, <_>::default())).await?;
            stepper.handle(&Message::Poke { key: stepper.key("Package", "default", &name) }).await?;
        }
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
    let plane = ControlPlane::start(CRDS).await?;
    let site = Site::new(&plane, "c1", &[]).await?;
    let stepper = Stepper::new(Packages::new("no-helm".into()), &plane, "c1", &[]).await?;
    site.apply("web", json!({"dependsOn": [{"name": "db"}]})).await?;
    for (group, kind, name) in
        [("packages.eks.amazonaws.com", "Package", "web"), ("", "Secret", "sh.helm.release.v1.x.v1")]
    {
        let change = Change {
            cluster: "c1".into(),
            group: group.into(),
            kind: kind.into(),
            namespace: site.namespace.clone(),
            name: Some(name.into()),
            owner: None,
            by: Some(stepper.key("Package", &site.namespace, "web")),
        };
        stepper.handle(&Message::Change(change)).await?;
        let mut lists = stepper.proxy.take_calls();
        lists.retain(|call| call.path.ends_with("/packages"));
        let is_narrow = |query: &str| query.contains("fieldSelector=") && query.contains("resourceVersion=");
        assert!(!lists.is_empty() && lists.iter().all(|call| is_narrow(&call.query)), "{lists:?}");
    }
    Ok(())
}

//! The real template and function binaries on the emulator. No sweep runs unless a test starts one.
//!
//! All flows but the first are left to `--full`, since `embedded` runs them too.

use std::{process::Command, time::Duration};

use anyhow::{Context, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::Timestamp;
use podless_core::{Message, Next, Ports, util::delay};
use podless_sets::package::State;
use podless_testbed::{
    Chart, ControlPlane, Crds, Daemon, Gate, Result, Run, Stack, StepLog, eventually,
    packages::{SYSTEM, Site},
};
use reqwest::Method;
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::sync::{Mutex, MutexGuard, OnceCell};

use super::{CLUSTER, Host, flows, freeze_helm, fresh_site, key, slow_chart, wait_dead, wait_for_record};

struct World {
    stack: Stack,
    plane: ControlPlane,
}

/// One test's turn.
struct Aws {
    forward: Option<Daemon>,
    world: MutexGuard<'static, World>,
}

impl Aws {
    async fn start(first_retry: &str) -> Result<Self> {
        static WORLD: OnceCell<Mutex<World>> = OnceCell::const_new();
        let start = || async {
            let (stack, plane) =
                tokio::try_join!(Stack::deploy(Stack::QUICK), ControlPlane::start(&[Crds::Ours("packages")]))?;
            anyhow::Ok(Mutex::new(World { stack, plane }))
        };
        let world = WORLD.get_or_try_init(start).await?.lock().await;
        world.stack.set_inbox("packages", true).await?;
        world.stack.register(CLUSTER, &world.plane, &["--set", &format!("RETRY_FIRST={first_retry}")]).await?;
        Ok(Self { forward: Some(world.stack.forward(CLUSTER, &world.plane).await?), world })
    }

    /// A Package whose install fails for a reason that no watch or scan can see the end of.
    async fn homeless(&self, name: &str) -> Result<Site<'_>> {
        let mut site = fresh_site(&self.world.plane, &[Chart::new(name, "1.0.0")]).await?;
        site.wait_quiet().await?;
        site.target.push_str("-late");
        site.apply(name, json!({})).await?;
        Ok(site)
    }

    /// Waits until the Package's live timer is a schedule, and returns its name and its time.
    async fn live_schedule(&self, name: &str) -> Result<(String, Timestamp)> {
        let armed = || async {
            let record = self.ports().await?.table.record(&key(name)).await?.context("no record")?;
            ensure!(self.world.stack.schedules().await?.contains(&record.step.to_string()), "none for {record:?}");
            Ok((record.step.to_string(), record.due.context("it is not due")?))
        };
        eventually("a schedule", armed).await
    }

    async fn step_that_installed(&self, name: &str) -> Result<StepLog> {
        let logged =
            || async { self.steps(name).await?.into_iter().find(|step| step.state == "installed").context("none") };
        eventually("the step that installed it", logged).await
    }
}

impl Host for Aws {
    async fn ports(&self) -> Result<Ports> {
        Ok(self.world.stack.ports().await)
    }

    async fn steps(&self, name: &str) -> Result<Vec<StepLog>> {
        self.world.stack.steps("packages", &format!("/{name}")).await
    }

    fn podless(&self, arguments: &[&str]) -> Result<Command> {
        self.world.stack.podless(arguments)
    }
}

#[tokio::test]
async fn install_reconfigure_upgrade_and_delete() -> Result<()> {
    let aws = Aws::start("1s").await?;
    flows::install_reconfigure_upgrade_and_delete(&aws, &aws.world.plane).await
}

#[tokio::test]
#[ignore = "runs with --full"]
async fn values_order_health_and_drift() -> Result<()> {
    let aws = Aws::start("1m").await?;
    flows::values_order_health_and_drift(&aws, &aws.world.plane).await
}

#[tokio::test]
#[ignore = "runs with --full"]
async fn bad_objects_say_why_and_hold_up_no_other() -> Result<()> {
    let aws = Aws::start("1m").await?;
    flows::bad_objects_say_why_and_hold_up_no_other(&aws, &aws.world.plane).await
}

#[tokio::test]
#[ignore = "runs with --full"]
async fn an_error_that_differs_every_time_still_backs_off() -> Result<()> {
    let aws = Aws::start("1s").await?;
    flows::an_error_that_differs_every_time_still_backs_off(&aws, &aws.world.plane).await
}

#[tokio::test]
#[ignore = "runs with --full"]
async fn wake_cuts_a_backoff_short() -> Result<()> {
    let aws = Aws::start("1m").await?;
    flows::wake_cuts_a_backoff_short(&aws, &aws.world.plane).await
}

#[tokio::test]
#[ignore = "runs with --full"]
async fn fifty_pokes_never_overlap_and_leave_one_live_timer() -> Result<()> {
    let aws = Aws::start("1m").await?;
    let (stack, ports) = (&aws.world.stack, aws.ports().await?);
    let steps = flows::fifty_pokes_never_overlap(&aws, &aws.world.plane).await?;
    let (live, _) = aws.live_schedule("busy").await?;

    // Every other timer that those steps may have armed fires now, and none may start a step.
    let ids = steps.iter().map(|step| &step.span.id).filter(|id| **id != live);
    let timers = ids.map(|id| Ok(Message::Timer { key: key("busy"), step: serde_json::from_value(json!(id))? }));
    ports.waker.publish(&timers.collect::<Result<Vec<_>>>()?).await?;
    stack.drained("packages").await?;
    assert_eq!((aws.steps("busy").await?.len(), aws.live_schedule("busy").await?.0), (steps.len(), live));
    Ok(())
}

#[tokio::test]
async fn a_package_deleted_while_no_function_could_run_is_uninstalled_afterwards() -> Result<()> {
    let aws = Aws::start("1s").await?;
    let (stack, site) = (&aws.world.stack, fresh_site(&aws.world.plane, &[Chart::new("doomed", "1.0.0")]).await?);
    site.apply("doomed", json!({})).await?;
    site.wait_installed("doomed").await?;
    stack.drained("packages").await?;

    stack.set_inbox("packages", false).await?;
    site.delete("doomed").await?;
    assert_eq!(
        (site.releases().await?, site.status("doomed").await?.state),
        (vec!["doomed".into()], Some(State::Installed))
    );

    stack.set_inbox("packages", true).await?;
    site.wait_gone("doomed").await?;
    assert_eq!((site.releases().await?.len(), site.live("doomed").await?), (0, None));
    Ok(())
}

#[tokio::test]
async fn a_function_killed_in_mid_install_recovers_unaided() -> Result<()> {
    let aws = Aws::start("1s").await?;
    let World { stack, plane } = &*aws.world;
    let site = fresh_site(plane, &[slow_chart("slow")]).await?;
    site.apply("slow", json!({})).await?;
    let (function, helm) = freeze_helm(|| stack.emulator.daemon.process().children()).await?;
    function.kill()?;
    wait_dead(helm).await?;
    assert_eq!(site.releases().await?, [""; 0]);

    // The test plays only the schedule's part.
    let installed = || async {
        tokio::time::sleep(Duration::from_secs(1)).await;
        stack.sweep().await?;
        (site.status("slow").await?.state == Some(State::Installed)).then_some(()).context("not yet")
    };
    eventually("the Package to recover", installed).await?;
    assert_eq!(site.revisions("slow").await?, ["deployed"]);
    Ok(())
}

#[tokio::test]
async fn helm_gets_none_of_the_functions_environment() -> Result<()> {
    let aws = Aws::start("1s").await?;
    let World { stack, plane } = &*aws.world;
    let site = fresh_site(plane, &[slow_chart("nosy")]).await?;
    site.apply("nosy", json!({})).await?;
    let (function, helm) = freeze_helm(|| stack.emulator.daemon.process().children()).await?;
    assert!(function.variables()?.contains(&"AWS_SESSION_TOKEN".into()));
    assert_eq!(
        helm.variables()?,
        ["GOGC", "GOMEMLIMIT", "HELM_DRIVER", "HELM_MEMORY_DRIVER_DATA", "HOME", "KUBECACHEDIR", "LANG", "TMPDIR"]
    );
    helm.signal(Signal::CONT)?;
    site.wait_installed("nosy").await.map(drop)
}

#[tokio::test]
async fn a_change_with_no_event_is_found_by_the_scan() -> Result<()> {
    let mut aws = Aws::start("1s").await?;
    aws.forward = None;
    let World { stack, plane } = &*aws.world;
    let site = fresh_site(plane, &[Chart::new("quiet", "1.0.0")]).await?;
    let settled = |record: &podless_core::store::Record| {
        record.last.as_ref().is_some_and(|last| last.next == Some(Next::Settled))
    };
    site.apply("quiet", json!({})).await?;
    stack.sweep().await?;
    wait_for_record(&aws, "quiet", settled).await?;
    stack.drained("packages").await?;

    site.apply("quiet", json!({"config": "title: unannounced"})).await?;
    assert_eq!(site.revisions("quiet").await?, ["deployed"]);
    // This time the stack's own schedule starts the sweep: a copy of it that fires at once.
    let path = format!("/schedules/{}-sweep", Stack::NAME);
    let target = stack.emulator.rest(Method::GET, "scheduler", &path, &Value::Null).await?["Target"].take();
    let once = Timestamp::now().strftime("at(%Y-%m-%dT%H:%M:%S)").to_string();
    let copy = json!({"ScheduleExpression": once, "FlexibleTimeWindow": {"Mode": "OFF"}, "Target": target});
    stack.emulator.rest(Method::POST, "scheduler", &format!("{path}-once"), &copy).await?;
    let applied = || async {
        site.live("quiet").await?.filter(|(_, values)| values["title"] == "unannounced").context("not yet")
    };
    eventually("the new config", applied).await.map(drop)
}

#[tokio::test]
async fn a_scheduler_timer_fires_and_is_cleaned_up() -> Result<()> {
    let aws = Aws::start("5s").await?;
    let site = aws.homeless("timed").await?;
    let (schedule, due) = aws.live_schedule("timed").await?;
    aws.world.plane.create_namespace(&site.target).await?;

    let step = aws.step_that_installed("timed").await?;
    assert!(step.span.trigger == "timer" && step.started >= due, "{step:?}");
    assert!(!aws.world.stack.schedules().await?.contains(&schedule));
    Ok(())
}

#[tokio::test]
async fn a_lost_timer_is_recovered_by_the_sweep() -> Result<()> {
    let aws = Aws::start("6s").await?;
    let (stack, site) = (&aws.world.stack, aws.homeless("forgotten").await?);
    let (schedule, due) = aws.live_schedule("forgotten").await?;
    let path = format!("/schedules/{schedule}?groupName={}", Stack::NAME);
    stack.emulator.rest(Method::DELETE, "scheduler", &path, &Value::Null).await?;
    aws.world.plane.create_namespace(&site.target).await?;

    tokio::time::sleep(delay::until(Timestamp::now(), due + Duration::from_secs(3))).await;
    assert_eq!(site.status("forgotten").await?.state, Some(State::Installing));
    assert!(stack.sweep().await?["resent"].as_u64() >= Some(1));
    assert_eq!(aws.step_that_installed("forgotten").await?.span.trigger, "timer");
    Ok(())
}

#[tokio::test]
async fn a_malformed_message_goes_to_the_dead_letter_queue_with_the_reason() -> Result<()> {
    let aws = Aws::start("1s").await?;
    let stack = &aws.world.stack;
    for (body, reason) in [("not json", "expected ident"), (r#"{"format": 1, "type": "poke"}"#, "missing field `key`")]
    {
        stack.queue("packages", "SendMessage", json!({"MessageBody": body})).await?;
        let dead = || async {
            let reply =
                stack.queue("packages-dead", "ReceiveMessage", json!({"MessageAttributeNames": ["All"]})).await?;
            reply["Messages"].get(0).cloned().context("none yet")
        };
        let letter = eventually("a dead letter", dead).await?;
        assert_eq!(letter["Body"], body);
        assert!(
            letter["MessageAttributes"]["reason"]["StringValue"].as_str().is_some_and(|text| text.contains(reason))
        );

        let says_why = |line: &Value| {
            line["level"] == "ERROR" && line["reason"].as_str().is_some_and(|text| text.contains(reason))
        };
        eventually("the log line", || async {
            stack.log("packages").await?.into_iter().find(says_why).context("none")
        })
        .await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_message_is_given_up_only_once_it_has_failed_however_often_it_was_throttled() -> Result<()> {
    let aws = Aws::start("1s").await?;
    let (stack, path) = (&aws.world.stack, format!("/2015-03-31/functions/{}-packages/invocations", Stack::NAME));
    let (good, bad) =
        (r#"{"format": 1, "type": "reply", "reconciler": "", "id": "", "body": {}}"#, r#"{"format": 99}"#);
    for (body, received, is_sent_back, dead) in [(good, "900", false, 0), (bad, "4", true, 0), (bad, "5", false, 1)] {
        let record = json!({"messageId": "m", "body": body, "attributes": {"ApproximateReceiveCount": received}});
        let reply = stack.emulator.rest(Method::POST, "lambda", &path, &json!({"Records": [record]})).await?;
        assert_eq!(reply["batchItemFailures"].get(0).is_some(), is_sent_back, "{received}: {reply}");
        let letters = stack.queue("packages-dead", "ReceiveMessage", json!({"MaxNumberOfMessages": 10})).await?;
        let ours = letters["Messages"].as_array().into_iter().flatten().filter(|letter| letter["Body"] == body);
        assert_eq!(ours.count(), dead, "{received}");
    }
    stack.queue("packages-dead", "PurgeQueue", json!({})).await.map(drop)
}

#[tokio::test]
async fn a_secret_that_awaits_deletion_is_named_with_its_remedy() -> Result<()> {
    let aws = Aws::start("1s").await?;
    let (stack, secrets) = (&aws.world.stack, aws.world.stack.ports().await.secrets);
    let name = secrets.put("clusters/gone", "old").await?;
    stack.emulator.call("secretsmanager", "secretsmanager.DeleteSecret", &json!({"SecretId": name})).await?;
    let refused = secrets.put("clusters/gone", "new").await.map_err(|error| podless_core::util::text::describe(&error));
    assert!(
        refused.as_ref().is_err_and(|error| error.contains(&format!("restore-secret --secret-id {name}"))),
        "{refused:?}"
    );
    Ok(())
}

#[tokio::test]
async fn a_profile_of_aws_login_is_understood() -> Result<()> {
    let (aws, config) = (Aws::start("1s").await?, podless_testbed::scratch("aws")?.join("config"));
    std::fs::write(&config, "[default]\nlogin_session = arn:aws:iam::000000000000:user/ci\n")?;
    let ended =
        aws.podless(&["status"])?.env_remove("AWS_ACCESS_KEY_ID").env("AWS_CONFIG_FILE", config).finish("").await?;
    // Nobody has logged in, so it gets as far as looking for the session's token.
    assert!(ended.stderr.contains("login/cache"), "{ended:?}");
    Ok(())
}

#[tokio::test]
async fn a_missing_stack_or_cluster_is_named() -> Result<()> {
    let aws = Aws::start("1s").await?;
    let mut status = podless_testbed::podless()?;
    let absent =
        status.envs(aws.world.stack.emulator.environment()).args(["status", "--stack", "nope"]).finish("").await?;
    let says = "error: there is no stack \"nope\" in us-east-1; check --stack and AWS_REGION, or create it with `sam deploy`\n";
    assert_eq!((absent.code, &*absent.stderr), (Some(1), says));
    let nobody = aws.podless(&["status"])?.env_remove("AWS_ACCESS_KEY_ID").finish("").await?;
    let says =
        "error: no AWS credentials were found; set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY\n";
    assert_eq!((nobody.code, &*nobody.stderr), (Some(1), says));
    let unknown = aws.podless(&["forward", "--cluster", "nope"])?.finish("").await?;
    assert!(unknown.code == Some(1) && unknown.stderr.contains("no cluster \"nope\" is registered"), "{unknown:?}");
    Ok(())
}

#[tokio::test]
async fn bundles_are_synced_by_timer_from_ecr_with_the_functions_role() -> Result<()> {
    let aws = Aws::start("1s").await?;
    let (World { stack, plane }, mut site) = (&*aws.world, fresh_site(&aws.world.plane, &[]).await?);
    let token =
        stack.emulator.call("ecr", "AmazonEC2ContainerRegistry_V20150921.GetAuthorizationToken", &json!({})).await?;
    let token =
        BASE64_STANDARD.decode(token["authorizationData"][0]["authorizationToken"].as_str().context("no token")?)?;
    let gate = Gate::start(&site.registry, plane, &String::from_utf8(token)?).await?;
    stack.register(CLUSTER, plane, &["--set", &format!("ECR_ALIASES={}=us-east-1", gate.host)]).await?;
    site.put_secret(SYSTEM, "registry-cred", json!({format!("{CLUSTER}_ca.crt"): gate.authority})).await?;

    let synced = async {
        site.bundle.push('1');
        site.push_bundle(&site.make_bundle(&site.bundle, &[Chart::new("private", "1.0.0")]).await?).await?;
        let registry = format!("{}/charts", gate.host);
        let following = json!({"activeBundle": "", "defaultRegistry": registry, "bundleRepository": "bundles", "upgradeCheckInterval": "4s"});
        site.set_controller(following).await?;
        site.apply("private", json!({})).await?;
        site.wait_installed("private").await?;
        assert_eq!(site.live("private").await?.context("no release")?.1.get("imagePullSecrets"), None);

        let newer = format!("{}0", site.bundle);
        site.push_bundle(&site.make_bundle(&newer, &[]).await?).await?;
        let offered = || async {
            aws.steps(CLUSTER)
                .await?
                .into_iter()
                .find(|step| step.detail == format!("{newer} available"))
                .context("none")
        };
        eventually("the offer", offered).await.map(drop)
    };
    let synced = synced.await;
    // The next test's registry speaks plain HTTP.
    site.put_secret(SYSTEM, "registry-cred", json!({})).await?;
    synced
}

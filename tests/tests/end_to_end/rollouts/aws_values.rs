//! Values from Secrets Manager and Parameter Store, on the emulated stack, which enforces the functions' roles.

use podless_testbed::{
    Result, Run, Stack,
    fleet::{GitServer, Receiver},
};
use serde_json::{Value, json};

use super::{dev_and_prod, turn, web};

const SECRET: &str = "podless/podless/values/db";
/// Every value has this in it.
const MARK: &str = "hunter";

fn file(secret: &str, more: &str) -> String {
    format!(
        "name: platform
addons:
  web:
    chart: ./charts/web
    namespace: NAMESPACE
    valuesFrom:
      - {{kind: SecretsManager, name: {secret}, valuesKey: password, targetPath: password}}
      - {{kind: Parameter, name: '/team/${{labels.env}}/token', targetPath: token}}
{more}
waves: [{{name: canary, clusters: env=dev}}, {{name: prod, approve: true}}]
"
    )
}

async fn put_secret(stack: &Stack, action: &str, name: &str, value: &Value) -> Result<()> {
    let body =
        json!({if action == "CreateSecret" { "Name" } else { "SecretId" }: name, "SecretString": value.to_string()});
    stack.emulator.call("secretsmanager", &format!("secretsmanager.{action}"), &body).await.map(drop)
}

#[tokio::test]
async fn a_rotated_secret_goes_through_the_waves_and_its_value_is_shown_nowhere() -> Result<()> {
    let parameters = [("RolloutCheckInterval", "1s"), ("ValuesPrefixes", "other/,team/")];
    let (_turn, stack) = (turn().await, Stack::deploy(&[Stack::QUICK, &parameters].concat()).await?);
    let (fleet, audit) = (dev_and_prod(Some(&stack)).await?, Receiver::start().await?);
    let notify = format!("notify: [{{webhook: {}}}]", fleet.put_secret("audit", &audit.url).await?);
    put_secret(&stack, "CreateSecret", SECRET, &json!({"password": "hunter-one"})).await?;
    for env in ["dev", "prod"] {
        let body =
            json!({"Name": format!("/team/{env}/token"), "Value": format!("hunter-{env}"), "Type": "SecureString"});
        stack.emulator.call("ssm", "AmazonSSM.PutParameter", &body).await?;
    }
    let passwords = async || {
        let (dev, prod) = (fleet.live("dev", "web").await?, fleet.live("prod", "web").await?);
        anyhow::Ok(json!([dev[1]["password"], prod[1]["password"]]))
    };
    let approve = async |number: u64| {
        let printed = fleet.expect(&format!("rollout approve --wave prod --rollout {number}"), 0).await?;
        fleet.wait_for(&format!("{number} complete: dev done, prod done")).await.map(|()| printed)
    };
    let mut printed = fleet.apply(&file(SECRET, &notify), "", 0).await? + &approve(1).await?;
    assert_eq!(fleet.live("prod", "web").await?[1], json!({"password": "hunter-one", "token": "hunter-prod"}));

    put_secret(&stack, "PutSecretValue", SECRET, &json!({"password": "hunter-two"})).await?;
    printed += &fleet.expect("plan -f addons.yaml --exit-code", 3).await?;
    printed += &fleet.expect("apply -f addons.yaml", 0).await?;
    assert!(printed.contains(&format!("the version of SecretsManager {SECRET}")), "{printed}");
    // A cold function must read the frozen version, and not the current one.
    stack.drained("packages").await?;
    stack.kill_functions().await?;
    fleet.expect("wake package/web --cluster prod", 0).await?;
    stack.drained("packages").await?;
    assert_eq!(passwords().await?, json!(["hunter-two", "hunter-one"]));
    printed += &approve(2).await?;
    assert_eq!(passwords().await?, json!(["hunter-two", "hunter-two"]));

    // A rotation that fails is taken back. One that came with another change is kept.
    put_secret(&stack, "PutSecretValue", SECRET, &json!({"pasword": "hunter-three"})).await?;
    printed += &fleet.expect("apply -f addons.yaml", 1).await?;
    assert!(printed.contains(r#"it has no key "password""#), "{printed}");
    printed += &fleet.expect("rollout undo", 0).await?;
    assert_eq!(passwords().await?, json!(["hunter-two", "hunter-two"]));
    put_secret(&stack, "PutSecretValue", SECRET, &json!({"password": "hunter-four"})).await?;
    printed += &fleet.apply(&file(SECRET, &format!("    values: {{size: 2}}\n{notify}")), "", 0).await?;
    printed += &fleet.expect("rollout undo", 0).await?;
    assert!(printed.contains(&format!("keep the newest version of SecretsManager {SECRET}")), "{printed}");
    assert_eq!(fleet.live("dev", "web").await?[1], json!({"password": "hunter-four", "token": "hunter-dev"}));

    put_secret(&stack, "CreateSecret", "elsewhere", &json!({"password": "hunter-five"})).await?;
    for name in ["elsewhere", "podless/podless/clusters/dev"] {
        let refusal = fleet.apply(&file(name, ""), "", 1).await?;
        assert!(refusal.contains("addons.yaml:7: web: ") && refusal.contains("ValuesPrefixes"), "{refusal}");
    }

    // The function `sources` finds the versions with its own role, and has Kustomize in its zip.
    web("1.0.0").write(&fleet.folder.join("repo/charts/web"))?;
    fleet.write("repo/base/kustomization.yaml", "configMapGenerator: [{name: made, literals: [a=b]}]")?;
    fleet.write(
        "repo/addons.yaml",
        &file(SECRET, "    values: {size: 3}\n  made: {kustomize: base, namespace: NAMESPACE}"),
    )?;
    let git = GitServer::start(&fleet.folder.join("repo")).await?;
    git.commit().await?;
    fleet.expect(&format!("source add platform --git {}", git.url), 0).await?;
    printed += &fleet.expect("source sync platform", 0).await?;
    fleet.wait_for("7 awaiting approval: dev done, prod pending").await?;
    printed += &approve(7).await?;

    printed += &stack
        .emulator
        .call("dynamodb", "DynamoDB_20120810.Scan", &json!({"TableName": stack.table}))
        .await?
        .to_string();
    for function in ["packages", "rollouts", "sources", "notify"] {
        printed += &stack.output(function, "").await?;
    }
    printed += &fleet.plane("dev")?.kubectl()?.args(["get", "packages,events", "-A", "-o=yaml"]).read().await?;
    printed += &json!(audit.bodies()?).to_string();
    assert!(
        printed.contains("record/packages/") && !printed.contains(MARK),
        "{:?}",
        printed.lines().find(|it| it.contains(MARK))
    );
    let blobs = stack.ports().await.table.blobs(&podless_sets::folder("platform"));
    for pin in podless_packages::stored::Pin::all(&stack.ports().await.table, "dev").await? {
        assert!(!String::from_utf8(blobs.get(&pin.addon).await?)?.contains(MARK));
    }
    Ok(())
}

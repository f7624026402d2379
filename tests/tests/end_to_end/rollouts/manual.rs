//! What the manual shows is run as it stands there.

use anyhow::Context;
use podless_testbed::{Result, Run, Stack, fleet::Fleet, shell};
use serde_json::{Value, json};

use super::{TWO_WAVES, file, turn, web};

/// The fenced blocks of a page: the text before each, its language, and its content.
fn blocks(page: &str) -> impl Iterator<Item = (&str, &str, &str)> {
    let parts = page.split("```");
    parts
        .clone()
        .step_by(2)
        .zip(parts.skip(1).step_by(2))
        .filter_map(|(before, block)| block.split_once('\n').map(|(language, content)| (before, language, content)))
}

fn between<'a>(text: &'a str, start: &str, end: &str) -> Result<&'a str> {
    Ok(text.split_once(start).and_then(|(_, rest)| rest.split_once(end)).with_context(|| format!("no {start}"))?.0)
}

/// Lines of progress depend on timing, so only the last line that the page shows of a command is looked for.
#[tokio::test]
#[ignore = "runs with --full"]
async fn the_tutorial_runs() -> Result<()> {
    let (_turn, mut fleet) = (turn().await, Fleet::new(None)?);
    let mut merged = json!({"clusters": [], "users": [], "contexts": [], "current-context": "dev"});
    for name in ["dev", "prod-1", "prod-2"] {
        let mut kubectl = fleet.add(name, "").await?.kubectl()?;
        let own: Value = serde_json::from_str(&kubectl.args(["config", "view", "--flatten", "-o=json"]).read().await?)?;
        let context = json!({"cluster": name, "user": name});
        for (field, value) in
            [("cluster", &own["clusters"][0]["cluster"]), ("user", &own["users"][0]["user"]), ("context", &context)]
        {
            merged[format!("{field}s")].as_array_mut().context("no list")?.push(json!({"name": name, field: value}));
        }
    }
    std::fs::remove_dir_all(fleet.folder.join("state"))?;
    fleet.write("kubeconfig", &merged.to_string())?;
    let mut wrong = Vec::new();
    for (before, language, content) in blocks(include_str!("../../../../docs/start/tutorial.md")) {
        if language == "yaml" {
            fleet.write(before.rsplit('`').nth(1).context("no file is named")?, content)?;
        }
        for (line, shown) in content.split("$ ").filter(|_| language == "console").filter_map(|it| it.split_once('\n'))
        {
            let mut command = shell(&format!("{line} 2>&1"))?;
            command.current_dir(&fleet.folder).env("KUBECONFIG", fleet.folder.join("kubeconfig"));
            let printed = command.finish("").await?.stdout;
            print!("$ {line}\n{printed}");
            let is_shown = shown.lines().last().map_or(printed.is_empty(), |last| printed.lines().any(|it| it == last));
            wrong.extend((!is_shown).then_some(line));
        }
    }
    assert!(wrong.is_empty(), "{wrong:?}");
    assert_eq!(fleet.summary().await?, "4 complete: prod-1 done, prod-2 done, dev done");
    Ok(())
}

/// For a fleet of `dev` and `prod`.
pub async fn the_pipelines_policy_is_enough(stack: &Stack, fleet: &Fleet<'_>) -> Result<()> {
    let (.., policy) = blocks(include_str!("../../../../docs/guides/pipelines.md")).last().context("no policy")?;
    let policy = policy.replace("REGION", "us-east-1").replace("ACCOUNT", "000000000000");
    let (policy, user) = (policy.replace("TABLE", &stack.resources().table), ("UserName", "pipeline"));
    stack.emulator.iam("CreateUser", &[user]).await?;
    stack.emulator.iam("PutUserPolicy", &[user, ("PolicyName", "podless"), ("PolicyDocument", &policy)]).await?;
    let key = stack.emulator.iam("CreateAccessKey", &[user]).await?;
    let login = [
        ("AWS_ACCESS_KEY_ID", between(&key, "<AccessKeyId>", "<")?),
        ("AWS_SECRET_ACCESS_KEY", between(&key, "<SecretAccessKey>", "<")?),
    ];
    fleet.put(&web("3.0.0"))?;
    fleet.write("addons.yaml", &file("{a: 3}", TWO_WAVES))?;
    for (line, said) in [
        ("plan -f addons.yaml", "web 1.0.0 -> 3.0.0"),
        ("apply -f addons.yaml", "is complete"),
        ("rollout list", ":user/pipeline"),
    ] {
        let printed = fleet.podless(line)?.envs(login).read().await?;
        assert!(printed.contains(said), "{printed}");
    }
    let refused = fleet.podless("cluster add other --eks other")?.envs(login).finish("").await?;
    assert!(refused.stderr.contains("AccessDenied"), "{}", refused.stderr);
    Ok(())
}

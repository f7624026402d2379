//! What the manual shows is run as it stands there.

use std::time::Duration;

use anyhow::Context;
use podless_testbed::{Result, Run, Sandbox, Stack, fleet::Fleet};
use rustix::process::Signal;

use super::{TWO_WAVES, file, web};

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

/// Writes the page's files and types its commands. Returns the commands that did not print what the page shows.
///
/// Lines of progress depend on timing, so only the last line that the page shows of a command is looked for.
async fn follow<'a>(page: &'a str, sandbox: &Sandbox, fleet: &Fleet<'_>) -> Result<Vec<&'a str>> {
    let mut wrong = Vec::new();
    for (before, language, content) in blocks(page) {
        if language == "yaml" {
            fleet.write(before.rsplit('`').nth(1).context("no file is named")?, content)?;
        }
        for (line, shown) in content.split("$ ").filter(|_| language == "console").filter_map(|it| it.split_once('\n'))
        {
            let mut command = sandbox.shell(&format!("exec 2>&1\n{line}"))?;
            let ended =
                tokio::time::timeout(Duration::from_mins(2), command.current_dir(&fleet.folder).finish("")).await;
            let printed = ended.with_context(|| format!("{line} did not end"))??.stdout;
            print!("$ {line}\n{printed}");
            let is_shown = shown.lines().last().map_or(printed.is_empty(), |last| printed.lines().any(|it| it == last));
            wrong.extend((!is_shown).then_some(line));
        }
    }
    Ok(wrong)
}

#[tokio::test]
async fn the_tutorial_and_the_sandboxs_page_run_in_the_sandbox() -> Result<()> {
    let (sandbox, fleet) = (Sandbox::start(&[]).await?, Fleet::new(None)?);
    let wrong = follow(include_str!("../../../../docs/start/tutorial.md"), &sandbox, &fleet).await?;
    assert!(wrong.is_empty(), "{wrong:?}");
    assert_eq!(fleet.summary().await?, "7 complete: dev done, prod-1 done, prod-2 done");
    let wrong = follow(include_str!("../../../../docs/start/sandbox.md"), &sandbox, &fleet).await?;
    assert!(wrong.is_empty(), "{wrong:?}");
    sandbox.stop(Signal::INT).await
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

//! Each screen in a browser, with a small fleet and a large one. `PODLESS_SCREENSHOTS` keeps the pictures.

use fantoccini::key::Key;
use podless_core::{Condition, Report};
use podless_testbed::{
    Result, Run,
    fleet::{
        Browser,
        simulated::{ERROR, Simulated, package, report},
    },
};
use serde_json::json;

use super::rename_table;

#[tokio::test]
#[ignore = "runs with --full"]
async fn every_screen_fits_a_wide_and_a_narrow_window_in_a_browser() -> Result<()> {
    let browser = Browser::start().await?;
    for clusters in [3, 300] {
        let fleet = Simulated::halted(clusters, 11).await?;
        let console = fleet.console().await?;
        browser.open(&console.address).await?;
        browser.sees("#oldest", &[]).await?;
        for (width, window) in [(1_440, "wide"), (500, "narrow")] {
            browser.client.set_window_size(width, 1_130).await?;
            browser.open(&format!("{}/", console.home)).await?;
            for (screen, link, text) in [
                ("fleet", ".brand", "≠ 2 versions"),
                ("rollout", "#tab-platform", "Why it has stopped"),
                ("cluster", ".tree a[href^='./cluster']", "Last recorded scan"),
                ("object", ".cell.stalled", ERROR),
                ("rollout", "#tab-platform", "Git source"),
                ("confirm", "#head [href*='action=undo']", "Cancel"),
            ] {
                browser.click(link).await?;
                browser.sees("body", &[text]).await?;
                let fits = browser.eval("document.documentElement.scrollWidth <= innerWidth").await?;
                assert_eq!(fits, true, "{screen} with {clusters} clusters is wider than a {window} window");
                browser.picture(&format!("{screen}-{clusters}-{window}")).await?;
            }
        }
    }
    Ok(())
}

#[tokio::test]
#[ignore = "runs with --full"]
async fn it_works_by_keyboard_and_an_update_disturbs_nothing_in_a_browser() -> Result<()> {
    let (browser, fleet) = tokio::try_join!(Browser::start(), Simulated::halted(30, 20))?;
    let console = fleet.console().await?;
    browser.open(&console.address).await?;
    let tab_to = async |selector: &str| {
        for _ in 0..30 {
            if browser.eval(&format!("document.activeElement.matches({})", json!(selector))).await? == true {
                return Ok(());
            }
            browser.press([Key::Tab]).await?;
        }
        anyhow::bail!("the keyboard does not reach {selector}")
    };
    let background = "getComputedStyle(document.body).backgroundColor";
    let light = browser.eval(background).await?;
    tab_to("#theme").await?;
    browser.press([Key::Enter]).await?;
    assert_ne!(browser.eval(background).await?, light);
    tab_to("#by-label").await?;
    browser.press("env=prod".chars()).await?;
    browser.sees("#tile-all", &["28"]).await?;
    assert_eq!(browser.eval("location.search").await?, "?label=env%3Dprod");

    // The new trouble adds a line above the table, and a row to it.
    browser.eval("document.querySelector('.scroll').scrollTo(300, 0)").await?;
    let stalled = Report::new(Condition::Stalled, "installed", "the agent crashes");
    report(&fleet.ports, &package("prod-eu-009", "cilium"), stalled).await?;
    fleet.podless("pause --cluster prod-eu-001")?.read().await?;
    browser.sees("#troubles", &["the agent crashes"]).await?;
    browser.sees("#tile-paused", &["2"]).await?;
    let kept =
        "[document.activeElement.id, document.activeElement.value, document.querySelector('.scroll').scrollLeft]";
    assert_eq!(browser.eval(kept).await?, json!(["by-label", "env=prod", 300]));

    browser.open(&format!("{}/cluster?name=dev-eu-001", console.home)).await?;
    tab_to("[href*='action=pause']").await?;
    browser.press([Key::Enter]).await?;
    browser.sees("dialog", &["Pause cluster dev-eu-001?", "It has 21 objects"]).await?;
    browser.press([Key::Escape]).await?;
    assert_eq!(
        browser.eval("[document.querySelector('dialog').open, document.activeElement.text]").await?,
        json!([false, "Pause"])
    );
    browser.press([Key::Enter]).await?;
    browser.sees("dialog[open]", &[]).await?;
    browser.press([Key::Tab, Key::Enter]).await?;
    browser.sees("#head", &["paused", "Resume"]).await?;

    rename_table(&fleet, "rows", "lost").await?;
    browser.sees("#stale:not([hidden])", &["Not current", "The store cannot be read", "no such table"]).await?;
    browser.picture("unreadable").await?;
    rename_table(&fleet, "lost", "rows").await?;
    browser.sees("#stale[hidden] + #page", &["live"]).await
}

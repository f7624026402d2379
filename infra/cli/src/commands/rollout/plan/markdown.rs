//! A plan for a pull request's comment.

use podless_core::util::text::count;
use podless_fleet::view::rollout::change_lines;
use podless_rollouts::admin::Plan;

use super::text::{WAVE_COLUMNS, body, closing, hazards, heading, shown, wave_row};
use crate::output::Cell;

/// GitHub takes 65,536 characters.
const LIMIT: usize = 60_000;
/// Kept back for saying what was cut.
const RESERVE: usize = 500;
const FOLD_OVERHEAD: usize = 120;

pub fn render(plan: &Plan) -> String {
    let row = |cells: [String; 4]| format!("| {} |", cells.map(|cell| escaped(&cell)).join(" | "));
    let mut lines = vec![format!("### Plan for {}\n", escaped(&plan.name))];
    lines.extend(hazards(plan).map(|hazard| format!("**{}**\n", escaped(&hazard))));
    let item = |line: &String| match line.strip_prefix("  ") {
        Some(change) => format!("  - {}", escaped(change)),
        None => format!("- {}", escaped(line)),
    };
    lines.extend(change_lines(&plan.change_list).iter().map(item).chain([String::new()]));
    lines.extend([row(WAVE_COLUMNS.map(Into::into)), "|---|---|---|---|".into()]);
    lines.extend(plan.waves.iter().map(wave_row).map(row));
    lines.extend(closing(plan).iter().rev().map(|line| format!("\n{}", escaped(line))));
    let mut text = lines.join("\n");
    text.truncate(text.floor_char_boundary(LIMIT / 2));

    // Errors come first, and then the shortest. So each group gets an equal share of what the others leave.
    let mut groups: Vec<_> = shown(plan).map(|group| (group, body(&group.forecast))).collect();
    groups.sort_by_key(|(group, body)| (!group.forecast.has_errors(), body.iter().map(String::len).sum::<usize>()));
    let (mut cut_lines, mut cut_groups) = (0, 0);
    for (index, (group, body)) in groups.iter().enumerate() {
        let (title, left) = (escaped(&heading(group)), (LIMIT - RESERVE).saturating_sub(text.len()));
        let Some(room) = left.checked_sub(title.len() + FOLD_OVERHEAD) else {
            cut_groups += 1;
            continue;
        };
        let (mut share, mut kept) =
            (if group.forecast.has_errors() { room / 2 } else { room / (groups.len() - index) }, String::new());
        // Three backticks could end the block.
        for line in body.iter().map(|line| Cell::from(line.replace("```", "` ` `")).0) {
            let Some(rest) = share.checked_sub(line.len() + 1) else { break };
            (share, kept) = (rest, kept + &line + "\n");
        }
        let cut = body.len() - kept.lines().count();
        let note = if cut > 0 { format!("@ {} cut\n", count(cut, "line")) } else { String::new() };
        let open = if group.forecast.has_errors() { " open" } else { "" };
        text = format!("{text}\n\n<details{open}><summary>{title}</summary>\n\n```diff\n{kept}{note}```\n\n</details>");
        cut_lines += cut;
    }
    if cut_lines + cut_groups > 0 {
        let (lines, groups) = (count(cut_lines, "line"), count(cut_groups, "whole diff"));
        text = format!("{text}\n\nTo fit into a comment, {lines} and {groups} were cut. `podless plan` shows them.");
    }
    text
}

/// Text from a file or a cluster must stay text: no tag, link, mention or column.
fn escaped(text: &str) -> String {
    let escape = |letter: char| {
        if "<>&|*_`[]@\\~".contains(letter) { format!("&#{};", u32::from(letter)) } else { letter.into() }
    };
    Cell::from(text).0.chars().map(escape).collect()
}

#[cfg(test)]
mod tests {
    use podless_core::ObjectRef;
    use podless_rollouts::admin::Group;
    use podless_sets::forecast::{Forecast, Intent, ObjectChange};

    use super::*;

    #[test]
    fn a_large_plan_fits_says_what_was_cut_and_keeps_its_errors() {
        let change = |number: usize| ObjectChange {
            object: ObjectRef::new("ConfigMap", "ns", &format!("map-{number}")),
            diff: format!("+ ``` </details> {number}\n").repeat(60),
            ..ObjectChange::default()
        };
        for groups in [3, 2_000] {
            let group = |number: usize| {
                let errors = Vec::from_iter((number == 2).then(|| "it is immutable".to_owned()));
                let forecast = Forecast {
                    action: Intent::Upgrade,
                    objects: (0..6_000 / groups).map(change).collect(),
                    errors,
                    ..Forecast::default()
                };
                Group { name: format!("<b>{number}"), clusters: vec!["dev".into()], forecast }
            };
            let (addons, change_list) =
                ((0..groups).map(group).collect(), podless_rollouts::changes::ChangeList::default());
            let text = render(&Plan { name: "platform".into(), addons, change_list, ..Plan::default() });
            assert!(
                text.len() <= LIMIT && text.contains("were cut") && text.contains("! it is immutable"),
                "{}",
                text.len()
            );
            assert!(!text.contains("<b>") && text.matches("```").count() == 2 * text.matches("<summary>").count());
        }
    }
}

//! Tests that the manual holds together: its links lead somewhere, and its index lists every page.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};
use walkdir::WalkDir;

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").canonicalize().unwrap()
}

/// Every file under a folder of the workspace, except for what tools put there.
fn files(folder: &str) -> impl Iterator<Item = PathBuf> {
    let entries = WalkDir::new(root().join(folder))
        .into_iter()
        .filter_entry(|entry| !matches!(entry.file_name().to_str(), Some("target" | ".terraform")));
    entries.map(Result::unwrap).filter(|entry| entry.file_type().is_file()).map(walkdir::DirEntry::into_path)
}

fn is_markdown(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "md")
}

/// The pages under `docs/`, and the README.
pub fn pages() -> impl Iterator<Item = PathBuf> {
    files("docs").filter(|path| is_markdown(path)).chain([root().join("README.md")])
}

/// The targets of a page's links and pictures, except for URLs.
fn links(page: &Path) -> Vec<String> {
    let text = fs::read_to_string(page).unwrap();
    let targets = Parser::new_ext(&text, Options::ENABLE_TABLES).filter_map(|event| match event {
        Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => Some(dest_url.into_string()),
        _ => None,
    });
    targets.filter(|target| !target.contains("://")).collect()
}

/// The anchors that GitHub gives to the headings of a text.
fn anchors(text: &str) -> Vec<String> {
    let (mut anchors, mut heading, mut uses) = (Vec::new(), String::new(), BTreeMap::new());
    for event in Parser::new_ext(text, Options::ENABLE_TABLES) {
        match event {
            Event::Start(Tag::Heading { .. }) => heading.clear(),
            Event::Text(part) | Event::Code(part) => heading += &part,
            Event::End(TagEnd::Heading(_)) => {
                let mut anchor = heading.to_lowercase().replace(' ', "-");
                anchor.retain(|letter| letter.is_alphanumeric() || "-_".contains(letter));
                let earlier = *uses.entry(anchor.clone()).and_modify(|count| *count += 1).or_insert(0);
                anchors.push(if earlier == 0 { anchor } else { format!("{anchor}-{earlier}") });
            }
            _ => {}
        }
    }
    anchors
}

/// The file or folder that a link on `page` leads to, if that exists and has the link's anchor.
fn follow(page: &Path, link: &str) -> Option<PathBuf> {
    let (path, anchor) = link.split_once('#').map_or((link, None), |(path, anchor)| (path, Some(anchor)));
    let target = if path.is_empty() { page.to_owned() } else { page.parent()?.join(path).canonicalize().ok()? };
    let has = |anchor| fs::read_to_string(&target).is_ok_and(|text| anchors(&text).iter().any(|own| own == anchor));
    (target.starts_with(root()) && anchor.is_none_or(has)).then_some(target)
}

#[test]
fn anchors_are_named_as_on_github() {
    let text = "# `wake`, and Helm's part\n```sh\n# a comment\n```\n## With `--prune`\n## Limits\n### Limits\n";
    assert_eq!(anchors(text), ["wake-and-helms-part", "with---prune", "limits", "limits-1"]);
}

#[test]
fn every_relative_link_leads_to_a_file_and_its_heading() {
    let (mut found, mut broken) = (0, Vec::new());
    for page in pages().chain([root().join("CHANGELOG.md")]) {
        for link in links(&page) {
            found += 1;
            broken.extend(follow(&page, &link).is_none().then(|| format!("{}: {link}", page.display())));
        }
    }
    assert!(broken.is_empty(), "these links lead nowhere: {broken:#?}");
    assert!(found > 200, "only {found} were found");
}

#[test]
fn every_page_that_the_source_names_exists() {
    let (mut found, mut missing) = (0, Vec::new());
    // Fixtures hold what an earlier release wrote, and are never edited.
    let sources = [".ci", "functions", "infra", "shared", "tests"].into_iter().flat_map(files);
    for source in sources.filter(|source| !source.starts_with(root().join("tests/fixtures"))) {
        let bytes = fs::read(&source).unwrap();
        let text = String::from_utf8_lossy(&bytes);
        let words = text.split(|letter: char| !letter.is_alphanumeric() && !"/._-".contains(letter));
        let paths = words.map(|word| word.trim_start_matches(['.', '/']).trim_end_matches('.'));
        for path in paths.map(Path::new).filter(|path| path.starts_with("docs") && is_markdown(path)) {
            found += 1;
            missing.extend((!root().join(path).is_file()).then(|| format!("{}: {}", source.display(), path.display())));
        }
    }
    assert!(missing.is_empty(), "these pages do not exist: {missing:#?}");
    assert!(found > 10, "only {found} were found");
}

#[test]
fn the_index_lists_every_page() {
    let index = root().join("docs/README.md");
    let listed: BTreeSet<_> = links(&index).iter().filter_map(|link| follow(&index, link)).collect();
    let unlisted: Vec<_> =
        files("docs").filter(|page| is_markdown(page) && *page != index && !listed.contains(page)).collect();
    assert!(unlisted.is_empty(), "docs/README.md does not list {unlisted:#?}");
}

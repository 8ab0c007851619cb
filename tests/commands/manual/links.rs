//! Every relative link in the manual leads to a file and a heading, and so does every page that the source names.

use std::fs;
use std::path::{Path, PathBuf};

use regex_lite::Regex;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// The repository's files that match any of the patterns, which are separated by spaces.
pub fn files(patterns: &str) -> Vec<PathBuf> {
    let root = glob::Pattern::escape(ROOT);
    let paths = patterns.split(' ').flat_map(|pattern| glob::glob(&format!("{root}/{pattern}")).unwrap());
    paths.map(Result::unwrap).filter(|path| path.is_file()).collect()
}

/// A page without its code blocks, where `#` starts a comment and not a heading.
fn prose(page: &str) -> String {
    page.split("```").step_by(2).collect()
}

/// The anchors that GitHub gives to a page's headings. A repeated heading gets `-1`, `-2` and so on.
fn anchors(page: &str) -> Vec<String> {
    let (prose, mut anchors) = (prose(page), Vec::new());
    for heading in prose.lines().filter_map(|line| line.strip_prefix('#')?.trim_start_matches('#').strip_prefix(' ')) {
        let plain =
            heading.to_lowercase().replace(' ', "-").replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "");
        let mut names = std::iter::once(plain.clone()).chain((1..).map(|number| format!("{plain}-{number}")));
        anchors.extend(names.find(|name| !anchors.contains(name)));
    }
    anchors
}

fn relative_links(page: &str) -> Vec<String> {
    let (prose, code_or_link) = (prose(page), Regex::new(r"`[^`]*`|\]\(([^)]+)\)").unwrap());
    let links = code_or_link.captures_iter(&prose).filter_map(|found| Some(found.get(1)?.as_str().to_owned()));
    links.filter(|link| !link.contains("://")).collect()
}

/// Whether `link` leads somewhere from the page at `from`.
fn resolves(from: &Path, link: &str) -> bool {
    let (file, anchor) = link.split_once('#').map_or((link, None), |(file, anchor)| (file, Some(anchor)));
    let target = if file.is_empty() { from.to_owned() } else { from.parent().unwrap().join(file) };
    let has = |anchor| anchors(&fs::read_to_string(&target).unwrap()).iter().any(|name| name == anchor);
    target.exists() && anchor.is_none_or(has)
}

#[test]
fn every_link_in_the_manual_resolves() {
    let pages = files("*.md docs/**/*.md");
    let links = pages
        .iter()
        .flat_map(|page| relative_links(&fs::read_to_string(page).unwrap()).into_iter().map(move |link| (page, link)));
    let (good, broken): (Vec<_>, Vec<_>) = links.partition(|(page, link)| resolves(page, link));
    let broken: Vec<_> = broken.iter().map(|(page, link)| format!("{}: {link}", page.display())).collect();
    assert!(broken.is_empty(), "broken links:\n{}", broken.join("\n"));
    assert!(good.len() > 100, "only {} links were found", good.len());
}

#[test]
fn every_page_that_the_source_names_exists() {
    let sources =
        "*.rs *.toml src/**/*.rs tests/**/*.rs checks/*.py bench/*.py examples/* packaging/* tables/* .ci/* .fuzz/run";
    let (mention, readme) = (Regex::new(r"\bdocs/[\w/-]+\.md(#[\w-]+)?").unwrap(), Path::new(ROOT).join("README.md"));
    let (mut broken, mut count) = (Vec::new(), 0);
    for source in files(sources) {
        let text = fs::read_to_string(&source).unwrap();
        // Searching only these lines keeps the test quick in an unoptimised build.
        for found in text.lines().filter(|line| line.contains("docs/")).flat_map(|line| mention.find_iter(line)) {
            count += 1;
            if !resolves(&readme, found.as_str()) {
                broken.push(format!("{}: {}", source.display(), found.as_str()));
            }
        }
    }
    assert!(broken.is_empty(), "missing pages:\n{}", broken.join("\n"));
    assert!(count > 10, "only {count} mentions were found");
}

#[test]
fn every_page_is_listed() {
    for (list, pages) in [("README.md", "docs/*.md"), ("docs/contributing.md", "docs/internals/*.md")] {
        let list = Path::new(ROOT).join(list);
        let links = relative_links(&fs::read_to_string(&list).unwrap());
        for page in files(pages) {
            let is_listed = links.iter().any(|link| list.parent().unwrap().join(link) == page);
            assert!(is_listed, "{} does not list {}", list.display(), page.display());
        }
    }
}

#[test]
fn links_and_headings_are_read_as_github_reads_them() {
    let page = "# `topology --measure`\n## perf's tables\n## Limits\n## Limits\n```sh\n# a comment\n[a](code.md)\n```\n\
                [`b`](b.md#c), ![d](d.png), `e[0](f)` and [g](https://example.com)";
    assert_eq!(anchors(page), ["topology---measure", "perfs-tables", "limits", "limits-1"]);
    assert_eq!(relative_links(page), ["b.md#c", "d.png"]);
    let readme = Path::new(ROOT).join("README.md");
    assert!(resolves(&readme, "#percache") && !resolves(&readme, "#absent") && !resolves(&readme, "absent.md"));
}

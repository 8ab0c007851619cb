//! The findings of `c2c` and `mem` for a pull request: as SARIF, as Markdown, and as GitHub's annotations.
//!
//! `c2c` and `mem` each turn their report into [`Alerts`], which knows neither command. `sarif`, `markdown` and
//! `github` each write that in one format, and know no report.
//!
//! All text in the model is raw, and may hold any name from the profiled program. In a sentence, backquotes mark code.
//! Each format does its own escaping.

pub mod c2c;
pub mod github;
pub mod markdown;
pub mod mem;
pub mod sarif;

use super::text::printable;
use crate::report::findings::{Declared, Gate};
use crate::sorting::{OrderBy, SortedSet};

/// Longer text is cut. A template's name can have thousands of characters, and GitHub shows no more than this anyway.
const MAX_TEXT_CHARS: usize = 2000;

pub struct Alerts<'a> {
    /// `c2c` or `mem`.
    pub command: &'static str,
    /// Every rule that the command has, whether or not it was found.
    pub rules: Vec<Rule>,
    /// Sentences on what was sampled.
    pub about_run: Vec<String>,
    /// The sentences of `c2c --measure`. It is empty without that flag.
    pub measured: Vec<String>,
    pub sight: Sight,
    /// What to say of a run that was judged and has no alert.
    pub all_clear: &'static str,
    pub gate: Option<&'a Gate>,
    /// In the order of the report.
    pub alerts: Vec<Alert>,
    pub notes: &'a [String],
}

/// A kind of finding.
#[derive(Clone, Copy)]
pub struct Rule {
    pub id: &'static str,
    pub title: &'static str,
    pub description: &'static str,
    pub help: &'static str,
}

/// Whether the absence of an alert means anything. The text says why not.
pub enum Sight {
    Whole,
    /// A gate lets it pass, but no program ran long enough to be judged, or a measured cost has no finding.
    Doubtful(String),
    CannotJudge(String),
}

pub struct Alert {
    /// As in the text and in the gate's lists.
    pub number: usize,
    pub rule: Rule,
    pub standing: Standing,
    /// The data, such as "`counters` (global in server)".
    pub subject: String,
    /// How bad it is, such as "up to 40% of CPU time (estimate)".
    pub size: String,
    /// Sentences on what happens, and on what to change.
    pub explanation: Vec<String>,
    /// Names that are the same in every run. See [`crate::analysis::gate::Candidate::identity`].
    pub identity: Vec<String>,
    pub program: Option<String>,
    /// The best place to show it comes first.
    pub declarations: Vec<Place>,
    /// The costliest comes first.
    pub accesses: Vec<Access>,
}

/// A line of source, and what is there.
#[derive(Clone)]
pub struct Place {
    pub file: SourceFile,
    pub line: u32,
    pub label: String,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SourceFile {
    /// From the root of the repository.
    InRepository(String),
    /// As the compiler recorded it.
    Elsewhere(String),
}

/// The repository that a report is made in.
pub trait Checkout {
    /// Finds a file by the path that the compiler recorded.
    fn locate(&self, recorded: &str) -> SourceFile;
    /// The line of a file in the repository that declares a member of the Rust or Go struct `owner`.
    fn find_member(&self, path: &str, owner: &str, member: &str) -> Option<u32>;
}

pub struct Access {
    pub data: Option<String>,
    /// `read`, `write` or `atomic`.
    pub kind: &'static str,
    pub function: Option<String>,
    pub place: Option<Place>,
}

/// What the gate made of a finding, worst first. Without a gate, nothing has failed or is accepted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    Failed,
    /// It matters, but no gate was asked to fail on it.
    Open,
    Minor,
    Accepted,
    /// It is no fault, as a plain scan is not.
    Harmless,
    Toolchain,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    Error,
    Warning,
    Note,
}

impl Standing {
    /// `own` is what the finding is where the gate has nothing to say of it.
    pub fn of(number: usize, gate: Option<&Gate>, own: Self) -> Self {
        match gate {
            Some(gate) if gate.failed.contains(&number) => Self::Failed,
            Some(gate) if gate.accepted.contains(&number) => Self::Accepted,
            Some(gate) if gate.minor.contains(&number) => Self::Minor,
            _ => own,
        }
    }

    /// `None` for a finding that is no reason to mark the user's code.
    fn level(self) -> Option<Level> {
        match self {
            Self::Failed => Some(Level::Error),
            Self::Open => Some(Level::Warning),
            Self::Minor | Self::Accepted => Some(Level::Note),
            Self::Harmless | Self::Toolchain => None,
        }
    }

    fn in_words(self) -> &'static str {
        match self {
            Self::Failed => "fails the gate",
            Self::Open => "worth a look",
            Self::Minor => "minor",
            Self::Accepted => "accepted by the baseline",
            Self::Harmless => "no fault",
            Self::Toolchain => "in the toolchain",
        }
    }
}

impl Access {
    /// `place` is the recorded path and the line.
    pub fn new(
        data: Option<String>,
        kind: &'static str,
        function: Option<String>,
        place: Option<(&str, u32)>,
        checkout: &dyn Checkout,
    ) -> Self {
        let of = data.as_ref().map(|data| format!(" of `{data}`")).unwrap_or_default();
        let within = function.as_ref().map(|function| format!(" in `{function}`")).unwrap_or_default();
        let action = if kind == "atomic" { "atomic update" } else { kind };
        let label = format!("The {action}{of}{within}");
        Self {
            place: place.map(|(path, line)| Place { file: checkout.locate(path), line, label }),
            data,
            kind,
            function,
        }
    }
}

/// Where the debug information has no place for a field, its struct is looked for in the files of the accesses.
fn declaration(Declared { place, member }: &Declared, accesses: &[Access], checkout: &dyn Checkout) -> Option<Place> {
    let search = || {
        let (owner, member) = member.as_ref()?;
        let files = SortedSet::from_iter(accesses.iter().filter_map(|access| Some(&access.place.as_ref()?.file)));
        let mut own = files.into_iter().filter(|file| matches!(file, SourceFile::InRepository(_)));
        own.find_map(|file| Some((file.clone(), checkout.find_member(file.path(), owner, member)?)))
    };
    let (file, line) = place.as_ref().map(|(path, line)| (checkout.locate(path), *line)).or_else(search)?;
    let of = member.as_ref().map(|(_, member)| format!(" of `{member}`")).unwrap_or_default();
    Some(Place { file, line, label: format!("The declaration{of}") })
}

impl SourceFile {
    fn path(&self) -> &str {
        match self {
            Self::InRepository(path) | Self::Elsewhere(path) => path,
        }
    }
}

impl Alert {
    fn places(&self) -> impl Iterator<Item = &Place> {
        self.declarations.iter().chain(self.accesses.iter().filter_map(|access| access.place.as_ref()))
    }

    /// Where to show it. A pull request can only show what is in its repository.
    fn main_place(&self) -> Option<&Place> {
        self.places().find(|place| matches!(place.file, SourceFile::InRepository(_))).or_else(|| self.places().next())
    }

    /// All that there is to say, one paragraph after another.
    fn message(&self) -> Vec<String> {
        let standing = match self.standing {
            Standing::Failed => " It fails the gate.",
            Standing::Minor => " It is minor.",
            Standing::Accepted => " The baseline accepts it.",
            Standing::Open | Standing::Harmless | Standing::Toolchain => "",
        };
        let opening = format!("{} in {}: {}.{standing}", self.rule.title, self.subject, self.size);
        [&opening].into_iter().chain(&self.explanation).map(|paragraph| one_line(paragraph)).collect()
    }
}

impl Alerts<'_> {
    fn worst_first(&self) -> Vec<&Alert> {
        let mut alerts: Vec<&Alert> = self.alerts.iter().collect();
        alerts.order_by_key(|alert| alert.standing);
        alerts
    }

    /// The alerts that mark the code, worst first. One array can have a finding on each of its cache lines, and only
    /// the worst of those is kept.
    fn marks(&self) -> Vec<(Level, &Alert)> {
        let mut seen = SortedSet::new();
        let mut alerts = self.worst_first();
        alerts.retain(|&alert| {
            let file = alert.main_place().map(|place| &place.file);
            alert.identity.is_empty() || seen.insert((alert.rule.id, &alert.identity, file))
        });
        alerts.into_iter().filter_map(|alert| Some((alert.standing.level()?, alert))).collect()
    }

    /// What must be said so that the run does not look clean, if anything.
    fn doubt(&self) -> Option<(Level, String)> {
        match &self.sight {
            Sight::Whole => None,
            Sight::Doubtful(why) => Some((Level::Warning, one_line(why))),
            Sight::CannotJudge(why) => {
                let level = if self.gate.is_some() { Level::Error } else { Level::Warning };
                Some((level, one_line(&format!("This run cannot be judged, so a finding may be missing. {why}"))))
            }
        }
    }
}

/// Makes control characters visible, and cuts text that is too long to show.
fn one_line(text: &str) -> String {
    let text = printable(text);
    match text.char_indices().nth(MAX_TEXT_CHARS) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.into_owned(),
    }
}

/// Percent-encodes a path for a URI.
fn in_uri(path: &str) -> String {
    let encoded = |byte: u8| match byte.is_ascii_alphanumeric() || b"/-._~".contains(&byte) {
        true => char::from(byte).to_string(),
        false => format!("%{byte:02X}"),
    };
    path.bytes().map(encoded).collect()
}

//! Mistakes, each with its file and line.

use std::{collections::BTreeSet, fmt};

use serde::Serialize;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Problem {
    pub file: String,
    pub line: u64,
    pub message: String,
}

/// The problems of the set's file come first, by line.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Problems(pub Vec<Problem>);

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}: {}", self.file, self.line, self.message)
    }
}

impl fmt::Display for Problems {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().map(Problem::to_string).collect::<Vec<_>>().join("\n"))
    }
}

impl std::error::Error for Problems {}

/// A line of a file that the [`Report`] has opened.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Place {
    file: usize,
    pub line: u64,
}

impl Place {
    /// The first line of the set's file.
    pub const START: Self = Self { file: 0, line: 1 };

    /// Another line of the same file.
    pub fn at(self, line: u64) -> Self {
        Self { line, ..self }
    }
}

/// Collects what is wrong. The same problem counts once, however many ways lead to it.
pub(crate) struct Report {
    /// The set's file comes first.
    files: Vec<String>,
    errors: BTreeSet<Problem>,
    warnings: BTreeSet<Problem>,
    is_past_limit: bool,
}

impl Report {
    pub fn new(file: &str) -> Self {
        Self { files: vec![file.into()], errors: BTreeSet::new(), warnings: BTreeSet::new(), is_past_limit: false }
    }

    /// The first line of another file.
    pub fn open(&mut self, name: impl fmt::Display) -> Place {
        self.files.push(name.to_string());
        Place { file: self.files.len() - 1, line: 1 }
    }

    /// `FILE:LINE`
    pub fn spell(&self, place: Place) -> String {
        format!("{}:{}", self.files[place.file], place.line)
    }

    fn problem(&self, place: Place, message: &dyn fmt::Display) -> Problem {
        // Helm's own errors can have several lines.
        let message = message.to_string().lines().map(str::trim).collect::<Vec<_>>().join(" ");
        Problem { file: self.files[place.file].clone(), line: place.line, message }
    }

    pub fn error(&mut self, place: Place, message: impl fmt::Display) {
        self.errors.insert(self.problem(place, &message));
    }

    /// An error after which nothing slow is tried.
    pub fn limit(&mut self, place: Place, message: impl fmt::Display) {
        self.is_past_limit = true;
        self.error(place, message);
    }

    pub fn is_past_limit(&self) -> bool {
        self.is_past_limit
    }

    pub fn warn(&mut self, place: Place, message: impl fmt::Display) {
        self.warnings.insert(self.problem(place, &message));
    }

    /// Reads a file that perhaps no cluster needs. Its errors are returned, and count only as warnings.
    pub fn aside<T>(&mut self, read: impl FnOnce(&mut Self) -> T) -> Result<T, Vec<Problem>> {
        let (errors, is_past_limit) = (std::mem::take(&mut self.errors), self.is_past_limit);
        let (found, own) = (read(self), std::mem::replace(&mut self.errors, errors));
        self.is_past_limit = is_past_limit;
        let as_warning =
            |it: &Problem| Problem { message: format!("{}; no cluster uses it yet", it.message), ..it.clone() };
        self.warnings.extend(own.iter().map(as_warning));
        if own.is_empty() { Ok(found) } else { Err(own.into_iter().collect()) }
    }

    /// Makes errors of what [`Report::aside`] has returned, since a cluster needs that file after all.
    pub fn raise(&mut self, problems: &[Problem]) {
        self.errors.extend(problems.iter().cloned());
    }

    pub fn has_errors(&self) -> bool {
        !self.errors.is_empty()
    }

    pub fn into_warnings(self) -> Vec<Problem> {
        self.warnings.into_iter().collect()
    }

    pub fn into_errors(self) -> Problems {
        let mut errors: Vec<_> = self.errors.into_iter().collect();
        errors.sort_by_key(|problem| problem.file != self.files[0]);
        Problems(errors)
    }
}

/// The name that was probably meant.
pub(crate) fn nearest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let name: String = name.to_lowercase().chars().take(64).collect();
    let scored = known.into_iter().map(|known| (strsim::jaro_winkler(&name, &known.to_lowercase()), known));
    scored.filter(|(score, _)| *score > 0.8).max_by(|one, other| one.0.total_cmp(&other.0)).map(|(_, known)| known)
}

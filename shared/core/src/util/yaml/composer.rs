//! Builds nodes from the parser's events, within limits on depth and size.

use std::{
    collections::HashMap,
    io::BufRead,
    panic::{AssertUnwindSafe, catch_unwind},
};

use libyaml_safer::{EventData, Parser};
use serde_json::Value;

use super::{
    error::YamlError,
    node::{Field, Kind, Node},
    scalar::{key, scalar},
};

/// A few lines of aliases can stand for gigabytes, so these two limits count what aliases expand to.
const MAX_ALIASED: usize = 50_000;
const ALIASED_TEXT_LIMIT: usize = 16 << 20;

#[derive(Clone, Copy)]
pub struct Limits<'a> {
    pub depth: usize,
    pub nodes: usize,
    /// Whether a field is kept, given its depth and its key. The top mapping's fields have depth 1.
    pub keeps: &'a dyn Fn(usize, &str) -> bool,
}

/// Reads each document of a file as Helm does: it splits the text at `---` first, and ends every line with a line feed.
pub fn split(text: &str, limits: Limits<'_>) -> Result<Vec<Node>, YamlError> {
    let (mut documents, mut first_line, mut current) = (Vec::new(), 0, String::new());
    // Aliases count across documents, or many small ones could multiply the limit.
    let mut aliased = Size::default();
    for (index, line) in (0..).zip(text.lines().chain(["---"])) {
        match line.strip_prefix("---").map(str::trim) {
            None => current.extend([line, "\n"]),
            Some(rest) if rest.is_empty() || rest.starts_with('#') => {
                let text = std::mem::take(&mut current);
                let mut composer = Composer { first_line, aliased, ..Composer::new(text.as_bytes(), limits) };
                documents.push(composer.first_document()?);
                (first_line, aliased) = (index + 1, composer.aliased);
            }
            Some(_) => return Err(YamlError { problem: "only a comment may follow ---".into(), line: index + 1 }),
        }
    }
    Ok(documents)
}

/// Reads the first document, and ignores the rest of the text.
pub fn first(text: &str, limits: Limits<'_>) -> Result<Node, YamlError> {
    Composer::new(text.as_bytes(), limits).first_document()
}

/// Reads a file that has one document. Empty documents, as after a last `---`, do not count.
pub fn only(text: impl BufRead, limits: Limits<'_>) -> Result<Node, YamlError> {
    let mut composer = Composer::new(text, limits);
    let mut found = composer.first_document()?;
    while let Some(next) = composer.document()? {
        if found.is_null() {
            found = next;
        } else if !next.is_null() {
            return Err(YamlError { problem: "it has more than one document".into(), line: next.line });
        }
    }
    Ok(found)
}

#[derive(Clone, Copy, Default)]
struct Size {
    nodes: usize,
    bytes: usize,
    depth: usize,
}

struct Composer<'a, R> {
    parser: Parser<R>,
    first_line: u64,
    line: u64,
    limits: Limits<'a>,
    anchors: HashMap<String, (Node, Size)>,
    /// The size of what has been read so far.
    total: Size,
    /// The part of the total that aliases stand for.
    aliased: Size,
}

impl<'a, R: BufRead> Composer<'a, R> {
    fn new(text: R, limits: Limits<'a>) -> Self {
        let (mut parser, total, aliased) = (Parser::new(), Size::default(), Size::default());
        parser.set_input(text);
        Self { parser, first_line: 0, line: 0, limits, anchors: HashMap::new(), total, aliased }
    }

    /// A text with no document is null.
    fn first_document(&mut self) -> Result<Node, YamlError> {
        // The first event only starts the stream.
        self.next()?;
        let null = Kind::Scalar { text: String::new(), value: Value::Null };
        Ok(self.document()?.unwrap_or(Node { line: self.line(), kind: null }))
    }

    fn document(&mut self) -> Result<Option<Node>, YamlError> {
        if self.next()? == EventData::StreamEnd {
            return Ok(None);
        }
        let first = self.next()?;
        let value = self.node(first, 0)?;
        self.next().map(|_| Some(value))
    }

    fn next(&mut self) -> Result<EventData, YamlError> {
        // The parser panics on a tag that is followed by a comma, which Helm refuses too.
        let parsed = catch_unwind(AssertUnwindSafe(|| self.parser.parse()));
        let event = parsed.map_err(|_| self.error("a tag has no value"))?.map_err(|error| {
            self.line = error.problem_mark().map_or(self.line, |mark| mark.line);
            self.error(error.problem())
        })?;
        self.line = event.start_mark.line;
        Ok(event.data)
    }

    fn line(&self) -> u64 {
        self.first_line + self.line + 1
    }

    fn error(&self, problem: impl Into<String>) -> YamlError {
        YamlError { problem: problem.into(), line: self.line() }
    }

    fn node(&mut self, event: EventData, depth: usize) -> Result<Node, YamlError> {
        let (before, line) = (self.total, self.line());
        self.total.depth = depth;
        self.grow(Size { nodes: 1, bytes: 0, depth })?;
        let (anchor, value) = match event {
            EventData::Scalar { anchor, tag, value: text, plain_implicit, .. } => {
                self.total.bytes += text.len();
                let value =
                    scalar(text.clone(), tag.as_deref(), plain_implicit).map_err(|problem| self.error(problem))?;
                (anchor, Node { line, kind: Kind::Scalar { text, value } })
            }
            EventData::SequenceStart { anchor, .. } => {
                (anchor, Node { line, kind: Kind::Sequence(self.sequence(depth + 1)?) })
            }
            EventData::MappingStart { anchor, .. } => {
                (anchor, Node { line, kind: Kind::Mapping(self.mapping(depth + 1)?) })
            }
            EventData::Alias { anchor } => (None, self.alias(&anchor, depth)?),
            _ => return Err(self.error("a value is missing")),
        };
        let Size { nodes, bytes, depth: deepest } = self.total;
        if let Some(anchor) = anchor {
            let size = Size { nodes: nodes - before.nodes, bytes: bytes - before.bytes, depth: deepest - depth };
            // The copy counts too, or nested anchors could multiply the memory.
            self.grow(Size { nodes: size.nodes, ..Size::default() })?;
            self.anchors.insert(anchor, (value.clone(), size));
        }
        self.total.depth = deepest.max(before.depth);
        Ok(value)
    }

    fn alias(&mut self, anchor: &str, depth: usize) -> Result<Node, YamlError> {
        let size = self.anchors.get(anchor).ok_or_else(|| self.error("an alias has no anchor before it"))?.1;
        (self.aliased.nodes, self.aliased.bytes) = (self.aliased.nodes + size.nodes, self.aliased.bytes + size.bytes);
        self.grow(Size { depth: depth + size.depth, ..size })?;
        Ok(self.anchors[anchor].0.clone())
    }

    fn grow(&mut self, by: Size) -> Result<(), YamlError> {
        let Size { nodes, bytes, depth } = self.total;
        self.total = Size { nodes: nodes + by.nodes, bytes: bytes + by.bytes, depth: depth.max(by.depth) };
        Err(self.error(if self.total.depth > self.limits.depth {
            format!("it is nested more than {} deep", self.limits.depth)
        } else if self.aliased.nodes > MAX_ALIASED {
            format!("its aliases stand for more than {MAX_ALIASED} keys and values")
        } else if self.aliased.bytes > ALIASED_TEXT_LIMIT {
            format!("with its aliases expanded, it has more than {} MiB of text", ALIASED_TEXT_LIMIT >> 20)
        } else if self.total.nodes > self.limits.nodes {
            format!("it has more than {} keys and values", self.limits.nodes)
        } else {
            return Ok(());
        }))
    }

    /// Reads past a value without building it. A part with an anchor is still built, since an alias may need it.
    fn skip(&mut self, mut event: EventData, depth: usize) -> Result<(), YamlError> {
        let mut open = 0_usize;
        loop {
            match event {
                EventData::SequenceStart { anchor: None, .. } | EventData::MappingStart { anchor: None, .. } => {
                    open += 1;
                    self.grow(Size { depth: depth + open - 1, ..Size::default() })?;
                }
                EventData::SequenceEnd | EventData::MappingEnd => open = open.saturating_sub(1),
                EventData::Scalar { anchor: None, .. } | EventData::Alias { .. } => {}
                anchored => drop(self.node(anchored, depth + open)?),
            }
            if open == 0 {
                return Ok(());
            }
            event = self.next()?;
        }
    }

    fn sequence(&mut self, depth: usize) -> Result<Vec<Node>, YamlError> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                EventData::SequenceEnd => return Ok(items),
                event => items.push(self.node(event, depth)?),
            }
        }
    }

    fn mapping(&mut self, depth: usize) -> Result<Vec<Field>, YamlError> {
        let mut fields = Vec::new();
        loop {
            let (event, line) = (self.next()?, self.line());
            let name = match event {
                EventData::MappingEnd => return Ok(fields),
                EventData::Scalar { value, plain_implicit: true, .. } if value == "<<" => None,
                event => {
                    let name = match self.node(event, depth)?.kind {
                        Kind::Scalar { text, value } => key(value).map(|key| (text, key)),
                        _ => None,
                    };
                    Some(name.ok_or_else(|| self.error("a key must be a string, a number or a boolean"))?)
                }
            };
            let event = self.next()?;
            if name.as_ref().is_some_and(|(_, key)| !(self.limits.keeps)(depth, key)) {
                self.skip(event, depth)?;
                continue;
            }
            let value = self.node(event, depth)?;
            match name {
                Some((text, key)) => fields.push(Field { text, key, line, is_merged: false, value }),
                None => fields
                    .extend(value.into_merged().ok_or_else(|| self.error("<< takes a mapping or a list of mappings"))?),
            }
        }
    }
}

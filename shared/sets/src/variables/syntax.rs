//! Finds the variables in a string.

use std::fmt;

/// `${NAME}`, with any `:-DEFAULT` and then any `| quote` before the brace.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Variable<'a> {
    pub name: Name<'a>,
    pub default: Option<&'a str>,
    pub is_quoted: bool,
    /// All that stands between the braces.
    pub written: &'a str,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Name<'a> {
    Addon,
    Cluster,
    Eks(EksField),
    Label(&'a str),
    Var(&'a str),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum EksField {
    Name,
    Region,
    AccountId,
    Arn,
    Endpoint,
    VpcId,
    OidcIssuer,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Piece<'a> {
    Text(&'a str),
    Variable(Variable<'a>),
}

impl EksField {
    /// Each with what follows `cluster.` in its variable.
    pub const ALL: [(&'static str, Self); 7] = [
        ("eksName", Self::Name),
        ("region", Self::Region),
        ("accountId", Self::AccountId),
        ("arn", Self::Arn),
        ("endpoint", Self::Endpoint),
        ("vpcId", Self::VpcId),
        ("oidcIssuer", Self::OidcIssuer),
    ];
}

impl<'a> Variable<'a> {
    /// Whether a label or a variable may have this name.
    pub fn is_key(key: &str) -> bool {
        !key.is_empty() && key.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_./".contains(&byte))
    }

    /// From what stands between the braces.
    pub fn parse(written: &'a str) -> Option<Self> {
        let unquoted =
            written.rsplit_once('|').filter(|(_, filter)| filter.trim() == "quote").map(|it| it.0.trim_end());
        let rest = unquoted.unwrap_or(written);
        let (name, default) = rest.split_once(":-").map_or((rest, None), |(name, default)| (name, Some(default)));
        let name = match name.split_once('.').filter(|(_, key)| Self::is_key(key))? {
            ("addon", "name") => Name::Addon,
            ("cluster", "name") => Name::Cluster,
            ("cluster", key) => Name::Eks(EksField::ALL.into_iter().find(|(known, _)| *known == key)?.1),
            ("labels", key) => Name::Label(key),
            ("vars", key) => Name::Var(key),
            _ => return None,
        };
        Some(Self { name, default, is_quoted: unquoted.is_some(), written })
    }

    /// Whether every release of podless has replaced it.
    pub fn is_basic(self) -> bool {
        matches!(self.name, Name::Cluster | Name::Label(_) | Name::Var(_)) && self.default.is_none() && !self.is_quoted
    }
}

impl fmt::Display for Variable<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "${{{}}}", self.written)
    }
}

/// Splits a string at its variables. `$${` is a literal `${`, and any other `${...}` is text.
pub fn pieces(mut rest: &str) -> Vec<Piece<'_>> {
    let mut pieces = Vec::new();
    while let Some((before, after)) = rest.split_once("${") {
        // The search for the brace stops early, so that a text full of `${` takes linear time.
        let end = after.find(['}', '$']).filter(|end| after[*end..].starts_with('}'));
        let variable = end.and_then(|end| Some((Variable::parse(&after[..end])?, &after[end + 1..])));
        let (before, piece, after) = match (before.strip_suffix('$'), variable) {
            (None, Some((variable, after))) => (before, Piece::Variable(variable), after),
            (escaped, _) => (escaped.unwrap_or(before), Piece::Text("${"), after),
        };
        pieces.extend([Piece::Text(before), piece]);
        rest = after;
    }
    pieces.push(Piece::Text(rest));
    pieces.retain(|piece| *piece != Piece::Text(""));
    pieces
}

pub fn variables(text: &str) -> impl Iterator<Item = Variable<'_>> {
    pieces(text).into_iter().filter_map(|piece| if let Piece::Variable(it) = piece { Some(it) } else { None })
}

//! The reconcilers that the parser knows.
//!
//! They are global because clap's derived parsers take no argument. Everything else is given them as a value.

use std::sync::OnceLock;

use clap::builder::PossibleValuesParser;
use podless_core::Reconciler;
use podless_fleet::Reconcilers;

static KNOWN: OnceLock<Reconcilers> = OnceLock::new();

/// Only the first call counts, and it must come before the parser is built.
pub fn set(known: Reconcilers) {
    KNOWN.get_or_init(|| known);
}

pub fn reconcilers() -> &'static Reconcilers {
    KNOWN.get_or_init(|| Reconcilers::new(Vec::new()))
}

/// Parses a reconciler's name.
pub fn names() -> PossibleValuesParser {
    PossibleValuesParser::new(reconcilers().all().map(Reconciler::name))
}

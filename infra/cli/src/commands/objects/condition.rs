//! An object's condition on the command line.

use clap::builder::{PossibleValuesParser, TypedValueParser};
use podless_fleet::view::ShownCondition;

use crate::output::{Cell, Tone};

pub fn parser() -> impl TypedValueParser<Value = ShownCondition> {
    let named = |word: String| ShownCondition::ALL.into_iter().find(|it| it.word() == word).ok_or("no such condition");
    PossibleValuesParser::new(ShownCondition::ALL.map(ShownCondition::word)).try_map(named)
}

pub fn cell(condition: ShownCondition) -> Cell {
    let tone = match condition {
        ShownCondition::Ready => Tone::Good,
        ShownCondition::Stalled => Tone::Bad,
        ShownCondition::Working | ShownCondition::Paused | ShownCondition::Unknown => Tone::Busy,
        ShownCondition::Removed => return condition.word().into(),
    };
    Cell::toned(condition.word(), tone)
}

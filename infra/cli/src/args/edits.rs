//! `--label`, `--var` and `--set`, which change single keys of a cluster's registration.

use clap::Args;
use podless_fleet::clusters::Amendment;
use podless_sets::parse_variable;

type KeyEdit = (String, Option<String>);

#[derive(Args)]
#[group(id = EditArgs::GROUP)]
pub struct EditArgs {
    /// Give it a label, by which sets select clusters. `KEY-` removes one. May be repeated
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = edit)]
    labels: Vec<KeyEdit>,
    /// Give it a variable, for `${vars.KEY}`. Whole numbers, true and false keep their type unless they are in double
    /// quotes. `KEY-` removes one. May be repeated
    #[arg(long = "var", value_name = "KEY=VALUE", value_parser = edit)]
    vars: Vec<KeyEdit>,
    /// Give it a setting, such as `HELM_TIMEOUT=4m`. `KEY-` goes back to the default. May be repeated
    #[arg(long = "set", value_name = "KEY=VALUE", value_parser = edit)]
    settings: Vec<KeyEdit>,
}

impl EditArgs {
    /// The parser's name for these flags together.
    pub const GROUP: &str = "edits";

    /// Of two edits to one key, the later counts.
    pub fn amendment(self) -> Amendment {
        Amendment {
            reconcilers: None,
            settings: self.settings.into_iter().collect(),
            labels: self.labels.into_iter().collect(),
            vars: self.vars.into_iter().map(|(key, value)| (key, value.map(parse_variable))).collect(),
        }
    }
}

fn edit(text: &str) -> Result<KeyEdit, &'static str> {
    match (text.split_once('='), text.strip_suffix('-')) {
        (Some((key, value)), _) => Ok((key.into(), Some(value.into()))),
        (None, Some(key)) => Ok((key.into(), None)),
        (None, None) => Err("expected KEY=VALUE, or KEY- to remove one"),
    }
}

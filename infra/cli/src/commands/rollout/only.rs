//! The flag of a hot fix.

use std::collections::BTreeSet;

use clap::Args;

#[derive(Args)]
pub struct OnlyArgs {
    /// A hot fix: take only these add-ons from the file, and leave every other as each cluster has it
    #[arg(long, value_name = "A,B", value_delimiter = ',', value_parser = clap::builder::NonEmptyStringValueParser::new())]
    only: Option<Vec<String>>,
}

impl OnlyArgs {
    pub fn names(&self) -> Option<BTreeSet<String>> {
        Some(self.only.as_ref()?.iter().map(|name| name.trim().into()).collect())
    }
}

//! `--set KEY=VALUE`

use clap::Args;
use podless_core::{Settings, settings::Declared};

use super::usage::BadUsage;

#[derive(Args)]
pub struct SettingsArgs {
    /// Give a setting, such as `HELM_TIMEOUT=4m`. May be repeated
    #[arg(long = "set", value_name = "KEY=VALUE", value_parser = pair)]
    pairs: Vec<(String, String)>,
}

impl SettingsArgs {
    pub fn checked(&self, declared: &[&dyn Declared]) -> Result<Settings, BadUsage> {
        let settings: Settings = self.pairs.iter().cloned().collect();
        settings.check(declared).map_err(|error| BadUsage(error.to_string()))?;
        Ok(settings)
    }
}

pub fn pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.into(), value.into())).ok_or("expected KEY=VALUE")
}

use clap::Args;
use clap_complete::Shell;

use crate::output;

#[derive(Args)]
pub struct Completions {
    shell: Shell,
}

impl Completions {
    pub fn execute(self) -> anyhow::Result<()> {
        // Written straight to a closed pipe, it would panic.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut crate::command(), "podless", &mut script);
        Ok(output::print(String::from_utf8_lossy(&script).trim_end())?)
    }
}

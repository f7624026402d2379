use clap::Args;
use clap_complete::Shell;

use crate::output;

#[derive(Args)]
pub struct CompletionsArgs {
    shell: Shell,
}

impl CompletionsArgs {
    pub fn execute(self, mut command: clap::Command) -> anyhow::Result<()> {
        // Written straight to a closed pipe, it would panic.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut command, "podless", &mut script);
        Ok(output::print(String::from_utf8_lossy(&script).trim_end())?)
    }
}

//! Chooses what Cargo builds.
//!
//! Cargo works out the dependencies' features from the packages that are selected, and builds the dependencies again
//! if those change. So every command here selects the workspace, and names the targets that it wants.
//! [`crate::features`] checks that the few packages which are excluded make no difference.

use std::{
    io::{self, BufReader},
    path::PathBuf,
    process::{Command, Stdio},
    thread,
};

use cargo_metadata::{Message, MetadataCommand, Package, Target};
use xtask::{CLIENTS, EMULATOR, KUBERNETES, KUSTOMIZE, SAM, Tool, UTILITIES, run, workspace};

use crate::cargo;

pub const TEST_BED: &[Tool] = &[KUBERNETES, KUSTOMIZE, UTILITIES, EMULATOR, SAM];
const UNIT_TESTS: &[Tool] = &[CLIENTS, KUSTOMIZE, UTILITIES];

/// Which test programs to build.
pub enum Suite {
    /// The tests that need no server and no built program.
    Unit,
    /// Everything but the unit tests of the benchmark.
    Default,
    Full,
    /// The programs that `--test` names.
    Named(Vec<String>),
}

/// A test program that Cargo has built.
pub struct TestProgram {
    pub name: String,
    pub path: PathBuf,
    /// The folder of its crate, where Cargo would run it.
    pub folder: PathBuf,
    /// Whether it starts servers and built programs.
    pub uses_test_bed: bool,
}

/// Builds one binary.
pub fn program(name: &str) -> io::Result<()> {
    run(cargo().args(["build", "--workspace", "--bin", name]))
}

/// Builds the binaries that tests run, and fetches the test bed's tools.
pub fn programs() -> io::Result<()> {
    let mut build = cargo();
    build.args(["build", "--workspace"]).args(Workspace::read()?.program_flags());
    while_fetching(TEST_BED, || run(&mut build))
}

/// Builds the product's binaries and one more, and fetches the test bed's tools.
pub fn programs_and(name: &str) -> io::Result<()> {
    let workspace = Workspace::read()?;
    let product = workspace.packages.iter().filter(|package| !workspace.is_under("tests", package));
    let mut build = cargo();
    build.args(["build", "--workspace", "--bin", name]).args(bin_flags(product));
    while_fetching(TEST_BED, || run(&mut build))
}

/// Builds a suite with the binaries that it runs, and fetches the tools that it needs.
pub fn tests(suite: &Suite) -> io::Result<Vec<TestProgram>> {
    let (workspace, mut build) = (Workspace::read()?, cargo());
    let is_unit = |name: &String| workspace.serverless_tests().any(|test| test.name == *name);
    let needs_test_bed = match suite {
        Suite::Unit => false,
        Suite::Default | Suite::Full => true,
        Suite::Named(names) => !names.iter().all(is_unit),
    };
    if needs_test_bed {
        // With one command for the binaries and the tests, no core waits for the last binary to be linked.
        build.arg("build").args(workspace.program_flags());
    } else {
        build.args(["test", "--no-run"]);
    }
    build.args(workspace.selection(suite));
    match suite {
        Suite::Unit => build.arg("--lib").args(flags("--test", workspace.serverless_tests().map(|test| &test.name))),
        Suite::Default | Suite::Full => build.arg("--tests"),
        Suite::Named(names) => build.args(flags("--test", names)),
    };
    while_fetching(if needs_test_bed { TEST_BED } else { UNIT_TESTS }, || workspace.test_programs(&mut build))
}

/// Builds a test program again, with the workspace's own crates optimised. The dependencies stay as they are built.
pub fn optimised(name: &str) -> io::Result<TestProgram> {
    let mut build = cargo();
    build.args(["test", "--no-run", "--workspace", "--config=profile.dev.opt-level=2", "--test", name]);
    let program = Workspace::read()?.test_programs(&mut build)?.pop();
    program.ok_or_else(|| io::Error::other(format!("Cargo has built no test program {name}")))
}

pub fn while_fetching<T>(tools: &'static [Tool], work: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    let fetch = thread::spawn(|| tools.iter().try_for_each(|tool| tool.bin().map(drop)));
    let done = work();
    let fetched = fetch.join().unwrap_or_else(|_| Err(io::Error::other("fetching the tools panicked")));
    done.and_then(|done| fetched.map(|()| done))
}

pub struct Workspace {
    root: PathBuf,
    packages: Vec<Package>,
}

impl Workspace {
    pub fn read() -> io::Result<Self> {
        let metadata = MetadataCommand::new().current_dir(workspace()?).no_deps().exec().map_err(io::Error::other)?;
        Ok(Self { root: metadata.workspace_root.into(), packages: metadata.packages })
    }

    /// Cargo's flags for the packages of a suite.
    pub fn selection(&self, suite: &Suite) -> Vec<String> {
        let is_excluded = |package: &&Package| match suite {
            // `--lib` would build a test program even of a library with `test = false`, such as the test bed.
            Suite::Unit => package.targets.iter().any(|target| target.is_lib() && !target.test),
            Suite::Default => self.is_apart(package),
            Suite::Full | Suite::Named(_) => false,
        };
        let excluded = self.packages.iter().filter(is_excluded).map(|package| package.name.as_str());
        ["--workspace".into()].into_iter().chain(flags("--exclude", excluded)).collect()
    }

    fn is_under(&self, folder: &str, package: &Package) -> bool {
        package.manifest_path.starts_with(self.root.join(folder))
    }

    /// No test runs the benchmark or the demo.
    fn is_apart(&self, package: &Package) -> bool {
        self.is_under("tests/bench", package) || self.is_under("tests/demo", package)
    }

    fn program_flags(&self) -> Vec<String> {
        bin_flags(self.packages.iter().filter(|package| !self.is_apart(package)))
    }

    /// The integration tests outside `tests/`, such as the engine's simulation.
    fn serverless_tests(&self) -> impl Iterator<Item = &Target> {
        let packages = self.packages.iter().filter(|package| !self.is_under("tests", package));
        packages.flat_map(|package| &package.targets).filter(|target| target.is_test())
    }

    /// Runs Cargo, and returns the test programs that it reports.
    fn test_programs(&self, build: &mut Command) -> io::Result<Vec<TestProgram>> {
        let mut child = build.arg("--message-format=json-render-diagnostics").stdout(Stdio::piped()).spawn()?;
        let messages = child.stdout.take().map(BufReader::new).into_iter().flat_map(Message::parse_stream);
        let mut programs = Vec::new();
        for message in messages {
            if let Message::CompilerArtifact(artifact) = message?
                && artifact.profile.test
                && let (Some(path), Some(folder)) = (artifact.executable, artifact.manifest_path.parent())
            {
                let uses_test_bed = artifact.target.is_test() && folder.starts_with(self.root.join("tests"));
                let (name, path, folder) = (artifact.target.name, path.into(), folder.into());
                programs.push(TestProgram { name, path, folder, uses_test_bed });
            }
        }
        if child.wait()?.success() { Ok(programs) } else { Err(io::Error::other("the tests do not build")) }
    }
}

/// Leaves out binaries that need a feature, as this one does.
fn bin_flags<'a>(packages: impl Iterator<Item = &'a Package>) -> Vec<String> {
    let targets = packages.flat_map(|package| &package.targets);
    let binaries = targets.filter(|target| target.is_bin() && target.required_features.is_empty());
    flags("--bin", binaries.map(|binary| &binary.name))
}

fn flags(flag: &str, values: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<String> {
    values.into_iter().map(|value| format!("{flag}={}", value.as_ref())).collect()
}

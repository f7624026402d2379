use std::{
    env, fs, io,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Command, ExitCode},
};

use xtask::{EMULATOR, KUBERNETES, LINTERS, SAM, TOFU, WEB_LINTERS, run, tofu, workspace};

mod dist;
mod lanes;
mod mutate;

const USAGE: &str = "\
Usage: cargo xtask COMMAND

  demo [RECONCILER] [--keep]  Deploy to an AWS emulator and watch a rollout, another reconciler, or `terraform`
  test [ARGUMENT]...          Run the tests; the arguments go to `cargo test`
  test --full                 Also the repeats, every crash point, more seeds and a chaos run
  mutate                      Take out five safeguards in turn, and check that the tests notice
  bench [PART]...             Measure a release build against its baselines, and print JSON
  dist                        Build the release zips and the archive, into dist/
  lint                        Check the templates, the Terraform modules and the scripts
  generate                    Rewrite the templates, Terraform's variables, infra/crds/ and infra/rbac/";

fn main() -> ExitCode {
    let arguments: Vec<_> = env::args().skip(1).collect();
    let result = match arguments.split_first().map(|(command, rest)| (command.as_str(), rest)) {
        Some(("demo", rest)) => demo(rest),
        Some(("test", rest)) => test(rest),
        Some(("mutate", [])) => mutate::run_all(),
        Some(("bench", rest)) => bench(rest),
        Some(("dist", [])) => dist::dist(),
        Some(("lint", [])) => lint(),
        Some(("generate", [])) => generate(),
        Some(("help" | "--help" | "-h", _)) => {
            println!("{USAGE}");
            Ok(())
        }
        _ => {
            eprintln!("{USAGE}");
            return ExitCode::from(2);
        }
    };
    result.map_or_else(
        |error| {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn demo(arguments: &[String]) -> io::Result<()> {
    prepare()?;
    Err(Command::new(built("demo")?).args(arguments).exec())
}

fn bench(arguments: &[String]) -> io::Result<()> {
    prepare()?;
    let mut bench = Command::new(built("bench")?);
    // Asking for help, or a mistyped part, should not wait for a release build.
    if arguments.iter().any(|argument| argument == "--help" || argument == "-h") {
        return Err(bench.arg("--help").exec());
    }
    run(Command::new(built("bench")?).arg("--check").args(arguments))?;
    Err(bench.env("PODLESS_PROGRAMS", dist::for_benchmark()?).args(arguments).exec())
}

fn test(arguments: &[String]) -> io::Result<()> {
    prepare()?;
    let (full, arguments) =
        arguments.strip_prefix(&["--full".to_owned()]).map_or((false, arguments), |rest| (true, rest));
    let result = if arguments.is_empty() { lanes::run_all(full) } else { lanes::run_some(arguments, full) };
    if xtask::upstream().is_none() {
        eprintln!("PODLESS_UPSTREAM is not set, so the tests that need the original projects' files did not run.");
    }
    result
}

fn lint() -> io::Result<()> {
    let (bin, root) = (LINTERS.bin()?, workspace()?);
    let scripts = ["infra/xtask/scripts", "tests/scripts"];
    for (linter, options, files) in [
        ("cfn-lint", &[][..], &["infra/template.yaml", "infra/attach.yaml"][..]),
        ("ruff", &["check", "--no-cache"], &scripts),
        ("ruff", &["format", "--check", "--no-cache", "--line-length=120"], &scripts),
        ("mypy", &["--strict", "--ignore-missing-imports", "--cache-dir=/dev/null"], &scripts),
        ("shellcheck", &[], &[".ci/run"]),
    ] {
        run(Command::new(bin.join(linter)).args(options).args(files).current_dir(&root))?;
    }
    lint_console()?;
    lint_terraform()
}

fn lint_console() -> io::Result<()> {
    let (bin, assets) = (WEB_LINTERS.bin()?, workspace()?.join("infra/cli/assets"));
    run(Command::new(bin.join("biome")).args(["ci", "--error-on-warnings"]).current_dir(&assets))?;
    let checks =
        ["--noEmit", "--allowJs", "--checkJs", "--strict", "--skipLibCheck", "--target", "es2024", "console.js"];
    run(Command::new(bin.join("node"))
        .arg(bin.join("../lib/node_modules/typescript/bin/tsc"))
        .args(checks)
        .current_dir(&assets))
}

/// The example uses every module, so validating it validates them all.
fn lint_terraform() -> io::Result<()> {
    let folder = env::temp_dir().join(format!("podless-lint-{}", std::process::id()));
    let lint = || {
        let example = tofu::stage(&folder)?;
        // The provider reads a deployed template back, and its YAML parser takes less than CloudFormation's.
        for name in ["template", "attach"] {
            let path = workspace()?.join(format!("infra/{name}.yaml"));
            let fields = format!("name = {name:?}\ntemplate_body = file({:?})", path.display());
            let resource = format!("resource \"aws_cloudformation_stack\" {name:?} {{\n{fields}\n}}\n");
            fs::write(example.join(format!("{name}.tf")), resource)?;
        }
        let tofu = |place: &Path, arguments: &[&str]| {
            let mut tofu = Command::new(TOFU.bin()?.join("tofu"));
            run(tofu.env_clear().envs(tofu::environment(&folder)).current_dir(place).args(arguments))
        };
        tofu(&workspace()?.join("infra/terraform"), &["fmt", "-check", "-recursive"])?;
        tofu(&example, &["init", "-compact-warnings"])?;
        tofu(&example, &["validate"])
    };
    lint().and(fs::remove_dir_all(&folder))
}

fn generate() -> io::Result<()> {
    run(cargo().args(["build", "--workspace", "--bin", "podless"]))?;
    run(Command::new(built("podless")?).arg("generate").arg(workspace()?.join("infra")))
}

/// Fetches the programs while the code builds.
fn prepare() -> io::Result<()> {
    let fetch = std::thread::spawn(|| [KUBERNETES, EMULATOR, SAM].iter().try_for_each(|tool| tool.bin().map(drop)));
    // Always the whole workspace: a narrower choice would enable other features, and build the dependencies again.
    let build = run(cargo().args(["build", "--workspace", "--bins"]));
    build.and(fetch.join().unwrap_or_else(|_| Err(io::Error::other("fetching the programs panicked"))))
}

fn cargo() -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    // `cargo run` set these for this program. Some build scripts watch them, and would run again.
    for (name, _) in env::vars_os() {
        if name.to_str().is_some_and(|name| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_")) {
            cargo.env_remove(name);
        }
    }
    cargo
}

fn built(program: &str) -> io::Result<PathBuf> {
    Ok(env::current_exe()?.with_file_name(program))
}

//! An undo of a rollout that has pruned what was left over.

use podless_model::{Addon, Command, Content, Env, File, Flaw, SETS, Step, System, Verb};

use crate::model::Virtual;

const CLUSTER: &str = "dev-1";
const UNDO: Verb = Verb::Undo { to: None, prune: false };

fn db(version: u32) -> Addon {
    let content = Content { version, value: 0 };
    Addon { chart: "db", release: "db".into(), adopt: false, content, env: None, flaw: None, shared: None }
}

fn failing_db(version: u32) -> Addon {
    Addon { flaw: Some(Flaw { cluster: None, is_late: false }), ..db(version) }
}

fn apply(name: &str, addon: Addon) -> Verb {
    Verb::Apply { file: File { addons: [(name.into(), addon)].into(), ..File::default() }, prune: false, only: None }
}

fn apply_nothing(prune: bool) -> Verb {
    Verb::Apply { file: File::default(), prune, only: None }
}

fn one_cluster() -> Virtual {
    let mut system = Virtual::new();
    system.run(&Step { command: Command::Label(CLUSTER, Env::Dev), haste: None, is_repeated: false });
    system
}

/// Runs each command, and checks the state of its rollout and the version of the release `db`.
fn play(system: &mut Virtual, set: &'static str, steps: impl IntoIterator<Item = (Verb, &'static str, Option<u32>)>) {
    for (verb, state, version) in steps {
        let step = Step { command: Command::Set(set, verb), haste: None, is_repeated: false };
        assert!(system.run(&step).succeeded, "{step}");
        let [status, _] = system.show(set).unwrap();
        let found = system.live(CLUSTER).releases.get("db").map(|content| content.version);
        assert_eq!((status["state"].as_str(), found), (Some(state), version), "{step}");
    }
}

#[test]
fn an_undo_brings_back_the_version_that_ran_and_not_the_one_that_failed() {
    let steps = [
        (apply("db", db(1)), "complete", Some(1)),
        (apply("db", failing_db(2)), "halted", Some(1)),
        (apply_nothing(false), "complete", Some(1)),
        (apply("web", Addon { release: "web".into(), ..db(1) }), "complete", Some(1)),
        (apply_nothing(true), "complete", None),
        (UNDO, "complete", Some(1)),
    ];
    play(&mut one_cluster(), SETS[0], steps);
}

#[test]
fn an_undo_does_not_bring_back_what_never_got_installed() {
    let steps = [
        (apply("db", failing_db(1)), "halted", None),
        (apply_nothing(false), "complete", None),
        (apply_nothing(true), "complete", None),
        (UNDO, "complete", None),
    ];
    play(&mut one_cluster(), SETS[0], steps);
}

#[test]
fn a_repeated_undo_does_not_complete_without_what_it_failed_to_bring_back() {
    let system = &mut one_cluster();
    let steps = [
        (apply("db", db(1)), "complete", Some(1)),
        (apply_nothing(false), "complete", Some(1)),
        (apply_nothing(true), "complete", None),
    ];
    play(system, SETS[0], steps);
    play(system, SETS[1], [(apply("rival", db(7)), "complete", Some(7))]);
    play(system, SETS[0], [(UNDO, "halted", Some(7)), (UNDO, "halted", Some(7))]);
    play(system, SETS[1], [(apply_nothing(true), "complete", None)]);
    play(system, SETS[0], [(UNDO, "complete", Some(1))]);
}
